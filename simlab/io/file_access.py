"""Checksums of input files, and the translation of read failures into InputError."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simlab.core.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
MAX_CAUSE_LENGTH = 300
"""The characters of a parser's own message that an InputError quotes."""


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an OSError into an InputError that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from None


@contextmanager
def translate_parser_errors(path: Path, format_name: str, remedy: str = "") -> Iterator[None]:
    """Convert any exception into an InputError that names the file and `format_name`.

    Third-party parsers raise exceptions of every type on a corrupt file.
    """
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")[:MAX_CAUSE_LENGTH] or type(error).__name__
        remedy = remedy or "Check that it is complete, or export it again."
        raise InputError(f"Cannot read {path} as {format_name}: {cause}. {remedy}") from None


def call_parser(path: Path, format_name: str, read: Callable[..., Any], *arguments: Any) -> Any:
    """Call `read` under `translate_parser_errors`. A `partial` of this function can be pickled."""
    with translate_parser_errors(path, format_name):
        return read(*arguments)


def make_changed_file_error(path: str | Path) -> InputError:
    return InputError(f"{path} has changed since it was opened. Run the command again.")


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of a file, or of the checksums and names of a directory's files."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        listing = "".join(
            f"{compute_sha256(file)}  {file.relative_to(path).as_posix()}\n" for file in files
        )
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
