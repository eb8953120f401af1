"""Synthetic recordings with known spike trains, and helpers for the tests of spike sorting."""

import json

import numpy as np
import pytest

from simlab import spikes
from simlab.spikes.array_ops import has_neighbor
from simlab.spikes.result import REJECTION_REASONS, VERDICTS
from simlab.spikes.sorter.pipeline import run_sorter
from tests.support.paths import DATA_DIRECTORY

FS = 10_000
SPIKE_DATA_DIRECTORY = DATA_DIRECTORY / "spikes"
requires_spike_data = pytest.mark.skipif(
    not SPIKE_DATA_DIRECTORY.exists(), reason="the real recordings are not part of the repository"
)


def evaluate_waveform(ms, width=0.15):
    """Evaluate a trough at 0 ms, followed by a slower and smaller crest."""
    trough = np.exp(-0.5 * (ms / width) ** 2)
    crest = np.exp(-0.5 * ((ms - 5 * width) / (2 * width)) ** 2)
    return 0.3 * crest - trough


class SyntheticRecording:
    """White noise, to which spike trains are added."""

    def __init__(self, seconds=10, fs=FS, channels=1, seed=0, noise_sd=5):
        self.rng, self.fs, self.seconds = np.random.default_rng(seed), fs, seconds
        self.signal = noise_sd * self.rng.standard_normal((round(seconds * fs), channels))
        self.true_samples = []

    def draw_times(self, rate=15):
        """Draw a Poisson train with a refractory period of 4 ms."""
        intervals = 0.004 + self.rng.exponential(1 / rate, round(2 * rate * self.seconds))
        times = np.cumsum(intervals)
        return times[times < self.seconds - 0.05]

    def add_pulses(self, amplitude, times, width=0.15, channel_gains=1):
        """Add waveforms that the sorter must not report as a unit."""
        lags = np.arange(-round(0.005 * width * self.fs), round(0.014 * width * self.fs))
        indices = np.rint(times * self.fs).astype(int)[:, None] + lags
        lags_ms = 1000 * (indices / self.fs - times[:, None])
        waveforms = np.reshape(amplitude, (-1, 1)) * evaluate_waveform(lags_ms, width)
        is_inside = (indices >= 0) & (indices < len(self.signal))
        np.add.at(self.signal, indices[is_inside], waveforms[is_inside, None] * channel_gains)
        return self

    def add_unit(self, amplitude, times=None, width=0.15, channel_gains=1):
        times = self.draw_times() if times is None else times
        self.true_samples.append(np.sort(times) * self.fs)
        return self.add_pulses(amplitude, times, width, channel_gains)

    def assert_units_recovered(self, min_accuracy=0.97):
        """Assert that sorting gives the added units, in order, and no others. Return its output."""
        output = sort_array(self.signal, self.fs)
        assert len(output.templates) == len(self.true_samples), np.bincount(output.unit)
        for unit, expected in enumerate(self.true_samples):
            actual = output.sample[output.unit == unit]
            hits = has_neighbor(expected, actual, 3e-4 * self.fs).sum()
            accuracy = hits / (len(expected) + len(actual) - hits)
            assert accuracy >= min_accuracy, (unit, hits, len(expected), len(actual))
        return output


def build_two_unit_recording(**options):
    return SyntheticRecording(**options).add_unit(140).add_unit(70, width=0.2)


def sort_array(signal, fs=FS):
    return run_sorter(lambda start, stop: signal[start:stop], *signal.shape, fs)


def get_rejected_samples(output, reason):
    return output.rejected_sample[output.rejected_reason == REJECTION_REASONS.index(reason)]


def get_verdicts(quality):
    return [VERDICTS[code] for code in quality.verdict]


def simulate_two_units():
    return spikes.simulate(9, FS, units=2, snr=[24, 12], rate=20, rng=1)


def join_notes(result):
    notes_by_recording = json.loads(result.attrs["notes"])
    return " ".join(note for notes in notes_by_recording.values() for note in notes)
