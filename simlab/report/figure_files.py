"""Image files of figures. They carry a signature, and simlab replaces only files that have it."""

import os
from pathlib import Path

lazy from matplotlib.figure import Figure

from simlab.core.atomic import open_atomic
from simlab.core.errors import InputError

_SIGNATURE = "Drawn by simlab"
_SIGNATURE_KEYS = {"png": "Software", "svg": "Creator", "pdf": "Creator"}


def check_figure_path(path: Path) -> None:
    """Raise InputError unless `path` is unused, an empty file or a figure that simlab drew."""
    if path.exists():
        content = path.read_bytes() if path.is_file() else None
        if content is None or (content and _SIGNATURE.encode() not in content):
            raise InputError(
                f"{path} exists and is not marked as a simlab figure. simlab does not replace it: "
                "give another path, or delete it."
            )


def write_figure(figure: Figure, path: Path) -> None:
    """Save `figure` atomically, as PNG, SVG or PDF according to the suffix of `path`."""
    file_format = path.suffix.lower().removeprefix(".")
    metadata = {_SIGNATURE_KEYS[file_format]: _SIGNATURE}
    try:
        check_figure_path(path)
        with open_atomic(Path(os.path.realpath(path))) as file:
            figure.savefig(file, format=file_format, metadata=metadata)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another path.") from None
