"""What a file's preamble or sidecar declares about its columns, which overrides all inference."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from simlab.core.errors import InputError
from simlab.recordings.channels import SourceColumn, find_channel_index
from simlab.recordings.column_names import (
    BAD_ROLE,
    COUNTER_ROLE,
    EEG_TYPE,
    MARKER_ROLE,
    TIME_ROLE,
    normalize_channel_name,
)
from simlab.recordings.source import RecordingSource
from simlab.recordings.units import normalize_unit

# Both are keyed by the type in BIDS or XDF, in lower case. Any other type is auxiliary.
_SIGNAL_TYPES = {
    "eeg": EEG_TYPE,
    "ecog": "ECoG",
    "seeg": "sEEG",
    "dbs": "DBS",
    "megmag": "magnetometer",
    "meggradaxial": "gradiometer",
    "meggradplanar": "gradiometer",
}
_ROLES = {
    "eog": "EOG",
    "heog": "EOG",
    "veog": "EOG",
    "ecg": "ECG",
    "emg": "EMG",
    "trig": MARKER_ROLE,
    "marker": MARKER_ROLE,
}
_UNKNOWN_TYPES = ("", "n/a", "unknown")
_RATE_TOLERANCE = 1e-3  # a sidecar's rate is often rounded


@dataclass(frozen=True, kw_only=True)
class Declarations:
    """Statements about a source that are not part of its columns. Each is optional."""

    origin: str = "its header"
    """Where the statements are, for error messages, such as a sidecar's path."""
    fs: float | None = None
    channel_count: int | None = None
    """The number of EEG columns, which are adjacent and follow any leading times and counters."""
    has_leading_counter: bool = False
    """Whether the first column is a sample counter, whatever its values."""
    types: Mapping[str, str] = field(default_factory=dict)
    """By channel name, the type as BIDS and XDF spell it: "EEG", "VEOG", "TRIG", "MISC"."""
    units: Mapping[str, str] = field(default_factory=dict)
    """By channel name, the unit of a column that has none of its own."""
    bad_channels: Collection[str] = ()


def apply_declarations(source: RecordingSource, declarations: Declarations) -> RecordingSource:
    """Return `source` with the declared rate, and its columns' declared types, units and roles.

    Raises InputError if the rate contradicts the source's, or a bad channel is not in the source.
    """
    columns = list(source.columns)
    if declarations.has_leading_counter and columns and columns[0].role != TIME_ROLE:
        columns[0] = replace(columns[0], role=COUNTER_ROLE)
    if declarations.channel_count:
        columns = _apply_channel_count(columns, declarations.channel_count)
    for index, column in enumerate(columns):
        if declared_type := _get_by_channel_name(declarations.types, column.name):
            columns[index] = _apply_type(column, declared_type.strip().lower())
        if not column.unit and (unit := _get_by_channel_name(declarations.units, column.name)):
            columns[index] = replace(columns[index], unit=normalize_unit(unit))
    names = [column.name for column in columns]
    for name in declarations.bad_channels:
        try:
            index = find_channel_index(source.name, name, names)
        except InputError as error:
            raise InputError(
                f"{name!r} is marked bad in {declarations.origin}; correct that name. {error}"
            ) from None
        columns[index] = replace(columns[index], role=columns[index].role or BAD_ROLE)
    return replace(source, columns=columns, fs=_resolve_declared_rate(source, declarations))


def _get_by_channel_name(values: Mapping[str, str], name: str) -> str | None:
    if name in values:
        return values[name]
    normalized_name = normalize_channel_name(name)
    matches = [
        value for key, value in values.items() if normalize_channel_name(key) == normalized_name
    ]
    return matches[0] if len(matches) == 1 else None


def _apply_channel_count(columns: list[SourceColumn], channel_count: int) -> list[SourceColumn]:
    """Declare the counted columns EEG, unless the count is of all columns, as Emotiv's is."""
    is_leading = [column.role in (TIME_ROLE, COUNTER_ROLE) for column in columns]
    start = [*is_leading, False].index(False)
    counted = columns[start : start + channel_count]
    has_other_roles = any(column.role not in (None, MARKER_ROLE) for column in counted)
    if len(counted) < channel_count or has_other_roles:
        return columns
    declared = [replace(column, signal_type=EEG_TYPE) for column in counted]
    return [*columns[:start], *declared, *columns[start + channel_count :]]


def _apply_type(column: SourceColumn, declared_type: str) -> SourceColumn:
    if declared_type in _UNKNOWN_TYPES:
        return column
    if declared_type not in _SIGNAL_TYPES:
        return replace(column, role=_ROLES.get(declared_type) or column.role or "auxiliary")
    # Converters give the type EEG to every channel by default, so a name such as HEOG still counts.
    role = None if column.role == "external" else column.role
    return replace(column, role=role, signal_type=_SIGNAL_TYPES[declared_type])


def _resolve_declared_rate(source: RecordingSource, declarations: Declarations) -> float | None:
    if source.fs is None or declarations.fs is None:
        return source.fs or declarations.fs
    if not math.isclose(source.fs, declarations.fs, rel_tol=_RATE_TOLERANCE):
        raise InputError(
            f"{source.name} is sampled at {source.fs:.8g} Hz, but {declarations.origin} states "
            f"{declarations.fs:.8g} Hz. Correct the wrong one."
        )
    return source.fs
