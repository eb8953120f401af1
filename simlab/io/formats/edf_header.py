"""The header of an EDF or BDF file, with the departures from the standard that devices make.

edfio accepts only a standard header, so it receives a corrected copy.
"""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

_BLOCK_BYTES = 256  # the fixed part of the header, and the part for each signal
_BDF_VERSION = b"\xffBIOSEMI"
# Each field's width in bytes, in the file's order. A signal field is repeated for each signal.
_FILE_FIELDS = {
    "version": 8, "patient": 80, "recording": 80, "date": 8, "time": 8, "header_size": 8,
    "subtype": 44, "record_count": 8, "record_duration": 8, "signal_count": 4,
}  # fmt: skip
_SIGNAL_FIELDS = {
    "label": 16, "transducer": 80, "unit": 8, "physical_min": 8, "physical_max": 8,
    "digital_min": 8, "digital_max": 8, "prefiltering": 80, "sample_count": 8, "reserved": 32,
}  # fmt: skip
_NUMERIC_FIELDS = (
    "record_count", "record_duration", "physical_min", "physical_max", "digital_min", "digital_max",
    "sample_count",
)  # fmt: skip
_RECORD_COUNT_BYTES = slice(236, 244)

type _Fields = dict[str, list[bytes]]


@dataclass(frozen=True)
class EdfHeader:
    """A corrected header, and the layout of the data records that follow it."""

    content: bytes
    is_bdf: bool
    is_discontinuous: bool
    has_record_duration: bool
    """If False, `content` has a duration of 1 s in place of the file's 0."""
    record_count: int
    """As the file declares it, which may be wrong."""
    record_size: int
    annotation_slices: tuple[slice, ...]
    """The bytes of each annotation signal in a data record."""

    @classmethod
    def from_path(cls, path: Path) -> EdfHeader:
        """Read a file's header. Raises ValueError if it is not one."""
        with path.open("rb") as file:
            fields = _split_fields(file.read(_BLOCK_BYTES), _FILE_FIELDS, 1)
            if not fields["signal_count"][0].isdigit():
                raise ValueError("it does not start with an EDF or BDF header")
            signal_count = int(fields["signal_count"][0])
            signal_part = file.read(_BLOCK_BYTES * signal_count)
        if len(signal_part) < _BLOCK_BYTES * signal_count:
            raise ValueError("it ends within the header")
        fields |= _split_fields(signal_part, _SIGNAL_FIELDS, signal_count)
        sample_counts = [int(count) for count in fields["sample_count"]]
        if not any(sample_counts) or min(sample_counts) < 0:
            raise ValueError("it has no signals")

        record_count = int(fields["record_count"][0])
        edf_size = _BLOCK_BYTES * (signal_count + 1) + 2 * record_count * sum(sample_counts)
        is_bdf = fields["version"][0] == _BDF_VERSION or (
            path.suffix.lower() == ".bdf" and path.stat().st_size != edf_size
        )
        fields["version"] = [_BDF_VERSION if is_bdf else b"0"]
        has_record_duration = float(fields["record_duration"][0]) != 0
        if not has_record_duration:
            fields["record_duration"] = [b"1"]
        sample_size = 3 if is_bdf else 2
        offsets = [0, *itertools.accumulate(count * sample_size for count in sample_counts)]
        annotation_slices = []
        for index, label in enumerate(fields["label"]):
            if label in (b"EDF Annotations", b"BDF Annotations"):
                fields["label"][index] = b"BDF Annotations" if is_bdf else b"EDF Annotations"
                annotation_slices.append(slice(offsets[index], offsets[index + 1]))
        return cls(
            content=_join_fields(fields),
            is_bdf=is_bdf,
            is_discontinuous=fields["subtype"][0][1:].startswith(b"DF+D"),
            has_record_duration=has_record_duration,
            record_count=record_count,
            record_size=offsets[-1],
            annotation_slices=tuple(annotation_slices),
        )

    @property
    def size(self) -> int:
        return len(self.content)

    def to_bytes(self, record_count: int) -> bytes:
        """Return the header of a file that has `record_count` of this file's records."""
        content = bytearray(self.content)
        content[_RECORD_COUNT_BYTES] = b"%-8d" % record_count
        return bytes(content)


def _split_fields(content: bytes, widths: dict[str, int], repeat_count: int) -> _Fields:
    """Return each field's values without NUL padding, decimal commas or an integer's ".0"."""
    fields: _Fields = {name: [] for name in widths}
    offset = 0
    for name, width in widths.items():
        for _ in range(repeat_count):
            value = content[offset : offset + width].partition(b"\0")[0].strip()
            if name in _NUMERIC_FIELDS:
                value = re.sub(rb"(?<=\d)\.0*$", b"", value.replace(b",", b"."))
            fields[name].append(value)
            offset += width
    return fields


def _join_fields(fields: _Fields) -> bytes:
    widths = _FILE_FIELDS | _SIGNAL_FIELDS
    return b"".join(value.ljust(widths[name]) for name in widths for value in fields[name])
