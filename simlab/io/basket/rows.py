"""The data rows of one basket file, chunk by chunk: their offsets, times and sums."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BufferedIOBase

import numpy as np

from simlab.core.types import BoolArray, IntArray
from simlab.io.basket.records import (
    DATA_RECORD,
    FIRST_VALUE_FIELD,
    MAX_HEADER_BYTES,
    BasketFormatError,
    BasketHeader,
    check_non_data_record,
    parse_bit_sums,
    parse_header,
    parse_integer,
    parse_record_type,
    parse_unix_second,
    split_fields,
)
from simlab.io.basket.vectorized import (
    ByteArray,
    OffsetArray,
    parse_canonical_seconds,
    parse_canonical_sums,
)
from simlab.io.sum_tables import SumTable

CHUNK_BYTES = 1 << 21

_LINE_FEED, _CARRIAGE_RETURN = b"\n\r"


@dataclass(frozen=True)
class RowChunk:
    """An index of the data rows in a chunk of text. Their sums are parsed on demand."""

    text: bytes | bytearray
    header: BasketHeader
    starts: OffsetArray
    ends: OffsetArray
    line_numbers: OffsetArray  # in the file, from 1
    seconds: IntArray
    is_truncated: bool = False
    """Whether the file ends within a row."""

    def parse_sums(self) -> SumTable:
        """Return the sums, of shape (rows, devices)."""
        header, data = self.header, np.frombuffer(self.text, np.uint8)
        sums, is_parsed = parse_canonical_sums(data, self.starts, self.ends, header)
        for row in np.flatnonzero(~is_parsed):
            line = self.text[self.starts[row] : self.ends[row]]
            try:
                fields = split_fields(line, header.delimiter)
                sums[row] = parse_bit_sums(fields, len(header.devices), header.bits)
            except BasketFormatError as error:
                raise BasketFormatError(f"line {self.line_numbers[row]}: {error}") from None
        return sums


def iter_row_chunks(file: BufferedIOBase, estimated_size: int) -> Iterator[RowChunk]:
    """Parse the header and each row's time. A chunk is valid only until the next is requested."""
    # One buffer is reused, and is no larger than needed: page faults cost more than the reading.
    buffer = bytearray(min(CHUNK_BYTES, estimated_size + MAX_HEADER_BYTES))
    filled_size = file.readinto(buffer)
    if not filled_size:
        raise BasketFormatError("the file is empty. Download it again, or omit it.")
    header = parse_header(_normalize_newlines(buffer[: min(filled_size, MAX_HEADER_BYTES)]))
    line_number = 1
    while filled_size:
        chunk_size = buffer.rfind(b"\n", 0, filled_size) + 1
        is_truncated = False
        if chunk_size < filled_size < len(buffer):  # the file ends without a line feed
            chunk_size = filled_size
            unterminated = _normalize_newlines(buffer[:chunk_size])
            repaired = _drop_truncated_field(unterminated, header)
            last_line = unterminated.rpartition(b"\n")[2].strip(b" \x1a")
            field_count = last_line.count(header.delimiter.encode()) + 1
            is_short = field_count < FIRST_VALUE_FIELD + len(header.devices)
            is_truncated = bool(last_line) and (is_short or repaired != unterminated)
            text, starts, ends = _find_lines(repaired + b"\n", len(repaired) + 1)
        else:
            # A carriage return ends a line too, but the last two bytes may begin "\r\r\n".
            last_return = buffer.rfind(b"\r", chunk_size, max(filled_size - 2, 0))
            chunk_size = max(chunk_size, last_return + 1)
            if not chunk_size:
                raise BasketFormatError(
                    f"line {line_number} is unterminated. Download the file again."
                )
            text, starts, ends = _find_lines(buffer, chunk_size)
        line_numbers = np.arange(line_number, line_number + len(starts))
        chunk = _index_data_rows(text, header, starts, ends, line_numbers)
        yield replace(chunk, is_truncated=is_truncated)
        line_number += len(starts)
        remainder_size = filled_size - chunk_size
        buffer[:remainder_size] = buffer[chunk_size:filled_size]
        filled_size = remainder_size + file.readinto(memoryview(buffer)[remainder_size:])


def _normalize_newlines(text: bytes | bytearray) -> bytes:
    return bytes(text).replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _find_lines(
    text: bytes | bytearray, size: int
) -> tuple[bytes | bytearray, OffsetArray, OffsetArray]:
    """Return the text, and the offsets of the start and the terminator of each line in text[:size].

    The text is a normalized copy if it has a carriage return that no line feed follows.
    """
    data: ByteArray = np.frombuffer(text, np.uint8, size)
    line_feeds = ends = np.flatnonzero(data == _LINE_FEED)
    if text.find(b"\r", 0, size) >= 0:
        previous_offsets: OffsetArray = np.maximum(line_feeds - 1, 0)
        follows_return: BoolArray = data[previous_offsets] == _CARRIAGE_RETURN
        if np.count_nonzero(follows_return) != np.count_nonzero(data == _CARRIAGE_RETURN):
            text = _normalize_newlines(text[:size])
            return _find_lines(text, len(text))
        ends = line_feeds - follows_return
    later_starts: OffsetArray = line_feeds[:-1] + 1
    return text, np.concatenate([[0], later_starts]), ends


def _index_data_rows(
    text: bytes | bytearray,
    header: BasketHeader,
    starts: OffsetArray,
    ends: OffsetArray,
    line_numbers: OffsetArray,
) -> RowChunk:
    """Select the lines that are data rows and parse their times. Validate the other lines."""
    data = np.frombuffer(text, np.uint8)
    seconds, is_data = parse_canonical_seconds(data, starts, header.delimiter)
    if is_data.all():
        return RowChunk(text, header, starts, ends, line_numbers, seconds)
    for row in np.flatnonzero(~is_data & (ends > starts) & (line_numbers > header.line_count)):
        try:
            fields = split_fields(text[starts[row] : ends[row]], header.delimiter)
            if parse_record_type(fields) == DATA_RECORD:
                seconds[row] = parse_unix_second(fields[1] if len(fields) > 1 else "")
                is_data[row] = True
            else:
                check_non_data_record(fields, header)
        except BasketFormatError as error:
            raise BasketFormatError(f"line {line_numbers[row]}: {error}") from None
    return RowChunk(
        text, header, starts[is_data], ends[is_data], line_numbers[is_data], seconds[is_data]
    )


def _drop_truncated_field(text: bytes, header: BasketHeader) -> bytes:
    """Drop the end of an unterminated last line, unless its last field is certainly complete."""
    line_start = text.rfind(b"\n") + 1
    *complete_fields, last_field = text[line_start:].split(header.delimiter.encode())
    if (
        len(complete_fields) < 2
        or parse_record_type(split_fields(complete_fields[0], header.delimiter)) != DATA_RECORD
    ):
        return text[:line_start]
    value = parse_integer("".join(split_fields(last_field, header.delimiter)))
    # With 200 bits, 94 is complete, since another digit would exceed 200; 10 may be a cut 104.
    if len(complete_fields) >= FIRST_VALUE_FIELD and value is not None and value * 10 > header.bits:
        return text
    return text[: len(text) - len(last_field)]
