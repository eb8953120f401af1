"""The correlation sum, the correlation dimension and the unfolding fit."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize

from simlab import features
from simlab.features.dimension import fit_unfolding_curve
from simlab.kernels.signals.correlation_sum import PANEL_SIZE


def assert_matches_brute_force(result, points, times, theiler):
    first, second = np.nonzero(times[None, :] - times[:, None] > theiler)
    squared_distances = np.sort(((points[first] - points[second]) ** 2).cumsum(axis=1), axis=0)
    squared_radii = (result.radius**2).astype(np.float32)
    expected = [np.searchsorted(column, squared_radii) for column in squared_distances.T]
    assert result.total == len(first)
    np.testing.assert_array_equal(result.pairs, expected)


@given(st.integers(2, 300), st.integers(2, 7), st.integers(0, 150), st.integers(0, 99))
def test_correlation_sum_matches_brute_force(point_count, dimension, theiler, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-200, 200, (point_count, dimension)) + 1e6  # Integers have exact distances.
    x[rng.random(x.shape) < 0.02] = np.nan
    times = np.flatnonzero(~np.isnan(x).any(axis=1))
    result = features.correlation_sum(x, theiler=theiler)
    assert_matches_brute_force(result, x[times], times, theiler)


def test_delay_vectors_cross_panels_and_skip_a_gap():
    series = np.random.default_rng(0).integers(0, 500, PANEL_SIZE + 300).astype(float)
    series[1000] = np.nan
    times = np.array([time for time in range(len(series) - 3) if not time <= 1000 <= time + 3])
    result = features.correlation_sum(series, 2, delay=3, theiler=10)
    assert_matches_brute_force(result, np.c_[series[times], series[times + 3]], times, 10)


def test_henon_map_has_its_known_dimension_at_any_scale():
    orbit = [(0.1, 0.1)]
    for _ in range(4100):
        x, y = orbit[-1]
        orbit.append((1 - 1.4 * x * x + y, 0.3 * x))
    series = np.array(orbit[100:])[:, 0]
    d2 = features.correlation_dimension(series, 3, delay=1)
    assert d2 == pytest.approx(1.21, abs=0.05)
    with jax.enable_x64(True):
        assert features.correlation_dimension(series * 2.0**-200, 3, delay=1) == d2


def test_lorenz_attractor_has_its_known_dimension():
    def compute_derivative(state, _):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    orbit = integrate.odeint(compute_derivative, [1, 1, 1], np.arange(5400) * 0.05)[400:]
    assert features.correlation_dimension(orbit) == pytest.approx(2.05, abs=0.08)
    assert features.unfolding(orbit[:, 0], 8, delay=3).b0 == pytest.approx(2.05, abs=0.12)


def test_unfolding_fit_matches_curve_fit():
    def evaluate_curve(m, b0, m_star):
        return b0 * (1 - np.exp(-m / m_star))

    m = np.arange(1, 13)
    d2 = evaluate_curve(m, 7, 5) + np.random.default_rng(0).normal(0, 0.1, 12)
    b0, m_star = optimize.curve_fit(evaluate_curve, m[1:], d2[1:], [5, 5])[0]
    d2[0] = np.nan
    expected = [b0, m_star, m_star / b0]
    np.testing.assert_allclose(fit_unfolding_curve(d2).parameters, expected, rtol=1e-5)


def test_unfolding_fit_gives_only_chi_without_saturation():
    fit = fit_unfolding_curve(np.arange(1.0, 13))
    np.testing.assert_allclose(fit.parameters, [np.nan, np.nan, 1], rtol=0.01)


@pytest.mark.parametrize("x", [np.ones(500), np.full(500, np.nan), np.arange(20.0), [1.0]])
def test_unfolding_is_nan_without_a_scaling_region(x):
    assert np.isnan(features.unfolding(x, 4).parameters).all()
