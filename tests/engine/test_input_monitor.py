"""Inputs that change while their job runs."""

import os
import shutil

import numpy as np
import pytest

import simlab
from simlab import InputError, StoreError
from simlab.engine import input_monitor


def write_samples(path, seed):
    np.save(path, np.random.default_rng(seed).normal(size=(2000, 2)))


def call_before_first_block(action):
    return lambda finished_count, *_: action() if finished_count == 0 else None


@pytest.fixture
def job(tmp_path):
    write_samples(tmp_path / "x.npy", 0)
    return {"kind": "sweep", "files": tmp_path / "x.npy", "fs": 1, "epoch": 100, "null": "none"}


def test_changed_input_is_not_published_even_with_its_old_size_and_mtime(job, store):
    def rewrite_input():
        status = job["files"].stat()
        write_samples(job["files"], 1)
        os.utime(job["files"], ns=(status.st_atime_ns, status.st_mtime_ns))

    with pytest.raises(InputError, match=r"x\.npy has changed since the job opened it"):
        simlab.run(job, store.path, progress=call_before_first_block(rewrite_input))
    with pytest.raises(StoreError, match="There is no result"):
        store.read_result()
    assert simlab.run(job, store.path).attrs["resumed_blocks"] == 0


def test_input_that_changes_just_after_its_checksum_is_detected(job, monkeypatch):
    read_statuses = input_monitor._read_statuses

    def rewrite_and_read(path):
        monkeypatch.undo()
        write_samples(path, 1)
        return read_statuses(path)

    monkeypatch.setattr(input_monitor, "_read_statuses", rewrite_and_read)
    with pytest.raises(InputError, match="has changed since"):
        simlab.run(job)


def test_new_permissions_do_not_end_the_job(job):
    progress = call_before_first_block(lambda: job["files"].chmod(0o400))
    assert simlab.run(job, progress=progress).attrs["checksum"] == simlab.run(job).attrs["checksum"]


def test_table_that_is_already_in_memory_may_change(tmp_path):
    path = tmp_path / "covariance.npy"
    np.save(path, np.eye(3) + 1)
    job = {"kind": "plan", "covariance": path, "n": 10, "replicates": 1000, "seed": 1}
    expected = simlab.run(job)
    progress = call_before_first_block(lambda: shutil.move(path, tmp_path / "moved.npy"))
    assert simlab.run(job, progress=progress).identical(expected)
