"""Access to a Zarr store on disk, such as a stored result."""

from pathlib import Path
from typing import Any

lazy import zarr


def open_local_zarr(path: Path) -> Any:
    """Return the Zarr store at `path`. xarray would parse the path as a URL, up to a # or ?."""
    return zarr.storage.LocalStore(path, read_only=True)
