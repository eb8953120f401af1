"""The schema of a table of samples: its columns, and what the lines above them declare."""

import re
from dataclasses import dataclass

import numpy as np

from simlab.io.text.header_detection import (
    KNOWN_UNITS,
    ColumnProfile,
    Header,
    find_first_data_line,
    find_header_by_shape,
)
from simlab.io.text.tokenizer import (
    NUMBER,
    detect_delimiter,
    is_comment,
    is_value,
    select_cells,
    split_cells,
)
from simlab.recordings.declarations import Declarations
from simlab.recordings.inference.timestamps import is_time_text
from simlab.recordings.units import normalize_unit, split_name_and_unit

MAX_COLUMNS = 4096

_LOOKAHEAD_LINES = 8
_MAX_PROBE_LINES = 60
_MAX_PROBE_CHARACTERS = 1 << 17
_CANONICAL_FLOAT = re.compile(r"(-?\d{1,13}(\.\d*)?([eE][+-]?\d+)?|nan|NaN|NA)?")
_SAMPLING_RATE = re.compile(
    r"(?i)\b(?:sampl(?:e|ing)[ _]?(?:rate|freq(?:uency)?)|sampling(?=:)|sfreq|srate|fs)\b"
    r"(?: ?[(\[]hz[)\]])?[\s:=,;\"]+(?:eeg_)?"
    r"(?P<number>\d+(?:\.\d+)?) ?(?P<kilo>k?)(?:hz)?(?![\w.]|,\d)"
)
# Emotiv's "channels:25" counts every column, so it is no such statement.
_CHANNEL_COUNT = re.compile(r"(?i)number of (?:eeg )?channels[\s:=,;\"]+(\d{1,4})\b")
_LEADING_COUNTER = re.compile(r"(?i)first column\s*=\s*sample ?index")
_LABELS = re.compile(r"\blabels:([^,;\t\n\"]+)")


@dataclass(frozen=True)
class SampleTableLayout:
    delimiter: str
    first_data_line: int
    """The number, from 1, of the first line of samples."""
    column_names: list[str]
    header: list[str]
    """The header's cells as the file has them; empty if it has no header."""
    profile: ColumnProfile
    float_columns: list[int]
    """The columns whose probed cells are all canonical floats, which pyarrow parses directly."""
    fractional_columns: list[int]
    """The columns in which most probed cells have a decimal point."""
    fs: float | None
    """The sampling rate in Hz, if a line above the samples states it."""
    declarations: Declarations


def detect_layout(lines: list[str]) -> SampleTableLayout:
    """Detect the layout from a table's first lines. Raises ValueError if they are not a table."""
    probe_indices = _select_probe_lines(lines)
    delimiter = detect_delimiter(lines[index] for index in probe_indices)
    probe_rows = [split_cells(lines[index], delimiter) for index in probe_indices]
    if max(map(len, probe_rows)) > MAX_COLUMNS:
        raise ValueError(f"it has over {MAX_COLUMNS:,} columns. If they are samples, transpose it")
    profile = ColumnProfile.from_rows(probe_rows)
    probe_rows = [row for row in probe_rows if len(row) == profile.width]
    if not profile.numeric:
        raise ValueError("no column holds plain numbers, such as -1.5 or 2e-6")
    rows = {}
    for line_number, line in enumerate(lines[: probe_indices[0] + _LOOKAHEAD_LINES], 1):
        row = split_cells(line, delimiter)
        is_prose = delimiter == " " and len(row) > profile.width + is_comment(line)
        if re.search(r"\w", line) and any(row) and (not is_prose or is_value(row[0])):
            rows[line_number] = row
    first_data_line = find_first_data_line(rows, profile)
    if first_data_line not in rows:
        raise ValueError("it holds no rows of numbers")
    preamble = "\n".join(lines[: first_data_line - 1])
    header = find_header_by_shape(rows, profile)
    if labels := _LABELS.search(preamble):  # Emotiv's first line
        header = Header(select_cells(labels[1].split(), range(profile.width)))
    elif header.names and profile.has_labels:
        first_data_line = header.end_line + 1
    elif not header.names and _is_numeric_header(rows[first_data_line], probe_rows, profile):
        header = Header(rows[first_data_line])
        first_data_line += 1
    rate, channel_count = _SAMPLING_RATE.search(preamble), _CHANNEL_COUNT.search(preamble)
    columns = list(enumerate(zip(*probe_rows, strict=True)))
    # If a comma may be the decimal mark, a point may separate thousands in any column.
    has_commas = any("," in cell and is_value(cell) for row in probe_rows for cell in row)
    return SampleTableLayout(
        delimiter,
        first_data_line,
        _build_column_names(header, probe_rows),
        header.names,
        profile,
        float_columns=[
            column
            for column, cells in columns
            if not has_commas and any(cells) and all(map(_CANONICAL_FLOAT.fullmatch, cells))
        ],
        fractional_columns=[
            column for column, cells in columns if "".join(cells).count(".") > len(cells) / 2
        ],
        fs=float(rate["number"]) * (1000 if rate["kilo"] else 1) if rate else None,
        declarations=Declarations(
            channel_count=int(channel_count[1]) if channel_count else None,
            has_leading_counter=bool(_LEADING_COUNTER.search(preamble)),
        ),
    )


def _select_probe_lines(lines: list[str]) -> list[int]:
    """Return the indices of some of the last lines that have digits, which are surely data."""
    indices = [
        index for index, line in enumerate(lines) if re.search(r"\d", line) and not is_comment(line)
    ]
    if not indices:
        raise ValueError("it holds no rows of numbers")
    later_half = indices[len(indices) // 2 :]
    line_length = len(lines[later_half[0]])
    probe_count = max(2, min(_MAX_PROBE_LINES, _MAX_PROBE_CHARACTERS // line_length))
    return later_half[-probe_count:]


def _is_numeric_header(
    first_row: list[str], probe_rows: list[list[str]], profile: ColumnProfile
) -> bool:
    """Return True if `first_row` holds device IDs, or pandas's default column labels."""
    columns = [column for column, cell in enumerate(first_row) if cell]
    if len(columns) < 2 or not all(first_row[column].isdigit() for column in columns):
        return False
    ids = np.array([float(first_row[column]) for column in columns])
    if len(set(ids)) < len(ids):
        return False
    has_unnamed_time_index = not first_row[0] and all(is_time_text(row[0]) for row in probe_rows)
    id_steps = np.diff(ids)
    is_consecutive = (id_steps == 1).all() and (len(ids) > 2 or ids[0] == 0)
    if has_unnamed_time_index or is_consecutive:
        return True
    is_increasing = (id_steps > 0).all()
    if (
        is_increasing
        and len(ids) >= 8
        and not any(_has_increasing_integers(row, columns) for row in probe_rows)
    ):
        return True

    cells = [row[column] for row in probe_rows for column in columns if column in profile.numeric]
    values = np.array([float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)])
    values = values[np.isfinite(values)]
    if len(values) < 20:
        return False
    non_integer_fraction = np.mean(values != np.rint(values))
    if non_integer_fraction > 0.7 and len(ids) > 2:
        return True
    # The bit sums of all devices lie in one narrow range, and IDs lie outside it.
    low, high = np.quantile(values, [0.1, 0.9])
    is_outlier = np.abs(ids - (low + high) / 2) > 3 * (high - low)
    is_narrow = 0 < high - low < low
    return bool(is_narrow and ((is_increasing and is_outlier.any()) or is_outlier.mean() > 0.5))


def _has_increasing_integers(row: list[str], columns: list[int]) -> bool:
    cells = select_cells(row, columns)
    return all(map(str.isdigit, cells)) and bool((np.diff(np.array(cells, float)) > 0).all())


def _build_column_names(header: Header, probe_rows: list[list[str]]) -> list[str]:
    """Return a name for each column, with its unit appended in parentheses."""
    width, names, units = len(probe_rows[0]), header.names, header.units
    if not names:
        return [str(column) for column in range(width)]
    if len(names) == width - 1 and any(row[-1] for row in probe_rows):
        # R writes no heading for its row names, which may be dates.
        if not all(row[0].isdigit() or not NUMBER.fullmatch(row[0]) for row in probe_rows):
            raise ValueError(f"its header names {len(names)} columns, and its rows have {width}")
        names, units = ["", *names], ["", *units]
    names = names + [""] * (width - len(names))
    for column, (name, unit) in enumerate(zip(names, map(normalize_unit, units), strict=False)):
        if unit in KNOWN_UNITS and not split_name_and_unit(name)[1]:
            names[column] = f"{name} ({unit})"
    return names
