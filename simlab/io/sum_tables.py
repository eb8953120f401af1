"""Arrays of raw bit sums, of shape (seconds, devices), shared by basket files and archives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlab.core.errors import InputError
from simlab.core.types import IntArray
from simlab.recordings.recording import SAMPLES_PER_PERIOD, get_sum_dtype

SECONDS_PER_DAY = SAMPLES_PER_PERIOD
MAX_YEARS = 50
MAX_DEVICES = 5_000
_CACHE_BLOCK_ROWS = 1024

SumTable = NDArray[np.unsignedinteger[Any]]


class SumConflict(NamedTuple):
    """A cell for which two tables have different values."""

    row: int
    column: int
    old: int
    new: int


def get_missing_value(bits: int) -> int:
    """Return the sentinel for a missing trial. It exceeds every sum, so a minimum merges tables."""
    return int(np.iinfo(get_sum_dtype(bits)).max)


def create_empty_sums(row_count: int, column_count: int, bits: int) -> SumTable:
    """Return a table in which every trial is missing."""
    return np.full((row_count, column_count), get_missing_value(bits), get_sum_dtype(bits))


def get_day_range(start_second: int, stop_second: int) -> range:
    """Return the days since 1970 that overlap the Unix seconds [start_second, stop_second)."""
    if stop_second <= start_second:
        return range(0)
    return range(start_second // SECONDS_PER_DAY, (stop_second - 1) // SECONDS_PER_DAY + 1)


def check_sample_range(start: int, stop: int, samples: range) -> None:
    """Raise InputError unless [start, stop) is a subrange of `samples`."""
    if not samples.start <= start <= stop <= samples.stop:
        raise InputError(
            f"Cannot read samples {start} to {stop}. "
            f"Choose {samples.start} <= start <= stop <= {samples.stop}."
        )


def check_recording_size(
    first_second: int, last_second: int, device_count: int, source_name: str
) -> None:
    """Raise InputError if a recording exceeds MAX_YEARS or MAX_DEVICES."""
    if last_second - first_second >= MAX_YEARS * 365.25 * SECONDS_PER_DAY:
        raise InputError(
            f"{source_name}: more than {MAX_YEARS} years lie between seconds {first_second} and "
            f"{last_second}. Correct the times, or omit a file."
        )
    if device_count > MAX_DEVICES:
        raise InputError(
            f"{source_name}: {device_count:,} devices are more than the limit of {MAX_DEVICES:,}. "
            "Use fewer files at once."
        )


def expand_to_day_boundaries(start: int, stop: int, origin: int, samples: range) -> range:
    """Expand [start, stop) to whole UTC days, within `samples`. Sample 0 is second `origin`."""
    days = get_day_range(origin + start, origin + max(stop, start + 1))
    expanded_start = days.start * SECONDS_PER_DAY - origin
    expanded_stop = days.stop * SECONDS_PER_DAY - origin
    return range(max(expanded_start, samples.start), min(expanded_stop, samples.stop))


def find_first_conflict(old: SumTable, new: SumTable) -> SumConflict | None:
    """Return the first cell in which both tables have a value and the values differ."""
    is_conflict = (old != new) & (np.maximum(old, new) != np.iinfo(old.dtype).max)
    if not is_conflict.any():
        return None
    row, column = map(int, np.unravel_index(is_conflict.argmax(), is_conflict.shape))
    return SumConflict(row, column, int(old[row, column]), int(new[row, column]))


def merge_sums(
    sums: SumTable, rows: slice | IntArray, columns: Sequence[int], new: SumTable, may_overlap: bool
) -> SumConflict | None:
    """Write `new` to distinct `rows` and `columns` of `sums`, or return the first conflict.

    With `may_overlap=False` the caller guarantees that those cells are missing.
    """
    if may_overlap:
        old = sums[rows].take(columns, axis=1)
        if conflict := find_first_conflict(old, new):
            row = int(np.arange(len(sums))[rows][conflict.row])
            return conflict._replace(row=row, column=columns[conflict.column])
        new = np.minimum(old, new)
    if isinstance(rows, slice):
        assign_columns(sums[rows], columns, new)
    else:
        row_indices: IntArray = rows.reshape(-1, 1)
        sums[row_indices, columns] = new
    return None


def assign_columns(sums: SumTable, columns: Sequence[int], new: SumTable) -> None:
    """Assign `sums[:, columns] = new` in blocks that fit the CPU cache: five times as fast."""
    is_contiguous = list(columns) == list(range(columns[0], columns[0] + len(columns)))
    indexer = slice(columns[0], columns[-1] + 1) if is_contiguous else np.array(columns)
    for start in range(0, len(sums), _CACHE_BLOCK_ROWS):
        block = slice(start, start + _CACHE_BLOCK_ROWS)
        sums[block, indexer] = new[block]
