"""Recognition of basket files, and the search for them in directories."""

import contextlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from simlab.core.errors import InputError
from simlab.io.basket.files import translate_basket_errors
from simlab.io.basket.records import MAX_HEADER_BYTES, has_basket_signature
from simlab.io.file_access import GZIP_MAGIC

PathOrPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_DATA_SUFFIXES = (".csv", ".gz")
_MAX_LISTED_NAMES = 5


def normalize_paths(paths: PathOrPaths) -> list[Path]:
    """Return one path or several as a list, with "~" expanded."""
    path_list = [paths] if isinstance(paths, str | os.PathLike) else paths
    # Path.expanduser raises on an unknown user.
    return [Path(os.path.expanduser(path)) for path in path_list]  # noqa: PTH111


def is_basket(path: str | Path) -> bool:
    """Return True for a basket file, valid or corrupt, and for a directory that contains one."""
    path = Path(path)
    if path.is_dir():
        return any(map(is_basket, _iter_candidate_files(path)))
    name = path.name.lower()
    if name.startswith("basketdata") and name.endswith(_DATA_SUFFIXES):  # the GCP's own naming
        return True
    with contextlib.suppress(OSError, zlib.error):
        if path.is_file():
            with path.open("rb") as file:
                prefix = file.read(MAX_HEADER_BYTES)
            if prefix.startswith(GZIP_MAGIC):
                prefix = zlib.decompressobj(wbits=31).decompress(prefix, MAX_HEADER_BYTES)
            return has_basket_signature(prefix)
    return False


def find_baskets(paths: PathOrPaths) -> tuple[list[Path], tuple[str, ...]]:
    """Return the named files and the directories' basket files, and a note on skipped files.

    The paths are resolved, deduplicated and sorted.
    """
    basket_files, skipped_files = [], []
    for path in normalize_paths(paths):
        if path.is_dir():
            baskets, others = _partition_directory(path)
            basket_files += baskets
            skipped_files += others
        else:
            basket_files.append(path)
    if not basket_files:
        raise InputError("No basket files were given. Name at least one file or directory.")
    # realpath does not raise on a symlink loop, which leaves that error to the read.
    real_paths = sorted({os.path.realpath(file) for file in basket_files})
    notes = (_describe_skipped_files(skipped_files),) if skipped_files else ()
    return [Path(path) for path in real_paths], notes


def _partition_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the basket files under `directory`, and its other files."""
    is_recognized = {file: is_basket(file) for file in _iter_candidate_files(directory)}
    name_patterns = {_get_name_pattern(file) for file in is_recognized if is_recognized[file]}
    if not name_patterns:
        raise InputError(
            f"{directory}: the directory has no basket files. Name the one that contains them."
        )
    baskets, others = [], []
    for file in is_recognized:
        # A failed download can have any content, so only its name identifies it.
        if _get_name_pattern(file) in name_patterns:
            baskets.append(file)
        else:
            others.append(file)
    return baskets, others


def _get_name_pattern(file: Path) -> str:
    """Return the lower-case name without ".gz", with each number replaced by 0."""
    return re.sub(r"\d+", "0", file.name.lower().removesuffix(".gz"))


def _iter_candidate_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, except hidden files, Zarr stores and simlab's own sidecars."""
    pending_directories, visited_directories = [root], set()
    while pending_directories:
        directory = pending_directories.pop()
        real_path = os.path.realpath(directory)
        if real_path in visited_directories:  # symlinks can form a loop
            continue
        visited_directories.add(real_path)
        with translate_basket_errors(directory), os.scandir(directory) as entries:
            # Hidden files include the ._name.csv files that macOS writes.
            names = sorted(entry.name for entry in entries if not entry.name.startswith("."))
        if "zarr.json" in names:  # an archive or a result, stored beside the data
            continue
        for name in names:
            path = directory / name
            if path.is_dir():
                pending_directories.append(path)
            elif not name.endswith((".lock", "truth.json")):
                yield path


def _describe_skipped_files(files: list[Path]) -> str:
    # Names that could be data come first, so that truncating the list does not hide them.
    names = sorted(
        {file.name for file in files}, key=lambda name: (not name.endswith(_DATA_SUFFIXES), name)
    )
    listing = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        listing += f" and {len(names) - _MAX_LISTED_NAMES:,} more"
    return f"Passed over, as not basket files: {listing}."
