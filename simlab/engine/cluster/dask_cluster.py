"""The executor for a Dask cluster: it waits for workers, validates them and gathers results."""

import asyncio
import contextlib
import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import distributed
from distributed import Client, KilledWorker
from distributed.protocol.pickle import dumps

from simlab.core.errors import ClusterError
from simlab.core.plan import Arrays, Plan, Task
from simlab.engine.cluster.worker_validation import (
    InputFilesPlugin,
    check_environment,
    check_input_files,
    get_software_versions,
    get_worker_environment,
    run_block,
)
from simlab.engine.executors import Executor
from simlab.engine.identity import get_package_versions

THREAD_COUNT_CACHE_SECONDS = 0.5
_STARTUP_POLL_SECONDS = 0.1
_NO_WORKER_WARNING_SECONDS = 10
_RESUME_ADVICE = "run the same command again: blocks finished in a store are kept."
_logger = logging.getLogger(__name__)


@dataclass
class DaskCluster:
    """A client's cluster, as one job uses it."""

    client: Client
    description: str = "the Dask cluster"
    worker_timeout: float = 120
    """The seconds without any worker after which the job fails."""
    restart_dead_workers: Callable[[], None] = lambda: None
    """Called periodically during the job."""
    get_advice: Callable[[], str] = lambda: "Start one with `simlab worker`."
    """Returns what to check when no worker is connected."""
    is_embedded: bool = False
    """Whether the workers are in this process, and so share its files."""
    _thread_count: int = field(default=0, init=False)
    _last_poll_time: float = field(default=-math.inf, init=False)
    _no_workers_since: float | None = field(default=None, init=False)
    _has_warned: bool = field(default=False, init=False)

    @contextlib.contextmanager
    def open_executor(self, plan: Plan) -> Iterator[Executor]:
        """Validate the scheduler and the workers, and yield an executor for `plan`."""
        environment = self.validate_environment()
        event_loop = self.client.loop.asyncio_loop  # type: ignore[union-attr]
        with self._register_input_files(plan) as plugin_name:
            shared_arguments: dict[str, Any] = {
                "expected_environment": environment,
                "plugin_name": plugin_name,
                "block_count": plan.block_count,
            }

            def submit_tasks(tasks: list[Task]) -> list[Future[Arrays]]:
                pickled = [dumps(task) for task in tasks]
                with _translate_dask_errors():
                    futures = self.client.map(run_block, pickled, pure=False, **shared_arguments)
                return [
                    asyncio.run_coroutine_threadsafe(self._gather_result(future), event_loop)
                    for future in futures
                ]

            recorded = {key: environment[key] for key in (*get_package_versions(), "backend")}
            yield Executor(self.description, recorded, submit_tasks, self.count_threads)

    def validate_environment(self) -> dict[str, str]:
        """Wait for a worker, check all nodes against the driver, and return their environment."""
        try:
            scheduler_versions = self.client.run_on_scheduler(get_software_versions)
        except Exception as error:
            raise _build_installation_error("scheduler", error) from None
        check_environment("the scheduler", scheduler_versions, get_software_versions())
        environments = self._wait_for_worker_environments()
        # The driver's backend may differ, so the first worker's is the reference.
        expected = next(iter(environments.values())) | get_software_versions()
        for address, environment in environments.items():
            check_environment(f"the worker {address}", environment, expected)
        return expected

    def count_threads(self) -> int:
        """Return the threads of all workers, and raise ClusterError after `worker_timeout`.

        The count is cached briefly, since a request for each block would cost more than the block.
        """
        now = time.monotonic()
        if self._thread_count and now < self._last_poll_time + THREAD_COUNT_CACHE_SECONDS:
            return self._thread_count
        self.restart_dead_workers()
        with _translate_dask_errors():
            if self.client.status != "running":
                raise OSError("the connection has closed")
            self._thread_count = sum(self.client.nthreads().values())
        self._last_poll_time = now
        if self._thread_count:
            self._no_workers_since, self._has_warned = None, False
        else:
            self._no_workers_since = self._no_workers_since or now
            self._check_worker_timeout(now - self._no_workers_since)
        return self._thread_count

    def _check_worker_timeout(self, elapsed_seconds: float) -> None:
        timeout = self.worker_timeout
        if elapsed_seconds > timeout:
            raise ClusterError(
                f"No worker has joined {self.description} in {timeout:g} s. {self.get_advice()} "
                f"Then {_RESUME_ADVICE}"
            )
        if elapsed_seconds > _NO_WORKER_WARNING_SECONDS and not self._has_warned:
            _logger.warning("Waiting up to %g s for a worker. %s", timeout, self.get_advice())
            self._has_warned = True

    def _wait_for_worker_environments(self) -> dict[str, dict[str, str]]:
        while True:
            has_workers = self.count_threads() > 0
            if has_workers and (environments := self._call_on_workers(get_worker_environment)):
                return environments
            time.sleep(_STARTUP_POLL_SECONDS)

    def _call_on_workers(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Return each worker's result by address, omitting workers that die during the call."""
        with _translate_dask_errors():
            responses = self.client.run(function, *arguments, on_error="return")
        results = {}
        for address, response in responses.items():
            if isinstance(response, ClusterError):
                raise response
            if isinstance(response, OSError):
                continue
            if isinstance(response, Exception):
                raise _build_installation_error(f"worker {address}", response)
            results[address] = response
        return results

    @contextlib.contextmanager
    def _register_input_files(self, plan: Plan) -> Iterator[str | None]:
        """Yield the name of a plugin that lists the inputs on every present and future worker."""
        if self.is_embedded or not plan.input_paths:
            yield None
            return
        plugin_name = f"simlab-inputs-{uuid.uuid4()}"
        try:
            with contextlib.suppress(OSError):  # from a worker that dies; the others have it
                self.client.register_plugin(InputFilesPlugin(plan.input_paths), plugin_name)
            self._call_on_workers(check_input_files, plugin_name)
            yield plugin_name
        finally:
            with contextlib.suppress(Exception):  # this must not mask the job's own error
                self.client.unregister_worker_plugin(plugin_name)

    async def _gather_result(self, future: distributed.Future) -> Arrays:
        """Fetch one result on the client's event loop, so that a lost one delays no other."""
        try:
            return await self.client.gather(future, asynchronous=True)
        except Exception as error:
            if future.status == "error" and not isinstance(error, KilledWorker):
                raise  # the block itself raised it
            with _translate_dask_errors():
                raise
        finally:
            future.release()


@contextlib.contextmanager
def _translate_dask_errors() -> Iterator[None]:
    try:
        yield
    except KilledWorker:
        raise ClusterError(
            "Several workers died in turn while assigned the same block, most likely for lack of "
            f"memory. Give them more, or fewer threads, and {_RESUME_ADVICE}"
        ) from None
    except Exception as error:  # a closing client raises many types
        raise ClusterError(
            f"The connection to the scheduler is lost ({error}). Restart it, and {_RESUME_ADVICE}"
        ) from None


def _build_installation_error(node_name: str, error: BaseException) -> ClusterError:
    return ClusterError(
        f"The {node_name} cannot run simlab ({error}). Install the same version on the scheduler "
        "and on every worker."
    )
