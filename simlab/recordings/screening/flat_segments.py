"""Detection of constant segments: a detached electrode, a saturated amplifier, or padding."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.types import BoolArray, IntArray
from simlab.recordings.screening.runs import expand_runs, find_run_starts

# A joint run is one in which every usable channel is constant. It needs these many of each.
_MIN_JOINT_SAMPLES = 8
_MIN_JOINT_SECONDS = 0.06  # coarsely quantized EEG is constant for shorter times
_MIN_JOINT_CHANNELS = 4
_PROBES_PER_RUN = 8


def get_min_flat_length(fs: float) -> int:
    """Return the number of consecutive equal samples that make one channel flat."""
    return max(64, math.ceil(fs / 2))


def find_flat_segments(
    values: NDArray[Any], missing: BoolArray | None, fs: float
) -> BoolArray | None:
    """Mark the samples in one channel's long constant run, or in a joint run. None if none are."""
    min_length = get_min_flat_length(fs)
    joint_length = max(_MIN_JOINT_SAMPLES, math.ceil(_MIN_JOINT_SECONDS * fs))
    candidates = _find_candidate_channels(values, min_length)
    may_have_joint_run = _may_have_joint_run(values, missing, joint_length)
    if not len(candidates) and not may_have_joint_run:
        return None
    if missing is None:
        missing = np.zeros(values.shape, bool)
    is_flat = np.zeros(values.shape, bool)
    if len(candidates):
        starts = _find_constant_runs(values[:, candidates], missing[:, candidates], min_length)
        is_flat[:, candidates] = expand_runs(starts, min_length)
    if may_have_joint_run:
        starts = _find_constant_runs(values, missing, joint_length)
        is_usable = find_run_starts(~missing, joint_length)
        rows = np.flatnonzero((starts == is_usable).all(axis=1))
        rows = rows[starts[rows].sum(axis=1) >= _MIN_JOINT_CHANNELS]
        for offset in range(joint_length):
            is_flat[rows + offset] |= starts[rows]
    return is_flat if is_flat.any() else None


def _find_constant_runs(values: NDArray[Any], missing: BoolArray, length: int) -> BoolArray:
    """Mark the starts of `length` equal samples, none of which is missing."""
    is_repeat: BoolArray = values[1:] == values[:-1]
    is_repeat &= ~(missing[1:] | missing[:-1])
    return find_run_starts(is_repeat, length - 1)


def _find_candidate_channels(values: NDArray[Any], length: int) -> NDArray[np.intp]:
    """Return the channels whose evenly spaced probes allow a constant run of `length`."""
    probes = values[:: length // _PROBES_PER_RUN]
    starts = find_run_starts(probes[1:] == probes[:-1], _PROBES_PER_RUN - 1)
    if len(values) < length or not starts.any():
        return np.empty(0, np.intp)
    return np.flatnonzero(starts.any(axis=0))


def _may_have_joint_run(values: NDArray[Any], missing: BoolArray | None, length: int) -> bool:
    """Return True if two consecutive probe rows agree, as they do within any joint run."""
    if values.shape[1] < _MIN_JOINT_CHANNELS or len(values) < length:
        return False
    probes = values[:: length // 2]
    if missing is not None:
        # A channel with a gap anywhere in the run is ignored, so enough equal channels suffice.
        is_equal = probes[1:] == probes[:-1]
        return bool(is_equal.any() and is_equal.sum(axis=1).max() >= _MIN_JOINT_CHANNELS)
    # The first and last channels eliminate nearly all rows before whole rows are compared.
    rows: IntArray = np.flatnonzero(probes[1:, 0] == probes[:-1, 0])
    last_channel = probes[:, -1]
    is_last_equal: BoolArray = last_channel[rows + 1] == last_channel[rows]
    rows = rows[is_last_equal]
    if not len(rows):
        return False
    are_rows_equal: BoolArray = probes[rows + 1] == probes[rows]
    return bool(are_rows_equal.all(axis=1).any())
