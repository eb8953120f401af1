"""The practical's steps, each against a literal reference implementation."""

import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from simlab import InputError
from simlab.spikes import practical
from tests.support.spikes import FS, SPIKE_DATA_DIRECTORY, requires_spike_data

seeds = st.integers(0, 10**6)


def detect_literally(signal, threshold, dead_samples, min_run_length):
    signal = signal.reshape(len(signal), -1)
    deviations = np.abs(signal - signal.mean(0, keepdims=True))
    heights = (deviations / signal.std(0, ddof=1, keepdims=True)).max(1)

    def measure_run(index):
        sides = heights[index::-1], heights[index + 1 :]
        runs = [itertools.takewhile(lambda height: height > threshold, side) for side in sides]
        return sum(len(list(run)) for run in runs)

    peaks = [
        index
        for index in range(1, len(signal) - 1)
        if heights[index] > max(threshold, heights[index - 1])
        and heights[index] >= heights[index + 1]
        and measure_run(index) >= min_run_length
    ]
    kept = []
    for peak in sorted(peaks, key=lambda index: -heights[index]):
        if all(abs(peak - other) >= dead_samples for other in kept):
            kept.append(peak)
    return sorted(kept)


def draw_correlated_noise(seed, channel_count=1):
    innovations = np.random.default_rng(seed).standard_t(4, (1500, channel_count))
    return lfilter([1], [1, -0.7], innovations, axis=0) + 3


@given(seeds, st.integers(1, 3), st.floats(1.5, 4), st.integers(0, 12), st.integers(0, 4))
def test_detect_matches_the_literal_rule(seed, channel_count, threshold, dead_samples, run_length):
    signal = draw_correlated_noise(seed, channel_count)
    samples = practical.detect(
        signal, FS, threshold, dead_time=dead_samples / FS, min_duration=run_length / FS
    )
    assert samples.tolist() == detect_literally(signal, threshold, dead_samples, run_length)


@pytest.mark.parametrize("run_length", [0, 3])
def test_threshold_counts_match_detection_across_chunks(run_length, monkeypatch):
    monkeypatch.setattr(practical, "CHUNK_SAMPLES", 97)
    signal = draw_correlated_noise(1)
    expected = [
        len(detect_literally(signal, threshold, 6, run_length))
        for threshold in np.arange(1.5, 5.1, 0.5)
    ]
    assert practical.threshold_counts(signal, FS, min_duration=run_length / FS).tolist() == expected


def test_first_of_equal_peaks_is_kept():
    signal = np.zeros(1000)
    signal[[100, 103, 200, 201, 202]] = 1
    assert practical.detect(signal, FS).tolist() == [100, 200]


def test_noise_level_is_the_standard_deviation():
    signal = draw_correlated_noise(2, 2)
    np.testing.assert_allclose(practical.noise_level(signal), signal.std(0, ddof=1))
    assert practical.noise_level(signal[:, 0]) == pytest.approx(signal[:, 0].std(ddof=1))


@requires_spike_data
def test_real_cockroach_recording_gives_the_known_counts():
    signal = soundfile.read(SPIKE_DATA_DIRECTORY / "cockroach_leg.wav")[0][:, 0]
    assert len(practical.detect(signal, FS)) == 3523
    assert len(practical.detect(signal, FS, min_duration=0.0006)) == 16


def test_waveforms_are_the_window_around_each_peak():
    signal, samples = draw_correlated_noise(3)[:, 0], [700, 0, 1499, 20]
    centered = dict(enumerate(signal - signal.mean()))
    expected = [[centered.get(sample + lag, 0) for lag in range(-3, 20)] for sample in samples]
    waveforms = practical.cut_waveforms(signal, 22_050, samples)
    np.testing.assert_allclose(waveforms, expected, atol=1e-5)
    assert practical.cut_waveforms(np.c_[signal, signal], FS, []).shape == (0, 12, 2)


def test_spike_table_numbers_spikes_within_trials():
    table = practical.spike_table([5, 9999, 10_000, 32_500], FS)
    assert table.columns.tolist() == ["trial", "number", "sample", "moment"]
    assert table.values.tolist() == [
        [1, 1, 5, 0.5],
        [1, 2, 9999, 999.9],
        [2, 1, 0, 0],
        [4, 1, 2500, 250],
    ]


@given(seeds, st.integers(5, 80))
def test_decompose_matches_numpy_svd(seed, spike_count):
    waveforms = np.random.default_rng(seed).normal(size=(spike_count, 12)) * np.arange(1, 13)[None]
    svd = practical.decompose(waveforms)
    _, values, vectors = np.linalg.svd(waveforms, full_matrices=False)
    np.testing.assert_allclose(svd.singular_values[:spike_count], values, atol=1e-6)
    np.testing.assert_allclose(np.abs(svd.basis), np.abs(vectors[:4]), atol=1e-7)
    expected = [sum((row @ vector) * vector for vector in vectors[:4]) for row in waveforms]
    np.testing.assert_allclose(svd.reconstruction(), expected, atol=1e-6)
    np.testing.assert_allclose(svd.reconstruction(2), expected[2], atol=1e-6)
    correlations = [np.corrcoef(*pair)[0, 1] for pair in zip(waveforms, expected, strict=True)]
    np.testing.assert_allclose(svd.correlation, correlations, atol=1e-7)


def test_kmeans_finds_the_best_of_all_partitions():
    points = np.random.default_rng(4).normal(size=(7, 4))

    def compute_inertia(labels):
        clusters = [points[labels == label] for label in set(labels)]
        return sum(len(cluster) * cluster.var(0).sum() for cluster in clusters)

    labels = practical.cluster(points, 3, restarts=50)
    partitions = [np.array((0, *others)) for others in itertools.product(range(3), repeat=6)]
    assert compute_inertia(labels) == pytest.approx(min(map(compute_inertia, partitions)))
    center_norms = [np.linalg.norm(points[labels == label].mean(0)) for label in range(3)]
    assert np.all(np.diff(center_norms) < 0)
    assert practical.cluster(np.ones((5, 4)), 3).tolist() == [0] * 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: practical.detect(np.ones(99), FS, dead_time=0.6), "0.0006 is 0.6 ms"),
        (lambda: practical.decompose(np.full((3, 9), np.nan)), "not finite"),
        (lambda: practical.decompose(np.ones(9)), "spike, lag"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
