"""ANT Neuro's .cnt files.

MNE's reader is not used: it asks antio for the date of birth, and antio ends the process with a
segmentation fault if the file has no patient record.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import antio

from simlab.core.optional import require_extra
from simlab.core.types import FloatArray
from simlab.io.companion_files import COMPANION_SUFFIXES
from simlab.io.file_access import compute_sha256, translate_parser_errors
from simlab.io.formats.crash_check import check_parser_survives
from simlab.recordings.adapters.annotations import Annotation, apply_annotations
from simlab.recordings.adapters.mne_raw import parse_start_time
from simlab.recordings.channels import SourceColumn, deduplicate_column_names
from simlab.recordings.column_names import infer_role_from_name
from simlab.recordings.source import ColumnIndexer, RecordingSource
from simlab.recordings.units import normalize_unit

_FORMAT_NAME = "an ANT Neuro recording"
_CHECK_BATCH_SAMPLES = 2**15
_JOINT_CODES = ("__", "Rs")  # a discontinuity and a DC reset


def is_ant_file(path: Path) -> bool:
    """Distinguish a .cnt file from Neuroscan's, which shares only the suffix."""
    with path.open("rb") as file:
        return file.read(4) in (b"RIFF", b"RF64")


def open_ant_source(path: Path) -> RecordingSource:
    """Open a file's channels, with a gap wherever the amplifier was disconnected."""
    require_extra("ant", f"Reading {path}", "export the recording as EDF")
    check_parser_survives(path, _FORMAT_NAME, partial(_parse_whole_file, antio.read_cnt))
    with translate_parser_errors(path, _FORMAT_NAME):
        file = antio.read_cnt(path)
        names, units, *_ = antio.parser.read_info(file)
        columns = deduplicate_column_names(
            SourceColumn(name, infer_role_from_name(name), unit=normalize_unit(unit))
            for name, unit in zip(names, units, strict=True)
        )
        fs, row_count = float(file.get_sample_frequency()), file.get_sample_count()
        paths = path, *filter(Path.is_file, map(path.with_suffix, COMPANION_SUFFIXES[".cnt"]))
        source = RecordingSource(
            str(path),
            columns,
            row_count,
            partial(_read_rows, path),
            fs,
            clock=parse_start_time(antio.parser.read_meas_date(file)),
            inputs={str(input_path): compute_sha256(input_path) for input_path in paths},
        )
        return apply_annotations(source, _iter_annotations(file, fs, row_count), fs)


def _parse_whole_file(open_file: Callable[[Path], Any], path: Path) -> None:
    """Make every call that a run makes: heap corruption may show only at the next opening."""
    file = open_file(path)
    antio.parser.read_info(file)
    antio.parser.read_meas_date(file)
    antio.parser.read_triggers(file)
    row_count = file.get_sample_count()
    del file
    for start in range(0, row_count, _CHECK_BATCH_SAMPLES):
        _read_rows(path, slice(None), start, min(start + _CHECK_BATCH_SAMPLES, row_count))


def _iter_annotations(file: Any, fs: float, row_count: int) -> Iterator[Annotation]:
    onsets, durations, texts, _, disconnections = antio.parser.read_triggers(file)
    for onset, duration, text in zip(onsets, durations, texts, strict=True):
        yield Annotation(onset / fs, duration / fs, "boundary" if text in _JOINT_CODES else text)
    for start in disconnections["start"]:
        stops = (stop for stop in disconnections["stop"] if stop >= start)
        stop = min(stops, default=row_count)
        yield Annotation(start / fs, (stop - start) / fs, "BAD_disconnection")


def _read_rows(path: Path, columns: ColumnIndexer, start: int, stop: int) -> FloatArray:
    with translate_parser_errors(path, _FORMAT_NAME):
        values = antio.parser.read_data(antio.read_cnt(path), start, stop)
    return np.ascontiguousarray(values[columns].T)
