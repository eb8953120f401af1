"""Send SIGKILL to workers, drivers and the server at random, and count lost or wrong results.

    python -m benchmarks.kills [KILLS [SEED]]

A service runs jobs on two Dask worker processes. Each result is downloaded, and compared bit for
bit with that of an uninterrupted run in this process.
"""

import contextlib
import functools
import io
import itertools
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr
from distributed import LocalCluster

import simlab
from benchmarks.server_process import ServerProcess, wait_until

_TARGET_ROUNDS = ("worker", "driver", "server"), ("worker", "driver", "server and driver")
_MAX_KILL_DELAY_SECONDS = 1.0
_MID_JOB_PROBABILITY = 0.7
_QUEUE_LENGTH = 2
_LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


class WorkerProcesses:
    """A scheduler in this process, and workers that are replaced when they are killed."""

    def __init__(self, count: int, directory: Path) -> None:
        self.cluster = LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
        self.address = self.cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", *_LOOPBACK_FLAGS]
        flags = ["--no-nanny", "--nthreads", "1", "--local-directory", str(directory)]
        self._command = [*command, *flags, self.address]
        self._processes = [self._start_worker() for _ in range(count)]

    def _start_worker(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stderr=subprocess.DEVNULL)

    def kill_oldest_worker(self) -> None:
        wait_until(lambda: len(self.cluster.scheduler.workers) >= len(self._processes))
        oldest = self._processes.pop(0)
        oldest.kill()
        oldest.wait()
        self._processes.append(self._start_worker())

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
        self.cluster.close()


def _prepare_jobs(root: Path, size: float) -> list[dict[str, Any]]:
    """Return a job whose blocks are summed, and one that imports files and concatenates blocks."""
    simlab.io.simulate_archive(root / "days", days=3 * size, devices=12, rng=0)
    sweep = {"kind": "sweep", "files": str(root / "days"), "epoch": 600, "overlap": 0.9}
    intervals = {"kind": "intervals", "n": 600, "k": [8, 64], "seed": 1}
    return [intervals | {"replicates": int(2e6 * size)}, sweep | {"archive": "archive.zarr"}]


def _fill_queue(server: ServerProcess, jobs: list[dict[str, Any]], indices: dict[str, int]) -> None:
    """Submit `jobs` in rotation, and record each one's index in `indices`, by job ID."""
    queued_count = server.client.get("jobs?limit=0").json()["counts"]["queued"]
    for _ in range(_QUEUE_LENGTH - queued_count):
        index = len(indices) % len(jobs)
        job = dict(jobs[index])
        if "archive" in job:  # A new archive each time, so that imports are killed too.
            job["archive"] = f"archive-{len(indices)}.zarr"
        indices[server.submit_job(job)] = index


def _download_result(server: ServerProcess, job_id: str, directory: Path) -> xr.Dataset:
    content = server.client.get(f"jobs/{job_id}/result").raise_for_status().content
    zipfile.ZipFile(io.BytesIO(content)).extractall(directory / job_id)
    return xr.load_dataset(directory / job_id, engine="zarr")


def _iter_targets(rng: random.Random) -> Iterator[str]:
    for targets in itertools.cycle(_TARGET_ROUNDS):
        yield from rng.sample(targets, len(targets))


def _has_progressed(server: ServerProcess, min_blocks: int) -> bool:
    """Return True if a running job has `min_blocks` blocks done, or if no job is left."""
    listing = server.client.get("jobs?state=running").json()
    is_idle = not listing["jobs"] and not listing["counts"]["queued"]
    return is_idle or any(job["blocks_done"] >= min_blocks for job in listing["jobs"])


def _kill_driver(server: ServerProcess) -> None:
    while True:
        with contextlib.suppress(ProcessLookupError):  # Its job has just ended, so try the next.
            os.kill(wait_until(server.get_driver_pid), signal.SIGKILL)
            return


def _kill_target(
    target: str, server: ServerProcess, workers: WorkerProcesses, counts: Counter[str]
) -> None:
    if target == "worker":
        workers.kill_oldest_worker()
    if "driver" in target:
        _kill_driver(server)
    if "server" in target:
        server.kill()
        orphan_pid = server.get_driver_pid()
        server.start()
        counts["drivers that outlived their server"] += target == "server" and bool(orphan_pid)
    counts[f"kills of the {target}"] += 1


def run_kill_test(
    directory: Path, kills: int, seed: int, workers: int = 2, size: float = 1
) -> Counter[str]:
    """Return counts of the kills and of the jobs' outcomes. `size` scales the jobs' work."""
    rng = random.Random(seed)
    counts: Counter[str] = Counter()
    job_indices: dict[str, int] = {}
    with contextlib.ExitStack() as stack:
        cluster = WorkerProcesses(workers, directory)
        stack.callback(cluster.close)
        profile = directory / "profile.toml"
        profile.write_text(f'address = "{cluster.address}"')
        server = ServerProcess(directory, "--profile", str(profile))
        stack.callback(server.close)
        jobs = _prepare_jobs(server.root, size)
        for target in itertools.islice(_iter_targets(rng), kills):
            _fill_queue(server, jobs, job_indices)
            # On a slow machine, a delay alone would seldom reach the middle of a job.
            min_blocks = 1 if rng.random() < _MID_JOB_PROBABILITY else 0
            wait_until(functools.partial(_has_progressed, server, min_blocks))
            time.sleep(rng.uniform(0, _MAX_KILL_DELAY_SECONDS))
            _kill_target(target, server, cluster, counts)

        statuses = [server.wait_for_job(job_id) for job_id in job_indices]
        with contextlib.chdir(directory):
            expected = [simlab.run(job, workers=1) for job in jobs]
        counts["jobs accepted"] = len(job_indices)
        for status in statuses:
            if status["state"] != "done":
                print(status["error"], file=sys.stderr)
                counts["jobs lost"] += 1
                continue
            result = _download_result(server, status["id"], directory)
            is_correct = result.equals(expected[job_indices[status["id"]]])
            counts["results right" if is_correct else "results wrong"] += 1
            counts["jobs that were restarted"] += status["attempts"] > 1
            counts["blocks resumed"] += result.attrs["resumed_blocks"]
    return counts


def main(kills: int = 50, seed: int | None = None) -> None:
    seed = random.randrange(10**6) if seed is None else seed
    with tempfile.TemporaryDirectory() as directory:
        counts = run_kill_test(Path(directory), kills, seed)
    print(f"Seed {seed}")
    for name in sorted({*counts, "jobs lost", "results wrong"}):
        print(f"{counts[name]:5} {name}")
    sys.exit(1 if counts["jobs lost"] or counts["results wrong"] else 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
