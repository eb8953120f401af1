"""A local store's integrity, its lock, and its protection of other files."""

import errno
import fcntl
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr

import simlab
from simlab import StoreError
from simlab.engine.checkpoints import Checkpoints
from simlab.engine.store import ResultStore
from tests.support.dice_job import BLOCK_COUNT, DiceJob, assert_dice_totals, run_job
from tests.support.reference import simulate_bit_sums


def test_missing_chunk_is_detected(store):
    run_job(DiceJob(), store)
    shutil.rmtree(store.path / "total/c")
    with pytest.raises(StoreError, match="corrupt or edited"):
        run_job(DiceJob(), store)
    run_job(DiceJob(), store, overwrite=True)
    assert_dice_totals(store.read_result())


@pytest.mark.parametrize("name", ["k", "n", "prob"])
def test_missing_coordinate_chunk_is_detected(store, name):
    simlab.run({"kind": "intervals", "n": [30, 60], "k": 8}, store.path)
    shutil.rmtree(store.path / name / "c")
    with pytest.raises(StoreError, match="coordinates do not match their checksum"):
        store.read_result()


@pytest.mark.parametrize("name", ["null#2", "null?x=1", "a#b/null", "null;1", "null%20"])
def test_url_syntax_in_a_path_is_literal(tmp_path, name):
    run_job(DiceJob(), ResultStore(tmp_path / "null"))
    run_job(DiceJob(seed=2), ResultStore(tmp_path / name))
    assert_dice_totals(ResultStore(tmp_path / name).read_result(), seed=2)
    assert_dice_totals(ResultStore(tmp_path / "null").read_result(), seed=1)
    top_level_names = {path.name.removesuffix(".lock") for path in tmp_path.iterdir()}
    assert top_level_names == {"null", name.partition("/")[0]}


def test_url_syntax_in_an_archive_path_is_literal(tmp_path, write_basket):
    sums = simulate_bit_sums(0, (60, 3))
    simlab.io.import_archive(write_basket(sums), tmp_path / "a#1/b?.zarr")
    np.testing.assert_array_equal(
        simlab.io.open_recording(tmp_path / "a#1/b?.zarr").read(0, 60), sums
    )
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("is_added_during_run", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", ".git/HEAD", "total/notes.txt", "total/c/0/a.txt"])
def test_replacing_a_result_preserves_user_files(store, name, is_added_during_run):
    def add_file(*_):
        (store.path / name).parent.mkdir(exist_ok=True)
        (store.path / name).write_text("user data")

    run_job(DiceJob(lineage="a", checksums={"day": "1"}), store)
    if not is_added_during_run:
        add_file()
    extended_job = DiceJob(lineage="a", checksums={"day": "2"})
    with pytest.raises(StoreError, match=f"did not write .*{name}"):
        run_job(extended_job, store, progress=add_file)
    assert (store.path / name).read_text() == "user data"
    (store.path / name).rename(store.path / ".DS_Store")  # a file manager's, which is dispensable
    resumed_count = run_job(extended_job, store).attrs["resumed_blocks"]
    assert resumed_count == (BLOCK_COUNT if is_added_during_run else 0)


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_locks_is_named(store, monkeypatch, write_basket, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_error)
    with pytest.raises(StoreError, match="does not support file locks"):
        run_job(DiceJob(), store)
    with pytest.raises(StoreError, match="does not support file locks"):
        simlab.io.import_archive(write_basket(simulate_bit_sums(0, (60, 3))), store.path)


@pytest.mark.parametrize("content", ["file", "directory", "zarr"])
def test_foreign_path_is_never_replaced(tmp_path, content):
    path = tmp_path / "thesis"
    if content == "zarr":
        xr.Dataset({"x": 1}).to_zarr(path, consolidated=False)
    else:
        file_path = path if content == "file" else path / "chapter"
        file_path.parent.mkdir(exist_ok=True)
        file_path.write_text("user data")
    original_paths = sorted(tmp_path.rglob("*"))
    with pytest.raises(StoreError, match="not a simlab result"):
        run_job(DiceJob(), ResultStore(path), overwrite=True)
    assert sorted(tmp_path.rglob("*")) == original_paths


def test_newer_format_is_rejected(store):
    run_job(DiceJob(), store)
    zarr.open_group(store.path, use_consolidated=False).attrs["simlab_format"] = 2
    with pytest.raises(StoreError, match="Upgrade simlab"):
        store.read_result()


def test_concurrent_run_on_one_store_is_rejected(store):
    second_runs = []

    def start_second_run(finished_count, *_):
        if finished_count == 5:
            with ThreadPoolExecutor(1) as pool:
                second_runs.append(pool.submit(run_job, DiceJob(), ResultStore(store.path)))

    assert_dice_totals(run_job(DiceJob(), store, progress=start_second_run))
    [second_run] = second_runs
    with pytest.raises(StoreError, match="Another run is writing"):
        second_run.result()


@pytest.mark.parametrize(
    ("patched_class", "method", "error"),
    [
        (xr.Dataset, "to_zarr", OSError(errno.ENOSPC, "No space left on device")),
        (Checkpoints, "iter_slots", sqlite3.OperationalError("database or disk is full")),
    ],
)
def test_full_disk_is_reported_and_blocks_are_kept(
    store, monkeypatch, patched_class, method, error
):
    def raise_error(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(patched_class, method, raise_error)
        with pytest.raises(StoreError, match=r"(No space left|disk is full).*blocks are kept"):
            run_job(DiceJob(), store)
    assert not store.path.exists()
    assert run_job(DiceJob(), store).attrs["resumed_blocks"] == BLOCK_COUNT
