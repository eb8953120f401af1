"""Atomic file writes: after a crash, the destination holds the old content or the new."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def open_atomic(path: Path, temporary_directory: Path | None = None) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block exits without an exception.

    The temporary file is created beside `path`, or in `temporary_directory`, which must be on the
    same file system. A killed process leaves it behind, with the suffix ".partial".
    """
    directory = temporary_directory or path.parent
    temporary_path = directory / f".simlab-{secrets.token_hex(6)}.partial"
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
