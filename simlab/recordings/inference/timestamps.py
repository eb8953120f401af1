"""Parsing of time columns, in the formats that tables use."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from simlab.core.errors import InputError
from simlab.core.types import FloatArray
from simlab.recordings.times import MAX_UNIX_SECONDS, MIN_UNIX_SECONDS

UNIX_TIME_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
"""The units of Unix times, in seconds."""

_YEAR_LAST_PATTERN = re.compile(r"\d\d?([./-])\d\d?\1\d{2,4}\b")
_DURATION_PATTERN = re.compile(r"\d+ days? \d\d:")
_TIME_OF_DAY_PATTERN = re.compile(r"(?i)^(?:(\d+):)?(\d\d?):(\d\d(?:[.,]\d+)?)(?: ?([ap]m))?$")
_DATE_PATTERN = re.compile(
    r"\d{4}([./-])\d\d?\1\d\d?|\d\d?([./-])\d\d?\2\d{2,4}\b|\d{8}T\d|"
    r"(\w{3,9},? )?(\d\d?[ -][a-z]{3,9}\.?[ -]\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4})",
    re.IGNORECASE,
)
_SECONDS_PER_DAY = 86_400
_UNIX_EPOCH = np.datetime64(0, "us")
_SPREADSHEET_DAY_OF_UNIX_EPOCH = 25_569
_MAX_GUESSED_FORMATS = 3


class Timestamps(NamedTuple):
    """Each row's time after `origin`, in units of `unit_seconds`. Either of those may be None."""

    times: FloatArray
    """NaN for a row without a time."""
    unit_seconds: float | None = 1.0
    origin: np.datetime64 | None = None
    note: str | None = None


def is_time_of_day(text: str) -> bool:
    """Return True for text such as "13:05:59.5", with no date."""
    return bool(_TIME_OF_DAY_PATTERN.fullmatch(text))


def is_time_text(text: str) -> bool:
    """Return True for text that is a date, a time of day or a pandas duration."""
    return is_time_of_day(text) or bool(_DATE_PATTERN.match(text) or _DURATION_PATTERN.match(text))


def parse_timestamps(source_name: str, column: pd.Series, unit_seconds: float | None) -> Timestamps:
    """Parse a column of dates, durations, text or numbers, whose unit may be declared."""
    if column.dtype.kind == "M":
        return _convert_dates(column)
    if column.dtype.kind == "m":
        return _convert_durations(column)
    if column.dtype.kind in "iuf":
        return _convert_numbers(column, unit_seconds)
    text = column.astype("string").str.strip().replace("", None)
    first_text = text.dropna().iloc[0]
    if _DURATION_PATTERN.match(first_text):
        timestamps = _convert_durations(pd.to_timedelta(text, errors="coerce"))
    elif is_time_of_day(first_text):
        timestamps = _parse_times_of_day(text)
    else:
        timestamps = _parse_date_text(text, first_text)
    is_unparsed = np.isnan(timestamps.times) & text.notna().to_numpy()
    if is_unparsed.any():
        row = int(is_unparsed.argmax())
        raise InputError(
            f"Cannot read the time {text.iloc[row][:40]!r} in row {row + 1:,} of {source_name}. "
            "Write all times in one format, such as 2021-08-01 13:05:59."
        )
    return timestamps


def _convert_durations(durations: pd.Series) -> Timestamps:
    return Timestamps(durations.dt.total_seconds().to_numpy(float))


def _convert_dates(dates: pd.Series) -> Timestamps:
    if dates.dt.tz is not None:
        dates = dates.dt.tz_convert(None)
    earliest = dates.min()
    seconds = ((dates - earliest) / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)
    origin = None if pd.isna(earliest) else earliest.to_datetime64().astype("M8[us]")
    return Timestamps(seconds, 1.0, origin)


def _convert_numbers(column: pd.Series, unit_seconds: float | None) -> Timestamps:
    """Recognize Unix times, YYYYMMDDhhmmss and spreadsheet days. Other numbers have no origin."""
    times = column.to_numpy(float, na_value=np.nan)
    times = np.where(np.isfinite(times), times, np.nan)
    middle_value = column.dropna().iloc[column.count() // 2]
    for unit in (unit_seconds,) if unit_seconds else UNIX_TIME_UNITS:
        if MIN_UNIX_SECONDS < middle_value * unit < MAX_UNIX_SECONDS:
            return Timestamps(times, unit, _UNIX_EPOCH)
    if unit_seconds:
        return Timestamps(times, unit_seconds)
    if column.dtype.kind in "iu" and 1.99e13 < middle_value < 2.1e13:  # the years 1990 to 2099
        text = column.astype("string")
        return _convert_dates(pd.to_datetime(text, format="%Y%m%d%H%M%S", errors="coerce"))
    distinct_times: FloatArray = np.unique(column.dropna().to_numpy(float))
    median_step = np.median(np.diff(distinct_times, append=1e300))
    if 32_000 < middle_value < 73_000 and 0 < median_step * _SECONDS_PER_DAY < 1.5:
        # A spreadsheet's days since 1899. As seconds they would imply a rate of over 57 kHz.
        seconds = (times - _SPREADSHEET_DAY_OF_UNIX_EPOCH) * _SECONDS_PER_DAY
        return Timestamps(np.round(seconds, 3), 1.0, _UNIX_EPOCH)
    return Timestamps(times, None)


def _parse_times_of_day(text: pd.Series) -> Timestamps:
    """Parse [hh:]mm:ss, and unwrap the times across midnight or, without hours, each hour."""
    fields = text.str.replace(",", ".").str.extract(_TIME_OF_DAY_PATTERN.pattern)
    hours, minutes, seconds = fields[[0, 1, 2]].astype("Float64").to_numpy(float, na_value=np.nan).T
    meridiem = fields[3].str.lower().fillna("").to_numpy(str)
    period = _SECONDS_PER_DAY if np.isfinite(hours).any() else 3600
    hours = np.where(meridiem != "", hours % 12 + 12 * (meridiem == "pm"), np.nan_to_num(hours))
    times = 3600 * hours + 60 * minutes + seconds
    has_time = ~np.isnan(times)
    steps = np.diff(times[has_time], prepend=times[has_time][:1])
    is_wrap = steps < -period / 2
    if np.count_nonzero(is_wrap) < 0.05 * len(steps):
        times[has_time] += period * np.cumsum(is_wrap)
    return Timestamps(times)


def _parse_date_text(text: pd.Series, first_text: str) -> Timestamps:
    """Parse dates, and infer from them whether the day or the month comes first."""
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True).str.removesuffix(" UTC")
    year_last_match = _YEAR_LAST_PATTERN.match(first_text)
    if not year_last_match:
        return _convert_dates(_parse_dates(text, day_first=False))
    day_first = _convert_dates(_parse_dates(text, day_first=True))
    month_first = _convert_dates(_parse_dates(text, day_first=False))
    day_first_cost, month_first_cost = _score_date_order(day_first), _score_date_order(month_first)
    is_dotted = year_last_match[1] == "."  # such dates have the day first
    if day_first_cost != month_first_cost or day_first.origin == month_first.origin or is_dotted:
        return month_first if month_first_cost < day_first_cost else day_first
    note = (
        f"In the date {year_last_match[0]} either number may be the month, so there is no clock. "
        "Give the first sample's time as clock (--clock)."
    )
    return day_first._replace(origin=None, note=note)


def _score_date_order(timestamps: Timestamps) -> tuple[int, float]:
    """Return the number of unparsed dates and the time span, which the wrong order increases.

    The wrong order fails on a day after the 12th, or turns a step of a day into a month.
    """
    return int(np.isnan(timestamps.times).sum()), float(np.fmax.reduce(timestamps.times))


def _parse_dates(text: pd.Series, day_first: bool) -> pd.Series:
    """Parse dates in up to a few formats, since whole seconds or midnights may be abbreviated."""
    first_text = text.dropna().iloc[0]
    if first_text.lower().endswith(("am", "pm")):
        dates = _parse_dates(text.str[:-2].str.rstrip(), day_first)
        is_pm = text.str.lower().str.endswith("pm").fillna(False).astype(int)
        return dates + pd.to_timedelta(12 * (is_pm - (dates.dt.hour >= 12)), "h")
    if match := _YEAR_LAST_PATTERN.match(first_text):
        day, month = (r"\1", r"\2") if day_first else (r"\2", r"\1")
        year = match[0].rpartition(match[1])[2]
        century = ""
        if len(year) != 4:
            century = "19" if int(year) > 68 else "20"
        iso_date = rf"{century}\3-{month}-{day}"
        text = text.str.replace(r"^(\d\d?)[./-](\d\d?)[./-](\d{2,4}),?", iso_date, regex=True)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    for _ in range(_MAX_GUESSED_FORMATS):
        unparsed = text[dates.isna() & text.notna()]
        if unparsed.empty:
            break
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            date_format = pd.tseries.api.guess_datetime_format(unparsed.iloc[0])
        if date_format is None or "%Y-%d" in date_format:
            break
        parsed = pd.to_datetime(unparsed, format=date_format, utc=True, errors="coerce")
        dates = dates.fillna(parsed.dt.as_unit("us"))
    return dates
