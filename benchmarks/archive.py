"""Sweep a simulated year of 60 devices, and a tenth of it, from Zarr to Zarr.

`python -m benchmarks.archive [DIRECTORY]` needs 3 GB of disk.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import SIMLAB_COMMAND, measure_process

SCALES = "1s,3s,10s,30s,1min,5min,10min,1h"
SIGNAL = "2020-01-20T00:00/2020-01-21T01:00,rho=0.05,scale=5min"


def time_command(name: str, arguments: list[object], cores: list[int]) -> None:
    """Run a simlab command, and print its row of the table."""
    seconds, peak_megabytes = measure_process([*SIMLAB_COMMAND, *arguments], cores)
    print(f"| {name} | {len(cores)} | {seconds:.1f} | {peak_megabytes:.0f} |", flush=True)


def main(directory: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    print("| Command | Cores | Seconds | Peak MB |\n|---|--:|--:|--:|")
    for days in (36.5, 365):
        archive, result = directory / f"{days}.zarr", directory / f"sweep-{days}.zarr"
        simulate = ["simulate", "--days", days, "--devices", 60, "--signal", SIGNAL, "--seed", 1]
        time_command(f"`simulate`, {days} days", [*simulate, "--out", archive], cores)
        sweep = ["sweep", archive, "--epoch", 300, "--scales", SCALES, "--out"]
        time_command(f"`sweep`, {days} days", [*sweep, directory / f"one-{days}.zarr"], cores[:1])
        time_command(f"`sweep`, {days} days", [*sweep, result], cores)
    time_command("`report` of that", ["report", result], cores)
    next_day = directory / "day"
    measure_process(
        [*SIMLAB_COMMAND, "simulate", "--start", "2020-12-31", "--devices", 60, "--out", next_day]
    )
    time_command("`import` of one more day", ["import", next_day, "--out", archive], cores)
    time_command("The same `sweep`, extended", [*sweep, result], cores)
    print(f"\nInjected signal: {SIGNAL}\n", flush=True)
    subprocess.run([*SIMLAB_COMMAND, *map(str, sweep), result], check=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            main(Path(temporary_directory))
