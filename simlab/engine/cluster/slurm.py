"""A launcher of workers as Slurm jobs, one process per job.

dask-jobqueue writes the jobs' directives, from a profile and the site's own Dask settings. Its
cluster class is not used: that hides sbatch's errors, and waits indefinitely for a job that exited
before its worker joined.
"""

import contextlib
import getpass
import os
import shlex
import subprocess
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

lazy from dask_jobqueue.slurm import SLURMJob

from simlab.core.errors import ClusterError
from simlab.core.optional import require_extra
from simlab.engine.cluster.gpus import GPU_PLATFORMS

type _JobHandle = tuple[str, str]
"""A job's cluster, which is empty for the default one, and its ID there."""

_COMMAND_TIMEOUT_SECONDS = 120
_CLEANUP_SCRIPT = """
trap '' HUP INT TERM
key_path=$1; shift
clusters=$(sort -u)
rm -f -- "$key_path"
scancel "$@"
for cluster in $clusters; do scancel "--clusters=$cluster" "$@"; done
"""
"""Reads cluster names until its stdin closes, which even `kill -9` of the driver causes."""


class SlurmLauncher:
    """A `WorkerLauncher` for Slurm. `resources` are arguments of dask-jobqueue's `SLURMJob`."""

    poll_interval_seconds = 5.0

    def __init__(
        self,
        worker_count: int,
        use_gpu: bool,
        sbatch_options: Sequence[str],
        setup_lines: Sequence[str],
        **resources: Any,
    ) -> None:
        require_extra("cluster", "Slurm")
        job = SLURMJob(processes=1, **resources)
        gpu_options = ["--gres=gpu:1"] if use_gpu else []
        directives = ["--no-requeue", *gpu_options, *sbatch_options]
        self._script_header = [
            "#!/usr/bin/env bash",
            job.job_header,
            *(f"#SBATCH {directive}" for directive in directives),
            *setup_lines,
            f"export JAX_PLATFORMS={GPU_PLATFORMS if use_gpu else 'cpu'}",
        ]
        self._worker_flags = ["--gpu"] if use_gpu else ["--threads", str(job.worker_cores)]
        self._job_name = "simlab"
        self._clusters: set[str] = set()
        """Those that sbatch has named. An empty name is the default cluster."""
        self._cleanup_stdin: IO[str] | None = None
        self.worker_count = worker_count
        self.description = "1 Slurm job" if worker_count == 1 else f"{worker_count} Slurm jobs"

    def estimate_start_time(self) -> str:
        """Return Slurm's message on when a worker would start. No job is submitted."""
        return self._run_sbatch(["true"], "--test-only")

    @contextlib.contextmanager
    def open_session(self, name: str, key_path: Path) -> Iterator[None]:
        self._job_name = name
        with subprocess.Popen(
            ["sh", "-c", _CLEANUP_SCRIPT, "sh", key_path, *self._get_job_filter()],
            env=_build_slurm_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        ) as process:
            self._cleanup_stdin = process.stdin
            yield

    def start_worker(self, index: int, command: list[str], log_path: Path) -> _JobHandle:
        log_flags = f"--output={log_path}", f"--error={log_path}"
        output = self._run_sbatch([*command, *self._worker_flags], *log_flags)
        job_id, _, cluster = output.splitlines()[-1].partition(";")
        if cluster not in self._clusters and self._cleanup_stdin:
            print(cluster, file=self._cleanup_stdin, flush=True)
        self._clusters.add(cluster)
        return cluster, job_id

    def filter_alive(self, handles: Collection[_JobHandle]) -> Collection[_JobHandle]:
        try:
            return self._run_squeue("%i") if handles else []
        except ClusterError:  # a busy controller does not mean that a job has exited
            return handles

    def get_advice(self) -> str:
        with contextlib.suppress(ClusterError):
            if states := sorted({state for _, state in self._run_squeue("%T (%r)")}):
                return (
                    f"Its Slurm jobs are {', '.join(states)}: if they stay pending, request fewer "
                    "resources or raise the profile's wait, and if they run, check its host."
                )
        return f"`sacct --name {self._job_name}` shows how its jobs ended."

    def _get_job_filter(self) -> list[str]:
        return [f"--name={self._job_name}", f"--user={getpass.getuser()}"]

    def _run_sbatch(self, command: list[str], *flags: str) -> str:
        script = "\n".join([*self._script_header, f"exec {shlex.join(command)}\n"])
        return _run_slurm_command(
            ["sbatch", "--parsable", f"--job-name={self._job_name}", *flags], script
        )

    def _run_squeue(self, row_format: str) -> list[tuple[str, str]]:
        """Return the cluster and the row of each job, including those in hidden partitions."""
        command = ["squeue", "--all", "--noheader", f"--format={row_format}"]
        rows = []
        for cluster in self._clusters:
            cluster_flags = [f"--clusters={cluster}"] if cluster else []
            output = _run_slurm_command([*command, *self._get_job_filter(), *cluster_flags])
            lines = output.splitlines()
            rows += [(cluster, line) for line in lines if not line.startswith("CLUSTER: ")]
        return rows


def _build_slurm_environment() -> dict[str, str]:
    """Return the environment without a user's default filters, which would hide the jobs."""
    prefixes = "SQUEUE_", "SCANCEL_"
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def _run_slurm_command(command: list[str], stdin_text: str = "") -> str:
    try:
        process = subprocess.run(
            command,
            input=stdin_text,
            env=_build_slurm_environment(),
            capture_output=True,
            text=True,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ClusterError(
            f"Cannot run {command[0]} ({error}). Use this profile on a machine of the Slurm "
            "cluster, such as its login node."
        ) from None
    if process.returncode:
        reason = " ".join(process.stderr.split())
        raise ClusterError(f"{command[0]} failed: {reason}. Check the profile against `sinfo`.")
    return (process.stdout or process.stderr).strip()
