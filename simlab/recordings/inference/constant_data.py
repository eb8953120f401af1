"""Detection of constant columns, and of the constant rows that pad a file's last record."""

from collections.abc import Callable, Iterator

import numpy as np

from simlab.core.types import BoolArray, FloatArray
from simlab.recordings.row_map import SampleReader

_FIRST_BATCH_ROWS = 256
_MAX_BATCH_VALUES = 2**22  # 32 MB of float64
_MIN_REPEATED_VALUES = 8
_CONTEXT_ROWS = 1024


def iter_growing_ranges(row_count: int, column_count: int) -> Iterator[tuple[int, int]]:
    """Yield consecutive (start, stop) rows. They start small, since most searches end at once."""
    max_size = max(_FIRST_BATCH_ROWS, _MAX_BATCH_VALUES // column_count)
    start, size = 0, _FIRST_BATCH_ROWS
    while start < row_count:
        yield start, min(row_count, start + size)
        start, size = start + size, min(4 * size, max_size)


def find_constant_columns(
    make_reader: Callable[[list[int]], SampleReader], indices: list[int], row_count: int
) -> dict[int, str]:
    """Map each constant column's index to "flat" or "empty". A column is read until it varies."""
    pending = np.array(indices)
    constants: FloatArray = np.full(len(indices), np.nan)
    for start, stop in iter_growing_ranges(row_count, len(indices)):
        values = make_reader(pending.tolist())(start, stop)
        batch_low: FloatArray = np.fmin.reduce(values)
        batch_high: FloatArray = np.fmax.reduce(values)
        low: FloatArray = np.fmin(constants, batch_low)
        high: FloatArray = np.fmax(constants, batch_high)
        # A column of infinities is kept, so that the screening rejects it.
        is_kept: BoolArray = (low < high) | np.isinf(low)
        pending, constants = pending[~is_kept], low[~is_kept]
        if not len(pending):
            break
    return {
        int(index): "empty" if np.isnan(constant) else "flat"
        for index, constant in zip(pending, constants, strict=True)
    }


def count_unpadded_rows(read: SampleReader, row_count: int) -> int:
    """Return the number of rows before the padding: a tail in which no channel changes."""
    last_row = read(row_count - 1, row_count)[0]
    tail_start = _find_constant_tail(read, row_count, last_row)
    if tail_start is None:
        return row_count
    tail_length = row_count - tail_start
    if (tail_length - 1) * len(last_row) < _MIN_REPEATED_VALUES:
        return row_count
    context = read(max(0, tail_start - _CONTEXT_ROWS), tail_start + 1).astype(float)
    context = np.nan_to_num(context, posinf=0, neginf=0)
    steps = np.abs(np.diff(context, axis=0)).max(axis=1)
    # Quantized or held values repeat throughout, so the tail must be longer than their runs.
    longest_run = np.diff(np.r_[-1, np.flatnonzero(steps)]).max(initial=1)
    if tail_length <= 2 * longest_run - 1 < 64:
        return row_count
    is_fill_value = np.ptp(context[-1]) <= 0.01 * np.median(steps) and len(last_row) > 1
    is_jump = steps[-1] > 2 * steps[:-1].max(initial=0)
    # Otherwise the padding repeats the last real sample, and begins one row after it.
    return tail_start if is_fill_value or is_jump else tail_start + 1


def _find_constant_tail(read: SampleReader, row_count: int, last_row: FloatArray) -> int | None:
    """Return the row from which all equal `last_row`; None if that is all NaN, or all rows do."""
    if np.isnan(last_row).all():
        return None
    for start, stop in iter_growing_ranges(row_count, len(last_row)):
        values = read(row_count - stop, row_count - start)
        differs = (values != last_row) & ~np.isnan(values)
        differing_rows = np.flatnonzero(differs.any(axis=1))
        if len(differing_rows):
            return row_count - stop + int(differing_rows[-1]) + 1
    return None
