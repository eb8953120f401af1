"""The adapter for MNE's Raw and Epochs objects. It does not import MNE."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simlab.core.errors import InputError
from simlab.core.types import FloatArray, IntArray
from simlab.recordings.adapters.annotations import Annotation, apply_annotations
from simlab.recordings.adapters.arrays import make_epoched_source
from simlab.recordings.channels import SourceColumn, format_truncated_list
from simlab.recordings.column_names import BAD_ROLE, MARKER_ROLE, infer_role_from_name
from simlab.recordings.source import ColumnIndexer, RecordingSource
from simlab.recordings.units import VOLTS_PER_UNIT

# Both are keyed by MNE's channel type.
_SIGNAL_TYPES = {
    "eeg": "EEG",
    "ecog": "ECoG",
    "seeg": "sEEG",
    "dbs": "DBS",
    "csd": "CSD",
    "mag": "magnetometer",
    "grad": "gradiometer",
    "hbo": "HbO",
    "hbr": "HbR",
}
_ROLES = {"stim": MARKER_ROLE, "eog": "EOG", "ecg": "ECG", "emg": "EMG"}
_FIFF_UNITS = {107: "V", 112: "T", 201: "T/m", 208: "V/m²", 6: "M"}
_ANONYMIZED_DATES = np.array(["1970-01-01", "1985-01-01", "2000-01-01"], "M8[D]")


def is_mne_object(value: object) -> bool:
    """Return True for one of MNE's data containers, such as Raw, Epochs or Evoked."""
    return all(hasattr(value, name) for name in ("info", "ch_names", "get_channel_types"))


def parse_start_time(start_time: Any) -> np.datetime64 | None:
    """Convert a file's start `datetime`; None for a date that anonymization tools write."""
    if start_time is None:
        return None
    clock = np.datetime64(start_time.replace(tzinfo=None), "us")
    return None if clock.astype("M8[D]") in _ANONYMIZED_DATES else clock


def make_mne_source(
    source_name: str, data: Any, file_units: Mapping[str, str | None] | None = None
) -> RecordingSource:
    """Wrap a Raw or an Epochs, which is not modified.

    `file_units` gives, by channel, the unit to convert MNE's volts back to.
    """
    is_raw = hasattr(data, "n_times") and hasattr(data, "first_time")
    if not is_raw and not hasattr(data, "drop_bad"):
        raise InputError(
            f"{source_name} is an MNE {type(data).__name__}, not continuous or epoched data. Pass "
            "the Raw or the Epochs, or one (time, channel) array such as evoked.data.T with fs."
        )
    notes: tuple[str, ...] = ()
    if unapplied := [item["desc"] for item in data.info["projs"] if not item["active"]]:
        data = data.copy().apply_proj(verbose="error")
        notes = (f"MNE's projectors were applied: {format_truncated_list(unapplied, 4)}.",)
    columns, gains = _describe_channels(data, file_units or {})
    make_source = _make_raw_source if is_raw else _make_epochs_source
    source = make_source(source_name, columns, data)
    read = partial(_read_scaled_rows, source.read, gains)
    return replace(source, read=read, fs=float(data.info["sfreq"]), notes=notes)


def _describe_channels(
    data: Any, file_units: Mapping[str, str | None]
) -> tuple[list[SourceColumn], FloatArray]:
    """Return the columns, and the factors that convert MNE's values to their units."""
    columns, gains = [], []
    for name, channel_type, channel_info in zip(
        data.ch_names, data.get_channel_types(), data.info["chs"], strict=True
    ):
        unit, gain = _FIFF_UNITS.get(int(channel_info["unit"])), 1.0
        file_unit = file_units.get(name)
        if unit == "V" and file_unit in VOLTS_PER_UNIT:
            unit, gain = file_unit, 1 / VOLTS_PER_UNIT[file_unit]
        role = _infer_role(name, channel_type, is_marked_bad=name in data.info["bads"])
        columns.append(SourceColumn(name, role, _SIGNAL_TYPES.get(channel_type), unit))
        gains.append(gain)
    return columns, np.array(gains)


def _make_raw_source(source_name: str, columns: list[SourceColumn], raw: Any) -> RecordingSource:
    clock = parse_start_time(raw.info["meas_date"])
    if clock is not None:
        clock += np.timedelta64(round(raw.first_time * 1e6), "us")
    read = partial(_read_raw_rows, raw)
    source = RecordingSource(source_name, columns, int(raw.n_times), read, clock=clock)
    stored = raw.annotations
    onsets = stored.onset - raw.first_time
    annotations = map(Annotation, onsets, stored.duration, stored.description, strict=True)
    return apply_annotations(source, annotations, raw.info["sfreq"])


def _make_epochs_source(
    source_name: str, columns: list[SourceColumn], epochs: Any
) -> RecordingSource:
    # Loading drops the rejected epochs from the object.
    loaded = epochs if epochs.preload else epochs.copy().drop_bad(verbose="error")
    if not len(loaded):
        raise InputError(f"{source_name} has no epochs left. Check its drop_log.")
    values = loaded.get_data(copy=False, verbose="error")
    return make_epoched_source(source_name, columns, values.transpose(0, 2, 1))


def _infer_role(name: str, channel_type: str, is_marked_bad: bool) -> str | None:
    if role := _ROLES.get(channel_type) or infer_role_from_name(name):
        return role
    if channel_type not in _SIGNAL_TYPES and channel_type != "misc" and "nirs" not in channel_type:
        return "auxiliary"
    return BAD_ROLE if is_marked_bad else None


def _read_raw_rows(raw: Any, columns: ColumnIndexer, start: int, stop: int) -> FloatArray:
    indices: IntArray = np.arange(len(raw.ch_names))[columns]
    return raw[indices, start:stop][0].T


def _read_scaled_rows(
    read: Callable[[ColumnIndexer, int, int], FloatArray],
    gains: FloatArray,
    columns: ColumnIndexer,
    start: int,
    stop: int,
) -> FloatArray:
    selected_gains: FloatArray = gains[columns]
    return np.multiply(read(columns, start, stop), selected_gains, order="C")
