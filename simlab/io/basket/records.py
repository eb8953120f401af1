"""The records of a basket file, parsed line by line in any dialect that a spreadsheet saves.

The first field is the record type. Types 10 to 12 are the header, and type 13 is a data row.
The GCP calls its devices eggs, and so do the error messages.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from simlab.io.sum_tables import MAX_DEVICES, get_missing_value

MAX_BITS = 10_000
MAX_HEADER_BYTES = 1 << 16
FIRST_VALUE_FIELD = 3  # after the record type, the Unix second and the date
DATA_RECORD = 13

_SETTING_RECORD, _EXTENT_RECORD, _DEVICE_RECORD = 10, 11, 12
_TRIAL_SIZE_SETTING = 4
_END_TIME_EXTENT = 3
_MAX_UNIX_SECOND = 253_402_300_799  # the end of the year 9999
_NUMBER = re.compile(r"[+-]?[0-9]{1,20}([.,][0-9]{0,20})?([eE][+-]?[0-9]{1,2})?")
_GROUPED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,.'’\s])[0-9]{3}(\1[0-9]{3})*")
_DEVICE_LINE = re.compile(
    rb'^[ "]*(?:12(?:[.,]0+)?|1[.,]20*E\+01)[ "]*([,;\t|])[ "]*gmtime.*', re.M | re.I
)
_SETTING_LINE = re.compile(rb"^10[,;\t|].*(?:Samples per record|Trial size)", re.M | re.I)
_TWO_DATA_LINES = re.compile(rb"(?:^13[,;\t|][0-9]{9,10}[,;\t|].*\n+){2}", re.M)
_NUL_AND_BOM_BYTES = b"\0\xef\xbb\xbf\xff\xfe"


class BasketFormatError(ValueError):
    """Invalid content. `translate_basket_errors` adds the file's name."""


@dataclass(frozen=True)
class BasketHeader:
    delimiter: str
    devices: tuple[str, ...]  # in column order
    bits: int
    line_count: int  # including the device line, which ends the header
    end_second: int | None = None  # of the last row, as the header states it


def has_basket_signature(prefix: bytes) -> bool:
    """Return True if `prefix` contains any part of a basket file, even of an invalid one."""
    text = prefix.translate(bytes.maketrans(b"\r", b"\n"), delete=_NUL_AND_BOM_BYTES)
    return any(pattern.search(text) for pattern in (_SETTING_LINE, _DEVICE_LINE, _TWO_DATA_LINES))


def split_fields(line: bytes | bytearray, delimiter: str) -> list[str]:
    """Split `line` into unquoted, stripped fields, and drop trailing empty ones."""
    text = line.decode("utf-8-sig", errors="replace")
    try:
        row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise BasketFormatError(f"not CSV ({error}). Repair or remove the line.") from None
    fields = [field.strip() for field in row]
    while fields and not fields[-1]:
        fields.pop()
    return fields


@lru_cache(maxsize=4096)
def parse_integer(field: str) -> int | None:
    """Parse an integer written as 98, 98.0, 98,0 or 9.8E+01. Return None for anything else."""
    if not _NUMBER.fullmatch(field):
        return None
    number = Decimal(field.replace(",", "."))
    return int(number) if number == int(number) else None


def parse_record_type(fields: list[str]) -> int | None:
    return parse_integer(fields[0]) if fields else None


def parse_header(text: bytes) -> BasketHeader:
    """Parse `text` up to the device line, skipping lines that are not records, such as a title."""
    device_line = _DEVICE_LINE.search(text)
    if device_line is None:
        raise BasketFormatError(
            "not a GCP basket file: no line starts with 12,gmtime and lists the eggs. "
            "Give a basket download, saved as UTF-8 CSV text (plain or gzip) with its header."
        )
    if device_line.end() == len(text):
        raise BasketFormatError("the egg line (type 12) is unterminated. Download the file again.")
    delimiter = device_line[1].decode()
    records = [split_fields(line, delimiter) for line in text[: device_line.start()].split(b"\n")]
    if any(parse_record_type(fields) == DATA_RECORD for fields in records):
        raise BasketFormatError("data rows come before the egg line (type 12). Move the header up.")
    trial_sizes = {_parse_trial_size(fields) for fields in records if _is_trial_size_record(fields)}
    if len(trial_sizes) != 1:
        raise BasketFormatError(
            f"the header states {len(trial_sizes) or 'no'} trial sizes. "
            'Give it one line such as 10,4,200,"Trial size".'
        )
    devices = _parse_device_ids(split_fields(device_line[0], delimiter))
    end_seconds = (
        parse_integer(fields[2])
        for fields in records
        if len(fields) > 2
        and [*map(parse_integer, fields[:2])] == [_EXTENT_RECORD, _END_TIME_EXTENT]
    )
    return BasketHeader(
        delimiter, devices, trial_sizes.pop(), len(records), next(end_seconds, None)
    )


def check_non_data_record(fields: list[str], header: BasketHeader) -> None:
    """Accept, among the data rows, only empty lines and a repeat of `header` (concatenation)."""
    record_type = parse_record_type(fields)
    if fields and record_type not in (_SETTING_RECORD, _EXTENT_RECORD, _DEVICE_RECORD):
        raise BasketFormatError(
            f"{fields[0][:40]!r} is not a record type (10 to 13). Repair or remove the line."
        )
    changes_devices = record_type == _DEVICE_RECORD and _parse_device_ids(fields) != header.devices
    changes_bits = _is_trial_size_record(fields) and _parse_trial_size(fields) != header.bits
    if changes_devices or changes_bits:
        raise BasketFormatError(
            "a second header changes the eggs or the trial size. Give the parts as separate files."
        )


def parse_unix_second(field: str) -> int:
    """Parse the time field of a data row."""
    field = _remove_thousands_separators(field)
    second = parse_integer(field)
    if second is None or not 0 <= second <= _MAX_UNIX_SECOND:
        raise BasketFormatError(
            f"the time {field[:40]!r} is not a Unix second. "
            "Write whole seconds since 1970, such as 1627776000."
        )
    if int(Decimal(field.replace(",", ".")).as_tuple().exponent) > 0:
        raise BasketFormatError(
            f"the time {field!r} has lost its last digits: a spreadsheet has rounded it. "
            "Use the original download, or format the column as an integer before saving."
        )
    return second


def parse_bit_sums(fields: list[str], device_count: int, bits: int) -> list[int]:
    """Return one sum for each device from a data row, whose trailing fields may be absent."""
    values = fields[FIRST_VALUE_FIELD:]
    if len(values) > device_count:
        raise BasketFormatError(
            f"too many fields: {len(values)} values for {device_count} eggs. "
            "Remove the extra fields, and quote a date that contains the delimiter."
        )
    date_field = fields[2] if len(fields) >= FIRST_VALUE_FIELD else ""
    if len(date_field) <= 3 and date_field.isdigit():
        raise BasketFormatError(
            f"the date field holds {date_field!r}, which looks like a value. "
            "Keep a field for the date after the Unix second, even an empty one."
        )
    padded_values = values + [""] * (device_count - len(values))
    return [_parse_bit_sum(field, bits) for field in padded_values]


@lru_cache(maxsize=4096)
def _parse_bit_sum(field: str, bits: int) -> int:
    """Parse one value. A sum outside 0 to `bits` becomes `bits` + 1."""
    if not field:
        return get_missing_value(bits)
    value = parse_integer(field)
    if value is None:
        raise BasketFormatError(
            f"the value {field[:40]!r} is not an integer. "
            "Write the bit sum, or leave the field empty for a missing trial."
        )
    return value if 0 <= value <= bits else bits + 1


def _remove_thousands_separators(field: str) -> str:
    grouped = _GROUPED_THOUSANDS.fullmatch(field)
    if not grouped:
        return field
    if parse_integer(field) is not None:
        raise BasketFormatError(
            f"the separator in {field!r} could mark thousands or decimals. Write only digits."
        )
    return field.replace(grouped[1], "")


def _is_trial_size_record(fields: list[str]) -> bool:
    return (
        parse_record_type(fields) == _SETTING_RECORD
        and len(fields) > 2
        and parse_integer(fields[1]) == _TRIAL_SIZE_SETTING
    )


def _parse_trial_size(fields: list[str]) -> int:
    bits = parse_integer(fields[2])
    if bits is None or not 1 <= bits <= MAX_BITS:
        raise BasketFormatError(
            f"the trial size {fields[2][:40]!r} is not an integer from 1 to {MAX_BITS}. "
            "Correct the line 10,4; GCP trials have 200 bits."
        )
    return bits


def _parse_device_ids(fields: list[str]) -> tuple[str, ...]:
    if len(fields) <= FIRST_VALUE_FIELD or parse_integer(fields[2]) is not None:
        raise BasketFormatError(
            "the egg line lacks its date field or its eggs. "
            "Write it as 12,gmtime,Date/Time and then the egg IDs."
        )
    if len(fields) - FIRST_VALUE_FIELD > MAX_DEVICES:
        raise BasketFormatError(f"more than {MAX_DEVICES:,} eggs. Split the file by its columns.")
    device_ids = []
    for field in fields[FIRST_VALUE_FIELD:]:
        number = parse_integer(_remove_thousands_separators(field))
        if number is None or number < 0:
            raise BasketFormatError(
                f"the egg ID {field[:40]!r} is not a non-negative integer. "
                "Correct the egg line (type 12)."
            )
        device_ids.append(str(number))
    device_id, column_count = Counter(device_ids).most_common(1)[0]
    if column_count > 1:
        raise BasketFormatError(
            f"duplicate egg ID {device_id}. Give each column its own ID, or remove one."
        )
    return tuple(device_ids)
