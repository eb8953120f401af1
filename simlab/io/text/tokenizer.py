"""The one tokenizer of delimited text: decoding, the delimiter, rows and the classes of cells."""

import csv
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from simlab.core.errors import InputError
from simlab.io.file_access import MAX_CAUSE_LENGTH, translate_os_errors
lazy from simlab.recordings.inference.timestamps import is_time_text

Rows = dict[int, list[str]]
"""Unquoted, stripped cells, by line number from 1."""

COMMENT_PREFIXES = ("#", "%", "//")
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
TOTAL_LABEL = re.compile(r"(?i)((grand |sub)?total|sum|mean|average|median|sd|std|stdev)s?:?")
"""The label of a spreadsheet's summary row."""
MISSING_PATTERN = r"|-+|–|—|\.|\?|[+-]?nan|n/?a|n\.a\.|#n/a|#nv|<na>|nat|null|none|nil|missing|\\n"
"""The lower-case spellings of a missing value. It is a string, since pyarrow compiles it too."""

_DELIMITERS = "\t;|, "
"""In order of preference: commas and spaces often occur inside a cell, and the others seldom."""
_PROBE_LINES = 200
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}([,.'’\s]\d{3})+([.,]\d+)?")
_NUMBER_WITH_COMMA = re.compile(rf"{_GROUPED_NUMBER.pattern}|([^,]*:)?[+−-]?\d+,\d+([eE][+-]?\d+)?")
_COMMENT = re.compile(r'[\s"]*(#(?!N/A|NV|[A-Z/0]+[!?])|%|//|sep=|```)')
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_HORIZONTAL_RULE = re.compile(r"[-=:+]{6,}")


def read_limited_file(path: Path, max_bytes: int) -> tuple[bytes, str]:
    """Return a file's content and its SHA-256. Raises InputError if it exceeds `max_bytes`."""
    with translate_os_errors(path), path.open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(
            f"{path} holds over {max_bytes >> 20} MiB, the limit for this kind of file. Check that "
            "it is the right file, or keep only the rows and columns that you need."
        )
    return content, hashlib.sha256(content).hexdigest()


@contextmanager
def translate_text_errors(path: Path, subject: str, remedy: str = "") -> Iterator[None]:
    """Convert a parser's ValueError into an InputError that names the file and `subject`."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text, nor another format that simlab reads {subject} from. Save "
            "it as CSV UTF-8."
        ) from None
    except (ValueError, csv.Error) as error:
        if isinstance(error, InputError) and str(path) in str(error):  # its message is complete
            raise
        cause = str(error)[:MAX_CAUSE_LENGTH].rstrip(".")
        raise InputError(f"Cannot read {subject} from {path}: {cause}. {remedy}".strip()) from None


def decode_lines(content: bytes) -> list[str]:
    """Decode UTF-8 text with any line ending. Raises UnicodeError for other content."""
    if b"\0" in content:
        raise UnicodeError
    text = content.decode("utf-8-sig").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def detect_delimiter(lines: Iterable[str], allow_spaces: bool = True) -> str:
    """Return the delimiter that splits the most lines and, in a tie, gives the most numbers."""
    data_lines = (line.strip() for line in lines if line.strip() and not is_comment(line))
    # The content of a quoted cell is no evidence.
    probe_lines = [_QUOTED_TEXT.sub("x", line) for line in islice(data_lines, _PROBE_LINES)]

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        split_lines = [line for line in probe_lines if _is_delimited_by(line, delimiter)]
        cells = [cell.strip() for line in split_lines[-5:] for cell in line.split(delimiter)]
        return len(split_lines), sum(map(bool, map(NUMBER.fullmatch, cells)))

    scores = {mark: score_delimiter(mark) for mark in _DELIMITERS if allow_spaces or mark != " "}
    delimiter = max(scores, key=scores.__getitem__)
    line_count, number_count = scores[delimiter]
    # Below a one-word header, the spaces between words belong to the cells of a single column.
    is_single_column = delimiter == " " and " " not in probe_lines[0] and not number_count
    return delimiter if line_count and not is_single_column else ","


def _is_delimited_by(line: str, delimiter: str) -> bool:
    if delimiter not in line:
        return False
    if delimiter == " ":
        return not re.search(r"[\t;|]", line) and _has_commas_only_in_numbers(line.split())
    if delimiter == "," and any(mark in line for mark in "\t;|"):
        return not _has_commas_only_in_numbers(re.split(r"[\t;|]", line))
    return True


def _has_commas_only_in_numbers(cells: list[str]) -> bool:
    return all(_NUMBER_WITH_COMMA.fullmatch(cell.strip()) for cell in cells if "," in cell)


def split_rows(lines: Sequence[str], delimiter: str) -> Rows:
    """Split `lines` into rows, comments included, and omit empty rows and horizontal rules.

    The delimiter " " matches any whitespace. A quoted cell may span lines.
    """

    def prepare_line(line: str) -> str:
        if '"' in line and line.count('"') % 2 and is_comment(line):
            line = line.replace('"', "")
        return (" ".join(line.split()) if delimiter == " " else line).replace("−", "-") + "\n"

    reader = csv.reader(map(prepare_line, lines), delimiter=delimiter, skipinitialspace=True)
    rows, line_number = {}, 1
    for cells in reader:
        if reader.line_num > line_number or (cells and cells[-1].endswith("\n")):
            # A cell that reaches the end, or holds a row's delimiters, lacks its closing quote.
            row_delimiter_count = lines[max(line_number - 2, 0)].count(delimiter)
            if (reader.line_num == len(lines) and cells[-1].endswith("\n")) or any(
                "\n" in cell and cell.count(delimiter) >= row_delimiter_count for cell in cells
            ):
                raise ValueError(
                    f"line {line_number:,} opens a quotation that does not end there. Close it"
                )
        row = [cell.strip() for cell in cells]
        if any(row) and not (row[0][:1] in "-=:+" and _HORIZONTAL_RULE.fullmatch("".join(row))):
            rows[line_number] = row
        line_number = reader.line_num + 1
    return rows


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line as `split_rows` does, but accept an unterminated quotation."""
    if delimiter == " ":
        line = " ".join(line.split())
    row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().replace("−", "-") for cell in row]


def strip_trailing_cells(row: list[str]) -> list[str]:
    """Return `row` without the empty cells at its end."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return row[:width]


def select_cells(row: Sequence[str], columns: Iterable[int]) -> list[str]:
    """Return the cells of `columns`, with "" for those that `row` lacks."""
    return [row[column] if column < len(row) else "" for column in columns]


def is_comment(text: str) -> bool:
    """Return True for a comment line or its first cell. An error such as #DIV/0! is not one."""
    return bool(_COMMENT.match(text))


def is_value(cell: str) -> bool:
    """Return True if `cell` is a number, a date or a time."""
    if NUMBER.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell):
        return True
    return bool(re.search(r"\d\d", cell)) and is_time_text(cell)


def is_missing(cell: str) -> bool:
    """Return True if `cell` is empty or a spelling of a missing value."""
    return bool(re.fullmatch(MISSING_PATTERN, cell.lower()))


def is_text(cell: str) -> bool:
    """Return True if `cell` is neither a value nor missing."""
    return not is_value(cell) and not is_missing(cell)
