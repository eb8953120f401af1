"""Compare a long job's time with the bare kernel's, on one core and on two. It needs Linux."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import SIMLAB_COMMAND, measure_process

REPLICATES = 40_000_000
KERNEL_SCRIPT = f"""
import time
from simlab.descriptors.distributions.omega_simulation import count_draws
count_draws(64, 600, 1, 0, 1)
start = time.perf_counter()
count_draws(64, 600, 1, 0, {REPLICATES // 4})
print(4 * (time.perf_counter() - start))
"""


def time_bare_kernel(cores: list[int]) -> float:
    """Return the job's time at the bare kernel's rate, with a separate process on each core."""
    commands = [["taskset", "-c", str(core), sys.executable, "-c", KERNEL_SCRIPT] for core in cores]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    return 1 / sum(1 / float(process.communicate()[0]) for process in processes)


def main(directory: Path) -> None:
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    command = [*SIMLAB_COMMAND, "intervals", "--n", 600]
    print("| Cores | Job, s | Bare kernel, s |\n|--:|--:|--:|")
    for cores in (two_cores[:1], two_cores):
        flags = ["--k", 64, "--replicates", REPLICATES, "--out", directory / f"{len(cores)}.zarr"]
        seconds = measure_process([*command, *flags], cores).seconds
        print(f"| {len(cores)} | {seconds:.1f} | {time_bare_kernel(cores):.1f} |", flush=True)
    flags = ["--k", 8, "--replicates", 10**9, "--out", directory / "billion.zarr"]
    usage = measure_process([*command, *flags], two_cores)
    print(f"\n10⁹ draws at K = 8 take {usage.seconds:.0f} s and {usage.peak_megabytes:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
