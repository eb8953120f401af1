"""Atomic updates of an archive, which is consistent at every moment.

New chunks are staged, one rename replaces the manifest, and then the chunks move into the array
and Zarr's metadata is updated. A reader finds a listed chunk in either location.
"""

import contextlib
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
lazy import zarr
lazy from zarr.codecs import TransposeCodec, ZstdCodec

from simlab.core.atomic import open_atomic
from simlab.core.errors import StoreError
from simlab.core.locking import acquire_file_lock
from simlab.io.archive.output import is_occupied, resolve_output_path
from simlab.io.archive.reader import is_archive
from simlab.io.archive.storage_format import (
    DEVICES_PER_CHUNK,
    FORMAT_KEY,
    FORMAT_VERSION,
    MANIFEST_PATH,
    STAGING_PATH,
    ZSTD_OPTIONS,
    Manifest,
    encode_chunk,
    get_chunk_checksum,
    get_chunk_path,
    get_staged_path,
)
from simlab.io.sum_tables import SECONDS_PER_DAY, SumTable, get_missing_value
from simlab.recordings.recording import get_sum_dtype

_COORDINATE_CHUNK_LENGTH = 4096


@contextlib.contextmanager
def open_writer(out: str | Path) -> Iterator[ArchiveWriter]:
    """Lock the archive at `out`, which need not exist yet, and yield its writer."""
    path = resolve_output_path(out)
    try:
        _check_destination(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        busy_message = f"Another run is writing {path}. Wait for it to finish."
        with acquire_file_lock(filelock.FileLock(f"{path}.lock"), busy_message):
            writer = ArchiveWriter(path)
            try:
                yield writer
            finally:
                writer.clean_up_staging()
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or check the "
            "directory's permissions, and run the same command again. Finished days are kept."
        ) from None


def _check_destination(path: Path) -> None:
    if is_archive(path):
        return
    if path == Path.cwd() or os.path.ismount(path):
        raise StoreError(
            f"{path} is the current directory or a mount point. Name an archive inside it, such as "
            f"{path / 'archive.zarr'}."
        )
    if is_occupied(path):
        raise StoreError(f"{path} exists and is not a simlab archive. Give another path.")


class ArchiveWriter:
    """Writes the archive at `path`, whose lock is held. `manifest` is None until it exists."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = Manifest.read(path) if is_archive(path) else None
        # A new archive is built here, and renamed to `path` by its first commit.
        self._draft_directory = path.with_name(f".{path.name}.simlab-import")
        self._directory = path if self.manifest else self._draft_directory
        self.clean_up_staging()  # the previous import may have been killed

    def stage_chunk(self, day: int, group: int, sums: SumTable) -> int:
        """Write a chunk to the staging directory, and return its checksum. This is thread-safe."""
        content = encode_chunk(sums)
        checksum = get_chunk_checksum(content)
        self._write_file(get_staged_path(self._directory, day, group, checksum), content)
        return checksum

    def commit_manifest(self, manifest: Manifest) -> None:
        """Make `manifest`, whose new chunks are staged, the archive's content."""
        self._write_file(self._directory / MANIFEST_PATH, manifest.to_bytes())
        self._finish_commit(manifest)
        if self._directory != self.path:
            self._directory = self._directory.rename(self.path)
        self.manifest = manifest

    def clean_up_staging(self) -> None:
        """Finish an interrupted commit, and delete the files that no commit included."""
        shutil.rmtree(self._draft_directory, ignore_errors=True)
        if self._directory == self.path and (self.path / STAGING_PATH).exists():
            self._finish_commit(Manifest.read(self.path))

    def _finish_commit(self, manifest: Manifest) -> None:
        """Move the manifest's staged chunks into the array, and update Zarr's metadata."""
        staging_directory = self._directory / STAGING_PATH
        for file in list(staging_directory.glob("*.*.*")):
            with contextlib.suppress(ValueError, LookupError):  # not a chunk of this manifest
                day, group, checksum = map(int, file.name.split("."))
                entry = manifest.days[day]
                if entry.chunk_checksums[group] == checksum:
                    file.replace(get_chunk_path(self._directory, entry, group))
        # The root's zarr.json has all the shapes, so it is written last and xarray sees one change.
        files = _build_zarr_files(manifest)
        for key in sorted(files, key=lambda key: "/" not in key):
            self._write_file(self._directory / key, files[key])
        shutil.rmtree(staging_directory)

    def _write_file(self, path: Path, content: bytes) -> None:
        staging_directory = self._directory / STAGING_PATH
        staging_directory.mkdir(parents=True, exist_ok=True)
        with open_atomic(path, staging_directory) as file:
            file.write(content)


def _build_zarr_files(manifest: Manifest) -> dict[str, bytes]:
    """Return the metadata and coordinate files, by key. Coordinates only ever grow at their end."""
    buffers: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(buffers)
    attributes = {FORMAT_KEY: FORMAT_VERSION, "archive": manifest.identity, "bits": manifest.bits}
    root = zarr.create_group(store, zarr_format=3, attributes=attributes)
    days = sorted(manifest.days, key=lambda day: manifest.days[day].day_index)
    calendar = {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}
    _write_coordinate(root, "day", days, "int32", calendar)
    _write_coordinate(root, "device", manifest.devices, str, {})
    missing_value = get_missing_value(manifest.bits)
    root.create_array(
        "sums",
        shape=(len(days), SECONDS_PER_DAY, len(manifest.devices)),
        chunks=(1, SECONDS_PER_DAY, DEVICES_PER_CHUNK),
        dtype=get_sum_dtype(manifest.bits),
        fill_value=missing_value,
        filters=[TransposeCodec(order=(0, 2, 1))],
        compressors=[ZstdCodec(**ZSTD_OPTIONS)],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=["day", "second", "device"],
        attributes={
            "_FillValue": missing_value,
            "long_name": f"ones among {manifest.bits} bits, unscreened",
            "comment": f"{manifest.bits + 1} stands for an impossible value. Days are in UTC.",
        },
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    return {key: buffer.to_bytes() for key, buffer in buffers.items()}


def _write_coordinate(
    root: zarr.Group, name: str, values: list[Any], dtype: Any, attributes: dict[str, Any]
) -> None:
    array = root.create_array(
        name,
        shape=(len(values),),
        chunks=(_COORDINATE_CHUNK_LENGTH,),
        dtype=dtype,
        dimension_names=[name],
        attributes=attributes,
    )
    array[:] = np.array(values, object if dtype is str else dtype)
