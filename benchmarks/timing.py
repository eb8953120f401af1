"""Timing of calls and processes, for all the benchmarks."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

type Call = Callable[[], object]

PROJECT_ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = Path(os.environ.get("DATA", PROJECT_ROOT.parent / "shared/data"))
"""Real recordings, which are not in the repository. The cases that read them are optional."""
SIMLAB_COMMAND = [sys.executable, "-m", "simlab"]


class Timings(NamedTuple):
    """The seconds of simlab's first call, and of its and the peer's fastest warm call."""

    first: float
    warm: float
    peer: float

    @property
    def speedup(self) -> float:
        return self.peer / self.warm


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def pin_to_one_core() -> None:
    """Pin this process to one core, and restart it so that every thread pool sizes itself to it."""
    cores = os.sched_getaffinity(0)
    if len(cores) > 1:
        os.sched_setaffinity(0, {min(cores)})
        os.execv(sys.executable, sys.orig_argv)


def time_call(call: Call) -> float:
    """Return the wall-clock seconds of one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_against_peer(simlab_call: Call, peer_call: Call | None, repeats: int = 5) -> Timings:
    """Time both calls alternately, so that noise affects both. No peer gives a time of NaN."""
    first = time_call(simlab_call)
    simlab_times, peer_times = [], []
    for _ in range(repeats):
        simlab_times.append(time_call(simlab_call))
        peer_times.append(time_call(peer_call) if peer_call else math.nan)
    return Timings(first, min(simlab_times), min(peer_times))


def measure_process(command: Sequence[object], cores: Sequence[int] = ()) -> ProcessUsage:
    """Run a command to its exit. Its peak memory is at least the caller's, so keep that small."""
    taskset = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    start = time.perf_counter()
    with subprocess.Popen(
        [*taskset, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed: {stderr.decode()}")
    return ProcessUsage(time.perf_counter() - start, usage.ru_maxrss / 1024)
