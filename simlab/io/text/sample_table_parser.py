"""Parsing of a text table of samples into a DataFrame, one block of lines at a time."""

import csv
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from simlab.io.text.number_parsing import ColumnBuilder, detect_decimal_mark
from simlab.io.text.sample_table_layout import SampleTableLayout, detect_layout
from simlab.io.text.tokenizer import (
    COMMENT_PREFIXES,
    TOTAL_LABEL,
    decode_lines,
    is_comment,
    is_text,
    is_value,
    select_cells,
    split_cells,
)
from simlab.recordings.column_names import COUNTER_ROLE, TIME_ROLE, infer_role_from_name
from simlab.recordings.units import split_name_and_unit

BLOCK_BYTES = 1 << 21

_MAX_LINE_BYTES = 1 << 22
_HEAD_LINES = 2000
_TAIL_BYTES = 1 << 18
_TAIL_LINES = 220
_MAX_CONTINUATION_LINES = 20
"""The further lines that a quoted cell may span."""
_MIN_REFERENCE_CELLS = 20
"""The earlier cells that are needed to tell that the last cell is truncated."""
_MIN_RECURRING_ROWS = 5
"""The long rows of one width that show extra cells to be a file's layout, and not stray cells."""
_INTEGER = re.compile(r"[+-]?\d+")
_SHORT_ROW_NOTE = "Rows with too few cells were taken to lack the last ones"
_LONG_ROW_NOTE = "Rows with cells beyond the last column were read without those cells"


class SampleTable(NamedTuple):
    frame: pd.DataFrame
    layout: SampleTableLayout
    column_errors: dict[int, str]
    """For each numeric column with an invalid cell, a description of the first such cell."""
    notes: list[str]


def iter_line_blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Yield blocks of whole lines. The last is no shorter than the others, and has any footer."""
    block = b""
    next_content = stream.read(BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf")
    while next_content:
        block += next_content
        next_content = stream.read(BLOCK_BYTES)
        if b"\n" not in block:
            block = block.replace(b"\r", b"\n")
        if len(next_content) < BLOCK_BYTES:
            continue
        end = block.rfind(b"\n") + 1
        if len(block) - end > _MAX_LINE_BYTES:
            raise ValueError(f"a line has over {_MAX_LINE_BYTES >> 20} MiB. Transpose the table")
        if b'"' in block and block.count(b'"', 0, end) % 2:  # do not divide a quoted cell
            end = block.rfind(b"\n", 0, block.rfind(b'"', 0, end)) + 1 or end
        if end:
            yield block[:end]
            block = block[end:]
    yield block


def parse_sample_table(blocks: Iterator[bytes]) -> SampleTable:
    """Parse the blocks of UTF-8 text. Raises ValueError, with the cause, if it is not a table."""
    first_block = next(blocks)
    head_lines = list(itertools.islice(io.BytesIO(first_block), _HEAD_LINES))
    layout = detect_layout(decode_lines(b"".join(head_lines).replace(b"\r", b"").rstrip(b"\0")))
    notes = (
        [] if layout.header else ["The table has no header, so its columns are numbered from 0."]
    )
    line_number = layout.first_data_line
    first_block = first_block[sum(map(len, head_lines[: line_number - 1])) :]
    builders = [
        ColumnBuilder(is_numeric=column in layout.float_columns)
        for column in range(len(layout.column_names))
    ]
    repair_counts: Counter[str] = Counter()
    decimal_mark = ""
    for block, next_block in itertools.pairwise(itertools.chain([first_block], blocks, [None])):
        assert block is not None
        if next_block is None:
            block = block[: _find_data_end(block, layout, notes)]
        if table := _split_block(block, layout, line_number, repair_counts):
            # Integers in the first block leave the mark open.
            if not decimal_mark or (decimal_mark == "." and not layout.fractional_columns):
                decimal_mark = detect_decimal_mark(table, layout.delimiter)
            for builder, cells in zip(builders, table.columns, strict=True):
                builder.append_cells(cells, decimal_mark)
        line_number += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    if not decimal_mark:
        raise ValueError("it holds no rows of numbers")
    notes += [f"{note}: {row_count:,}." for note, row_count in repair_counts.items()]
    frame, column_errors = _build_frame(builders, layout, decimal_mark)
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's allocator keeps
    return SampleTable(_drop_spacer_rows(frame, notes), layout, column_errors, notes)


def _split_block(
    block: bytes, layout: SampleTableLayout, first_line: int, repair_counts: Counter[str]
) -> pa.Table | None:
    """Split the rows into columns with pyarrow, cleaning them first only if necessary."""
    if not _needs_cleaning(block, layout) and (
        table := _try_read_csv(block, layout, layout.float_columns)
    ):
        return table
    block = b"\n".join(_iter_clean_lines(block, layout, first_line, repair_counts))
    table = _try_read_csv(block, layout, layout.float_columns) or _try_read_csv(block, layout, [])
    if block and table is None:
        raise ValueError("its rows do not split into the same columns")
    return table


def _build_frame(
    builders: list[ColumnBuilder], layout: SampleTableLayout, decimal_mark: str
) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return the parsed columns, and `SampleTable.column_errors`."""
    columns: dict[int, Any] = {}
    names, column_errors = [], {}
    for name, builder in zip(layout.column_names, builders, strict=True):
        values = builder.build_values(decimal_mark)
        if not name and pd.isna(values).all():
            continue  # an empty margin, or a delimiter at the end of each line
        if builder.first_invalid_cell:
            row, text = builder.first_invalid_cell
            column_errors[len(columns)] = (
                f"row {row + 1:,} of the column {name or len(columns) + 1} holds {text[:40]!r}, "
                "which is not a number"
            )
        names.append(name)
        columns[len(columns)] = values
    return pd.DataFrame(columns, copy=False).set_axis(names, axis=1), column_errors


def _find_data_end(content: bytes, layout: SampleTableLayout, notes: list[str]) -> int:
    """Return the offset at which the data end, before any footer and any truncated row."""
    lines = content[-_TAIL_BYTES:].splitlines(keepends=True)[-_TAIL_LINES:]
    if lines and lines[-1].count(b'"') % 2 and not content.count(b'"') % 2:
        return len(content)  # the last line ends a quoted cell
    texts = [line.decode(errors="replace").strip("\0\x1a\r\n") for line in lines]
    rows = [[] if is_comment(text) else split_cells(text, layout.delimiter) for text in texts]
    row_count = len(rows)
    while row_count > 1 and _is_footer_row(rows[row_count - 1], rows[:2], layout.profile.numeric):
        row_count -= 1
    if any(is_text(cell) for row in rows[row_count:] for cell in row):
        notes.append("The lines of text or totals below the table were cut.")
    last = row_count - 1
    earlier_rows = [row for row in rows[1:last] if any(map(is_value, row))]
    if earlier_rows and _is_truncated_row(rows[last], earlier_rows, lines[last].endswith(b"\n")):
        notes.append("The last row is truncated, and was cut.")
        row_count -= 1
    return len(content) - sum(map(len, lines[row_count:]))


def _is_footer_row(row: list[str], data_rows: list[list[str]], numeric_columns: list[int]) -> bool:
    """Return True for a row of totals or of text. `data_rows` are examples of ordinary rows."""
    cells = [row[column] for column in numeric_columns if column < len(row)]
    value_count = sum(map(is_value, cells))
    label = next((cell for cell in row if cell), "")
    is_summary_label = TOTAL_LABEL.fullmatch(label) or label.lower().rstrip(":") in ("min", "max")
    if is_summary_label and not any(label in data_row for data_row in data_rows):
        return True
    return value_count == 0 or (value_count == 1 and is_text(cells[0]))


def _is_truncated_row(row: list[str], earlier_rows: list[list[str]], has_newline: bool) -> bool:
    """Return True if `row` has fewer cells than every earlier row, or a truncated last cell."""
    if len(row) < min(map(len, earlier_rows)):
        return True
    earlier_cells = [earlier[len(row) - 1] for earlier in earlier_rows if len(earlier) >= len(row)]
    if (
        has_newline
        or len(earlier_cells) < _MIN_REFERENCE_CELLS
        or not all(map(is_value, earlier_cells))
    ):
        return False
    last_cell = row[-1]
    return (
        _get_fraction_length(last_cell) < min(map(_get_fraction_length, earlier_cells))
        or len(last_cell) < min(map(len, earlier_cells))
        or not is_value(last_cell)
    )


def _get_fraction_length(cell: str) -> int:
    """Return the number of characters from the first point or comma on."""
    return len(re.sub(r"^[^.,]*", "", cell))


def _get_header_signature(layout: SampleTableLayout) -> bytes:
    """Return the header's longest name, by which a repeated header is found quickly."""
    names = [cell.encode() for cell in layout.header if is_text(cell)]
    return max(names, key=len, default=b"")


def _needs_cleaning(block: bytes, layout: SampleTableLayout) -> bool:
    """Return True if `block` may contain a comment, a repeated header or alignment spaces."""
    # pyarrow would read the rest of the block into an unterminated quoted cell.
    if layout.delimiter == " " or (b'"' in block and (block.count(b'"') % 2 or b' "' in block)):
        return True
    substrings = [prefix.encode() for prefix in COMMENT_PREFIXES]
    if any(
        block.startswith(prefix) or (prefix[0] in block and b"\n" + prefix in block)
        for prefix in substrings
    ):
        return True
    # The search for a single byte is many times faster, and nearly always fails.
    signature = _get_header_signature(layout)
    return bool(signature) and max(signature) in block and signature in block


def _iter_clean_lines(
    block: bytes, layout: SampleTableLayout, first_line: int, repair_counts: Counter[str]
) -> Iterator[bytes]:
    """Yield the data rows, each with exactly one cell for each column."""
    delimiter, width = layout.delimiter.encode(), len(layout.column_names)
    header_signature = _get_header_signature(layout)
    long_rows: dict[int, dict[int, list[str]]] = defaultdict(dict)
    for line_number, line in _iter_logical_lines(block, first_line):
        line = b" ".join(line.split()) if delimiter == b" " else line.rstrip(b"\r\n")
        may_be_header = header_signature and header_signature in line
        cell_count = line.count(delimiter) + 1
        if cell_count in (width, layout.profile.width) and b'"' not in line and not may_be_header:
            yield line + delimiter * (width - cell_count)
            continue
        cells = split_cells(line.decode(), layout.delimiter)
        if cells == layout.header:
            continue
        if any(cells[width:]):
            repair_counts[_LONG_ROW_NOTE] += 1
            long_rows[len(cells)][line_number] = cells
        elif len(cells) < layout.profile.width:
            if delimiter == b" ":
                raise _make_width_error(line_number, len(cells), width)
            repair_counts[_SHORT_ROW_NOTE] += 1
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=layout.delimiter).writerow(select_cells(cells, range(width)))
        yield buffer.getvalue().rstrip("\r\n").encode()
    for cell_count, rows in long_rows.items():
        is_rare = len(rows) < _MIN_RECURRING_ROWS
        shifted_lines = [n for n, row in rows.items() if _has_shifted_cells(row, layout, is_rare)]
        if len(shifted_lines) > (0 if is_rare else len(rows) / 2):
            raise _make_width_error(shifted_lines[0], cell_count, width)


def _has_shifted_cells(cells: list[str], layout: SampleTableLayout, is_rare: bool) -> bool:
    """Return True if a long row's surplus may lie among its columns, and not after them."""
    last_column = len(layout.column_names) - 1
    # A delimiter inside a number, as in 12,5, leaves an integer in a column of fractions.
    if any(map(_INTEGER.fullmatch, select_cells(cells, layout.fractional_columns))):
        return True
    if last_column not in layout.profile.numeric:
        return is_rare and is_value(cells[last_column])
    # A stray cell moves the last column's value to the end of the row.
    is_integer_marker = last_column in layout.fractional_columns and _INTEGER.fullmatch(cells[-1])
    if is_integer_marker or not is_value(cells[-1]):
        return False
    lacks_line_break = not layout.fractional_columns and len(cells) == 2 * last_column + 1
    return is_rare or lacks_line_break or not all(select_cells(cells, layout.profile.populated))


def _make_width_error(line_number: int, cell_count: int, width: int) -> ValueError:
    return ValueError(f"line {line_number:,} has {cell_count} cells, and the others {width}")


def _iter_logical_lines(block: bytes, first_line_number: int) -> Iterator[tuple[int, bytes]]:
    """Yield the numbered lines, without blanks and comments, joining those of a quoted cell."""
    lines = enumerate(io.BytesIO(block), first_line_number)
    for line_number, line in lines:
        first_byte = line.lstrip()[:1]
        if not first_byte or (first_byte in b'#%/"' and is_comment(line.decode())):
            continue
        if b'"' in line and line.count(b'"') % 2:
            for _, continuation in itertools.islice(lines, _MAX_CONTINUATION_LINES):
                line += continuation
                if continuation.count(b'"') % 2:
                    break
            else:
                raise ValueError(f"line {line_number:,} opens a quotation that does not end")
        yield line_number, line


def _try_read_csv(
    block: bytes, layout: SampleTableLayout, float_columns: list[int]
) -> pa.Table | None:
    """Read `float_columns` as floats, which is fast, and the others as text. None on failure."""
    column_types = {
        str(column): pa.float64() if column in float_columns else pa.string()
        for column in range(len(layout.column_names))
    }
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=list(column_types), block_size=1 << 19),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=b'"' in block),
            pyarrow.csv.ConvertOptions(column_types=column_types, strings_can_be_null=True),
        )
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        return None


def _drop_spacer_rows(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop the rows of empty cells, unless they appear to stand for missing samples."""
    is_empty = np.ones(len(frame), bool)
    for _, column in frame.items():
        is_empty &= column.isna().to_numpy()
        if not is_empty.any():
            return frame
    filled_rows = frame[~is_empty].reset_index(drop=True)
    roles = [infer_role_from_name(split_name_and_unit(name)[0]) for name in frame.columns]
    has_timeline = TIME_ROLE in roles or COUNTER_ROLE in roles
    has_three_consecutive = (is_empty[2:] & is_empty[1:-1] & is_empty[:-2]).any()
    numbers = filled_rows.select_dtypes("number").dropna(axis=1, how="all")
    if not has_timeline and (has_three_consecutive or numbers.isna().any(axis=None)):
        notes.append(f"Rows with no values were taken for missing samples: {is_empty.sum():,}.")
        return frame
    notes.append(f"Empty rows were skipped: {is_empty.sum():,}.")
    return filled_rows
