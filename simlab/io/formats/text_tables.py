"""CSV and other text tables, plain or gzip, as recordings."""

import functools
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simlab.core.errors import InputError
from simlab.io.file_access import GZIP_MAGIC, translate_os_errors
from simlab.io.formats.reloading import make_reloading_source
from simlab.io.hashing_stream import HashingStream
from simlab.io.text.preview import TablePreview, get_preview
from simlab.io.text.sample_table_parser import SampleTable, iter_line_blocks, parse_sample_table
from simlab.io.text.tokenizer import translate_text_errors
from simlab.recordings.adapters.dataframes import join_frames_by_time, make_dataframe_source
from simlab.recordings.channels import format_truncated_list
from simlab.recordings.declarations import apply_declarations
from simlab.recordings.options import ReadOptions
from simlab.recordings.recording import Recording
from simlab.recordings.source import RecordingSource, assemble_recording

MAX_TEXT_BYTES = 1 << 30
_PEAK_BYTES_PER_CELL = 3 * 8
_REMEDY = "It needs one row for each sample and one column for each channel."


def open_text_tables(paths: list[Path], options: ReadOptions) -> Recording:
    """Open one table, or several with timestamps. They are parsed once and kept in memory."""
    recording = _load_recording(paths, options, get_preview())
    # A pickled copy holds no samples, so it never has a preview's placeholders either.
    reload = functools.partial(_reload_samples, paths, options)
    source = make_reloading_source(_wrap_samples(paths, recording), reload)
    return replace(recording, read=functools.partial(source.read, slice(None)))


def _reload_samples(paths: list[Path], options: ReadOptions) -> RecordingSource:
    return _wrap_samples(paths, _load_recording(paths, options))


def _wrap_samples(paths: list[Path], recording: Recording) -> RecordingSource:
    """Return a source whose rows are the samples of `recording`, always with all its channels."""
    return RecordingSource(
        format_truncated_list(map(str, paths)),
        columns=(),
        row_count=recording.samples,
        read=lambda _, start, stop: recording.read(start, stop),
        inputs=recording.inputs,
    )


def _load_recording(
    paths: list[Path], options: ReadOptions, preview: TablePreview | None = None
) -> Recording:
    if preview:
        preview.has_tables = True
    tables, checksums, remaining_bytes, skipped_line_count = {}, {}, MAX_TEXT_BYTES, 0
    for path in paths:
        file = _TableFile(path, remaining_bytes, is_preview=bool(preview and preview.skips_lines))
        with translate_text_errors(path, "a table", _REMEDY):
            tables[str(path)] = parse_sample_table(file.iter_blocks())
        checksums[str(path)] = file.sha256
        remaining_bytes -= file.byte_count
        skipped_line_count += file.skipped_line_count
    source_name, first_table = next(iter(tables.items()))
    if len(tables) == 1:
        frame, notes = first_table.frame, first_table.notes
        column_errors = _format_column_errors(source_name, first_table)
    else:
        frame, column_errors = _join_tables(tables), {}
        notes = list(dict.fromkeys(note for table in tables.values() for note in table.notes))
        source_name = f"{source_name} and the {len(tables) - 1:,} other tables"
    source = make_dataframe_source(
        source_name, frame, options, first_table.layout.fs, column_errors
    )
    source = apply_declarations(source, first_table.layout.declarations)
    source = replace(source, notes=(*notes, *source.notes), inputs=checksums)
    recording = assemble_recording(source, options)
    if preview is None:
        return recording
    row_count = len(frame) + skipped_line_count
    preview.table_bytes = max(
        preview.table_bytes, _PEAK_BYTES_PER_CELL * row_count * frame.shape[1]
    )
    if not skipped_line_count or len(tables) > 1:
        return recording
    # Timestamps span the skipped lines as a gap. Without them, the lines are counted.
    head = recording.read(0, min(recording.samples, len(frame) // 4))
    read = functools.partial(_read_cyclically, head)
    return replace(recording, read=read, samples=max(recording.samples, row_count))


def _read_cyclically(rows: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return rows.take(np.arange(start, stop), axis=0, mode="wrap")


def _format_column_errors(source_name: str, table: SampleTable) -> dict[int, str]:
    return {
        column: f"In {source_name}, {cause}. Correct it, or leave the cell empty."
        for column, cause in table.column_errors.items()
    }


def _join_tables(tables: dict[str, SampleTable]) -> pd.DataFrame:
    for name, table in tables.items():
        if messages := list(_format_column_errors(name, table).values()):
            raise InputError(messages[0])
        if not table.layout.header:
            raise InputError(f"{name} has no header, so its devices cannot be matched. Add one.")
    return join_frames_by_time({name: table.frame for name, table in tables.items()})


@dataclass
class _TableFile:
    """A plain or gzip file. Its checksum and counts are complete once its blocks have been read."""

    path: Path
    max_bytes: int
    is_preview: bool
    """Whether to skip all but the first and the last block."""
    sha256: str = ""
    byte_count: int = 0
    skipped_line_count: int = 0

    def iter_blocks(self) -> Iterator[bytes]:
        blocks = self._iter_all_blocks()
        yield next(blocks)
        if not self.is_preview:
            yield from blocks
            return
        last_block = b""
        for block in blocks:
            self.skipped_line_count += last_block.count(b"\n")
            last_block = block
        if last_block:
            yield last_block

    def _iter_all_blocks(self) -> Iterator[bytes]:
        with translate_os_errors(self.path), self.path.open("rb") as file:
            stream = HashingStream(file)
            is_gzip = file.peek(2).startswith(GZIP_MAGIC)
            try:
                for block in iter_line_blocks(gzip.GzipFile(fileobj=stream) if is_gzip else stream):
                    self.byte_count += len(block)
                    if max(self.byte_count, self.path.stat().st_size) > self.max_bytes:
                        raise InputError(
                            f"With {self.path}, the text exceeds {MAX_TEXT_BYTES >> 30} GiB, the "
                            "limit for tables. Save the data as .npy, Zarr or EDF, which are read "
                            "in chunks."
                        )
                    yield block
            except gzip.BadGzipFile, EOFError, zlib.error:
                raise InputError(
                    f"{self.path} is a corrupt gzip file. Download or compress it again."
                ) from None
            self.sha256 = stream.finalize_checksum()
