"""`omega_interval`: coverage, a reference implementation, invariances and invalid input."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, signal, stats

from simlab.core.errors import InputError
from simlab.descriptors import estimation
from simlab.descriptors.estimation import omega_interval
from tests.support.reference import compute_entropy, compute_log_omega_by_svd

COVERAGE_TOLERANCE = 0.025  # two percentage points, plus the simulation's standard error

few_examples = settings(derandomize=True, deadline=None, max_examples=20)


def simulate_ar1(eigenvalues, phi, n, epoch_count, seed=0):
    noise = np.random.default_rng(seed).standard_normal((epoch_count, n + 100, len(eigenvalues)))
    return signal.lfilter([1], [1, -phi], noise, axis=1)[:, 100:] * np.sqrt(eigenvalues)


def build_spiked_spectrum(k, rho):
    return np.r_[1 + (k - 1) * rho, np.full(k - 1, 1 - rho)]


def compute_coverage(result, eigenvalues):
    true_log_omega = compute_entropy(eigenvalues)
    return float(
        (
            (result.log_omega_low <= true_log_omega) & (true_log_omega <= result.log_omega_high)
        ).mean()
    )


@st.composite
def draw_epoch(draw):
    k = draw(st.integers(2, 8))
    eigenvalues = np.geomspace(1, draw(st.sampled_from([1, 0.1, 1e-6])), k)
    phi, n = draw(st.floats(-0.9, 0.99)), draw(st.integers(10, 150))
    return simulate_ar1(eigenvalues, phi, n, 1, draw(st.integers(0, 1000)))[0]


@pytest.mark.parametrize(
    ("eigenvalues", "phi", "n", "center"),
    [
        (build_spiked_spectrum(2, 0.1), 0, 20, "mean"),
        (build_spiked_spectrum(4, 0.9), 0.8, 40, "mean"),
        (build_spiked_spectrum(4, 0.9999), 0, 40, "theoretical"),
        (np.geomspace(1, 0.01, 8), 0.5, 80, "mean"),
        (np.geomspace(1, 0.01, 8), -0.5, 80, "theoretical"),
    ],
)
def test_coverage(eigenvalues, phi, n, center):
    x = simulate_ar1(eigenvalues, phi, n, 2000)
    result = omega_interval(x, center=center, model="gaussian")
    assert compute_coverage(result, eigenvalues) == pytest.approx(0.95, abs=COVERAGE_TOLERANCE)


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.99])
def test_coverage_at_other_levels(confidence):
    result = omega_interval(
        simulate_ar1(build_spiked_spectrum(4, 0.5), 0.3, 100, 1000), confidence, model="gaussian"
    )
    error = np.sqrt(confidence * (1 - confidence) / 1000)
    assert compute_coverage(result, build_spiked_spectrum(4, 0.5)) == pytest.approx(
        confidence, abs=3 * error
    )


@pytest.mark.slow
@pytest.mark.parametrize("phi", [0, 0.5, 0.9])
def test_coverage_with_many_channels(phi):
    result = omega_interval(
        simulate_ar1(build_spiked_spectrum(48, 0.5), phi, 480, 1500), model="gaussian"
    )
    assert compute_coverage(result, build_spiked_spectrum(48, 0.5)) == pytest.approx(
        0.95, abs=COVERAGE_TOLERANCE
    )


def test_correction_removes_a_bias_of_many_standard_errors():
    eigenvalues = np.geomspace(1, 0.01, 32)
    result = omega_interval(simulate_ar1(eigenvalues, 0.8, 320, 100))
    sd = result.log_omega_corrected.std()
    assert compute_entropy(eigenvalues) - result.log_omega.mean() > 4 * sd
    assert abs(compute_entropy(eigenvalues) - result.log_omega_corrected.mean()) < 0.3 * sd


@pytest.mark.parametrize("phi", [0, 0.8])
def test_long_epochs_follow_the_delta_method(phi):
    spectrum, n = np.array([0.6, 0.3, 0.1]), 50_000
    result = omega_interval(simulate_ar1(spectrum, phi, n, 1)[0], model="gaussian")
    n_effective = n * (1 - phi**2) / (1 + phi**2)
    se = np.sqrt(2 / n_effective) * np.linalg.norm(
        spectrum * (np.log(spectrum) + compute_entropy(spectrum))
    )
    width = result.log_omega_high - result.log_omega_low
    assert float(result.n_effective) == pytest.approx(n_effective, rel=0.05)
    assert float(result.log_omega_se) == pytest.approx(se, rel=0.04)
    assert float(width) == pytest.approx(2 * 1.96 * se, rel=0.04)


def compute_reference_estimate(x):
    """Return the corrected log Ω and the effective size, by the manual's formulas."""
    n, k = x.shape
    angles = np.pi * np.arange(1, n) / n
    y = np.cos(np.outer(angles, np.arange(n) + 0.5)) @ x
    y /= np.linalg.norm(y)
    spectrum, axes = np.linalg.eigh(y.T @ y)
    influence = -linalg.logm(y.T @ y) - compute_entropy(spectrum) * np.eye(k)

    def compute_integrand(log_s, y):
        s = np.exp(log_s)
        solved = np.linalg.solve(y.T @ y + s * np.eye(y.shape[1]), y.T).T
        h, g = (y * solved).sum(1), (solved**2).sum(1)
        return s * ((h**2 / (1 - h)).sum() - s * (h / (1 - h)).sum() / h.sum() * (h / (1 - h)) @ g)

    norms = np.linalg.norm(y, axis=1, keepdims=True)
    matrix_bias, trace_bias = (
        integrate.quad(compute_integrand, -20, 15, (v,))[0] for v in (y, norms)
    )

    autocorrelation = np.cos(angles) @ (y @ axes) ** 2 / spectrum
    phi = np.clip(autocorrelation + (1 + 2 * autocorrelation) / (n - 1), -0.98, 0.98)
    density = 1 / (1 + phi**2 - 2 * np.outer(np.cos(angles), phi))
    variance = covariance = 0
    for f in range(n - 1):
        neighbors = [g for g in range(n - 1) if 0 < abs(f - g) <= 6]
        for g in neighbors:
            equalized = axes @ (np.sqrt(density[f] / density[g]) * (y[g] @ axes))
            variance += 2 * (y[f] @ influence @ equalized) ** 2 / len(neighbors)
            covariance += 2 * (y[f] @ influence @ equalized) * (y[f] @ equalized) / len(neighbors)
    n_effective = 2 * np.linalg.norm(influence @ y.T @ y) ** 2 / variance
    return compute_entropy(spectrum) + matrix_bias - trace_bias + covariance, n_effective


@pytest.mark.parametrize("phi", [-0.5, 0, 0.8])
def test_against_a_reference_implementation(phi):
    x = simulate_ar1(np.geomspace(1, 0.02, 5), phi, 60, 1)[0] @ stats.ortho_group.rvs(
        5, random_state=0
    )
    corrected, n_effective = compute_reference_estimate(x)
    result = omega_interval(x)
    assert abs(result.log_omega_corrected - corrected) < 0.005 * result.log_omega_se
    assert float(result.n_effective) == pytest.approx(n_effective)


@few_examples
@given(draw_epoch())
def test_uncorrected_value(x):
    for center, centered in ("mean", x - x.mean(0)), ("theoretical", x):
        uncorrected = omega_interval(x, center=center).log_omega
        assert float(uncorrected) == pytest.approx(compute_log_omega_by_svd(centered), abs=1e-8)


@few_examples
@given(draw_epoch(), st.sampled_from([1e-200, -3.0, 1e200]))
def test_invariance_to_scale_rotation_offset_and_time_reversal(x, scale):
    rotation = stats.ortho_group.rvs(x.shape[1], random_state=0)
    transformed = (x[::-1] @ rotation + 100) * scale
    xr.testing.assert_allclose(omega_interval(transformed), omega_interval(x))


@few_examples
@given(draw_epoch())
def test_a_null_dimension_does_not_affect_the_result(x):
    x = np.vstack([x, x[:1]])  # an extra row for the added channel
    average_referenced = x @ linalg.helmert(x.shape[1] + 1)
    with_flat_channel = np.column_stack([x, np.ones(len(x))])
    xr.testing.assert_allclose(omega_interval(average_referenced), omega_interval(x))
    xr.testing.assert_allclose(omega_interval(with_flat_channel), omega_interval(x))


@few_examples
@given(draw_epoch())
def test_limits_are_ordered_and_within_the_support(x):
    result = omega_interval(x)
    low, high = result.log_omega_low, result.log_omega_high
    assert 0 <= low <= result.log_omega_corrected <= high <= np.log(x.shape[1])
    assert result.omega_low == np.exp(low)


@few_examples
@given(draw_epoch())
def test_default_interval_contains_the_gaussian_one(x):
    robust, gaussian = omega_interval(x), omega_interval(x, model="gaussian")
    tolerance = 0.05 * gaussian.log_omega_se  # the two paths are interpolated at other points
    assert robust.log_omega_low <= gaussian.log_omega_low + tolerance
    assert robust.log_omega_high >= gaussian.log_omega_high - tolerance


def test_rank_one_has_omega_one():
    result = omega_interval(np.outer(np.sin(np.arange(50)), [1, 2, 0]))
    assert result.omega == result.omega_low == result.omega_high == 1


def test_an_exactly_spherical_sample():
    result = omega_interval(linalg.hadamard(64)[:, 1:5])
    assert np.isfinite(result.to_dataarray()).all()
    assert float(result.omega_high) == pytest.approx(4)


def test_batching_and_block_size_do_not_affect_the_result(monkeypatch):
    x = simulate_ar1(build_spiked_spectrum(3, 0.5), 0.5, 70, 5)
    original = x.copy()
    batched = omega_interval(x)
    monkeypatch.setattr(estimation, "_VALUES_PER_BLOCK", 12)
    xr.testing.assert_allclose(xr.concat(map(omega_interval, x), "epoch"), batched, rtol=1e-9)
    np.testing.assert_array_equal(x, original)


def test_integers_do_not_overflow():
    x = np.random.default_rng(0).integers(-128, 128, (40, 3), np.int8)
    xr.testing.assert_equal(omega_interval(x), omega_interval(x.astype(float)))


def test_invalid_epochs_in_a_batch_are_nan():
    x = simulate_ar1(build_spiked_spectrum(3, 0.5), 0, 40, 4)
    x[0, 5, 1], x[1], x[2, 0, 0] = np.nan, 0.1, np.inf
    result = omega_interval(x)
    assert result.isel(epoch=slice(3)).to_dataarray().isnull().all()
    xr.testing.assert_allclose(result.isel(epoch=3), omega_interval(x[3]))


def test_dimensions_and_attributes():
    result = omega_interval(simulate_ar1(build_spiked_spectrum(3, 0.5), 0, 40, 2), 0.9)
    assert result.attrs == {"confidence": 0.9, "center": "mean", "model": "robust", "n": 40, "k": 3}
    for name, variable in result.items():
        assert variable.dims == ("epoch",)
        assert variable.units
        assert not hasattr(xr.Dataset, name)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"x": np.ones(40)}, "shape"),
        ({"x": np.ones((40, 1))}, "2 channels"),
        ({"x": np.ones((0, 40, 3))}, "empty"),
        ({"x": np.eye(3, 40)}, "too few rows.*transpose"),
        ({"x": np.eye(9, 2)}, "too few rows"),
        ({"x": np.full((40, 3), 0.1)}, "constant"),
        ({"x": np.zeros((40, 3)), "center": "theoretical"}, "constant"),
        ({"x": np.where(np.eye(40, 3), np.nan, 1)}, "NaN"),
        ({"x": 1j * np.eye(40, 3)}, "real numbers"),
        ({"center": "median"}, "center"),
        ({"model": "t"}, "model"),
        *(({"confidence": value}, "confidence") for value in (95, 1, 0.05, np.nan, "0.95", [0.9])),
    ],
)
def test_invalid_input(overrides, message):
    with pytest.raises(InputError, match=message):
        omega_interval(**{"x": np.eye(40, 3)} | overrides)
