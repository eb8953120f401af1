"""Inference of the row order, sampling rate, clock and gaps from timestamps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlab.core.errors import InputError
from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.recordings.inference.packets import (
    estimate_packet_period,
    find_packet_ends,
    fit_packet_grid,
)
from simlab.recordings.inference.sample_grid import (
    FittedGrid,
    UnevenTimesError,
    estimate_period,
    fit_grid,
)
from simlab.recordings.inference.timestamps import UNIX_TIME_UNITS, Timestamps
from simlab.recordings.row_map import RowMap

RowComparator = Callable[[IntArray, IntArray], BoolArray]
"""Given two arrays of row indices, returns whether each pair of rows has equal values."""

_MAX_JITTER_PERIODS = 32
_MAX_ADJUSTMENT_SECONDS = 5
_MIN_ROWS_PER_ADJUSTMENT = 200
_SORTING_NOTE = "The rows were not in order of time, and were sorted."


class Timeline(NamedTuple):
    """What the timestamps imply. Without usable timestamps, `fs` is None."""

    row_order: IntArray | None = None
    """The rows to use, in order. None for all rows in their stored order."""
    row_map: RowMap | None = None
    fs: float | None = None
    fs_tolerance: float = 1e-6
    clock: np.datetime64 | None = None
    notes: tuple[str, ...] = ()


def infer_timeline(
    source_name: str,
    timestamps: Timestamps,
    compare_rows: RowComparator,
    expected_fs: float | None,
    is_reg: bool,
    counter_indices: IntArray | None = None,
) -> Timeline:
    """Sort and deduplicate the rows, and fit an even sample grid to their times.

    `expected_fs` determines the unit of timestamps that declare none. `counter_indices` are the
    rows' sample indices according to a counter.
    """
    try:
        return _fit_timeline(
            source_name, timestamps, compare_rows, expected_fs, is_reg, counter_indices
        )
    except UnevenTimesError:
        raise InputError(
            f"The times in {source_name} are not evenly spaced. Resample the data, or, if only the "
            "timestamps are uneven, exclude the time column (--exclude) and give fs (--fs)."
        ) from None


def _fit_timeline(
    source_name: str,
    timestamps: Timestamps,
    compare_rows: RowComparator,
    expected_fs: float | None,
    is_reg: bool,
    counter_indices: IntArray | None,
) -> Timeline:
    notes = [timestamps.note] if timestamps.note else []
    times, rows = _interpolate_missing_times(timestamps.times, notes)
    if len(times) < 2 or not np.ptp(times):
        return Timeline()
    first_time = times.min()
    times = times - first_time
    if times[0] - times[-1] > 0.8 * times.max():
        times, rows = times[::-1], rows[::-1]
        notes.append(_SORTING_NOTE)
    unit_seconds = timestamps.unit_seconds
    if not unit_seconds:
        unitless_period = _estimate_unitless_period(times, is_reg)
        unit_seconds = _infer_time_unit(source_name, unitless_period, expected_fs, is_reg, notes)
    times = times * unit_seconds
    packet_ends = None if is_reg else find_packet_ends(times)
    resolves_samples = False
    if packet_ends is None:
        if not is_reg:
            times = _undo_clock_adjustments(times, rows, compare_rows, notes)
        times, rows = _order_rows(source_name, times, rows, compare_rows, notes)
        period, resolves_samples = estimate_period(times, 1 / expected_fs if expected_fs else None)
    if resolves_samples:
        times, rows = _drop_repeated_times(times, rows, period, notes)
    is_stored_order = len(rows) == len(timestamps.times) and (np.diff(rows) == 1).all()
    if resolves_samples or not is_stored_order:
        counter_indices = None
    if packet_ends is None:
        grid = fit_grid(times, period, counter_indices)
    else:
        grid = fit_packet_grid(times, packet_ends, counter_indices, expected_fs)
    if grid.is_ambiguous and not expected_fs and not (is_reg and grid.rate <= 2):
        raise InputError(
            f"The times in {source_name} are too coarse or uneven to determine a sampling rate. "
            "Give the device's rate as fs (--fs)."
        )
    if grid.is_ambiguous and expected_fs and abs(grid.rate / expected_fs - 1) > grid.rate_tolerance:
        raise UnevenTimesError  # the fitted rate is too doubtful to report as the right one
    clock = timestamps.origin
    if clock is not None:
        offset_seconds = first_time * unit_seconds + _estimate_truncation_offset(times, grid)
        clock = clock + np.timedelta64(round(offset_seconds * 1e6), "us")
    return Timeline(
        row_order=None if is_stored_order else rows,
        row_map=RowMap.from_sample_indices(source_name, grid.sample_indices),
        fs=grid.rate,
        fs_tolerance=grid.rate_tolerance,
        clock=clock,
        notes=tuple(dict.fromkeys(notes)),
    )


def _estimate_unitless_period(times: FloatArray, is_reg: bool) -> float:
    ends = None if is_reg else find_packet_ends(times, is_in_seconds=False)
    if ends is None:
        return estimate_period(np.sort(times))[0]
    return estimate_packet_period(times[ends], ends)


def _undo_clock_adjustments(
    times: FloatArray, rows: IntArray, compare_rows: RowComparator, notes: list[str]
) -> FloatArray:
    """Remove the rare, small steps back of a clock that was adjusted while the rows went on.

    Misplaced rows differ in leaving a vacancy nearby, and resent rows in repeating their values.
    """
    steps = np.diff(times)
    backward_indices = np.flatnonzero(steps < 0)
    if not 0 < len(backward_indices) <= len(steps) / _MIN_ROWS_PER_ADJUSTMENT:
        return times
    period = float(np.median(steps))
    max_adjustment = min(_MAX_ADJUSTMENT_SECONDS, float(np.ptp(times)) / 4)
    if period <= 0 or -steps.min() > max_adjustment:
        return times
    corrections = np.zeros(len(times))
    for index in backward_indices.tolist():
        overlap = math.ceil(-steps[index] / period) + 2
        start = max(0, index - overlap)
        has_vacancy = steps[start : index + overlap + 1].max() > 1.6 * period
        earlier_rows = rows[start : index + 1]
        is_resent = compare_rows(earlier_rows, np.full_like(earlier_rows, rows[index + 1])).any()
        if not has_vacancy and not is_resent:
            corrections[index + 1] = period - steps[index]
    if adjustment_count := np.count_nonzero(corrections):
        notes.append(f"Steps back of the clock were undone: {adjustment_count:,}.")
    return times + np.cumsum(corrections)


def is_equal_or_both_nan(a: NDArray[Any], b: NDArray[Any]) -> BoolArray:
    """Compare two arrays elementwise, with NaN equal to NaN."""
    is_both_nan: BoolArray = np.isnan(a) & np.isnan(b)
    return (a == b) | is_both_nan


def _estimate_truncation_offset(times: FloatArray, grid: FittedGrid) -> float:
    """Return the first sample's delay after a timestamp truncated to the second or minute."""
    first_tick = int(np.argmax(times > times[0]))
    is_truncated = np.mean(np.diff(times) == 0) > 0.8 and times[first_tick] in (1, 60)
    if not is_truncated:
        return 0.0
    return max(0.0, times[first_tick] - grid.sample_indices[first_tick] / grid.rate)


def _interpolate_missing_times(times: FloatArray, notes: list[str]) -> tuple[FloatArray, IntArray]:
    """Return the times and indices of the rows from the first timestamp to the last.

    A row without a timestamp is interpolated, or dropped if its neighbors are one period apart.
    """
    timed_rows = np.flatnonzero(~np.isnan(times))
    known_times = times[timed_rows]
    if len(timed_rows) in (0, len(times)):
        return known_times, timed_rows
    rows = np.arange(timed_rows[0], timed_rows[-1] + 1)
    if trimmed_count := len(times) - len(rows):
        notes.append(f"Rows with no time at the start or the end were cut: {trimmed_count:,}.")
    time_steps, row_steps = np.diff(known_times), np.diff(timed_rows)
    adjacent_steps = time_steps[row_steps == 1]
    period = float(np.median(adjacent_steps)) if len(adjacent_steps) else 0.0
    is_one_period = np.abs(time_steps - period) < 0.2 * abs(period)
    if is_one_period.any() and is_one_period.mean() > 0.9:
        is_extra = np.r_[is_one_period.repeat(row_steps), False] & np.isnan(times[rows])
        if extra_count := is_extra.sum():
            notes.append(f"Rows with no time between two samples were dropped: {extra_count:,}.")
            rows = rows[~is_extra]
    return np.interp(rows, timed_rows, known_times), rows


def _infer_time_unit(
    source_name: str, period: float, fs: float | None, is_reg: bool, notes: list[str]
) -> float:
    """Return the unit, in seconds, of plain numbers that are `period` apart."""
    if fs:
        unit = min(UNIX_TIME_UNITS, key=lambda unit: abs(math.log(period * unit * fs)))
        is_sample_index = math.isclose(period, 1, rel_tol=1e-6) and not is_reg and unit * fs != 1
        return 1 / fs if is_sample_index else unit
    if period < 0.45 or (is_reg and period < 100):
        if period > 0.05 and not (is_reg and period == 1):
            notes.append("The times name no unit, and were taken for seconds.")
        return 1.0
    raise InputError(
        f"The times in {source_name} are {period:.6g} apart, which may be seconds, milliseconds or "
        'samples. Give fs (--fs), or the unit in the heading, as in "time (ms)".'
    )


def _order_rows(
    source_name: str,
    times: FloatArray,
    rows: IntArray,
    compare_rows: RowComparator,
    notes: list[str],
) -> tuple[FloatArray, IntArray]:
    """Sort the rows by time, and drop those that are copies of others."""
    steps = np.diff(times)
    if (steps > 0).all():
        return times, rows
    if (steps < 0).any():
        latest_times: FloatArray = np.maximum.accumulate(times)
        if _is_jitter(times, largest_backward_step=float((latest_times - times).max())):
            # The rows were recorded in order, and only their timestamps are out of order.
            return latest_times, rows
        order = np.argsort(times, kind="stable")
        times, rows = times[order], rows[order]
        notes.append(_SORTING_NOTE)
    return _drop_duplicate_rows(source_name, times, rows, compare_rows, notes)


def _is_jitter(times: FloatArray, largest_backward_step: float) -> bool:
    """Return True if the backward steps are small, and sorting would not give an even grid."""
    period, resolves_samples = estimate_period(np.sort(times))
    distinct_times = np.unique(times)
    if not (largest_backward_step < _MAX_JITTER_PERIODS * period and len(distinct_times) > 64):
        return False
    steps = np.diff(distinct_times)
    is_short = steps < 0.45 * float(np.median(steps))
    return not resolves_samples or bool(is_short.mean() > 0.002)


def _drop_duplicate_rows(
    source_name: str,
    times: FloatArray,
    rows: IntArray,
    compare_rows: RowComparator,
    notes: list[str],
) -> tuple[FloatArray, IntArray]:
    """Drop rows whose time and values equal the previous row's. `times` must be sorted."""
    ties = np.flatnonzero(np.diff(times) == 0)
    earlier_rows: IntArray = rows[ties]
    later_rows: IntArray = rows[ties + 1]
    is_duplicate = compare_rows(earlier_rows, later_rows)
    row_distances: IntArray = np.abs(later_rows - earlier_rows)
    conflicts = ties[~is_duplicate & (row_distances > 1)]
    # A stray timestamp may collide with another, but not a whole packet's or second's rows.
    shares_times = np.count_nonzero(~is_duplicate) > len(times) / 4
    is_distant = (row_distances[~is_duplicate] > _MAX_JITTER_PERIODS).any()
    if len(conflicts) > 2 or (shares_times and is_distant):
        first_conflict = int(conflicts[0])
        row_a, row_b = sorted(rows[first_conflict : first_conflict + 2].tolist())
        raise InputError(
            f"In {source_name}, rows {row_a + 1:,} and {row_b + 1:,} have the same time and "
            f"different values, as have {len(conflicts) - 1:,} more. Split the data where the time "
            "starts again."
        )
    # With coarse timestamps, a few adjacent rows are equal by chance.
    if len(ties) and is_duplicate.mean() > 0.9:
        duplicates = ties[is_duplicate] + 1
        notes.append(f"Rows that repeat an earlier one were dropped: {len(duplicates):,}.")
        return np.delete(times, duplicates), np.delete(rows, duplicates)
    return times, rows


def _drop_repeated_times(
    times: FloatArray, rows: IntArray, period: float, notes: list[str]
) -> tuple[FloatArray, IntArray]:
    """Drop rows with the previous row's time, unless an adjacent sample is vacant.

    Beside a vacant sample, the timestamp is merely one tick early or late.
    """
    steps = np.diff(times)
    ties = np.flatnonzero(steps == 0)
    if not len(ties):
        return times, rows
    step_periods: FloatArray = np.r_[0, steps / period, 0]
    before, after = step_periods[ties], step_periods[ties + 2]
    skips: FloatArray = np.rint([before, after, before + after - 1])
    has_vacancy: BoolArray = (skips == 2).any(axis=0)
    repeats = ties[~has_vacancy] + 1
    if len(repeats):
        notes.append(f"Rows whose time an earlier row has were dropped: {len(repeats):,}.")
    return np.delete(times, repeats), np.delete(rows, repeats)
