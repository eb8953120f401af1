"""Conversion of text columns to numbers, with any decimal mark and thousands separator."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simlab.io.text.tokenizer import MISSING_PATTERN

_CANONICAL_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
_OTHER_THOUSANDS_SEPARATORS = r"'’ \x{a0}\x{202f}"
_NULL_TEXT = pa.scalar(None, pa.string())
_PROBE_ROWS = 500


class ParsedColumn(NamedTuple):
    values: pa.ChunkedArray
    """Numbers, with null for invalid cells; or the text, if at most half of it is numbers."""
    first_invalid_row: int | None = None

    @property
    def is_numeric(self) -> bool:
        return self.values.type != pa.string()


class ColumnBuilder:
    """Accumulates one column block by block. Numbers are stored at once, and their text freed."""

    def __init__(self, is_numeric: bool) -> None:
        self.first_invalid_cell: tuple[int, str] | None = None
        """The row and the text of the first cell that is not a number, in a numeric column."""
        self._is_numeric = is_numeric
        self._text_chunks: list[pa.Array] = []
        self._buffer = bytearray()  # it grows in place, whereas a concatenation needs a copy
        self._dtype = np.dtype(np.int64)

    def append_cells(self, cells: pa.ChunkedArray, decimal_mark: str) -> None:
        """Append a block of floats or text. The first block decides if the column is numeric."""
        if not (self._is_numeric or self._text_chunks) and cells.null_count < len(cells) / 2:
            self._is_numeric = not _is_text_column(_strip_cells(cells[:_PROBE_ROWS]), decimal_mark)
        if self._is_numeric:
            self._append_numbers(cells, parse_column(cells, decimal_mark, is_numeric=True))
        else:
            self._text_chunks += _try_cast_times(cells).chunks

    def build_values(self, decimal_mark: str) -> Any:
        """Return an array of numbers or of ISO 8601 times, or else a Series of text."""
        if not self._is_numeric:
            chunks, self._text_chunks = self._text_chunks, []
            if all(chunk.type != pa.string() for chunk in chunks):
                return pa.chunked_array(chunks).to_numpy()
            cells = pa.chunked_array([chunk.cast(pa.string()) for chunk in chunks])
            parsed = parse_column(cells, decimal_mark)
            if not parsed.is_numeric:
                return parsed.values.to_pandas()
            self._append_numbers(cells, parsed)
        return np.frombuffer(self._buffer, self._dtype)

    def _append_numbers(self, cells: pa.ChunkedArray, parsed: ParsedColumn) -> None:
        if (row := parsed.first_invalid_row) is not None and not self.first_invalid_cell:
            self.first_invalid_cell = len(self._buffer) // 8 + row, cells[row].as_py()
        numbers = parsed.values.to_numpy()
        if numbers.dtype.kind == "f" and self._dtype.kind == "i":
            self._buffer = bytearray(np.frombuffer(self._buffer, self._dtype).astype(float).data)
            self._dtype = numbers.dtype
        self._buffer += numbers.astype(self._dtype, copy=False).data


def count_number_matches(cells: pa.ChunkedArray, pattern: str) -> int:
    """Count the cells that consist of an optional sign and `pattern`."""
    return pc.sum(pc.match_substring_regex(cells, f"^[+−-]?({pattern})$")).as_py() or 0


def detect_decimal_mark(table: pa.Table, delimiter: str) -> str:
    """Return "." or ",". Only numbers such as 1,234 and 1.234 are ambiguous."""
    columns = table.slice(0, _PROBE_ROWS).columns
    chunks = [chunk for column in columns for chunk in column.chunks]
    if not chunks or any(column.type != pa.string() for column in columns):
        return "."
    cells = pc.utf8_trim_whitespace(pa.chunked_array(chunks))
    comma_count = _count_unambiguous_numbers(cells, mark=",", separator=".")
    point_count = _count_unambiguous_numbers(cells, mark=r"\.", separator=",")
    if comma_count or point_count:
        return "," if comma_count > point_count else "."
    ambiguous_comma_count = count_number_matches(cells, r"\d+,\d{3}")
    ambiguous_point_count = count_number_matches(cells, r"\d+\.\d{3}")
    # Integers such as 987 beside 1,234 suggest that the comma separates thousands.
    if (
        ambiguous_comma_count
        and delimiter != ";"
        and count_number_matches(cells, r"\d{3}") > ambiguous_comma_count / 20
    ):
        raise ValueError(
            "in numbers such as 1,234 the comma may mark decimals or thousands. Save the numbers "
            "with no thousands separator"
        )
    return "," if ambiguous_comma_count > ambiguous_point_count else "."


def _count_unambiguous_numbers(cells: pa.ChunkedArray, mark: str, separator: str) -> int:
    """Count the numbers that are valid only if `mark`, a regex, is the decimal mark."""
    patterns = [
        rf"\d*{mark}(\d{{1,2}}|\d{{4,}}|\d+[eE][+-]?\d+)",  # 1.5, 1.2345, 1.234e5
        rf"(0?|\d{{4,}}){mark}\d+",  # 0.123, 1234.567
        rf"\d+([{separator}{_OTHER_THOUSANDS_SEPARATORS}]\d{{3}})+{mark}\d+",  # 1,234.567
        rf"\d+([{separator}]\d{{3}}){{2,}}",  # 1,234,567
    ]
    return count_number_matches(cells, "|".join(patterns))


def parse_column(
    text: pa.ChunkedArray, decimal_mark: str, is_numeric: bool = False
) -> ParsedColumn:
    """Parse a column, as numbers if `is_numeric` or if most cells are numbers.

    Integers stay int64, since Unix nanoseconds do not fit a float64.
    """
    if text.type != pa.string():
        return ParsedColumn(text)
    if (numbers := _try_direct_cast(text, decimal_mark)) is not None:
        return ParsedColumn(numbers)
    text = _strip_cells(text)
    if not is_numeric and _is_text_column(text, decimal_mark):
        return ParsedColumn(text)
    normalized = _normalize_numbers(text, decimal_mark)
    is_valid = _match_canonical_numbers(normalized)
    first_invalid_row = pc.index(is_valid, False).as_py()
    numbers = _try_cast(pc.if_else(is_valid, pc.utf8_ltrim(normalized, "+"), _NULL_TEXT))
    return ParsedColumn(numbers, None if first_invalid_row < 0 else first_invalid_row)


def _try_cast_times(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast ISO 8601 times, which take a quarter of their text's memory. Return other text as is."""
    with contextlib.suppress(pa.ArrowInvalid):
        if ":" in (text[0].as_py() or ""):
            return text.cast(pa.timestamp("us"))
    return text


def _strip_cells(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip the cells, and replace each spelling of a missing value by null."""
    text = pc.utf8_trim(text, ' \t"\xa0')
    return pc.if_else(
        pc.match_substring_regex(text, f"(?i)^({MISSING_PATTERN})$"), _NULL_TEXT, text
    )


def _try_direct_cast(text: pa.ChunkedArray, decimal_mark: str) -> pa.ChunkedArray | None:
    """Cast a column that has no thousands separator, padding or invalid cell: the fast path."""
    if decimal_mark == ".":
        return _try_cast(text)
    if pc.any(pc.match_substring(text, ".")).as_py():
        return None
    return _try_cast(pc.replace_substring(text, ",", "."))


def _is_text_column(text: pa.ChunkedArray, decimal_mark: str) -> bool:
    """Return True if at most half of an evenly spaced sample of the non-null cells is numbers."""
    cells = text.drop_null()
    if not len(cells):
        return False
    sample = cells.take(np.arange(0, len(cells), 1 + len(cells) // _PROBE_ROWS))
    is_number = _match_canonical_numbers(_normalize_numbers(sample, decimal_mark))
    # An accountant's negative numbers are invalid cells of a numeric column, and not labels.
    is_number = pc.or_(is_number, pc.match_substring_regex(sample, r"^(\([\d.,]+\)|[\d.,]+-)$"))
    return pc.mean(is_number.cast(pa.int8())).as_py() <= 0.5


def _match_canonical_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, _CANONICAL_NUMBER, ignore_case=True)


def _normalize_numbers(text: pa.ChunkedArray, decimal_mark: str) -> pa.ChunkedArray:
    """Rewrite numbers with an ASCII minus, a decimal point and no thousands separators."""
    text = pc.replace_substring(text, "−", "-")
    separator = f"[{',' if decimal_mark == '.' else '.'}{_OTHER_THOUSANDS_SEPARATORS}]"
    is_grouped = pc.match_substring_regex(
        text, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal_mark}]\d*)?$"
    )
    if pc.any(is_grouped).as_py():
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, separator, ""), text)
    if decimal_mark == ",":
        # A remaining point separates no thousands, so "?" makes its cell invalid.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text


def _try_cast(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Cast to int64 or else to float64. Return None if neither succeeds."""
    for dtype in (pa.int64(), pa.float64()):
        try:
            text.slice(0, 100).cast(dtype)  # a failing cast of the whole column is slow
            return text.cast(dtype)
        except pa.ArrowInvalid:
            continue
    return None
