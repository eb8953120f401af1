"""Comparison of columns that nothing identifies, to tell whether they are one kind of signal."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simlab.core.errors import InputError
from simlab.core.types import BoolArray, FloatArray
from simlab.recordings.channels import format_truncated_list
from simlab.recordings.recording import MAX_MAGNITUDE
from simlab.recordings.row_map import SampleReader, iter_probe_ranges

_PROBE_COUNT = 16
_PROBE_ROWS = 128
_MIN_ROWS = 50
_MAX_SPREAD_RATIO = 20
_MAX_SLOW_RUN = 3
"""The most consecutive rows in which a slower sensor's column changes, with zeros between."""
_MAX_LISTED_COLUMNS = 40


class SignalProfile(NamedTuple):
    """Statistics of rows from throughout a column."""

    name: str
    spread: float
    """The median SD of the probes that vary, which drift and a few artifacts hardly affect."""
    low: float
    high: float
    is_integer: bool
    change_fraction: float
    """The fraction of rows that have a value, and another than the previous row."""
    changes_continuously: bool


def profile_columns(
    read: SampleReader, row_count: int, names: Sequence[str]
) -> list[SignalProfile]:
    """Profile each column that varies in the probes. A source of few rows gives no profiles."""
    if row_count < _MIN_ROWS or len(names) < 2:
        return []
    ranges = iter_probe_ranges(row_count, _PROBE_COUNT, _PROBE_ROWS)
    blocks = [read(start, stop) for start, stop in ranges]
    probes = np.full((len(names), len(blocks), _PROBE_ROWS), np.nan)
    for index, block in enumerate(blocks):
        probes[:, index, : len(block)] = block.T
    probes[np.abs(probes) > MAX_MAGNITUDE] = np.nan
    return _profile_probes(names, probes, probed_rows=sum(map(len, blocks)))


def _profile_probes(
    names: Sequence[str], probes: FloatArray, probed_rows: int
) -> list[SignalProfile]:
    """Profile a (column, probe, row) array, except the columns that vary within no probe."""
    lows: FloatArray = np.fmin.reduce(probes, axis=2)
    highs: FloatArray = np.fmax.reduce(probes, axis=2)
    varies: BoolArray = lows < highs
    sds = np.zeros(varies.shape)
    sds[varies] = np.nanstd(probes[varies], axis=1)
    is_fractional: BoolArray = probes > np.floor(probes)
    changes: BoolArray = ~np.isnan(probes[..., 1:]) & (probes[..., 1:] != probes[..., :-1])
    is_long_run = changes
    for _ in range(_MAX_SLOW_RUN):
        is_long_run = is_long_run[..., 1:] & is_long_run[..., :-1]
    return [
        SignalProfile(
            name,
            spread=statistics.median(sds[index, varies[index]].tolist()),
            low=float(np.fmin.reduce(lows[index])),
            high=float(np.fmax.reduce(highs[index])),
            is_integer=not is_fractional[index].any(),
            change_fraction=np.count_nonzero(changes[index]) / probed_rows,
            changes_continuously=bool(is_long_run[index].any()),
        )
        for index, name in enumerate(names)
        if varies[index].any()
    ]


def find_slow_columns(profiles: Sequence[SignalProfile]) -> set[str]:
    """Return the names of columns that hold, zero or omit their values between rarer readings."""
    if not any(profile.change_fraction > 0.7 for profile in profiles):
        return set()
    return {profile.name for profile in profiles if not profile.changes_continuously}


def check_same_kind(source_name: str, profiles: Sequence[SignalProfile]) -> None:
    """Raise InputError, which lists the columns, if they differ in spread or in number format."""
    difference = _describe_difference(profiles) if profiles else None
    if not difference:
        return
    descriptions = (
        f"{item.name} (SD {item.spread:.3g}{', integers' if item.is_integer else ''})"
        for item in profiles
    )
    raise InputError(
        f"{source_name} does not say which columns are EEG, and they are not one kind of signal: "
        f"{difference}. The columns are "
        f"{format_truncated_list(descriptions, _MAX_LISTED_COLUMNS)}. Name those to use in "
        "channels (--channels), or the others in exclude (--exclude)."
    )


def _describe_difference(profiles: Sequence[SignalProfile]) -> str | None:
    narrowest = min(profiles, key=lambda profile: profile.spread)
    widest = max(profiles, key=lambda profile: profile.spread)
    if widest.spread > _MAX_SPREAD_RATIO * narrowest.spread:
        return (
            f"the SD of column {widest.name} is over {_MAX_SPREAD_RATIO} times that of column "
            f"{narrowest.name}"
        )
    if len({profile.is_integer for profile in profiles}) > 1:
        return "only some hold integers"
    in_byte_range = [item for item in profiles if item.low >= 0 and item.high <= 255]
    spans_byte = any(item.is_integer and item.high - item.low > 240 for item in in_byte_range)
    if spans_byte and len(in_byte_range) < len(profiles):
        return "only some hold bytes, from 0 to 255"
    return None
