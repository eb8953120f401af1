"""A square matrix from a .npy file, or from delimited text with or without labels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlab.core.types import FloatArray
from simlab.io.formats.npy import map_npy_array
from simlab.io.text.tokenizer import (
    NUMBER,
    Rows,
    decode_lines,
    detect_delimiter,
    is_comment,
    read_limited_file,
    split_rows,
    strip_trailing_cells,
    translate_text_errors,
)

MAX_FILE_BYTES = 1 << 30
_REMEDY = "Save only the whole matrix, one row for each channel, as CSV or with numpy.save."


class MatrixFile(NamedTuple):
    """A file's matrix, and the file's checksum."""

    values: NDArray[Any]
    sha256: str


def read_matrix(path: Path) -> MatrixFile:
    """Read a .npy file, or UTF-8 text that may have a title, a header row and row labels."""
    content, checksum = read_limited_file(path, MAX_FILE_BYTES)
    if path.suffix.lower() == ".npy":
        return MatrixFile(np.array(map_npy_array(path)), checksum)
    with translate_text_errors(path, "a matrix", _REMEDY):
        return MatrixFile(_parse_matrix(decode_lines(content)), checksum)


def _parse_matrix(lines: list[str]) -> FloatArray:
    rows = _drop_labels(_split_matrix_rows(lines))
    has_decimal_points = any("." in cell for cells in rows.values() for cell in cells)
    for line, cells in rows.items():
        for cell in cells:
            if not NUMBER.fullmatch(cell) or (has_decimal_points and "," in cell):
                raise ValueError(f"line {line} holds {cell[:40]!r}, which is not a plain number")
    for line, cells in rows.items():
        if len(cells) != len(rows):
            raise ValueError(
                f"it is not square: it has {len(rows)} rows of numbers, and line {line} has "
                f"{len(cells)} values"
            )
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for cells in rows.values()])


def _split_matrix_rows(lines: list[str]) -> Rows:
    """Return the cells by line number, from the first row with a number, without empty margins."""
    rows: Rows = {}
    for line, cells in split_rows(lines, detect_delimiter(lines[::-1])).items():
        if not is_comment(cells[0]) and (rows or _has_number(cells)):
            rows[line] = strip_trailing_cells(cells)
    if not rows:
        raise ValueError("it holds no rows of numbers")
    while not any(cells[0] for cells in rows.values()):
        rows = _drop_first_column(rows)
    return rows


def _drop_labels(rows: Rows) -> Rows:
    """Drop row and column labels. Numbers are labels only if a square has no room for them."""
    first_line, *other_lines = rows
    first_row = rows[first_line]
    column_labels = first_row if _has_number(first_row[:1]) else first_row[1:]
    if len(column_labels) == len(other_lines) and _is_default_index(column_labels):
        rows = {line: rows[line] for line in other_lines}
    first_column = [cells[0] for cells in rows.values()]
    has_extra_column = all(len(cells) == len(rows) + 1 for cells in rows.values())
    if not _has_number(first_column) or (has_extra_column and _is_default_index(first_column)):
        return _drop_first_column(rows)
    return rows


def _drop_first_column(rows: Rows) -> Rows:
    return {line: cells[1:] for line, cells in rows.items()}


def _has_number(cells: list[str]) -> bool:
    return any(map(NUMBER.fullmatch, cells))


def _is_default_index(cells: list[str]) -> bool:
    """Return True for pandas's labels 0, 1, ... and R's labels 1, 2, ..."""
    return any(cells == [str(start + index) for index in range(len(cells))] for start in (0, 1))
