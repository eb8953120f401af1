"""Selection of a recording's channels among the columns of its source."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from simlab.core.errors import InputError
from simlab.recordings.column_names import (
    EEG_TYPE,
    find_eeg_names,
    is_electrode,
    normalize_channel_name,
)
from simlab.recordings.options import ReadOptions
from simlab.recordings.units import VOLTS_PER_UNIT


@dataclass(frozen=True)
class SourceColumn:
    """A column or signal, as its source describes it."""

    name: str
    role: str | None = None
    """None for a signal. A column with a role, such as "time" or "EOG", is used only on request."""
    signal_type: str | None = None
    """The declared type of a signal, such as "EEG" or "MEG"."""
    unit: str | None = None
    fs: float | None = None
    error_message: str | None = None
    """For an unreadable column, the message to raise if it is selected."""


@dataclass(frozen=True)
class ChannelSelection:
    """The column indices of the channels, and the reason for leaving out each other column."""

    indices: list[int]
    left_out: dict[str, str]
    is_assumed: bool = False
    """True if no option, type, name or unit shows that the channels are one kind of signal."""


class _SignalGroup(NamedTuple):
    signal_type: str | None
    unit: str | None
    fs: float | None


def deduplicate_column_names(columns: Iterable[SourceColumn]) -> tuple[SourceColumn, ...]:
    """Append "#2" to the second occurrence of a name, "#3" to the third, and so on."""
    occurrences: Counter[str] = Counter()
    renamed = []
    for column in columns:
        occurrences[column.name] += 1
        count = occurrences[column.name]
        renamed.append(replace(column, name=f"{column.name}#{count}") if count > 1 else column)
    return tuple(renamed)


def parse_name_list(names: str | Iterable[object] | None) -> list[str]:
    """Convert a list, a single name or the text "A,B" to a list of strings."""
    if names is None:
        return []
    if not isinstance(names, Iterable):
        return [str(names)]
    items = names.split(",") if isinstance(names, str) else names
    return [str(item).strip() for item in items]


def format_truncated_list(names: Iterable[str], max_items: int = 12) -> str:
    """Join the first `max_items` names with commas, and state how many more there are."""
    items = list(names)
    text = ", ".join(items[:max_items])
    return f"{text} and {len(items) - max_items} more" if len(items) > max_items else text


def find_channel_index(source_name: str, name: str, names: Sequence[str]) -> int:
    """Return the index of `name` in `names`, ignoring case, prefix and "-REF" if unambiguous."""
    for normalize in (str, str.casefold, normalize_channel_name):
        matches = [index for index, item in enumerate(names) if normalize(item) == normalize(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            candidates = " or ".join(names[index] for index in matches)
            raise InputError(
                f"In {source_name}, {name!r} may be {candidates}. Give the exact name."
            )
    spellings = {normalize_channel_name(item): item for item in names}
    similar = difflib.get_close_matches(normalize_channel_name(name), spellings, 1)
    hint = f" Did you mean {spellings[similar[0]]!r}?" if similar else ""
    available = format_truncated_list(names, 40)
    raise InputError(f"{source_name} has no channel {name!r}.{hint} It has {available}.")


def find_channel_indices(
    source_name: str, requested: str | Iterable[object], names: Sequence[str]
) -> list[int]:
    """Return the index in `names` of each requested name."""
    return [find_channel_index(source_name, name, names) for name in parse_name_list(requested)]


def select_channels(
    source_name: str, columns: Sequence[SourceColumn], options: ReadOptions
) -> ChannelSelection:
    """Select `options.channels`, or else the main group of signals of one type, unit and rate."""
    names = [column.name for column in columns]
    excluded = set(find_channel_indices(source_name, options.exclude, names))
    if options.channels is None:
        if not options.is_reg:
            columns = _infer_types_from_names(source_name, columns, excluded)
        reasons = _find_omission_reasons(columns, excluded)
        indices = [index for index in range(len(columns)) if index not in reasons]
    else:
        requested = find_channel_indices(source_name, options.channels, names)
        if duplicates := [names[index] for index, count in Counter(requested).items() if count > 1]:
            raise InputError(
                f"channels names {format_truncated_list(duplicates)} more than once. Name each "
                "once."
            )
        indices = [index for index in requested if index not in excluded]
        reasons = dict.fromkeys(set(range(len(columns))) - set(requested), "not asked for")
        _check_rates_and_units(source_name, [columns[index] for index in indices])
    reasons |= dict.fromkeys(excluded, "excluded")
    left_out = {names[index]: reasons[index] for index in sorted(reasons)}
    if not indices:
        omitted = format_truncated_list(f"{name} ({reason})" for name, reason in left_out.items())
        raise InputError(
            f"{source_name} has no channels to use. Left out: {omitted or 'nothing'}. Name the "
            "columns to use in channels (--channels)."
        )
    for index in indices:
        if message := columns[index].error_message:
            raise InputError(message)
    first = columns[indices[0]]
    is_assumed = options.channels is None and not first.signal_type and not first.unit
    return ChannelSelection(indices, left_out, is_assumed)


def _infer_types_from_names(
    source_name: str, columns: Sequence[SourceColumn], excluded: set[int]
) -> Sequence[SourceColumn]:
    """Give the EEG type to the signals whose names denote EEG, unless any type is declared."""
    if any(column.signal_type for column in columns):
        return columns
    eeg_names = find_eeg_names([column.name for column in columns if not column.role])
    name_by_site: dict[str, str] = {}
    for index, column in enumerate(columns):
        if column.name in eeg_names and index not in excluded:
            other_name = name_by_site.setdefault(normalize_channel_name(column.name), column.name)
            if other_name != column.name:
                raise InputError(
                    f"In {source_name}, {other_name} and {column.name} are the same electrode. "
                    "Name the columns to use in channels (--channels)."
                )
    return [
        replace(column, signal_type=EEG_TYPE) if column.name in eeg_names else column
        for column in columns
    ]


def _find_omission_reasons(columns: Sequence[SourceColumn], excluded: set[int]) -> dict[int, str]:
    """Return, by column index, why each column outside the main signal group is left out."""
    reasons = dict.fromkeys(excluded, "excluded")
    reasons |= {index: column.role for index, column in enumerate(columns) if column.role}
    signals = {index: column for index, column in enumerate(columns) if index not in reasons}
    if not signals:
        return reasons
    signal_type, unit, fs = _find_main_group(signals.values())
    for index, column in signals.items():
        if column.signal_type != signal_type and column.signal_type:
            reasons[index] = f"{column.signal_type}, not {signal_type}"
        elif column.signal_type != signal_type:
            reasons[index] = f"not named or marked as {signal_type}"
        elif column.unit != unit:
            reasons[index] = f"in {column.unit or 'no unit'}, not {unit or 'the unit of the rest'}"
        elif column.fs != fs:
            reasons[index] = f"sampled at {column.fs:g} Hz, not {fs:g}"
    return reasons


def _find_main_group(signals: Iterable[SourceColumn]) -> _SignalGroup:
    """Prefer EEG, then any declared type, a voltage, more electrode names, and more columns."""
    column_counts: Counter[_SignalGroup] = Counter()
    electrode_counts: Counter[_SignalGroup] = Counter()
    for column in signals:
        group = _SignalGroup(column.signal_type, column.unit, column.fs)
        column_counts[group] += 1
        electrode_counts[group] += is_electrode(column.name)
    return max(
        column_counts,
        key=lambda group: (
            group.signal_type == EEG_TYPE,
            bool(group.signal_type),
            group.unit in VOLTS_PER_UNIT,
            electrode_counts[group],
            column_counts[group],
        ),
    )


def _check_rates_and_units(source_name: str, columns: list[SourceColumn]) -> None:
    """Raise InputError unless the columns have one rate, and units that convert to each other."""
    name_by_rate = {column.fs: column.name for column in columns}
    if len(name_by_rate) > 1:
        rates = format_truncated_list(f"{name} has {fs:g} Hz" for fs, name in name_by_rate.items())
        raise InputError(f"In {source_name}, {rates}. Choose channels of one rate.")
    name_by_unit = {column.unit: column.name for column in columns if column.unit}
    if len(name_by_unit) > 1 and not all(unit in VOLTS_PER_UNIT for unit in name_by_unit):
        units = format_truncated_list(f"{name} is in {unit}" for unit, name in name_by_unit.items())
        raise InputError(f"In {source_name}, {units}. Choose channels of one unit.")
