"""The sorter's time grid, and Lanczos interpolation between its samples."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from simlab.core.types import FloatArray, IntArray
from simlab.spikes.array_ops import get_sliding_windows

_TARGET_WORKING_RATE = 13_300
_TARGET_TICK_RATE = 100_000
_LANCZOS_LOBES = 5
_MS_BEFORE_PEAK, _MS_AFTER_PEAK = 1.3, 2.9
_LONG_MS_BEFORE_PEAK, _LONG_MS_AFTER_PEAK = 3, 7


@dataclass(frozen=True)
class TimeGrid:
    """The sizes that follow from the recording's sampling rate `fs`.

    Spikes have little power above 5 kHz, so the sorter works on a decimated signal, whose samples
    are the *working samples*. It locates spikes on *ticks* of about 10 µs between those samples.
    """

    fs: float
    has_long_templates: bool = False

    @functools.cached_property
    def decimation(self) -> int:
        """The recording's samples in one working sample."""
        return max(1, round(self.fs / _TARGET_WORKING_RATE))

    @functools.cached_property
    def working_rate(self) -> float:
        return self.fs / self.decimation

    @functools.cached_property
    def ticks_per_sample(self) -> int:
        return round(_TARGET_TICK_RATE / self.working_rate)

    @functools.cached_property
    def peak_index(self) -> int:
        """A template's working samples before its peak."""
        return self.to_samples(_LONG_MS_BEFORE_PEAK if self.has_long_templates else _MS_BEFORE_PEAK)

    @functools.cached_property
    def tail_length(self) -> int:
        """A template's working samples from its peak on."""
        return self.to_samples(_LONG_MS_AFTER_PEAK if self.has_long_templates else _MS_AFTER_PEAK)

    @functools.cached_property
    def template_length(self) -> int:
        return self.peak_index + self.tail_length

    def to_samples(self, ms: float) -> int:
        """Convert milliseconds to working samples, at least 1."""
        return max(1, round(ms * self.working_rate / 1000))

    def to_ticks(self, ms: float) -> int:
        """Convert milliseconds to ticks, rounded to whole working samples."""
        return self.to_samples(ms) * self.ticks_per_sample


def compute_lanczos_weights(distances: ArrayLike) -> FloatArray:
    """Return the float32 weight of a sample at each distance from the interpolated point."""
    x: FloatArray = np.asarray(distances, np.float32)
    weights: FloatArray = np.sinc(x) * np.sinc(x / _LANCZOS_LOBES)
    is_inside = np.abs(x) < _LANCZOS_LOBES
    return np.where(is_inside, weights, 0).astype(np.float32)


def delay_waveforms(waveforms: FloatArray, delay: float) -> FloatArray:
    """Delay (..., lag, channel) waveforms by `delay` samples, and fill with zeros."""
    by_channel, length = waveforms.mT, waveforms.shape[-2]
    # One matrix product is far faster than a batch of them.
    delayed: FloatArray = by_channel.reshape(-1, length) @ _build_delay_matrix(length, delay).T
    return delayed.reshape(by_channel.shape).mT


@functools.lru_cache(64)
def _build_delay_matrix(length: int, delay: float) -> FloatArray:
    lags = np.arange(length)
    weights = compute_lanczos_weights(np.arange(-length, length) - delay)
    return weights[lags[:, None] - lags + length]


def extract_waveforms(signal: FloatArray, ticks: IntArray, grid: TimeGrid) -> FloatArray:
    """Interpolate the (event, lag, channel) waveforms whose peaks are at `ticks`."""
    length, channel_count = grid.template_length, signal.shape[1]
    samples, phases = np.divmod(ticks, grid.ticks_per_sample)
    starts: IntArray = samples - (grid.peak_index + _LANCZOS_LOBES)
    windows = get_sliding_windows(signal, length + 2 * _LANCZOS_LOBES)
    waveforms = np.empty((len(ticks), length * channel_count), np.float32)
    for phase, matrix in enumerate(_build_phase_matrices(grid, channel_count)):
        selected = np.flatnonzero(phases == phase)
        waveforms[selected] = windows[starts[selected]] @ matrix
    return waveforms.reshape(len(ticks), length, channel_count)


@functools.lru_cache(4)
def _build_phase_matrices(grid: TimeGrid, channel_count: int) -> list[FloatArray]:
    """Build, for each tick between two samples, the matrix that interpolates a flat window."""
    window_lags = np.arange(-_LANCZOS_LOBES, grid.template_length + _LANCZOS_LOBES)
    distances: IntArray = window_lags[:, None] - np.arange(grid.template_length)
    identity = np.eye(channel_count, dtype=np.float32)
    return [
        np.kron(compute_lanczos_weights(distances - phase / grid.ticks_per_sample), identity)
        for phase in range(grid.ticks_per_sample)
    ]
