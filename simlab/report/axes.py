"""Axes with their limits and ticks, and the short labels that go on them.

The ticks do not come from matplotlib's locators: a page needs nothing else of matplotlib, and
importing them takes 0.1 s.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from simlab.core.types import FloatArray, IntArray
from simlab.report.text import SECONDS_PER_UNIT

type Ticks = list[tuple[float, str]]
"""The position and label of each tick."""

_MINUTE, _HOUR, _DAY = (SECONDS_PER_UNIT[unit] for unit in ("min", "h", "d"))
_CLOCK_STEP_SECONDS = (
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * hours for hours in (1, 2, 3, 6, 12)),
    *(_DAY * days for days in (1, 2, 4, 7, 14)),
)
_CALENDAR_STEP_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 600, 12_000)
_MAX_TIME_TICKS = 8
_MIN_CLOCK_AXIS_SECONDS = 3
_MAX_CATEGORY_LENGTH = 20
_MARGIN_FRACTION = 0.05
_MIN_RELATIVE_RANGE = 1e-11  # Values that are closer than this are drawn as one constant.


@dataclass(frozen=True)
class Axis:
    """An axis from `low`, at the left or the bottom, to `high`."""

    label: str
    low: float
    high: float
    ticks: Ticks
    log: bool = False
    clock: np.datetime64 | None = None
    """For an axis of seconds that is labeled with dates, the time at zero."""

    @functools.cached_property
    def percent_ticks(self) -> Ticks:
        """The ticks, with their positions in percent of the axis's length."""
        percentages: FloatArray = 100 * self.normalize_values([value for value, _ in self.ticks])
        labels = [label for _, label in self.ticks]
        return list(zip(percentages.round(2).tolist(), labels, strict=True))

    def normalize_values(self, values: ArrayLike) -> FloatArray:
        """Map values to positions, 0 at `low` and 1 at `high`, or NaN if they cannot be shown."""
        numbers = _concatenate_floats([[self.low, self.high], values])
        if self.log:
            positive: FloatArray = np.where(numbers > 0, numbers, np.nan)
            numbers = np.log(positive)
        numbers[np.isinf(numbers)] = np.nan
        low, high = float(numbers[0]), float(numbers[1])
        offsets: FloatArray = numbers[2:] - low
        return offsets / (high - low)


def truncate_label(text: object, max_length: int = 32) -> str:
    """Return a user-supplied name as one printable line of at most `max_length` characters."""
    characters = str(text)[: max_length + 1]
    line = "".join(character if character.isprintable() else " " for character in characters)
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def format_approximate_duration(seconds: float) -> str:
    """Format a duration to four significant digits, in the largest unit that suits it."""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds or seconds == unit_seconds:
            return f"{seconds / unit_seconds:,.4g} {unit}"
    return f"{seconds:.4g} s" if seconds > 1 else f"{1000 * seconds:.4g} ms"


def build_numeric_axis(
    label: str, *values: ArrayLike, log: bool = False, max_ticks: int = 6
) -> Axis:
    """Return an axis that contains all the finite `values` (positive, if `log`), with a margin."""
    numbers = _concatenate_floats(values)
    numbers = numbers[np.isfinite(numbers)]
    if log:
        numbers = numbers[numbers > 0]
    if not numbers.size:
        return Axis(label, 0, 1, [])
    low, high = float(numbers.min()), float(numbers.max())
    if log:
        low, high = np.log([low, high]).tolist()
    magnitude = max(abs(low), abs(high))
    is_constant = high - low <= _MIN_RELATIVE_RANGE * magnitude
    margin = _MARGIN_FRACTION * ((magnitude or 1) if is_constant else high - low)
    low, high = low - margin, high + margin
    if not log:
        return Axis(label, low, high, _choose_linear_ticks(low, high, max_ticks))
    low, high = math.exp(low), math.exp(high)
    return Axis(label, low, high, _choose_log_ticks(low, high, max_ticks), log=True)


def build_categorical_axis(
    label: str, names: Sequence[object], max_ticks: int, inverted: bool = False
) -> Axis:
    """Return an axis with `names` at 0, 1, 2 and so on, of which at most `max_ticks` are shown."""
    indices = range(0, len(names), math.ceil(len(names) / max_ticks))
    ticks: Ticks = [
        (index, truncate_label(names[index], _MAX_CATEGORY_LENGTH)) for index in indices
    ]
    low, high = -0.5, len(names) - 0.5
    return Axis(label, high, low, ticks) if inverted else Axis(label, low, high, ticks)


def build_time_axis(
    start: float, stop: float, clock: np.datetime64 | None, label: str = "Time"
) -> Axis:
    """Return an axis of seconds after the first sample, labeled in UTC if `clock` is its time."""
    if clock is None or stop - start < _MIN_CLOCK_AXIS_SECONDS:
        unit, ticks = _choose_elapsed_time_ticks(start, stop)
        origin = "" if clock is None else f" after {clock.astype('M8[s]').item()} UTC"
        return Axis(f"{label} ({unit}){origin}", start, stop, ticks)
    unix_origin = int(clock.astype("M8[us]").astype(np.int64)) / 1e6
    first_second, last_second = math.ceil(unix_origin + start), math.floor(unix_origin + stop)
    clock_ticks = _choose_clock_ticks(first_second, last_second, (stop - start) / _MAX_TIME_TICKS)
    ticks = [(unix_time - unix_origin, text) for unix_time, text in clock_ticks]
    first_day = np.datetime64(first_second, "s").astype("M8[D]")
    return Axis(f"{label} (UTC), from {first_day}", start, stop, ticks, clock=clock)


def _concatenate_floats(arrays: Sequence[ArrayLike]) -> FloatArray:
    flattened = [np.ravel(array) for array in arrays]
    return np.concatenate(flattened, dtype=float)


def _choose_linear_ticks(low: float, high: float, max_ticks: int) -> Ticks:
    """Return at least two ticks, whose step is 1, 2 or 5 times a power of ten."""
    exponent = math.floor(math.log10((high - low) / max_ticks))
    steps = [mantissa * 10.0**exponent for mantissa in (1, 2, 5, 10)]
    step = next(step for step in steps if step * max_ticks >= high - low)
    values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    if len(values) < 2:
        return _choose_linear_ticks(low, high, max_ticks + 1)
    decimals = -math.floor(math.log10(step) + 1e-9)
    magnitude = math.floor(math.log10(max(abs(low), abs(high))))
    if -5 < magnitude < 7:
        number_format = f",.{max(decimals, 0)}f"
    else:
        number_format = f".{max(magnitude + decimals, 0)}e"
    return [
        (value, format(value, number_format).replace("-", "−") if value else "0")
        for value in values
    ]


def _choose_log_ticks(low: float, high: float, max_ticks: int) -> Ticks:
    """Return the densest ticks that fit: at 1, 2 and 5, at 1 and 3, or at 1 in each decade."""
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in (1, 2, 5), (1, 3), (1,):
        candidates = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        values = [value for value in candidates if low <= value <= high]
        if len(values) <= max_ticks:
            break
    if len(values) < 3:
        linear_ticks = _choose_linear_ticks(low, high, max_ticks - 1)
        return [(value, text) for value, text in linear_ticks if value > 0]
    return [
        (value, f"{value:,.10g}" if 1e-4 <= value < 1e5 else f"{value:.0e}".replace("e+0", "e"))
        for value in values[:: math.ceil(len(values) / max_ticks)]
    ]


def _choose_elapsed_time_ticks(start: float, stop: float) -> tuple[str, Ticks]:
    """Return the largest unit that fits five times in the range, and ticks labeled in it."""
    units = (unit for unit, seconds in SECONDS_PER_UNIT.items() if stop - start > 5 * seconds)
    unit = next(units, "s")
    unit_seconds = SECONDS_PER_UNIT[unit]
    ticks = _choose_linear_ticks(start / unit_seconds, stop / unit_seconds, _MAX_TIME_TICKS)
    return unit, [(value * unit_seconds, text) for value, text in ticks]


def _choose_clock_ticks(first_second: int, last_second: int, min_step: float) -> Ticks:
    """Return ticks at round UTC times in a range of Unix seconds, at least `min_step` s apart."""
    step = next((step for step in _CLOCK_STEP_SECONDS if step >= min_step), None)
    if step is None:
        return _choose_calendar_ticks(first_second, last_second, min_step)
    ticks: Ticks = []
    for unix_time in range(-(-first_second // step) * step, last_second + 1, step):
        if step < _MINUTE:
            time_format = "%H:%M:%S"
        elif unix_time % _DAY:
            time_format = "%H:%M"
        else:
            time_format = "%d %b"
        ticks.append((unix_time, _format_unix_time(unix_time, time_format)))
    return ticks


def _choose_calendar_ticks(first_second: int, last_second: int, min_step: float) -> Ticks:
    """Return ticks at the starts of months or years."""
    step = next(months for months in _CALENDAR_STEP_MONTHS if months * 31 * _DAY >= min_step)
    limits = np.array([first_second - 1, last_second], "M8[s]")
    previous_month, last_month = limits.astype("M8[M]").astype(int).tolist()
    months: IntArray = np.arange((previous_month // step + 1) * step, last_month + 1, step)
    unix_times = months.astype("M8[M]").astype("M8[s]").astype(int).tolist()
    time_format = "%b %Y" if step < 12 else "%Y"
    return [(unix_time, _format_unix_time(unix_time, time_format)) for unix_time in unix_times]


def _format_unix_time(unix_time: int, time_format: str) -> str:
    return format(np.datetime64(unix_time, "s").item(), time_format)
