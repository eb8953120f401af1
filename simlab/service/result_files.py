"""Zipping and removal of a job's result store. The server treats it as files, without Zarr."""

import contextlib
import json
import shutil
import tempfile
import zipfile
from http import HTTPStatus
from pathlib import Path
from typing import IO

from simlab.core.errors import InputError, StoreError
from simlab.service.database import DatabaseRow
from simlab.service.errors import ApiError
from simlab.service.root import ServiceRoot
lazy from simlab.engine.store import ResultStore


def zip_result(root: ServiceRoot, job: DatabaseRow) -> IO[bytes]:
    """Return the store as an unnamed temporary ZIP file, if it still holds this job's result."""
    store_path = root.resolve_path(job["out"])
    with contextlib.ExitStack() as cleanup, contextlib.suppress(FileNotFoundError):
        zip_file = cleanup.enter_context(tempfile.TemporaryFile(dir=root.state_directory))
        if _has_job_result(store_path, job):
            with zipfile.ZipFile(zip_file, "w", strict_timestamps=False) as archive:
                for path in sorted(filter(Path.is_file, store_path.rglob("*"))):
                    archive.write(root.resolve_path(path), path.relative_to(store_path))
            if _has_job_result(store_path, job):  # another job may have replaced it meanwhile
                cleanup.pop_all()
                zip_file.seek(0)
                return zip_file
    raise ApiError(
        HTTPStatus.GONE,
        f"{job['out']} has been extended, replaced or removed since this job. Fetch the result of "
        "the latest job that wrote it. This job's table and report are kept.",
    )


def remove_result(root: ServiceRoot, job: DatabaseRow) -> None:
    """Remove a job's checkpoints, and its store unless it has another result or a user's file."""
    try:
        store_path = root.resolve_path(job["out"])
    except InputError:  # it has been replaced by a link that leaves the root
        return
    partial_directory = Path(f"{store_path}.partial")
    shutil.rmtree(partial_directory, ignore_errors=True)
    if _has_job_result(store_path, job) and _is_replaceable(store_path):
        store_path.rename(partial_directory)  # so that a kill cannot leave an incomplete store
        shutil.rmtree(partial_directory, ignore_errors=True)
    if not store_path.exists():
        Path(f"{store_path}.lock").unlink(missing_ok=True)


def _is_replaceable(store_path: Path) -> bool:
    try:
        ResultStore(store_path).check_replaceable()
    except StoreError:
        return False
    return True


def _has_job_result(store_path: Path, job: DatabaseRow) -> bool:
    try:
        attributes = json.loads((store_path / "zarr.json").read_bytes())["attributes"]
        return attributes["checksum"] == job["checksum"]
    except KeyError, OSError, TypeError, ValueError:
        return False
