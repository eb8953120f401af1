"""The schema of a long table: a header, and rows that each have a cell for every column."""

import re
from collections import Counter
from collections.abc import Collection

import pandas as pd

from simlab.io.text.header_detection import (
    ColumnProfile,
    Header,
    find_first_data_line,
    find_header_by_names,
    find_header_by_shape,
)
from simlab.io.text.labels import normalize_accents
from simlab.io.text.tokenizer import TOTAL_LABEL, Rows, is_comment, is_value, select_cells

_PROBE_ROWS = 200
_FOOTER_PROBE_ROWS = 8


def get_column_key(name: object) -> str:
    """Return a key for comparing column names regardless of case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", normalize_accents(str(name))).casefold()


def build_text_frame(rows: Rows, expected_keys: Collection[str] = ()) -> pd.DataFrame:
    """Return the table's cells as text, with its column names, indexed by line number.

    `expected_keys` are the `get_column_key`s of columns that the caller expects. Raises ValueError,
    with the cause and the remedy, if `rows` are not a table.
    """
    comments = _find_comment_rows(rows)
    data_rows = [row for line, row in rows.items() if line not in comments][:_PROBE_ROWS]
    if not data_rows:
        raise ValueError("it holds no rows. Check that it is the right file")
    profile = ColumnProfile.from_rows(data_rows[len(data_rows) // 3 :])  # skips title and header
    header = _find_header(rows, profile, set(expected_keys))
    names = header.names
    later_rows = {line: row for line, row in rows.items() if line > header.end_line}
    body = {line: row for line, row in later_rows.items() if line not in comments and row != names}
    if not body:
        raise ValueError("it has a header and no rows. Check that it is complete")
    if len(names) in profile.populated and all(len(row) == len(names) + 1 for row in body.values()):
        _check_row_names(names, body)
        names = ["", *names]
    _check_no_footer(body, profile)
    _check_row_widths(body, len(names), profile)
    later_comments = {line: row for line, row in comments.items() if line in later_rows}
    _check_no_commented_rows(later_comments, len(names), profile)
    padded_rows = [select_cells(row, range(len(names))) for row in body.values()]
    return _assign_column_names(pd.DataFrame(padded_rows, index=list(body), dtype=object), names)


def _find_comment_rows(rows: Rows) -> Rows:
    """Return the rows that have a comment prefix, unless the table writes its IDs as #1, #2."""
    comments = {line: row for line, row in rows.items() if is_comment(row[0])}
    id_lines = {
        line for line, row in comments.items() if re.fullmatch(r"#\w*", row[0]) and any(row[1:])
    }
    if len(id_lines) >= len(rows) / 2:
        return {line: row for line, row in comments.items() if line not in id_lines}
    return comments


def _find_header(rows: Rows, profile: ColumnProfile, expected_keys: set[str]) -> Header:
    def count_keys(row: list[str]) -> int:
        return len(expected_keys.intersection(map(get_column_key, row)))

    header = find_header_by_shape(rows, profile)
    if expected_keys and count_keys(header.names) < len(expected_keys):
        # Headings that are numbers, such as ages, look like data.
        named_header = find_header_by_names(rows, count_keys)
        is_first_row = not header.names and named_header.line == find_first_data_line(rows, profile)
        if is_first_row or count_keys(named_header.names) == len(expected_keys):
            return named_header
    if not header.names:
        raise ValueError("no row names its columns. Add a header")
    return header


def _check_row_names(header: list[str], body: Rows) -> None:
    """Check that the rows' extra first cells are unique, as R's row names are."""
    if len({row[0] for row in body.values()}) < len(body):
        raise ValueError(
            f"its header names {len(header)} columns, and its rows have {len(header) + 1}. "
            "Name each column, and quote any cell that contains the delimiter"
        )


def _check_no_footer(body: Rows, profile: ColumnProfile) -> None:
    """Raise ValueError if one of the last rows, other than the first row, is totals or a note."""
    for line in list(body)[1:][-_FOOTER_PROBE_ROWS:]:
        label, *other_cells = [cell for cell in body[line] if cell]
        is_total = TOTAL_LABEL.fullmatch(label) and sum(label in row for row in body.values()) == 1
        is_note = not other_cells and len(profile.populated) > 1 and " " in label
        if is_total or is_note:
            raise ValueError(
                f"line {line:,} ({label[:40]!r}) holds {'totals' if is_total else 'a note'} and "
                "is not a row of the table. Delete it"
            )


def _check_row_widths(body: Rows, width: int, profile: ColumnProfile) -> None:
    width_counts = Counter(map(len, body.values()))
    last_populated_column = max(profile.populated, default=0)
    for line, row in body.items():
        # If nearly all rows write their empty cells, a short row may lack any one of its cells.
        is_unusually_short = len(row) < width and width_counts[len(row)] <= len(body) / 10
        if any(row[width:]) or (is_unusually_short and len(row) <= last_populated_column):
            raise ValueError(
                f"line {line:,} has {len(row)} cells, and the header {width}. Give it one cell "
                "for each column, and quote any that contains the delimiter"
            )


def _check_no_commented_rows(comments: Rows, width: int, profile: ColumnProfile) -> None:
    """Raise ValueError for a comment that may be a data row whose first cell starts with "#"."""
    if not profile.numeric or width < 2:
        return
    for line, row in comments.items():
        if len(row) == width and all(map(is_value, select_cells(row, profile.numeric[-1:]))):
            raise ValueError(
                f"line {line:,} starts like a comment ({row[0][:40]!r}) and continues like a row. "
                "Delete the line, or its comment prefix"
            )


def _assign_column_names(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Name the columns, dropping empty margins and the row numbers that pandas and R write."""
    columns: dict[str, pd.Series] = {}
    for (index, cells), heading in zip(frame.items(), header, strict=True):
        name = " ".join(normalize_accents(heading).split())
        if not name or re.fullmatch(r"Unnamed: \d+|#", heading):
            if not cells.any():
                continue
            if not columns and cells.is_unique and all(map(str.isdigit, cells)):
                continue
            name = f"column {index + 1}"
        if name in columns:
            raise ValueError(f"two columns are called {name!r}. Rename one")
        columns[name] = cells
    return pd.DataFrame(columns, dtype=object)
