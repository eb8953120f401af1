"""The archive's format: a manifest, and one Zarr chunk for each day and group of 64 devices.

Days and devices keep the index that they got on import, so no chunk ever moves. The manifest lists
the chunks and their checksums, since Zarr reads a lost chunk as missing data.
"""

import gzip
import hashlib
import json
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from numcodecs import Zstd  # type: ignore[import-untyped]

from simlab.core.errors import InputError, StoreError
from simlab.io.sum_tables import SECONDS_PER_DAY, SumTable
from simlab.recordings.recording import get_sum_dtype

FORMAT_KEY = "simlab_archive_format"
FORMAT_VERSION = 1
DEVICES_PER_CHUNK = 64
ZSTD_OPTIONS: dict[str, Any] = {"level": 1, "checksum": True}  # noise compresses no further
# These are inside the array's directory, since Zarr warns about files beside its arrays.
MANIFEST_PATH = "sums/manifest.json.gz"
STAGING_PATH = "sums/staged"

_thread_buffers = threading.local()


class DayEntry(NamedTuple):
    """The manifest's entry for a day that has trials."""

    day_index: int
    """The index along the array's `day` dimension."""
    sha256: str
    trial_count: int
    chunk_checksums: list[int | None]
    """For each group of devices, its chunk's checksum, or None if it has no chunk."""


@dataclass(frozen=True)
class Manifest:
    """An archive's content. The field names are the keys of the stored JSON."""

    identity: str
    bits: int
    first: int
    """The Unix second of the first row."""
    last: int
    """The Unix second of the last row."""
    devices: list[str] = field(default_factory=list)
    """In order of import."""
    days: dict[int, DayEntry] = field(default_factory=dict)
    """By days since 1970."""
    files: dict[str, str] = field(default_factory=dict)
    """The imported files, as `source_files` describes."""

    def to_bytes(self) -> bytes:
        text = json.dumps({FORMAT_KEY: FORMAT_VERSION, **vars(self)})
        return gzip.compress(text.encode(), 1, mtime=0)  # gzip adds a checksum

    @classmethod
    def read(cls, archive_path: Path) -> Manifest:
        try:
            content = json.loads(gzip.decompress((archive_path / MANIFEST_PATH).read_bytes()))
            version = content.pop(FORMAT_KEY)
            if version != FORMAT_VERSION:
                raise StoreError(
                    f"{archive_path} has format version {version}. Upgrade simlab to use it."
                )
            days = {int(day): DayEntry(*entry) for day, entry in content.pop("days").items()}
            return cls(**content, days=days)
        except InputError:  # the service's rejection of a path is a ValueError too
            raise
        except PermissionError:
            raise StoreError(f"Cannot read {archive_path}. Check its permissions.") from None
        except OSError, EOFError, zlib.error, ValueError, KeyError, TypeError:
            raise StoreError(
                f"{archive_path} is damaged: {MANIFEST_PATH} is missing or unreadable. Restore the "
                "archive from a copy, or import its files into a new one."
            ) from None


def sort_device_names(devices: Iterable[str]) -> tuple[str, ...]:
    """Sort numeric names by value, followed by the other names alphabetically."""
    return tuple(
        sorted(devices, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))
    )


def compute_day_checksum(sums_by_device: Mapping[str, SumTable]) -> str:
    """Hash a day's sums of each device that has trials, independently of their storage order."""
    checksum = hashlib.sha256()
    for device in sort_device_names(sums_by_device):
        checksum.update(json.dumps(device).encode())
        checksum.update(_to_little_endian(sums_by_device[device]).data)
    return checksum.hexdigest()


def get_chunk_path(archive_path: Path, entry: DayEntry, group: int) -> Path:
    return archive_path / f"sums/c.{entry.day_index}.0.{group}"


def get_staged_path(archive_path: Path, day: int, group: int, checksum: int) -> Path:
    """Return a chunk's path from before the manifest lists it until it is moved into the array."""
    return archive_path / STAGING_PATH / f"{day}.{group}.{checksum}"


def encode_chunk(sums: SumTable) -> bytes:
    """Compress (device, second) sums. In that order, a device without trials takes no space."""
    return Zstd(**ZSTD_OPTIONS).encode(_to_little_endian(sums))


def get_chunk_checksum(chunk: bytes) -> int:
    """Return Zstandard's checksum of the sums, which ends a chunk and is verified on decoding."""
    return int.from_bytes(chunk[-4:], "little")


def read_chunks(
    archive_path: Path, day: int, entry: DayEntry, bits: int
) -> Iterator[tuple[int, SumTable]]:
    """Yield each chunk's first device index and its (device, second) sums, in a reused buffer."""
    buffer = _get_chunk_buffer(get_sum_dtype(bits).newbyteorder("<"))
    for group, checksum in enumerate(entry.chunk_checksums):
        if checksum is not None:
            _decode_chunk(archive_path, day, entry, group, checksum, buffer)
            yield group * DEVICES_PER_CHUNK, buffer


def _get_chunk_buffer(dtype: np.dtype[Any]) -> SumTable:
    """Return this thread's buffer for one chunk. Reusing it avoids page faults."""
    buffers = vars(_thread_buffers)
    if dtype.str not in buffers:
        buffers[dtype.str] = np.empty((DEVICES_PER_CHUNK, SECONDS_PER_DAY), dtype)
    return buffers[dtype.str]


def _decode_chunk(
    archive_path: Path, day: int, entry: DayEntry, group: int, checksum: int, buffer: SumTable
) -> None:
    chunk_path = get_chunk_path(archive_path, entry, group)
    # A concurrent import moves the chunk from the first path to the second, so this order finds it.
    for path in (get_staged_path(archive_path, day, group, checksum), chunk_path):
        try:
            content = path.read_bytes()
            if len(content) > 8 and get_chunk_checksum(content) == checksum:
                Zstd().decode(content, buffer)
                return
        except InputError:
            raise
        except FileNotFoundError, RuntimeError, ValueError:
            continue
        except OSError as error:
            raise StoreError(f"Cannot read {path}: {error.strerror}. Check the file.") from None
    date = np.datetime64(day, "D")
    current_entry = Manifest.read(archive_path).days.get(day)
    if current_entry is None or current_entry.chunk_checksums != entry.chunk_checksums:
        raise StoreError(
            f"{archive_path}: {date} has changed since the archive was opened. Start again."
        )
    raise StoreError(
        f"{archive_path} is damaged: {chunk_path.name}, of {date}, is missing or altered. Restore "
        "it from a copy, or import all of that day's files again with --replace."
    )


def _to_little_endian(sums: SumTable) -> SumTable:
    return np.ascontiguousarray(sums, sums.dtype.newbyteorder("<"))
