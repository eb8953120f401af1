"""Detection of runs of True along the first axis, in O(log length) passes over the array."""

import numpy as np

from simlab.core.types import BoolArray


def find_run_starts(mask: BoolArray, length: int) -> BoolArray:
    """Mark the entries that start `length` consecutive Trues. This drops `length` - 1 rows."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        mask = mask[step:] & mask[:-step]
        covered += step
    return mask


def expand_runs(starts: BoolArray, length: int) -> BoolArray:
    """Mark the `length` entries from each True in `starts`. This adds `length` - 1 rows."""
    padding = np.ones((length - 1, *starts.shape[1:]), bool)
    return ~find_run_starts(np.concatenate([padding, ~starts, padding]), length)
