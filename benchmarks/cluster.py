"""Measure the driver's cost per block: `python -m benchmarks.cluster [BLOCKS]`. It needs Linux.

The driver hosts the scheduler, as under Slurm, and checkpoints to disk. The blocks take no time,
and return the counts of a real block of `intervals`. One worker process simulates many.
"""

import contextlib
import functools
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import PROJECT_ROOT
from simlab.core.options import declare_option
from simlab.core.plan import Arrays, Block, Plan
from simlab.descriptors.distributions.omega_simulation import count_draws
from simlab.engine.cluster.worker_pool import open_worker_pool
from simlab.engine.runner import JobRunner
from simlab.engine.store import ResultStore
from simlab.jobs.intervals import IntervalsJob

WORKER_THREADS = 128
DRAWS_PER_BLOCK = 2**18


@functools.cache
def get_cached_counts() -> Arrays:
    return {"counts": count_draws(64, 600, 1, 0, DRAWS_PER_BLOCK)}


@dataclass(frozen=True, kw_only=True)
class NoOpJob(IntervalsJob):
    """An `intervals` job whose blocks return cached counts."""

    block_count: int = declare_option(help="The number of blocks.")

    def build_plan(self, seed: int) -> Plan:
        # The worker cannot unpickle a function of `__main__`, so use its importable name.
        from benchmarks.cluster import get_cached_counts

        return replace(
            super().build_plan(seed),
            block_count=self.block_count,
            get_block=lambda _: Block(0, get_cached_counts),
        )


class SingleProcessLauncher:
    """Starts one local worker with many threads."""

    description = "one process"
    worker_count = 1
    poll_interval_seconds = 1.0

    @contextlib.contextmanager
    def open_session(self, name: str, key_path: Path) -> Iterator[None]:
        yield

    def start_worker(self, index: int, command: list[str], log_path: Path) -> subprocess.Popen:
        return subprocess.Popen(
            [*command, "--threads", str(WORKER_THREADS)],
            env=os.environ | {"PYTHONPATH": str(PROJECT_ROOT)},
            stderr=subprocess.DEVNULL,
        )

    def filter_alive(self, handles: Collection[subprocess.Popen]) -> list[subprocess.Popen]:
        return [process for process in handles if process.poll() is None]

    def get_advice(self) -> str:
        return ""


class ResourceSnapshot(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def take_snapshot() -> ResourceSnapshot:
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return ResourceSnapshot(time.process_time(), time.perf_counter(), peak_megabytes)


def main(block_count: int, directory: Path) -> None:
    warm_up_count = block_count // 10
    snapshots: dict[int, ResourceSnapshot] = {}

    def record_progress(done_count: int, *_: object) -> None:
        if done_count in (warm_up_count, block_count):
            snapshots[done_count] = take_snapshot()

    replicates = block_count * DRAWS_PER_BLOCK
    job = NoOpJob(n=[600], k=[64], replicates=replicates, seed=1, block_count=block_count)
    with open_worker_pool(SingleProcessLauncher(), "127.0.0.1", 120, directory) as pool:
        runner = JobRunner(job, pool.open_executor, progress=record_progress)
        runner.run_to_store(ResultStore(directory / "result.zarr"))
    first, last = snapshots[warm_up_count], snapshots[block_count]
    cpu_per_block = (last.cpu_seconds - first.cpu_seconds) / (block_count - warm_up_count)
    wall_per_block = (last.wall_seconds - first.wall_seconds) / (block_count - warm_up_count)
    print(
        f"{block_count:,} blocks: the driver's peak is {take_snapshot().peak_megabytes:.0f} MB "
        f"({first.peak_megabytes:.0f} MB after a tenth of them, {last.peak_megabytes:.0f} MB after "
        f"the last).\nA block costs it {1000 * cpu_per_block:.2f} ms of CPU time "
        f"({1000 * wall_per_block:.2f} ms of wall time), so one core dispatches "
        f"{1 / cpu_per_block:,.0f} blocks a second."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(int(sys.argv[1]) if sys.argv[1:] else 20_000, Path(temporary_directory))
