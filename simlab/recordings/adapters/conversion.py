"""Conversion of any supported object in memory to a recording."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from simlab.core.errors import InputError
from simlab.recordings.adapters.arrays import make_array_source
from simlab.recordings.adapters.mne_raw import is_mne_object, make_mne_source
from simlab.recordings.channels import (
    ChannelSelection,
    SourceColumn,
    parse_name_list,
    select_channels,
)
from simlab.recordings.column_names import normalize_channel_name
from simlab.recordings.inference.bit_sums import make_bit_sum_reader
from simlab.recordings.options import ReadOptions
from simlab.recordings.recording import Recording, restrict_reader
from simlab.recordings.row_map import SampleReader
from simlab.recordings.source import (
    RecordingSource,
    assemble_recording,
    resolve_bits,
    resolve_sampling_rate,
)
from simlab.recordings.times import parse_utc_time
lazy from simlab.recordings.adapters.dataframes import make_dataframe_source
lazy from simlab.recordings.adapters.xarray_objects import make_xarray_source

_RECORDING_NAME = "the recording"
_REASONS_OVERRIDING_CHANNELS = ("flat", "empty", "excluded")
"""A column is left out for these reasons even if `channels` names it."""


def as_recording(x: Any, options: ReadOptions) -> Recording:
    """Convert continuous or epoched data from NumPy, pandas, xarray or MNE, or a Recording."""
    if isinstance(x, Recording):
        return apply_read_options(x, options)
    if isinstance(x, str | os.PathLike):
        raise InputError(f"x is the path {x}. Open it first, with simlab.io.open_recording.")
    return assemble_recording(_make_source(x, options), options)


def _make_source(x: Any, options: ReadOptions) -> RecordingSource:
    if is_mne_object(x):
        return make_mne_source("x", x)
    if _is_instance(x, "xarray", "DataArray") or _is_instance(x, "xarray", "Dataset"):
        return make_xarray_source("x", x, options)
    if _is_instance(x, "pandas", "DataFrame") or _is_structured_array(x):
        return make_dataframe_source("x", pd.DataFrame(x), options)
    try:
        # Zarr, HDF5 and Dask arrays have `chunks`, and are read on demand.
        data = x if hasattr(x, "chunks") or np.ma.isMaskedArray(x) else np.asarray(x)
        if data.dtype == object:
            data = data.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"x must be (time, channel) data: {error}") from None
    return replace(make_array_source("x", data), may_be_padded=False)


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Check the type without importing its module, so that an array does not load pandas."""
    if module_name not in sys.modules:
        return False
    return isinstance(value, getattr(sys.modules[module_name], class_name))


def _is_structured_array(value: Any) -> bool:
    return hasattr(value, "dtype") and bool(getattr(value.dtype, "names", None))


def apply_read_options(recording: Recording, options: ReadOptions) -> Recording:
    """Apply the options' channels, bits and clock to an open recording. This is idempotent."""
    resolve_sampling_rate(_RECORDING_NAME, recording.fs, options.fs)
    bits = resolve_bits(options)
    if recording.bits and options.bits is not None and bits != recording.bits:
        raise InputError(
            f"bits is {bits}, but the recording has trials of {recording.bits} bits. Leave out "
            "bits (--bits), or correct it."
        )
    selection = _reselect_channels(recording, options)
    if selection.indices != list(range(len(recording.channels))):
        recording = replace(
            recording,
            read=_ChannelSubsetReader(recording.read, selection.indices),
            channels=tuple(recording.channels[index] for index in selection.indices),
            left_out={**recording.left_out, **selection.left_out},
        )
    if bits and not recording.bits:
        read = make_bit_sum_reader(
            _RECORDING_NAME,
            recording.read,
            recording.samples,
            selection.indices,
            bits,
            options.values,
            allow_invalid=bool(recording.inputs),
        )
        notes = tuple(note for note in recording.notes if "--bits" not in note)
        recording = replace(recording, read=read, bits=bits, unit=None, notes=notes)
    if options.clock is not None:
        clock = parse_utc_time("clock", options.clock)
        if clock != recording.clock:
            # With another clock, an archive's days no longer match the recording's.
            recording = replace(recording, clock=clock, archive_id=None, day_checksums={})
    return recording


def _reselect_channels(recording: Recording, options: ReadOptions) -> ChannelSelection:
    """Select among the recording's channels, ignoring names that opening it already removed."""
    present = {normalize_channel_name(name) for name in recording.channels}
    left_out = {normalize_channel_name(name): reason for name, reason in recording.left_out.items()}
    removed = {name: reason for name, reason in left_out.items() if name not in present}

    def drop_removed(names: Sequence[str]) -> list[str]:
        parsed_names = parse_name_list(names)
        return [name for name in parsed_names if normalize_channel_name(name) not in removed]

    for name in parse_name_list(options.channels):
        reason = removed.get(normalize_channel_name(name))
        if reason is not None and reason not in _REASONS_OVERRIDING_CHANNELS:
            raise InputError(
                f"The channel {name} was left out of the recording ({reason}). Name it in "
                "channels when you open the recording."
            )
    remaining_options = ReadOptions(
        channels=None if options.channels is None else drop_removed(options.channels),
        exclude=drop_removed(options.exclude),
    )
    # A declared type keeps the channels from being chosen again by their names.
    columns = [SourceColumn(name, signal_type="channel") for name in recording.channels]
    return select_channels(_RECORDING_NAME, columns, remaining_options)


@dataclass(frozen=True)
class _ChannelSubsetReader:
    read: SampleReader
    indices: list[int]

    def __call__(self, start: int, stop: int) -> NDArray[Any]:
        return self.read(start, stop).take(self.indices, axis=1)

    def restrict_range(self, start: int, stop: int) -> _ChannelSubsetReader:
        return _ChannelSubsetReader(restrict_reader(self.read, start, stop), self.indices)
