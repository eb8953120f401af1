"""Array operations that the sorter's stages share: windows, neighbor queries, fast reductions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.types import BoolArray, FloatArray, IntArray

MAD_TO_SD = 1.4826
"""A normal distribution's SD over its median absolute deviation."""
SD_TO_MAD = 0.6745


def get_sliding_windows(signal: FloatArray, length: int) -> FloatArray:
    """Return a view of a contiguous (time, channel) signal: row t is `length` samples from t."""
    sample_count, channel_count = signal.shape
    shape = (sample_count - length + 1, length * channel_count)
    strides = (channel_count * signal.itemsize, signal.itemsize)
    return np.ndarray(shape, signal.dtype, signal, 0, strides)


def flatten_waveforms(waveforms: FloatArray) -> FloatArray:
    """Reshape (event, lag, channel) waveforms to a row for each event, even if there are none."""
    return waveforms.reshape(len(waveforms), waveforms.shape[1] * waveforms.shape[2])


def pad_rows(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Append rows of zeros until `array` has `row_count` rows."""
    if len(array) == row_count:
        return array
    zeros = np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, zeros])


def select_spaced_indices(count: int, max_count: int) -> IntArray:
    """Return at most `max_count` evenly spaced indices below `count`."""
    selected_count = min(count, max_count)
    return np.arange(selected_count) * count // max(1, selected_count)


def average_rows(array: FloatArray) -> FloatArray:
    """Average along the first axis, in a fraction of the time that `mean` takes on short rows."""
    weights = np.full(len(array), 1 / len(array), array.dtype)
    mean: FloatArray = weights @ array.reshape(len(array), -1)
    return mean.reshape(array.shape[1:])


def compute_upper_median(values: FloatArray) -> float:
    """Return the upper median, in a tenth of the time that `np.median` takes on a short array."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle])


def has_neighbor(
    times: FloatArray | IntArray, sorted_times: FloatArray | IntArray, radius: float
) -> BoolArray:
    """Return, for each of `times`, whether one of `sorted_times` is within `radius` of it."""
    next_index = np.searchsorted(sorted_times, times - radius)
    next_time: FloatArray = np.append(sorted_times, np.inf)[next_index]
    return next_time <= times + radius


def is_local_maximum(sorted_times: IntArray, heights: FloatArray, radius: float) -> BoolArray:
    """Return whether each event is the highest within `radius`. The earlier one wins a tie."""
    is_maximum: BoolArray = np.ones(len(sorted_times), bool)
    for step in range(1, len(sorted_times)):
        gaps: IntArray = sorted_times[step:] - sorted_times[:-step]
        is_close: BoolArray = gaps <= radius
        if not is_close.any():
            break
        is_rising: BoolArray = heights[step:] > heights[:-step]
        is_maximum[:-step] &= ~(is_close & is_rising)
        is_maximum[step:] &= ~(is_close & ~is_rising)
    return is_maximum


def reconstruct_waveform(waveform: FloatArray, basis: FloatArray) -> tuple[FloatArray, float]:
    """Project a (lag, channel) waveform on `basis`. Also return r between the two, or NaN."""
    coefficients: FloatArray = np.tensordot(basis, waveform, 2)
    reconstruction: FloatArray = np.tensordot(coefficients, basis, 1)
    if not np.ptp(waveform) or not np.ptp(reconstruction):
        return reconstruction, np.nan
    return reconstruction, float(np.corrcoef(waveform.ravel(), reconstruction.ravel())[0, 1])
