"""The service's uploads, results and database on disk, without a server."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from simlab.engine.store import ResultStore
from simlab.service.database import ServiceDatabase
from simlab.service.errors import ApiError
from simlab.service.limits import ServiceLimits
from simlab.service.result_files import remove_result
from simlab.service.root import ServiceRoot
from simlab.service.uploads import UploadStorage
from tests.support.dice_job import DiceJob, run_job


def test_one_of_concurrent_uploads_of_a_name_succeeds(tmp_path):
    storage = UploadStorage(ServiceRoot(tmp_path), ServiceLimits(1, 1, 1, 1, 1))
    contents = [bytes([index]) for index in range(8)]

    async def upload_all():
        barrier = asyncio.Barrier(len(contents))

        async def iter_chunks(content):
            yield content
            await barrier.wait()

        uploads = [storage.save_file("a", iter_chunks(content), 1, False) for content in contents]
        return await asyncio.gather(*uploads, return_exceptions=True)

    with ThreadPoolExecutor(1) as pool:  # Playwright's event loop may be running in this thread
        outcomes = pool.submit(asyncio.run, upload_all()).result()
    accepted = [
        content
        for content, outcome in zip(contents, outcomes, strict=True)
        if not isinstance(outcome, ApiError)
    ]
    assert accepted == [(tmp_path / "uploads/a").read_bytes()]


def test_deleting_a_job_preserves_a_user_file_in_its_result(tmp_path):
    result = run_job(DiceJob(), ResultStore(tmp_path / "a.zarr"))
    notes_path = tmp_path / "a.zarr/total/notes.txt"
    notes_path.write_text("user data")
    remove_result(ServiceRoot(tmp_path), {"out": "a.zarr", "checksum": result.attrs["checksum"]})
    assert notes_path.exists()


@pytest.mark.parametrize(("file_system", "expected"), [("ext4", "wal"), ("nfs4", "delete")])
def test_database_uses_wal_only_on_a_local_disk(tmp_path, monkeypatch, file_system, expected):
    root = ServiceRoot(tmp_path)
    root.state_directory.mkdir()
    ServiceDatabase(root).close()
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(tmp_path), fstype=file_system),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda _: mounts)
    with contextlib.closing(ServiceDatabase(root)) as database:
        assert database.fetch_row("PRAGMA journal_mode") == {"journal_mode": expected}
