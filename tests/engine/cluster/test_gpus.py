"""The pool of GPU workers, with a fake nvidia-smi."""

import os
import subprocess
import time

import pytest

import simlab
from benchmarks.server_process import wait_until
from simlab import ClusterError
from simlab.engine.cluster import worker_pool
from simlab.engine.cluster.dask_cluster import THREAD_COUNT_CACHE_SECONDS
from simlab.engine.cluster.gpus import list_visible_gpus
from simlab.engine.runner import JobRunner
from simlab.jobs import load_profile
from tests.support.dice_job import DiceJob, assert_dice_totals
from tests.support.processes import build_python_path

JOB = {"kind": "intervals", "n": 600, "k": 64, "replicates": 3 * 10**6, "seed": 5}


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """A profile for a machine whose nvidia-smi lists two GPUs."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", build_python_path())
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return {"cluster": "gpus", "logs": tmp_path / "logs"}


def test_each_gpu_gets_a_worker_and_a_dead_one_is_restarted(profile, monkeypatch):
    devices, workers = [], []
    original_popen = subprocess.Popen

    def start_on_cpu(command, **options):
        process = original_popen([item for item in command if item != "--gpu"], **options)
        if "--gpu" in command:
            devices.append(options["env"]["CUDA_VISIBLE_DEVICES"])
            workers.append(process)
        return process

    def kill_second_worker(finished_count, *_):
        if finished_count == 1:
            workers[1].kill()
            wait_until(workers[1].poll)
            time.sleep(THREAD_COUNT_CACHE_SECONDS)

    monkeypatch.setattr(subprocess, "Popen", start_on_cpu)
    open_executor = load_profile(profile).open_executor
    runner = JobRunner(DiceJob(block_delay=0.05), open_executor, progress=kill_second_worker)
    assert_dice_totals(runner.run_in_memory())
    assert devices == ["GPU-a", "GPU-b", "GPU-b"]
    assert all(worker.poll() for worker in workers)
    assert not list(profile["logs"].iterdir())


def test_failed_worker_start_reports_the_last_log_line(profile, monkeypatch):
    monkeypatch.setattr(worker_pool, "MAX_FAILED_STARTS", 1)
    with pytest.raises(ClusterError, match=r"worker-1.log ends: Error: JAX finds no GPU"):
        simlab.run(JOB, profile=profile | {"devices": 1})
    assert [path.name for path in profile["logs"].glob("*/*")] == ["worker-1.log"]


def test_only_allocated_gpus_are_used(profile, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert list_visible_gpus() == ["3", "5"]
    for listing, expected in {"NoDevFiles": [], "none": [], "MIG-a,-1,2": ["MIG-a"]}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listing)
        assert list_visible_gpus() == expected
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(ClusterError, match="has 0 visible NVIDIA GPUs"):
        simlab.run(JOB, profile=profile)
