"""Checks of a worker's software and input files.

A worker repeats them before each block, so they also cover one that joins during a job.
"""

import functools
import hashlib
import os
import pickle
import socket
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import cast

from distributed import Worker, WorkerPlugin, get_worker

from simlab.core.errors import ClusterError
from simlab.core.package import PACKAGE_DIRECTORY
from simlab.core.plan import Arrays
from simlab.core.threads import call_with_core_limit, limit_blas_threads
from simlab.engine.identity import get_compute_environment, get_package_versions


@functools.cache
def get_software_versions() -> dict[str, str]:
    """Return the versions that must match on all machines, as of this process's first call.

    They include a hash of simlab's source, since two checkouts can differ and share a version.
    """
    source = "".join(path.read_text("utf-8") for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")))
    return get_package_versions() | {
        "simlab's code": hashlib.sha256(source.encode()).hexdigest()[:8],
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "distributed": metadata.version("distributed"),
    }


@functools.cache
def get_worker_environment() -> dict[str, str]:
    """Return this process's software versions and JAX backend."""
    return get_software_versions() | get_compute_environment()


def check_environment(node_name: str, actual: dict[str, str], expected: dict[str, str]) -> None:
    """Raise ClusterError if a node's versions or backend differ from the job's."""
    mismatches = [
        f"{key} is {actual.get(key)}, not {value}"
        for key, value in expected.items()
        if actual.get(key) != value
    ]
    if mismatches:
        raise ClusterError(
            f"On {node_name}, {'; '.join(mismatches)}. Install the same versions everywhere, "
            "restart the workers, and do not mix CPU and GPU workers."
        )


class InputFilesPlugin(WorkerPlugin):
    """The size and mtime of each input file on the driver. Dask sends this to every worker."""

    def __init__(self, input_paths: Iterable[str]) -> None:
        self._unchecked_files: dict[Path, tuple[int, int] | None] = {}
        for path in map(Path, input_paths):
            candidates = path.rglob("[!.]*") if path.is_dir() else [path]
            for file_path in filter(Path.is_file, candidates):
                self._unchecked_files[file_path] = _read_size_and_mtime(file_path)

    def check_files(self) -> None:
        """Raise ClusterError if a file is missing here, or may have other content."""
        for path, expected in self._unchecked_files.items():
            actual = _read_size_and_mtime(path)
            if actual != expected:
                problem = "has another size or modification time for" if actual else "cannot read"
                raise ClusterError(
                    f"A worker on {socket.gethostname()} {problem} {path}. Workers read this "
                    "job's inputs themselves: mount them at the same path on every worker, copy "
                    "them there with `rsync -a`, or run the job without the cluster."
                )
        self._unchecked_files = {}


def check_input_files(plugin_name: str, dask_worker: Worker) -> None:
    """Check a worker's inputs. One that is still joining gets the plugin before its first block."""
    if plugin_name in dask_worker.plugins:
        cast(InputFilesPlugin, dask_worker.plugins[plugin_name]).check_files()


def run_block(
    pickled_task: bytes,
    expected_environment: dict[str, str],
    plugin_name: str | None,
    block_count: int,
) -> Arrays:
    """Validate this worker, and run a task.

    The task is pickled, so that the scheduler needs no JAX and a mismatched worker never loads it.
    """
    worker = get_worker()
    node_name = f"the worker {worker.address}"
    check_environment(node_name, get_worker_environment(), expected_environment)
    if plugin_name:
        cast(InputFilesPlugin, worker.plugins[plugin_name]).check_files()
    task = pickle.loads(pickled_task)
    with limit_blas_threads():
        return call_with_core_limit(worker.state.nthreads // block_count, task)


def _read_size_and_mtime(path: Path) -> tuple[int, int] | None:
    try:
        with path.open("rb") as file:  # NFS may answer a plain stat from its cache
            status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_size, int(status.st_mtime)
