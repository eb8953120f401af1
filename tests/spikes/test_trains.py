"""The spike-train statistics, each against a literal reference implementation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import welch

from simlab import InputError
from simlab.spikes import trains
from tests.support.spikes import FS

seeds = st.integers(0, 10**6)


def draw_poisson_train(seed, spike_count=200, duration=10.5):
    return np.sort(np.random.default_rng(seed).uniform(0, duration, spike_count))


@given(seeds)
def test_trial_counts_and_their_correlations(seed):
    unit_times = [draw_poisson_train(seed), draw_poisson_train(seed + 1), []]
    counts = trains.trial_counts(unit_times, 10.5)
    assert counts.tolist() == [
        [sum(start <= time < start + 1 for time in times) for times in unit_times]
        for start in range(10)
    ]
    correlations = trains.count_correlations(counts)
    np.testing.assert_allclose(correlations[:2, :2], np.corrcoef(counts[:, :2].T), atol=1e-12)
    assert np.isnan(correlations[2]).all()


@given(seeds)
def test_intervals_on_an_edge_fall_in_the_later_bin(seed):
    samples = np.cumsum(np.random.default_rng(seed).integers(1, 30, 100) * 10) + 10**7
    gaps = np.diff(samples)
    edges, counts = trains.interval_histogram(samples / FS, longest=0.02)
    expected = [sum(low <= gap < low + 20 for gap in gaps) for low in range(0, 200, 20)]
    assert counts.tolist() == expected
    np.testing.assert_allclose(edges, 0.002 * np.arange(11))
    assert trains.interval_cv(samples / FS) == pytest.approx(gaps.std(ddof=1) / gaps.mean())
    assert np.isnan(trains.interval_cv(samples[:2]))


def test_density_is_a_sum_of_gaussians():
    times = draw_poisson_train(5)
    seconds, rate = trains.spike_density(times, 10.5, 0.05)
    expected = sum(stats.norm.pdf(seconds, time, 0.05) for time in times)
    np.testing.assert_allclose(rate, expected, atol=1e-3)


def test_spectrum_matches_welch_and_is_flat_for_a_poisson_train():
    times = draw_poisson_train(6, 4000, 200)
    frequencies, power = trains.power_spectrum(times, 200)
    rate = np.histogram(times, 200_000, (0, 200))[0] * 1000.0
    expected_frequencies, expected_power = welch(rate, 1000, nperseg=1000, return_onesided=False)
    np.testing.assert_allclose(frequencies[:499], expected_frequencies[1:500])
    np.testing.assert_allclose(power[:499], expected_power[1:500])
    assert power.mean() == pytest.approx(20, rel=0.03)


@given(seeds)
def test_raster_and_psth_count_only_recorded_time(seed):
    times, markers = draw_poisson_train(seed), [0.25, 4, 4.5, 10]
    expected = [
        (row, time - marker)
        for row, marker in enumerate(markers)
        for time in times
        if -0.5 <= time - marker < 1
    ]
    assert list(zip(*trains.raster(times, markers, 0.5, 1), strict=True)) == expected
    edges, rate = trains.psth(times, markers, 10.5, 0.5, 1, 0.5)
    bins = itertools.pairwise(edges)
    counts = [sum(low <= lag < high for _, lag in expected) for low, high in bins]
    np.testing.assert_allclose(rate, np.divide(counts, [1.75, 2, 1.5]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trains.intervals([1, np.nan]), "finite times"),
        (lambda: trains.spike_density([1], 1e9), "wider bins"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
