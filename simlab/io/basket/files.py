"""One basket file: its checksum, its time range and its trials."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simlab.core.errors import InputError
from simlab.core.types import IntArray
from simlab.io.basket.records import BasketFormatError
from simlab.io.basket.rows import RowChunk, iter_row_chunks
from simlab.io.file_access import GZIP_MAGIC
from simlab.io.hashing_stream import HashingStream
from simlab.io.sum_tables import SECONDS_PER_DAY, SumTable, find_first_conflict
from simlab.recordings.channels import format_truncated_list

MAX_ABSENT_DAYS = 31
MAX_VALUES = 2 * 10**9  # a year of 60 devices
_ESTIMATED_COMPRESSION_RATIO = 4


@dataclass(frozen=True)
class BasketTrials:
    """A file's rows, sorted by time, with one row for each distinct Unix second."""

    seconds: IntArray
    sums: SumTable

    @property
    def nbytes(self) -> int:
        return self.seconds.nbytes + self.sums.nbytes

    def select_seconds(
        self, start_second: int, stop_second: int
    ) -> tuple[slice | IntArray, SumTable]:
        """Return the offsets from `start_second`, and the sums, of the rows in that interval.

        Consecutive offsets are returned as a slice.
        """
        rows = slice(*self.seconds.searchsorted([start_second, stop_second]))
        offsets = self.seconds[rows] - start_second
        if len(offsets) and offsets[-1] - offsets[0] == len(offsets) - 1:
            return slice(offsets[0], offsets[-1] + 1), self.sums[rows]
        return offsets, self.sums[rows]


@dataclass(frozen=True)
class BasketFile:
    """A file's metadata at the time when it was opened."""

    path: Path
    sha256: str
    first_second: int
    last_second: int
    devices: tuple[str, ...]  # in column order
    bits: int
    truncation: str = ""
    """The evidence that the file is cut short, if there is any."""

    def read_trials(self) -> BasketTrials:
        """Parse the file again. Raises InputError if its checksum has changed."""
        _, trials = open_basket_file(self.path, parse_sums=True, expected_sha256=self.sha256)
        assert trials is not None
        return trials


@contextmanager
def translate_basket_errors(path: Path) -> Iterator[None]:
    """Convert format, gzip and OS errors into an InputError that names `path`."""
    try:
        yield
    except BasketFormatError as error:
        raise InputError(f"{path}: {error}") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: corrupt gzip data ({error}). Download it again.") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None


def open_basket_file(
    path: Path, parse_sums: bool, expected_sha256: str = ""
) -> tuple[BasketFile, BasketTrials | None]:
    """Return a file's metadata and, with `parse_sums`, its trials.

    The time range comes from the rows, since the header's can be wrong.
    """
    with translate_basket_errors(path):
        if path.exists() and not path.is_file():  # reading a pipe could block forever
            raise BasketFormatError(
                "not a regular file. Save the data to a file and give its path."
            )
        with path.open("rb") as file:
            is_gzip = file.peek(2).startswith(GZIP_MAGIC)
            estimated_size = path.stat().st_size * (_ESTIMATED_COMPRESSION_RATIO if is_gzip else 1)
            hashing_stream = HashingStream(file)
            try:
                stream = gzip.GzipFile(fileobj=hashing_stream) if is_gzip else hashing_stream
                chunks = iter_row_chunks(stream, estimated_size)
                last_chunk, seconds, sum_chunks = _collect_rows(chunks, parse_sums)
            finally:  # a changed file is the cause of any parse error, so report that instead
                if expected_sha256 and hashing_stream.finalize_checksum() != expected_sha256:
                    raise BasketFormatError(
                        "the file has changed since it was opened (its checksum differs). "
                        "Restore it, or start again with the new content."
                    )
            checksum = hashing_stream.finalize_checksum()
        header, trials = last_chunk.header, None
        if parse_sums:
            trials = _sort_and_merge_rows(seconds, np.concatenate(sum_chunks), header.devices)
    first_second, last_second = int(seconds.min()), int(seconds.max())
    truncation = "it ends within a row" if last_chunk.is_truncated else ""
    if header.end_second and header.end_second > last_second:
        truncation = (
            f"its rows end {header.end_second - last_second:,} s before its stated end time"
        )
    metadata = BasketFile(
        path, checksum, first_second, last_second, header.devices, header.bits, truncation
    )
    return metadata, trials


def describe_truncated_files(files: Iterable[BasketFile]) -> tuple[str, ...]:
    """Return a note that names the files that are cut short, if there are any."""
    causes = [f"{file.path.name} ({file.truncation})" for file in files if file.truncation]
    if not causes:
        return ()
    return (f"Basket files are cut short: {format_truncated_list(causes)}. Download them again.",)


def _collect_rows(
    chunks: Iterator[RowChunk], parse_sums: bool
) -> tuple[RowChunk, IntArray, list[SumTable]]:
    """Return the last chunk, every row's Unix second and, with `parse_sums`, each chunk's sums."""
    second_chunks, line_number_chunks, sum_chunks = [], [], []
    row_count = 0
    for chunk in chunks:
        row_count += len(chunk.seconds)
        if row_count * len(chunk.header.devices) > MAX_VALUES:
            raise BasketFormatError(f"more than {MAX_VALUES:,} values. Split the file by time.")
        second_chunks.append(chunk.seconds)
        line_number_chunks.append(chunk.line_numbers)
        if parse_sums:
            sum_chunks.append(chunk.parse_sums())
    if not row_count:
        raise BasketFormatError("no data rows (type 13). Download the file again, or omit it.")
    seconds = np.concatenate(second_chunks)
    if np.ptp(seconds) - row_count >= MAX_ABSENT_DAYS * SECONDS_PER_DAY:
        outlier_row = np.abs(seconds - np.median(seconds)).argmax()
        line_number = np.concatenate(line_number_chunks)[outlier_row]
        raise BasketFormatError(
            f"line {line_number}: the time {seconds[outlier_row]} lies far from the others, "
            f"leaving more than {MAX_ABSENT_DAYS} days without rows. "
            "Correct the time, or put distant periods in separate files."
        )
    return chunk, seconds, sum_chunks


def _sort_and_merge_rows(
    seconds: IntArray, sums: SumTable, devices: tuple[str, ...]
) -> BasketTrials:
    """Sort the rows by time, and merge those of the same second unless their values conflict."""
    if (seconds[1:] > seconds[:-1]).all():
        return BasketTrials(seconds, sums)
    order = seconds.argsort(kind="stable")
    seconds, sums = seconds[order], sums[order]
    unique_seconds, first_rows, counts = np.unique(seconds, return_index=True, return_counts=True)
    merged_sums = np.minimum.reduceat(sums, first_rows)
    if conflict := find_first_conflict(merged_sums.repeat(counts, axis=0), sums):
        raise BasketFormatError(
            f"egg {devices[conflict.column]} has the value {conflict.old} at second "
            f"{seconds[conflict.row]}, but also {conflict.new} in the same file. Remove the wrong "
            "one, and check that no spreadsheet has rounded the times."
        )
    return BasketTrials(unique_seconds, merged_sums)
