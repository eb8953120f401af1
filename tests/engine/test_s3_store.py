"""Results in S3, against moto on loopback."""

import contextlib
import os
import shutil
import subprocess

import httpx
import pytest
import xarray as xr
from obstore.exceptions import GenericError, PreconditionError
from zarr.storage import ObjectStore
lazy from moto.server import ThreadedMotoServer

import simlab
from benchmarks.server_process import wait_until
from simlab import StoreError
from simlab.engine import s3_store
from simlab.engine.s3_store import open_store
from tests.support.dice_job import (
    BLOCK_COUNT,
    DiceJob,
    assert_dice_totals,
    run_interrupted_job,
    run_job,
)
from tests.support.processes import (
    SIMLAB_COMMAND,
    count_finished_blocks,
    find_free_port,
    spawn_process,
)

STAGED_OBJECT_COUNT = 3


@pytest.fixture(scope="module")
def s3_server():
    """A server with the bucket "lab". The environment selects it before any client is created."""
    port = find_free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or "proxy" in name.lower():
                patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
        server.start()
        httpx.put(f"http://127.0.0.1:{port}/lab").raise_for_status()
        yield
        server.stop()


@pytest.fixture
def url(s3_server, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMLAB_CHECKPOINTS", str(tmp_path / "checkpoints"))
    return f"s3://lab/{tmp_path.name}/my result.zarr"


def load_with_plain_xarray(url):
    return xr.open_zarr(ObjectStore(open_store(url)._client, read_only=True)).load()


@contextlib.contextmanager
def fail_writes_after(store, allowed_count):
    """Let `allowed_count` write requests succeed, and expect the next to fail the block."""
    client_class = type(store._client)
    allowed_requests = iter(range(allowed_count))

    def wrap_method(method):
        def send_request(*arguments, **options):
            if next(allowed_requests, None) is None:
                raise GenericError("connection reset")
            return method(*arguments, **options)

        return send_request

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put", "copy", "delete"):
            patch.setattr(client_class, name, wrap_method(getattr(client_class, name)))
        with pytest.raises(StoreError, match="connection reset"):
            yield


@pytest.mark.system
def test_killed_job_resumes_and_is_readable_from_the_bucket(url, tmp_path):
    job_path = tmp_path / "job.toml"
    job_path.write_text(
        f'kind = "intervals"\nn = 600\nk = 64\nreplicates = 1.5e6\nseed = 5\nout = "{url}"'
    )
    store = open_store(url)
    with spawn_process(*SIMLAB_COMMAND, "run", job_path, "--workers", 1):
        wait_until(lambda: count_finished_blocks(store.partial_directory))
    with pytest.raises(StoreError, match="unfinished"):
        store.read_result()
    result = simlab.run(job_path)
    assert result.attrs["resumed_blocks"] > 0
    xr.testing.assert_equal(result, simlab.run(job_path, tmp_path / "local.zarr"))
    assert not store.partial_directory.exists()
    shutil.rmtree(tmp_path / "checkpoints")
    xr.testing.assert_identical(load_with_plain_xarray(url), result)
    table = subprocess.check_output([*SIMLAB_COMMAND, "export", url], text=True)
    assert len(table.splitlines()) == 1 + result.sizes["prob"]


@pytest.mark.parametrize("allowed_count", range(8))
def test_interrupted_publication_leaves_a_readable_result_and_is_resumed(url, allowed_count):
    store = open_store(url)
    run_job(DiceJob(), store)
    with fail_writes_after(store, allowed_count):
        run_job(DiceJob(seed=2), store, overwrite=True)
    is_committed = allowed_count > STAGED_OBJECT_COUNT
    assert_dice_totals(open_store(url).read_result(), seed=2 if is_committed else 1)
    if not is_committed:
        assert_dice_totals(load_with_plain_xarray(url))
    run_job(DiceJob(seed=2, failing_block=0), open_store(url), overwrite=True)
    assert_dice_totals(load_with_plain_xarray(url), seed=2)
    assert sorted(store._iter_keys()) == ["total/c/0/0", "total/zarr.json", "zarr.json"]
    assert not store.partial_directory.exists()


def send_twice(put, *arguments, mode):
    """A request that is retried after its response was lost."""
    put(*arguments, mode=mode)
    return put(*arguments, mode=mode)


def reject_quoted_etag(put, *arguments, mode):
    if isinstance(mode, dict) and mode["e_tag"].startswith('"'):
        raise PreconditionError("412")
    return put(*arguments, mode=mode)


@pytest.mark.parametrize("put_conditionally", [send_twice, reject_quoted_etag])
def test_failed_precondition_without_a_rival_is_published(url, monkeypatch, put_conditionally):
    store = open_store(url)
    put = type(store._client).put

    def send_put(*arguments, mode=None):
        return put_conditionally(put, *arguments, mode=mode) if mode else put(*arguments)

    monkeypatch.setattr(type(store._client), "put", send_put)
    for seed in (1, 2):
        run_job(DiceJob(seed=seed), store, overwrite=True)
        assert_dice_totals(load_with_plain_xarray(url), seed)
    assert len(store._list_objects()) == STAGED_OBJECT_COUNT


def test_upload_that_the_released_version_left_unfinished_is_replaced(url):
    store = open_store(url)
    store._client.put("zarr.json", b'simlab has not finished uploading 0a1b\n["omega", "total"]')
    store._client.put("omega/c/0", b"stale")
    run_job(DiceJob(), store)
    assert_dice_totals(load_with_plain_xarray(url))
    assert len(store._list_objects()) == STAGED_OBJECT_COUNT


def test_url_syntax_in_a_key_is_literal(url):
    for seed, suffix in enumerate(["", "#2", "?x"]):
        run_job(DiceJob(seed=seed), open_store(url + suffix))
        assert_dice_totals(open_store(url + suffix).read_result(), seed)
        assert len(open_store(url + suffix)._list_objects()) == STAGED_OBJECT_COUNT


def test_user_object_inside_an_array_is_never_deleted(url):
    store = open_store(url)
    run_job(DiceJob(), store)
    store._client.put("total/notes.txt", b"user data")
    with pytest.raises(StoreError, match=r"did not write .*total/notes\.txt"):
        run_job(DiceJob(seed=2), store, overwrite=True)


def test_service_specific_endpoint_is_used_only_without_a_conflict(url, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(StoreError, match="AWS_ENDPOINT_URL_S3 name different servers"):
        open_store(url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert_dice_totals(run_job(DiceJob(), open_store(url)))


def test_different_job_needs_overwrite_which_removes_all_old_arrays(url):
    store = open_store(url)
    simlab.run({"kind": "intervals", "n": 60, "k": 8}, url)
    with pytest.raises(StoreError, match=f"{url} holds the result of another job"):
        run_job(DiceJob(), store)
    run_interrupted_job(DiceJob(), store, overwrite=True)
    assert store.read_result().attrs["kind"] == "intervals"
    run_job(DiceJob(), store, overwrite=True)
    assert sorted(store._list_objects()) == ["total/c/0/0", "total/zarr.json", "zarr.json"]
    store._client.delete("total/c/0/0")
    with pytest.raises(StoreError, match="corrupt or edited"):
        store.read_result()


def test_second_machine_to_publish_is_rejected(url, monkeypatch, tmp_path):
    store = open_store(url)
    monkeypatch.setenv("SIMLAB_CHECKPOINTS", str(tmp_path / "another machine"))

    def publish_competing_result(finished_count, *_):
        if finished_count == 5:
            run_job(DiceJob(seed=2), open_store(url))

    with pytest.raises(StoreError, match="Another run wrote"):
        run_job(DiceJob(), store, progress=publish_competing_result)
    assert_dice_totals(store.read_result(), seed=2)
    assert run_job(DiceJob(), store, overwrite=True).attrs["resumed_blocks"] == BLOCK_COUNT


def test_foreign_objects_are_never_replaced(url):
    store = open_store(url)
    store._client.put("notes.txt", b"user data")
    with pytest.raises(StoreError, match="not a simlab result"):
        run_job(DiceJob(), store, overwrite=True)
    assert store._list_objects() == ["notes.txt"]


def test_unusable_bucket_is_reported_before_any_block_runs(url, monkeypatch):
    with pytest.raises(StoreError, match="bucket does not exist"):
        run_job(DiceJob(failing_block=0), open_store("s3://absent/a.zarr"))
    for invalid_url in ("s3://lab", "s3://lab/../a.zarr", "s3:///a.zarr"):
        with pytest.raises(StoreError, match="must name a store in a bucket"):
            open_store(invalid_url)
    monkeypatch.setattr(s3_store, "RETRY_TIMEOUT_SECONDS", 0)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(StoreError, match="Cannot use s3://lab"):
        run_job(DiceJob(failing_block=0), open_store(url))


@pytest.mark.parametrize("name", ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_no_client_is_created_without_endpoint_and_keys(url, monkeypatch, name):
    monkeypatch.setattr(s3_store, "S3Store", lambda *_, **__: pytest.fail("A client was created."))
    monkeypatch.delenv(name)
    with pytest.raises(StoreError, match=f"set {name}"):
        open_store(url)
