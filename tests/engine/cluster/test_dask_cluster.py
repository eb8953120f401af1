"""Jobs on Dask clusters: TLS, worker validation, and the loss of nodes."""

import contextlib
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request

import dask
import numpy as np
import psutil
import pytest
import xarray as xr

import simlab
from benchmarks.server_process import wait_until
from simlab import ClusterError
from simlab.cli.diagnostics import run_diagnostics
from simlab.engine.cluster import nodes
from simlab.engine.cluster.dask_cluster import DaskCluster
from simlab.engine.cluster.nodes import start_embedded_cluster
from simlab.engine.cluster.worker_validation import InputFilesPlugin
from simlab.engine.runner import JobRunner
from simlab.jobs import load_profile
from tests.support.dice_job import BLOCK_COUNT, DiceJob, assert_dice_totals, run_job
from tests.support.processes import (
    SIMLAB_COMMAND,
    LoopbackCluster,
    count_finished_blocks,
    format_job_arguments,
    spawn_process,
    write_tls_key,
)

JOB = {"kind": "intervals", "n": 600, "k": 64, "replicates": 3 * 10**6, "seed": 5}


def get_listening_addresses(pid=None):
    connections = psutil.Process(pid).net_connections()
    return [connection.laddr for connection in connections if connection.status == "LISTEN"]


def wait_for_scheduler(process):
    wait_until(lambda: len(get_listening_addresses(process.pid)) == 2)  # TLS and HTTP


def fail_on_progress(*_):
    pytest.fail("The job started to run blocks.")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler process without workers."""
    cluster = LoopbackCluster(tmp_path_factory.mktemp("cluster"))
    with cluster.spawn_scheduler() as scheduler:
        cluster.scheduler_pid = scheduler.pid
        wait_for_scheduler(scheduler)
        yield cluster


@pytest.fixture(scope="module")
def embedded_client():
    with start_embedded_cluster(2) as client:
        yield client


@pytest.fixture
def sweep_job(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(400, 3)))
    return {"kind": "sweep", "files": tmp_path / "x.npy", "fs": 1, "epoch": 100}


def test_embedded_cluster_listens_on_loopback_and_requires_its_key(
    embedded_client, tmp_path, monkeypatch
):
    monkeypatch.setattr(nodes, "CONNECT_TIMEOUT_SECONDS", 0.3)
    scheduler, worker = embedded_client.cluster.scheduler, embedded_client.cluster.workers[0]
    assert {address.ip for address in get_listening_addresses()} == {"127.0.0.1"}
    for node in (scheduler, worker):
        assert node.address.startswith("tls://")
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"http://127.0.0.1:{node.http_server.port}/health")
    for credentials in ({}, {"tls_cert": write_tls_key(tmp_path / "another.pem")}):
        with pytest.raises(ClusterError, match=r"No Dask scheduler responds.*tls_cert"):
            simlab.run(JOB, profile={"address": scheduler.address, **credentials})


def test_user_client_runs_the_job_and_retains_no_state(embedded_client, sweep_job):
    job = sweep_job | {"null": "none"}
    scheduler = embedded_client.cluster.scheduler
    xr.testing.assert_identical(simlab.run(job, client=embedded_client), simlab.run(job))
    assert not any("simlab" in name for name in scheduler.worker_plugins)
    failing_job = DiceJob(failing_block=3, block_delay=0.02)
    with pytest.raises(ZeroDivisionError):
        JobRunner(failing_job, DaskCluster(embedded_client).open_executor).run_in_memory()
    wait_until(lambda: not scheduler.tasks, 10)


def test_job_without_workers_times_out():
    with start_embedded_cluster(1) as client:

        def retire_workers(finished_count, *_):
            if finished_count == 0:
                client.retire_workers(list(client.nthreads()), close_workers=True)

        for progress in (retire_workers, None):
            open_executor = DaskCluster(client, worker_timeout=0.2).open_executor
            with pytest.raises(ClusterError, match=r"No worker has joined .* in 0.2 s"):
                JobRunner(DiceJob(), open_executor, progress=progress).run_in_memory()


def test_lost_scheduler_fails_the_job_and_keeps_its_blocks(store):
    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
    with short_timeout, start_embedded_cluster(1) as client:

        def close_scheduler(finished_count, *_):
            if finished_count == 3:
                client.sync(client.cluster.scheduler.close)

        open_executor = DaskCluster(client).open_executor
        runner = JobRunner(DiceJob(block_delay=0.02), open_executor, progress=close_scheduler)
        with pytest.raises(ClusterError, match="scheduler is lost"):
            runner.run_to_store(store)
    assert run_job(DiceJob(), store).attrs["resumed_blocks"] >= 3


def test_mismatched_worker_runs_no_block_even_if_it_joins_late(cluster, store, tmp_path):
    (tmp_path / "scipy-0.1.dist-info").mkdir()
    (tmp_path / "scipy-0.1.dist-info/METADATA").write_text("Name: scipy\nVersion: 0.1\n")
    profile = load_profile(cluster.profile_path)
    finished_counts = []
    with contextlib.ExitStack() as stack:
        matching_worker = stack.enter_context(cluster.spawn_worker())

        def replace_worker(finished_count, *_):
            finished_counts.append(finished_count)
            if finished_count == 2:
                findings = dict(run_diagnostics(profile))
                assert "with TLS" in findings["Scheduler"]
                assert findings["Workers"].startswith("1 so far, with 1 threads, on the CPU")
                for pid in (matching_worker.pid, cluster.scheduler_pid):
                    assert {address.ip for address in get_listening_addresses(pid)} == {"127.0.0.1"}
                matching_worker.kill()
                stack.enter_context(cluster.spawn_worker(import_paths=[tmp_path]))

        for progress in (replace_worker, fail_on_progress):
            with pytest.raises(ClusterError, match=r"On the worker .* scipy is 0.1, not"):
                JobRunner(DiceJob(), profile.open_executor, progress=progress).run_to_store(store)
    assert count_finished_blocks(store.partial_directory) == finished_counts[-1] < BLOCK_COUNT


def test_job_fails_immediately_if_workers_cannot_read_its_inputs(
    cluster, store, sweep_job, tmp_path
):
    hide_inputs = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*hide_inputs, "true"]).returncode:
        pytest.skip("mount namespaces are not available")
    with cluster.spawn_worker(*hide_inputs):
        with pytest.raises(ClusterError, match=r"cannot read .*x.npy.*mount them at the same path"):
            simlab.run(sweep_job, profile=cluster.profile_path, progress=fail_on_progress)
        # Blocks without input files still run on that worker.
        open_executor = load_profile(cluster.profile_path).open_executor
        assert_dice_totals(run_job(DiceJob(), store, executor_factory=open_executor))


def test_stale_copy_of_an_input_is_rejected(tmp_path):
    chunk_path = tmp_path / "archive/0/0"
    chunk_path.parent.mkdir(parents=True)
    chunk_path.write_text("new")
    plugin = InputFilesPlugin([str(tmp_path / "archive")])
    os.utime(chunk_path, (0, 0))
    with pytest.raises(ClusterError, match=r"another size or modification time for .*0/0"):
        plugin.check_files()


def run_with_kills(cluster, out, wait_functions):
    """Kill the worker and the driver alternately, each after a call of the next wait function.

    Verify every result of `JOB`, and return how many were completed.
    """
    expected = simlab.run(JOB)
    command = [*SIMLAB_COMMAND, *format_job_arguments(JOB)]
    command += ["--profile", cluster.profile_path, "--out", out]
    result_count = 0

    def check_driver(process, *allowed_exit_codes):
        _, stderr = process.communicate(timeout=120)
        assert process.returncode in allowed_exit_codes, stderr
        assert "Traceback" not in stderr
        assert out.exists() or process.returncode
        if out.exists():
            xr.testing.assert_equal(xr.open_zarr(out).load(), expected)

    with contextlib.ExitStack() as stack:
        worker = stack.enter_context(cluster.spawn_worker())
        driver = stack.enter_context(spawn_process(*command, stderr=subprocess.PIPE))
        for index, wait_before_kill in enumerate(wait_functions):
            wait_before_kill()
            if index % 2 == 0:
                worker.kill()
                worker = stack.enter_context(cluster.spawn_worker())
                continue
            driver.kill()
            check_driver(driver, 0, -9)
            if out.exists():
                shutil.rmtree(out)
                result_count += 1
            driver = stack.enter_context(spawn_process(*command, stderr=subprocess.PIPE))
        check_driver(driver, 0)
    return result_count + 1


@pytest.mark.system
def test_job_survives_kills_of_worker_and_driver(cluster, tmp_path):
    rng = np.random.default_rng(0)
    out = tmp_path / "null.zarr"

    def wait_for_next_block():
        initial_count = count_finished_blocks(f"{out}.partial")
        wait_until(lambda: count_finished_blocks(f"{out}.partial") > initial_count)
        time.sleep(rng.uniform(0, 0.1))

    assert run_with_kills(cluster, out, [wait_for_next_block] * 2) == 1
    assert xr.open_zarr(out).attrs["resumed_blocks"] >= 2


@pytest.mark.slow
def test_job_survives_forty_kills_at_random_times(cluster, tmp_path):
    start_time = time.monotonic()
    subprocess.run([*SIMLAB_COMMAND, *format_job_arguments(JOB)], check=True, capture_output=True)
    delays = np.random.default_rng(1).uniform(0, time.monotonic() - start_time, 40)
    wait_functions = [lambda delay=delay: time.sleep(delay) for delay in delays]
    assert run_with_kills(cluster, tmp_path / "null.zarr", wait_functions) > 2


@pytest.mark.slow
@pytest.mark.parametrize("blocks_before_kill", [0, 1, 5])
def test_killed_scheduler_stops_its_worker_and_the_job(tmp_path, blocks_before_kill):
    cluster = LoopbackCluster(tmp_path)
    with cluster.spawn_scheduler() as scheduler, cluster.spawn_worker() as worker:

        def kill_scheduler(finished_count, *_):
            if finished_count == blocks_before_kill:
                scheduler.kill()

        wait_for_scheduler(scheduler)
        open_executor = load_profile(cluster.profile_path).open_executor
        runner = JobRunner(DiceJob(block_delay=0.05), open_executor, progress=kill_scheduler)
        with pytest.raises(ClusterError, match="scheduler is lost"):
            runner.run_in_memory()
        assert worker.wait(60) == 0
