"""The output path and the progress reports of the commands that write REG data."""

import itertools
import os
import threading
from collections.abc import Callable
from pathlib import Path

from simlab.core.errors import StoreError

type DayProgress = Callable[[int, int], object]
"""Receives the number of days finished and their total."""


def resolve_output_path(out: str | Path) -> Path:
    """Return `out` as an absolute local path without symbolic links."""
    if "://" in str(out):
        raise StoreError(f"{out} is a URL. REG data go into a local directory: give its path.")
    return Path(os.path.realpath(os.path.expanduser(out)))  # noqa: PTH111 (pathlib's can raise)


def is_occupied(path: Path) -> bool:
    """Return True if `path` exists and is not an empty directory."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def make_day_counter(progress: DayProgress | None, day_count: int) -> Callable[[], None]:
    """Return a function that reports one more finished day, from one thread at a time."""
    finished_counts, lock = itertools.count(1), threading.Lock()

    def count_day() -> None:
        if progress:
            with lock:
                progress(next(finished_counts), day_count)

    return count_day
