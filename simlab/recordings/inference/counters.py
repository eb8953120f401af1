"""Detection of sample and packet counters, and of the gaps that they reveal."""

import numpy as np

from simlab.core.types import FloatArray, IntArray

_MAX_COUNTER_STEP = 2.0**50
_MIN_PACKETS = 16
_MAX_PACKET_ROWS = 32


def is_counter(values: FloatArray) -> bool:
    """Return True for integers that mostly increase by one, though they may wrap or skip."""
    values = values[np.isfinite(values)]
    if len(values) < 4 or (values != np.rint(values)).any():
        return False
    min_fraction = 0.7 if len(values) > 16 else 0.99
    return bool(np.mean(np.diff(values) == 1) > min_fraction)


def unwrap_counter(values: FloatArray, may_wrap: bool) -> IntArray | None:
    """Convert a counter to sample indices; None if it is not a counter. A restart leaves no gap."""
    if not np.isfinite(values).all():
        return None
    if not is_counter(values):
        return _unwrap_packet_counter(values) if is_packet_counter(values) else None
    steps = np.diff(values)
    is_backward, low, high = steps < 0, float(values.min()), float(values.max())
    if is_backward.any():
        wraps_at_maximum = np.count_nonzero(steps == low - high) > max(1, is_backward.sum() / 2)
        is_byte = low >= 0 and 240 < high < 256
        if may_wrap and wraps_at_maximum:
            steps[is_backward] += high - low + 1
        elif may_wrap and is_byte:
            steps[is_backward] += 256
        elif len(np.unique(values)) == len(values):  # shuffled row numbers
            return None
    increments = np.clip(steps, 1, _MAX_COUNTER_STEP).astype(np.int64)
    return np.r_[0, np.cumsum(increments)]


def is_packet_counter(values: FloatArray) -> bool:
    """Return True for integers that mostly rise by one amount, after one number of rows.

    OpenBCI's Ganglion repeats each value, and its Daisy counts in steps of two.
    """
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    changes = np.flatnonzero(steps)
    if len(changes) < _MIN_PACKETS or (values != np.rint(values)).any():
        return False
    increments, run_lengths = steps[changes[1:]], np.diff(changes)
    increment, run_length = float(np.median(increments)), float(np.median(run_lengths))
    is_regular = (increments == increment) & (run_lengths == run_length)
    return bool(increment > 0 and run_length <= _MAX_PACKET_ROWS and is_regular.mean() > 0.7)


def _unwrap_packet_counter(values: FloatArray) -> IntArray | None:
    """Return sample indices that skip lost packets; None unless the counter has wrapped twice."""
    # Ranks close the jumps that belong to the cycle, such as the Ganglion's from 0 to 101.
    cycle, ranks = np.unique(values, return_inverse=True)
    steps = np.diff(ranks)
    if np.count_nonzero(steps < 0) < 2:
        return None
    packet_rows = round(float(np.median(np.diff(np.flatnonzero(steps)))))
    lost_packets = (steps % len(cycle) - 1).clip(min=0)
    return np.r_[0, np.cumsum(1 + lost_packets * packet_rows)]
