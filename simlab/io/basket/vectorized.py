"""The fast path: NumPy parsing of data rows in the canonical form that the GCP server writes.

Each function also returns a mask of the rows that it parsed. `records` parses the others.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from simlab.core.types import BoolArray, IntArray
from simlab.io.basket.records import DATA_RECORD, FIRST_VALUE_FIELD, BasketHeader
from simlab.io.sum_tables import SumTable, get_missing_value
from simlab.recordings.recording import get_sum_dtype

ByteArray = NDArray[np.uint8]
OffsetArray = NDArray[np.intp]
_KeyArray = NDArray[np.uint16]

_BLOCK_BYTES = 1 << 18  # temporaries stay in the CPU cache
_OTHER_CLASS, _DELIMITER_CLASS = 10, 11  # byte classes; a digit's class is its value
_PREFIX_BYTES = 16  # enough for "13,1627776000,"


def parse_canonical_seconds(
    data: ByteArray, line_starts: OffsetArray, delimiter: str
) -> tuple[IntArray, BoolArray]:
    """Parse the times of the lines that start with 13 and a Unix second of nine or ten digits."""
    max_start = len(data) - _PREFIX_BYTES
    if max_start < 0:
        return np.zeros(len(line_starts), np.int64), np.zeros(len(line_starts), np.bool_)
    windows: NDArray[np.void] = np.ndarray(max_start + 1, f"V{_PREFIX_BYTES}", data, strides=(1,))
    window_starts: OffsetArray = np.minimum(line_starts, max_start)
    prefixes: ByteArray = windows[window_starts].view(np.uint8)
    prefixes = prefixes.reshape(-1, _PREFIX_BYTES).T.copy()  # (byte, line)
    digits = prefixes[3:13] - np.uint8(ord("0"))
    has_ten_digits = (digits[9] < 10) & (prefixes[13] == ord(delimiter))
    is_parsed = (has_ten_digits | (prefixes[12] == ord(delimiter))) & (line_starts <= max_start)
    record_prefix = f"{DATA_RECORD}{delimiter}".encode()
    for line_bytes, expected_byte in zip(prefixes, record_prefix, strict=False):
        is_parsed &= line_bytes == expected_byte
    is_parsed &= digits[:9].max(axis=0) < 10
    first_nine_digits = digits[0].astype(np.uint32)
    for digit_pair in digits[1:9:2] * np.uint8(10) + digits[2:9:2]:
        first_nine_digits *= 100
        first_nine_digits += digit_pair
    seconds = first_nine_digits.astype(np.int64)
    seconds *= has_ten_digits * np.uint8(9) + np.uint8(1)  # by 10 or by 1, without a branch
    seconds += digits[9] * has_ten_digits
    return seconds, is_parsed


def parse_canonical_sums(
    data: ByteArray, row_starts: OffsetArray, row_ends: OffsetArray, header: BasketHeader
) -> tuple[SumTable, BoolArray]:
    """Parse the sums of the rows that have no extra field and no value of over three digits.

    `row_starts` and `row_ends` are the ascending offsets in `data` of each row's first byte and of
    its line terminator.
    """
    device_count = len(header.devices)
    field_count = FIRST_VALUE_FIELD + device_count
    lookup_table = _build_lookup_table(header.bits)
    unparsed_value = np.iinfo(lookup_table.dtype).max - 1
    sums = np.empty((len(row_starts), device_count), lookup_table.dtype)
    is_parsed = np.empty(len(row_starts), np.bool_)
    # If only line terminators lie between the rows, every delimiter belongs to one of the rows.
    are_rows_adjacent = (row_starts[1:] - row_ends[:-1] <= 2).all()
    block_offsets = range(0, len(data) + _BLOCK_BYTES, _BLOCK_BYTES)
    block_edges = np.unique(row_starts.searchsorted(block_offsets))
    max_block_size = (row_ends[block_edges[1:] - 1] - row_starts[block_edges[:-1]]).max(initial=0)
    # np.minimum is ten times slower with a scalar than with an array.
    class_limits = np.full(max_block_size + 1, _OTHER_CLASS, np.uint8)
    for rows in map(slice, block_edges[:-1], block_edges[1:], strict=True):
        block_start = row_starts[rows.start]
        line_ends = row_ends[rows] - block_start
        block = data[block_start : block_start + line_ends[-1] + 1]
        field_ends, keys = _tokenize_block(block, line_ends, header.delimiter, class_limits)
        last_field_ends = field_ends[field_count - 1 :: field_count]
        if are_rows_adjacent and np.array_equal(last_field_ends, line_ends):  # no field is absent
            keys = keys.reshape(-1, field_count)
        else:
            first_fields = field_ends.searchsorted(row_starts[rows] - block_start)
            row_lengths = field_ends.searchsorted(line_ends) + 1 - first_fields
            keys = sliding_window_view(np.pad(keys, (0, field_count)), field_count)[first_fields]
            is_absent = np.arange(field_count) >= row_lengths[:, None]
            keys[is_absent] = _DELIMITER_CLASS  # the key of an empty field
            keys[row_lengths > field_count, -1] = _OTHER_CLASS
        lookup_table.take(keys[:, FIRST_VALUE_FIELD:], out=sums[rows], mode="wrap")
        # A date field that parses as a sum means that the row lacks its date field.
        is_parsed[rows] = lookup_table.take(keys[:, FIRST_VALUE_FIELD - 1]) >= unparsed_value
    is_parsed[np.flatnonzero(sums == unparsed_value) // device_count] = False
    return sums.astype(get_sum_dtype(header.bits), copy=False), is_parsed


def _tokenize_block(
    block: ByteArray, line_ends: OffsetArray, delimiter: str, class_limits: ByteArray
) -> tuple[OffsetArray, _KeyArray]:
    """Return each field's end offset, and its key: the 4-bit classes of the 4 preceding bytes."""
    is_delimiter: BoolArray = block == ord(delimiter)
    is_delimiter[line_ends] = True
    classes: ByteArray = block - np.uint8(ord("0"))
    limits: ByteArray = class_limits[: len(block)]
    np.minimum(classes, limits, out=classes)
    classes += is_delimiter.view(np.uint8)
    class_pairs: ByteArray = classes[:-1] * np.uint8(16)
    class_pairs += classes[1:]
    wide_pairs: _KeyArray = class_pairs.astype(np.uint16)
    keys: _KeyArray = np.empty(len(block) + 1, np.uint16)
    keys[:4] = 0  # only a record type ends this early
    high_pairs: _KeyArray = wide_pairs[:-2]
    full_keys: _KeyArray = keys[4:]
    byte_shift: np.uint16 = np.uint16(256)
    np.multiply(high_pairs, byte_shift, out=full_keys)
    full_keys += wide_pairs[2:]
    field_ends = is_delimiter.nonzero()[0]
    return field_ends, keys.take(field_ends, mode="wrap")


@cache
def _build_lookup_table(bits: int) -> SumTable:
    """Map each key to its sum. The dtype's maximum means empty, and the value below it unparsed."""
    dtype, empty_value = get_sum_dtype(bits + 1), get_missing_value(bits + 1)
    table = np.full((16, 16, 16, 16), empty_value - 1, dtype)
    sums = np.minimum(np.arange(1000), bits + 1)
    table[:, :, :, _DELIMITER_CLASS] = empty_value
    table[:, :, _DELIMITER_CLASS, :10] = sums[:10]
    table[:, _DELIMITER_CLASS, :10, :10] = sums[:100].reshape(10, 10)
    table[_DELIMITER_CLASS, :10, :10, :10] = sums.reshape(10, 10, 10)
    return table.ravel()
