"""XDF files, in which Lab Streaming Layer stores several streams with a time for each sample."""

import contextlib
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyxdf

from simlab.core.errors import InputError
from simlab.core.optional import require_extra
from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.io.file_access import compute_sha256, translate_parser_errors
from simlab.io.formats.reloading import make_reloading_source
from simlab.recordings.adapters.arrays import make_array_source
from simlab.recordings.adapters.dataframes import apply_timeline
from simlab.recordings.channels import (
    SourceColumn,
    deduplicate_column_names,
    format_truncated_list,
    parse_name_list,
)
from simlab.recordings.declarations import Declarations, apply_declarations
from simlab.recordings.inference.timeline import Timeline, infer_timeline, is_equal_or_both_nan
from simlab.recordings.inference.timestamps import Timestamps
from simlab.recordings.options import ReadOptions
from simlab.recordings.source import RecordingSource

_MAX_CLOCK_DRIFT = 0.005
"""Timestamps come from the computer's clock. Within this ratio, the nominal rate is the rate."""
_MAX_LOST_FRACTION = 0.1
"""The same for smoothed timestamps, in which lost samples lower the apparent rate."""


def open_xdf_source(path: Path, options: ReadOptions) -> RecordingSource:
    """Open the one EEG stream that `options` does not exclude, with gaps from its timestamps."""
    require_extra("xdf", f"Reading {path}", "export the recording as EDF")
    with translate_parser_errors(path, "XDF"):
        descriptions = pyxdf.resolve_streams(path)
        stream_columns = deduplicate_column_names(
            SourceColumn(
                f"stream {description['name']}".replace(",", " "),
                role="another stream",
                error_message=f"{path} is read one stream at a time. Exclude the others.",
            )
            for description in descriptions
        )
        index = _select_stream(path, descriptions, stream_columns, options)
        stream, timeline = _load_stream(path, descriptions[index])
        source = _make_stream_source(path, stream, timeline, descriptions[index]["nominal_srate"])
    notes = [f"The samples are the {stream_columns[index].name}.", *source.notes]
    if "footer" not in stream:
        notes.append("The stream has no footer, so the file may be truncated.")
    source = replace(
        source,
        columns=[*source.columns, *stream_columns[:index], *stream_columns[index + 1 :]],
        notes=tuple(notes),
        inputs={str(path): compute_sha256(path)},
    )
    return make_reloading_source(source, partial(open_xdf_source, path, options))


def _select_stream(
    path: Path,
    descriptions: list[dict[str, Any]],
    stream_columns: tuple[SourceColumn, ...],
    options: ReadOptions,
) -> int:
    """Return the index of the only stream of type EEG, or else of the only sampled one."""
    excluded = {name.casefold() for name in parse_name_list(options.exclude)}
    sampled = [
        index
        for index, description in enumerate(descriptions)
        if description["nominal_srate"] > 0
        and description["channel_format"] != "string"
        and stream_columns[index].name.casefold() not in excluded
    ]
    eeg = [index for index in sampled if str(descriptions[index]["type"]).upper() == "EEG"]
    candidates = eeg or sampled
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(f"{path} has no stream with a sampling rate. Check what was recorded.")
    names = [stream_columns[index].name for index in candidates]
    raise InputError(
        f"{path} has several signals: {format_truncated_list(names)}. Exclude all but one, as in "
        f'--exclude "{",".join(names[1:])}".'
    )


def _load_stream(path: Path, description: dict[str, Any]) -> tuple[dict[str, Any], Timeline]:
    """Load a stream, and infer the timeline of its samples in their stored order.

    pyxdf's dejittering closes every gap of under a second or 500 samples, so it is used only on
    timestamps that fit no such timeline.
    """

    def load(dejitter: bool) -> tuple[dict[str, Any], Timeline]:
        (stream,), _ = pyxdf.load_xdf(
            path, description["stream_id"], synchronize_clocks=False, dejitter_timestamps=dejitter
        )
        if not len(stream["time_series"]):
            raise ValueError("its stream has no samples")
        timestamps = Timestamps(stream["time_stamps"])
        compare_rows = partial(_compare_rows, stream["time_series"])
        fs = description["nominal_srate"]
        return stream, infer_timeline(str(path), timestamps, compare_rows, fs, is_reg=False)

    with contextlib.suppress(InputError):
        stream, timeline = load(dejitter=False)
        if timeline.row_order is None:
            return stream, timeline
    stream, timeline = load(dejitter=True)
    if math.isclose(timeline.fs or 0, description["nominal_srate"], rel_tol=_MAX_LOST_FRACTION):
        timeline = timeline._replace(fs=description["nominal_srate"])
    note = "The timestamps are uneven and were smoothed, so gaps of a few seconds may not show."
    return stream, timeline._replace(notes=(*timeline.notes, note))


def _compare_rows(values: FloatArray, rows_a: IntArray, rows_b: IntArray) -> BoolArray:
    return np.asarray(is_equal_or_both_nan(values[rows_a], values[rows_b]).all(axis=1))


def _make_stream_source(
    path: Path, stream: dict[str, Any], timeline: Timeline, nominal_fs: float
) -> RecordingSource:
    values = stream["time_series"]
    if not timeline.fs or math.isclose(timeline.fs, nominal_fs, rel_tol=_MAX_CLOCK_DRIFT):
        timeline = timeline._replace(fs=nominal_fs, fs_tolerance=_MAX_CLOCK_DRIFT)
    else:
        note = f"The stream declares {nominal_fs:g} Hz. Its timestamps give {timeline.fs:g} Hz."
        timeline = timeline._replace(notes=(*timeline.notes, note))
    if timeline.row_order is not None:
        values = values[timeline.row_order]

    channels = _get_children(stream["info"], "desc", "channels", "channel")
    if len(channels) != values.shape[1]:
        channels = [{}] * values.shape[1]
    labels = [_get_text(channel, "label") or str(index) for index, channel in enumerate(channels)]
    source = apply_timeline(make_array_source(str(path), values, labels), timeline)
    named_channels = list(zip(source.columns, channels, strict=True))
    declarations = Declarations(
        types={column.name: _get_text(channel, "type") for column, channel in named_channels},
        units={column.name: _get_text(channel, "unit") for column, channel in named_channels},
    )
    return apply_declarations(source, declarations)


def _get_children(element: Any, *tags: str) -> list[Any]:
    """Return the elements at a path of `tags` in pyxdf's XML, where an empty element is None."""
    elements = [element]
    for tag in tags:
        parents = [parent for parent in elements if isinstance(parent, dict)]
        elements = [child for parent in parents for child in parent.get(tag, ())]
    return elements


def _get_text(element: Any, tag: str) -> str:
    return next((child.strip() for child in _get_children(element, tag) if child), "")
