"""A pool of workers that a job starts for itself, and restarts when they die."""

import contextlib
import logging
import math
import secrets
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

import platformdirs
from distributed import Scheduler

from simlab.core.errors import ClusterError
from simlab.engine.cluster.dask_cluster import DaskCluster
from simlab.engine.cluster.nodes import start_embedded_scheduler

MAX_FAILED_STARTS = 3
_logger = logging.getLogger(__name__)


class WorkerLauncher(Protocol):
    """A backend that starts worker processes, such as Slurm."""

    description: str
    worker_count: int
    poll_interval_seconds: float
    """The minimum time between two calls of `filter_alive`."""

    def open_session(self, name: str, key_path: Path) -> contextlib.AbstractContextManager[None]:
        """Return a context that stops all workers, which read `key_path`, when it exits."""

    def start_worker(self, index: int, command: list[str], log_path: Path) -> Any:
        """Start worker `index` of `worker_count`, and return a handle for it."""

    def filter_alive(self, handles: Collection[Any]) -> Collection[Any]:
        """Return the handles of the workers that are running or pending."""

    def get_advice(self) -> str:
        """Return what to check when no worker has joined."""


@contextlib.contextmanager
def open_worker_pool(
    launcher: WorkerLauncher, host: str, worker_timeout: float, log_directory: Path | None = None
) -> Iterator[DaskCluster]:
    """Start a scheduler here, and its workers. Their logs are kept only after a ClusterError."""
    session_name = f"simlab-{secrets.token_hex(4)}"
    session_directory = (log_directory or platformdirs.user_log_path("simlab")) / session_name
    session_directory.mkdir(0o700, parents=True)
    key_path = session_directory / "key.pem"
    should_keep_logs = False
    try:
        with (
            start_embedded_scheduler(host) as client,
            contextlib.ExitStack() as session,
            _call_before_termination(session.close),
        ):
            session.enter_context(launcher.open_session(session_name, key_path))
            session.callback(key_path.unlink, missing_ok=True)
            key_path.write_text(client.security.tls_worker_cert + client.security.tls_worker_key)
            pool = _WorkerPool(launcher, client.cluster.scheduler, key_path)
            yield DaskCluster(
                client,
                launcher.description,
                worker_timeout,
                pool.restart_dead_workers,
                launcher.get_advice,
            )
    except ClusterError:
        should_keep_logs = any(session_directory.glob("*.log"))
        raise
    finally:
        if not should_keep_logs:
            shutil.rmtree(session_directory, ignore_errors=True)


@contextlib.contextmanager
def _call_before_termination(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` on SIGTERM or SIGINT, and then their handlers, which may exit at once.

    A child process cannot do it instead: Slurm kills a job's other processes when its first exits.
    """
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number, handler in handlers.items()
        if is_main_thread and handler not in (None, signal.SIG_IGN, signal.default_int_handler)
    }

    def handle_signal(number: int, _frame: FrameType | None) -> None:
        signal.signal(number, handlers[signal.Signals(number)])
        try:
            clean_up()
        finally:
            signal.raise_signal(number)

    for number in handlers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@dataclass
class _WorkerState:
    name: str = ""
    """Empty until the first start."""
    handle: Any = None
    has_joined: bool = False
    failed_starts: int = 0
    """The consecutive predecessors that exited before joining."""


class _WorkerPool:
    def __init__(self, launcher: WorkerLauncher, scheduler: Scheduler, key_path: Path) -> None:
        self._launcher = launcher
        self._scheduler = scheduler
        self._key_path = key_path
        self._workers = {index: _WorkerState() for index in range(launcher.worker_count)}
        self._start_count = 0
        self._next_poll_time = -math.inf

    def restart_dead_workers(self) -> None:
        """Start each worker that is neither connected nor alive. The first call starts all."""
        connected_names = set(self._scheduler.aliases)
        disconnected = {}
        for index, worker in self._workers.items():
            if worker.name in connected_names:
                worker.has_joined = True
            else:
                disconnected[index] = worker
        if not disconnected or time.monotonic() < self._next_poll_time:
            return
        handles = [worker.handle for worker in disconnected.values() if worker.handle]
        alive_handles = self._launcher.filter_alive(handles)
        for index, worker in disconnected.items():
            if worker.handle not in alive_handles:
                self._replace_worker(index, worker)
        self._next_poll_time = time.monotonic() + self._launcher.poll_interval_seconds

    def _replace_worker(self, index: int, dead_worker: _WorkerState) -> None:
        failed_to_start = dead_worker.name and not dead_worker.has_joined
        failed_starts = dead_worker.failed_starts + 1 if failed_to_start else 0
        if failed_starts == MAX_FAILED_STARTS:
            self._remove_worker(index, dead_worker)
            return
        if dead_worker.has_joined:
            _logger.warning("Worker %d has exited. Starting another.", index)
        self._start_count += 1
        worker = _WorkerState(f"worker-{self._start_count}", failed_starts=failed_starts)
        self._workers[index] = worker
        command = [sys.executable, "-P", "-m", "simlab", "worker", self._scheduler.address]
        command += ["--tls-cert", str(self._key_path), "--name", worker.name]
        log_path = self._get_log_path(worker)
        try:
            worker.handle = self._launcher.start_worker(index, command, log_path)
        except ClusterError as error:
            if self._start_count == 1:  # the profile is wrong, so a retry cannot succeed
                raise
            log_path.write_text(str(error))

    def _remove_worker(self, index: int, worker: _WorkerState) -> None:
        """Stop restarting a worker, and raise ClusterError if it was the last."""
        log_path = self._get_log_path(worker)
        log_text = log_path.read_text(errors="replace").strip() if log_path.exists() else ""
        if log_text:
            cause = f"{log_path} ends: {log_text.splitlines()[-1]}"
        else:
            cause = f"It wrote no log in {log_path.parent}, which its machine must share."
        message = f"Worker {index} exited {MAX_FAILED_STARTS} times before it joined. {cause}"
        del self._workers[index]
        if not self._workers:
            raise ClusterError(message)
        _logger.warning("%s Continuing without it.", message)

    def _get_log_path(self, worker: _WorkerState) -> Path:
        return self._key_path.with_name(f"{worker.name}.log")
