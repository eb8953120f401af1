"""Tables with a row for each observation: text, xlsx, Parquet, SPSS or a `features` result."""

import hashlib
import io
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import openpyxl  # type: ignore[import-untyped]
lazy import pyreadstat
lazy import xarray as xr
lazy from zarr.storage import LocalStore

from simlab.core.errors import InputError
from simlab.core.optional import require_extra
from simlab.io.file_access import translate_os_errors, translate_parser_errors
from simlab.io.text.labels import normalize_accents, normalize_label
from simlab.io.text.long_table_parser import (
    build_text_frame,
    get_column_key,
)
from simlab.io.text.number_parsing import count_number_matches, detect_decimal_mark, parse_column
from simlab.io.text.tokenizer import (
    Rows,
    decode_lines,
    detect_delimiter,
    is_missing,
    read_limited_file,
    split_rows,
    translate_text_errors,
)
lazy from simlab.core.feature_tables import build_feature_table

MAX_TABLE_BYTES = 1 << 28
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_SPSS_MAGICS = (b"$FL2", b"$FL3")
_SHEET_PROBE_ROWS = 50


def read_long_table(
    path: str | os.PathLike[str], labels: Sequence[str] = ()
) -> tuple[pd.DataFrame, str]:
    """Read a table that has a row for each observation.

    Parameters
    ----------
    path : path
        Delimited UTF-8 text, an xlsx workbook, a Parquet or SPSS file, or a stored `features`
        result. The format is detected from the content.
    labels : sequence of str
        The columns to keep as stripped text, in which only an empty cell is missing (None). Names
        match regardless of case and spaces, and those that the table lacks are ignored.

    Returns
    -------
    table : pandas.DataFrame
        Other columns are float64 if they hold numbers, with NaN for NA and its other spellings.
        Invalid cells in such a column stay text among the floats, for the caller to report. For a
        stored result, `attrs["labels"]` lists the label columns.
    sha256 : str
        The checksum of the file or, for a stored result, of the table's contents.

    Raises
    ------
    InputError
        If the file is unreadable, or its layout or its numbers are ambiguous.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "study.csv")
    ...     _ = path.write_text("ID;alpha\\n007;1,5\\n7;n/a\\n8;2,25\\n")
    ...     table, sha256 = read_long_table(path, labels=["id"])
    >>> table.to_dict("list")
    {'ID': ['007', '7', '8'], 'alpha': [1.5, nan, 2.25]}
    """
    path = Path(path).expanduser()
    label_keys = {get_column_key(label) for label in labels if label}
    frame, delimiter, checksum = _read_raw_table(path, label_keys)
    columns, unparsed_columns = {}, {}
    for name in frame:
        if get_column_key(name) in label_keys or name in frame.attrs.get("labels", ()):
            columns[name] = _convert_to_text(frame[name])
        elif frame[name].dtype.kind in "fiu":
            columns[name] = frame[name].astype(np.float64)
        else:
            columns[name] = unparsed_columns[name] = _convert_to_text(frame[name])
    with translate_text_errors(path, "a table"):
        columns |= _parse_numeric_columns(unparsed_columns, delimiter)
    table = pd.DataFrame(columns).reset_index(drop=True)
    table.attrs = frame.attrs
    return table, checksum


def read_label_table(path: str | os.PathLike[str]) -> tuple[pd.DataFrame, str]:
    """Read a table as `read_long_table` does, treating every column as a label."""
    frame, _, checksum = _read_raw_table(Path(path).expanduser(), label_keys=set())
    # Full-width characters are kept, since a cell may be a file's name.
    table = pd.DataFrame({name: _convert_to_text(frame[name], normalize_accents) for name in frame})
    return table.reset_index(drop=True), checksum


def _read_raw_table(path: Path, label_keys: set[str]) -> tuple[pd.DataFrame, str, str]:
    """Return the unconverted table, its delimiter ("" unless it is text) and its checksum."""
    with translate_os_errors(path):
        if path.is_dir():
            frame = _read_feature_store(path)
            return frame, "", hashlib.sha256(frame.to_csv().encode()).hexdigest()
    content, checksum = read_limited_file(path, MAX_TABLE_BYTES)
    if content.startswith(_PARQUET_MAGIC):
        return _parse_parquet(path, content), "", checksum
    if content.startswith(_SPSS_MAGICS):
        return _parse_spss(path, content, label_keys), "", checksum
    with translate_text_errors(path, "a table"):
        if content.startswith(_ZIP_MAGIC):
            return _parse_workbook(path, content, label_keys), "", checksum
        lines = decode_lines(content)
        delimiter = detect_delimiter(lines)
        return build_text_frame(split_rows(lines, delimiter), label_keys), delimiter, checksum


def _parse_spss(path: Path, content: bytes, label_keys: set[str]) -> pd.DataFrame:
    """Parse an SPSS file. Its user-defined missing values become NaN.

    Value labels replace the codes of the label columns or, if none is named, of each column
    whose codes all have one.
    """
    require_extra("spss", f"Reading {path}", "save the table as CSV")
    with translate_parser_errors(path, "an SPSS file"):
        frame, metadata = pyreadstat.read_sav(io.BytesIO(content))
    for name, value_labels in metadata.variable_value_labels.items():
        is_category = frame[name].dropna().isin(list(value_labels)).all()
        if get_column_key(name) in label_keys or (is_category and not label_keys):
            frame[name] = frame[name].astype(object).replace(value_labels)
    return frame


def _parse_parquet(path: Path, content: bytes) -> pd.DataFrame:
    with translate_parser_errors(path, "Parquet"):
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
        if index_names := [name for name in frame.index.names if name and name not in frame]:
            frame = frame.reset_index(index_names)
        return frame.rename(columns=str)


def _parse_workbook(path: Path, content: bytes, label_keys: set[str]) -> pd.DataFrame:
    """Parse the first visible sheet that has the label columns, or else the first with a table."""
    sheets = _read_visible_sheets(path, content)
    titles = [title for title, rows in sheets.items() if rows]
    if not titles:
        raise ValueError("its sheets are empty. Check that it is the right file")
    title = max(titles, key=lambda candidate: _score_sheet(sheets[candidate], label_keys))
    width = max(map(len, sheets[title].values()))
    padded_rows = {line: row + [""] * (width - len(row)) for line, row in sheets[title].items()}
    try:
        return build_text_frame(padded_rows, label_keys)
    except ValueError as error:
        raise ValueError(f"in the sheet {title!r}, {error}") from None


def _read_visible_sheets(path: Path, content: bytes) -> dict[str, Rows]:
    with translate_parser_errors(path, "an xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        members = zipfile.ZipFile(io.BytesIO(content)).filelist
        if sum(member.file_size for member in members) > MAX_TABLE_BYTES:
            raise InputError(
                f"{path} unpacks to over {MAX_TABLE_BYTES >> 20} MiB, the limit for a long table. "
                "Keep only the rows and columns that you need."
            )
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {}
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs write wrong dimensions
            if sheet.sheet_state == "visible":
                sheets[sheet.title] = {
                    line: [_format_cell(value) for value in row]
                    for line, row in enumerate(sheet.iter_rows(values_only=True), 1)
                    if any(map(_format_cell, row))
                }
        return sheets


def _score_sheet(rows: Rows, label_keys: set[str]) -> tuple[int, bool]:
    """Return the most labels that one row names, and whether several rows have several cells."""
    top_rows = list(rows.values())[:_SHEET_PROBE_ROWS]
    label_counts = [len(label_keys & set(map(get_column_key, row))) for row in top_rows]
    multi_cell_row_count = sum(sum(map(bool, row)) > 1 for row in top_rows)
    return max(label_counts, default=0), multi_cell_row_count > 1


def _read_feature_store(path: Path) -> pd.DataFrame:
    if (path / "zarr.json").exists():
        with translate_parser_errors(path, "a result"):
            store = LocalStore(path, read_only=True)  # xarray would parse a path as a URL
            result = xr.open_zarr(store, chunks=None, consolidated=False)
            if result.attrs.get("kind") == "features" and "value" in result:
                return build_feature_table(result)
    raise InputError(f"{path} is not a finished result of `simlab features`. Give one, or a table.")


def _format_cell(value: object) -> str:
    """Format a typed cell as a person would enter it: 7 for 7.0, and a date without midnight."""
    if isinstance(value, str):
        return value.strip()
    if value is None or pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0").removesuffix(" 00:00:00")


def _convert_to_text(
    cells: pd.Series, normalize: Callable[[str], str] = normalize_label
) -> pd.Series:
    texts = [normalize(_format_cell(cell)) or None for cell in cells.tolist()]
    return pd.Series(texts, cells.index, dtype=object)


def _parse_numeric_columns(columns: dict[str, pd.Series], delimiter: str) -> dict[str, pd.Series]:
    """Convert the columns of numbers to floats, and return the others unchanged."""
    if not columns:
        return {}
    table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    decimal_mark = detect_decimal_mark(table, delimiter)
    _check_decimal_mark(table, decimal_mark, delimiter)
    return {
        name: _parse_numeric_column(cells, table[name], decimal_mark)
        for name, cells in columns.items()
    }


def _check_decimal_mark(table: pa.Table, mark: str, delimiter: str) -> None:
    """Reject a mark that is unusual with `delimiter` and could separate thousands instead."""
    usual_mark = "," if delimiter == ";" else "."
    if mark == usual_mark:
        return

    def count_matches(pattern: str) -> int:
        return sum(count_number_matches(cells, pattern) for cells in table.columns)

    ambiguous_count = count_matches(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
    are_all_ambiguous = 0 < ambiguous_count == count_matches(rf"[\d.,]*[{mark}][\deE+-]+")
    # Semicolons also occur with decimal points, so there an integer such as 987 is required too.
    if are_all_ambiguous and (mark == "," or count_matches(r"\d{3}")):
        raise ValueError(
            f"in numbers such as 1{mark}234 the '{mark}' may mark decimals or thousands. Save the "
            "table with commas between the cells, decimal points and no thousands separator"
        )


def _parse_numeric_column(cells: pd.Series, text: pa.ChunkedArray, decimal_mark: str) -> pd.Series:
    """Parse `text`, the Arrow copy of `cells`. Invalid cells and text columns keep their text."""
    parsed = parse_column(text, decimal_mark)
    if not parsed.is_numeric or parsed.first_invalid_row is not None:
        # A column that was pasted from another source may have the other mark throughout.
        alternative = parse_column(text, "." if decimal_mark == "," else ",")
        if alternative.is_numeric and alternative.first_invalid_row is None:
            parsed = alternative
    if not parsed.is_numeric:
        return cells
    numbers = pd.Series(parsed.values.to_numpy(), cells.index, np.float64)
    if parsed.first_invalid_row is None:
        return numbers
    mixed_values = [
        cell if np.isnan(number) and not is_missing(cell or "") else number
        for cell, number in zip(cells, numbers, strict=True)
    ]
    return pd.Series(mixed_values, cells.index, dtype=object)
