"""Detection of the files that an archive has already imported.

A manifest's `files` maps a file's checksum, followed by its read options, to its stat signature.
While a file's signature is unchanged, its checksum is not computed again.
"""

import hashlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simlab.core.threads import map_in_threads
from simlab.io.basket.discovery import PathOrPaths, find_baskets, is_basket, normalize_paths
from simlab.io.basket.files import translate_basket_errors

_MIN_FILE_AGE_NS = 3 * 10**9  # a file system's timestamps can be as coarse as two seconds


@dataclass(frozen=True)
class SourceFiles:
    """The files of an import, compared with those in the manifest."""

    paths_to_read: list[Path]
    skipped_count: int
    signatures: dict[str, str]
    """Every file's entry for the manifest's `files`."""
    key_suffix: str
    """The read options, as they follow the checksum in a key of `files`."""
    notes: tuple[str, ...]


def find_source_files(
    paths: PathOrPaths, read_options: Mapping[str, Any], imported_files: Mapping[str, str]
) -> SourceFiles:
    """Expand `paths`, and skip the files that `imported_files` lists with the same options."""
    all_paths = normalize_paths(paths)
    notes: tuple[str, ...] = ()
    has_baskets = any(map(is_basket, all_paths))
    if has_baskets:
        all_paths, notes = find_baskets(all_paths)
    key_suffix = "".join(
        f" {name}={value!r}" for name, value in sorted(read_options.items()) if value
    )
    checksum_by_signature = {
        signature: key.split()[0] for key, signature in imported_files.items() if signature
    }

    def compute_entry(path: Path) -> tuple[str, str]:
        # The reader reports what is wrong with such a path.
        if not os.path.isfile(path):  # noqa: PTH113
            return "", ""
        with translate_basket_errors(path), path.open("rb") as file:
            signature = _format_signature(os.fstat(file.fileno()))
            checksum = checksum_by_signature.get(signature)
            if not checksum:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
        return checksum + key_suffix, signature

    entries = map_in_threads(compute_entry, all_paths)
    paths_to_read = [
        path for path, (key, _) in zip(all_paths, entries, strict=True) if key not in imported_files
    ]
    # The tables' encoding is inferred from all of them together, and `clock` shifts every file.
    if paths_to_read and (not has_baskets or read_options.get("clock") is not None):
        paths_to_read = all_paths
    skipped_count = len(all_paths) - len(paths_to_read)
    return SourceFiles(paths_to_read, skipped_count, dict(entries), key_suffix, notes)


def _format_signature(stat: os.stat_result) -> str:
    """Return text that changes whenever the file does; empty if the file is too new for that."""
    if time.time_ns() - stat.st_ctime_ns < _MIN_FILE_AGE_NS:
        return ""
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
