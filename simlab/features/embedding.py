"""Embedding of signals as points in a state space."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from simlab.core.types import BoolArray, FloatArray, IntArray

_MAX_AUTOCORRELATION_SAMPLES = 2**16


class Embedding(NamedTuple):
    """Points in a state space."""

    points: FloatArray
    """(point, coordinate), without NaN."""
    times: IntArray
    """The index of each point's first sample."""
    span: int = 0
    """The samples from a point's first coordinate to its last."""


def subsample_evenly(items: NDArray[Any], max_count: int | None) -> NDArray[Any]:
    """Return at most `max_count` evenly spaced items."""
    if max_count is None or len(items) <= max_count:
        return items
    indices: IntArray = np.arange(max_count) * len(items) // max_count
    return items[indices]


def find_decorrelation_lag(series: FloatArray) -> int:
    """Return the first lag with an autocorrelation below 1/e, from the first 65,536 samples."""
    is_present: BoolArray = ~np.isnan(series)
    if not is_present.any():
        return 1
    start = int(is_present.argmax())
    window = slice(start, start + _MAX_AUTOCORRELATION_SAMPLES)
    samples: FloatArray = series[window]
    present_samples: FloatArray = samples[is_present[window]]
    deviations: FloatArray = samples - present_samples.mean()
    fft_length = fft.next_fast_len(2 * len(samples), real=True)
    deviations[np.isnan(samples)] = 0
    spectrum = fft.rfft(deviations, fft_length)
    covariance = fft.irfft(spectrum.real**2 + spectrum.imag**2, fft_length)[: len(samples)]
    is_decorrelated: BoolArray = covariance < covariance[0] / np.e
    return max(int(is_decorrelated.argmax()), 1)


def embed_delays(
    series: FloatArray, dimension: int, delay: int, max_points: int | None
) -> Embedding:
    """Make a point of each `dimension` samples that are `delay` apart and span no NaN."""
    span = (dimension - 1) * delay
    missing_before: IntArray = np.zeros(len(series) + 1, np.int64)
    is_missing: BoolArray = np.isnan(series)
    missing_before[1:] = is_missing.cumsum()
    start_count = max(len(series) - span, 0)
    is_complete: BoolArray = missing_before[:start_count] == missing_before[span + 1 :]
    starts: IntArray = np.flatnonzero(is_complete)
    times: IntArray = subsample_evenly(starts, max_points)
    lags: IntArray = delay * np.arange(dimension)
    indices: IntArray = times[:, None] + lags
    return Embedding(series[indices], times, span)


def embed_channels(signal: FloatArray, max_points: int | None, stride: int = 1) -> Embedding:
    """Make a point of each complete row of (time, channel) data, with rows `stride` apart."""
    is_missing: BoolArray = np.isnan(signal)
    complete_rows: IntArray = np.flatnonzero(~is_missing.any(axis=1))
    rows: IntArray = subsample_evenly(complete_rows, max_points)
    return Embedding(signal[rows], rows * stride)
