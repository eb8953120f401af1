"""The thread that fires schedules, starts jobs, and monitors their processes.

All state that it needs is in the database, so a new server continues where a killed one stopped.
"""

import contextlib
import logging
import os
import shutil
import signal
import threading
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import filelock
import psutil

from simlab.service.database import DatabaseRow, ServiceDatabase
from simlab.service.execution import create_job_lock, execute_job
from simlab.service.job_queue import IS_UNFINISHED_SQL, JobQueue
from simlab.service.limits import ServiceLimits
from simlab.service.processes import start_process
from simlab.service.result_files import remove_result
from simlab.service.root import ServiceRoot
from simlab.service.schedules import ScheduleManager

MAX_RETRY_PENALTY = 10
"""A job fails at this sum of penalties, the `setbacks` column. A finished block resets the sum."""
_CRASH_PENALTY = 1
_CLUSTER_ERROR_PENALTY = 3  # higher, since each follows a long timeout
_POLL_INTERVAL_SECONDS = 0.1
_MEMORY_CHECK_INTERVAL_SECONDS = 0.5
_ERROR_BACKOFF_SECONDS = 1
_TERMINATION_TIMEOUT_SECONDS = 10
_logger = logging.getLogger(__name__)


class Supervisor(threading.Thread):
    """Works through the queue from `start` until `close`."""

    def __init__(
        self,
        root: ServiceRoot,
        database: ServiceDatabase,
        queue: JobQueue,
        schedules: ScheduleManager,
        limits: ServiceLimits,
        profile_path: Path | None,
    ) -> None:
        super().__init__(name="supervisor", daemon=True)
        self._root = root
        self._database = database
        self._queue = queue
        self._schedules = schedules
        self._limits = limits
        self._profile_path = profile_path
        self._children: dict[str, BaseProcess] = {}
        self._kill_deadlines: dict[str, float] = {}
        self._next_memory_check_time = 0.0
        self._wake_event = threading.Event()
        self._stop_event = threading.Event()

    def run(self) -> None:
        while not self._stop_event.is_set():
            self._wake_event.clear()
            for step in (self._start_jobs, self._purge_deleted_jobs, self._enqueue_due_runs):
                try:
                    step()
                except Exception:  # it may be transient, such as a full disk
                    _logger.exception("The supervisor raised an error, and will retry.")
                    self._stop_event.wait(_ERROR_BACKOFF_SECONDS)
            self._wake_event.wait(_POLL_INTERVAL_SECONDS)

    def notify_change(self) -> None:
        """Process the queue now, without waiting for the poll interval."""
        self._wake_event.set()

    def close(self) -> None:
        """Stop the running jobs, and return them to the head of the queue."""
        self._stop_event.set()
        self.notify_change()
        self.join()
        self._database.update_rows("jobs", {"state": "running"}, state="queued")
        while self._monitor_processes():
            time.sleep(_POLL_INTERVAL_SECONDS / 2)

    def _enqueue_due_runs(self) -> None:
        self._schedules.enqueue_due_runs(time.time())

    def _start_jobs(self) -> None:
        free_slot_count = self._limits.running - self._monitor_processes()
        for _ in range(free_slot_count):
            job = self._queue.claim_next_job()
            if job is None:
                break
            self._children[job["id"]] = start_process(
                execute_job, self._root, job, self._limits, self._profile_path
            )

    def _monitor_processes(self) -> int:
        """Reap, stop and limit the jobs' processes, and return how many are alive."""
        active_jobs = self._database.execute_sql("SELECT id, state, pid FROM jobs WHERE active")
        alive_jobs = [job for job in active_jobs if not self._try_reap_process(job["id"])]
        should_check_memory = time.monotonic() > self._next_memory_check_time
        if should_check_memory:
            self._next_memory_check_time = time.monotonic() + _MEMORY_CHECK_INTERVAL_SECONDS
        for job in alive_jobs:
            if not job["pid"]:  # its process is still starting
                continue
            if job["state"] != "running":
                self._stop_process(job)
            elif should_check_memory:
                self._enforce_memory_limit(job)
        return len(alive_jobs)

    def _stop_process(self, job: DatabaseRow) -> None:
        """Send SIGTERM on the first call, and SIGKILL after the timeout."""
        if job["id"] not in self._kill_deadlines:
            self._kill_deadlines[job["id"]] = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
            _signal_process_group(job["pid"], signal.SIGTERM)
        elif time.monotonic() > self._kill_deadlines[job["id"]]:
            _signal_process_group(job["pid"], signal.SIGKILL)

    def _enforce_memory_limit(self, job: DatabaseRow) -> None:
        memory_bytes = _measure_process_tree_memory(job["pid"])
        if self._limits.exceeds_memory(memory_bytes):
            self._fail_job(job["id"], self._limits.format_memory_error("used", memory_bytes))
            _signal_process_group(job["pid"], signal.SIGKILL)

    def _try_reap_process(self, job_id: str) -> bool:
        """If a job's process has exited, record that and return True."""
        child = self._children.get(job_id)
        if child and child.is_alive():
            return False
        try:
            with create_job_lock(self._root, job_id).acquire(blocking=False):
                if child and child.pid:
                    _signal_process_group(child.pid, signal.SIGKILL)  # any orphaned workers
                self._record_exit(job_id, child.exitcode if child else None)
        except filelock.Timeout:  # a process of an earlier server holds the lock
            self._children.pop(job_id, None)
            return False
        self._children.pop(job_id, None)
        self._kill_deadlines.pop(job_id, None)
        return True

    def _record_exit(self, job_id: str, exit_code: int | None) -> None:
        with self._database.open_transaction():
            [job] = self._database.execute_sql("SELECT * FROM jobs WHERE id = ?", job_id)
            self._database.update_rows("jobs", {"id": job_id}, active=False, pid=None)
            self._schedules.prune_runs(job["schedule"])
            if job["state"] == "running":
                self._retry_or_fail_job(job, exit_code)

    def _retry_or_fail_job(self, job: DatabaseRow, exit_code: int | None) -> None:
        """Handle a process that exited without an outcome. It sets `error` for a ClusterError."""
        cause = job["error"] or _describe_exit(exit_code)
        _logger.warning("Job %s was interrupted. %s", job["id"], cause)
        penalty = job["setbacks"] + (_CLUSTER_ERROR_PENALTY if job["error"] else _CRASH_PENALTY)
        if penalty < MAX_RETRY_PENALTY:
            self._database.update_rows("jobs", {"id": job["id"]}, state="queued", setbacks=penalty)
        else:
            problem = "The job was interrupted repeatedly without completing a block."
            self._fail_job(job["id"], f"{problem} {cause}")

    def _fail_job(self, job_id: str, error: str) -> None:
        where = {"id": job_id, "state": "running"}
        self._database.update_rows("jobs", where, state="failed", error=error, finished=time.time())

    def _purge_deleted_jobs(self) -> None:
        deleted_sql = "SELECT * FROM jobs WHERE state = 'deleted' AND NOT active LIMIT 20"
        for job in self._database.execute_sql(deleted_sql):
            if job["owns_out"] and not self._is_result_in_use(job):
                remove_result(self._root, job)
            shutil.rmtree(self._root.get_job_directory(job["id"]), ignore_errors=True)
            self._database.execute_sql("DELETE FROM jobs WHERE number = ?", job["number"])

    def _is_result_in_use(self, job: DatabaseRow) -> bool:
        """Return True if another job writes to this job's `out`, or has yet to read it."""
        statement = (
            "SELECT 1 FROM uses JOIN jobs ON number = uses.job WHERE path = ? AND number != ? "
            f"AND (writes OR {IS_UNFINISHED_SQL}) AND (active OR state != 'deleted')"
        )
        return self._database.fetch_row(statement, job["out"], job["number"]) is not None


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return f"Its process died ({signal.strsignal(-exit_code)})."
    return "Its process died."


def _signal_process_group(pid: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal_number)


def _measure_process_tree_memory(pid: int) -> int:
    """Return the resident bytes of a process and its descendants."""
    total_bytes = 0
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            total_bytes += process.memory_info().rss
    return total_bytes
