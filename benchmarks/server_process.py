"""A real `simlab serve` on loopback, for the benchmarks and tests that time it or kill it."""

import contextlib
import os
import re
import secrets
import sqlite3
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

from benchmarks.timing import SIMLAB_COMMAND

POLL_INTERVAL_SECONDS = 0.02


def wait_until(predicate: Callable[[], Any], timeout: float = 180) -> Any:
    """Poll `predicate` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            source = getattr(predicate, "__code__", predicate)
            raise TimeoutError(f"Timed out after {timeout} s waiting for {source}.")
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


class ServerProcess:
    """A server with its data in `directory`/root. It keeps its port when it is restarted."""

    def __init__(self, directory: Path, *flags: str) -> None:
        self.root = directory / "root"
        self._log_path = directory / "server.log"
        self._flags = flags
        self._token = secrets.token_hex()
        self._port = "0"
        self.start()
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{self._port}/api/",
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=60,
            trust_env=False,
        )

    def start(self) -> None:
        arguments = ["serve", "--root", str(self.root), "--port", self._port, *self._flags]
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [*SIMLAB_COMMAND, *arguments],
                env=os.environ | {"SIMLAB_TOKEN": self._token},
                stderr=log,
            )
        self._port = wait_until(self._read_port)

    def _read_port(self) -> str | None:
        """Return the port that the server has logged, or None if it is still starting."""
        if self._process.poll() is not None:
            raise RuntimeError(f"The server exited: {self._log_path.read_text()}")
        match = re.search(r"at http://127\.0\.0\.1:(\d+)/", self._log_path.read_text())
        return match[1] if match else None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.client.close()
        self._process.terminate()
        self._process.wait()

    def submit_job(self, job: dict[str, Any]) -> str:
        """Submit a job, and return its ID."""
        return self.client.post("jobs", json=job).raise_for_status().json()["id"]

    def get_job_status(self, job_id: str) -> dict[str, Any]:
        return self.client.get(f"jobs/{job_id}").raise_for_status().json()

    def wait_for_job(self, job_id: str) -> dict[str, Any]:
        """Wait until a job has finished, and return its status."""

        def get_final_status() -> dict[str, Any] | None:
            status = self.get_job_status(job_id)
            return status if status["finished"] else None

        return wait_until(get_final_status)

    def get_driver_pid(self) -> int | None:
        """Return the process ID of the running job's driver."""
        with contextlib.closing(sqlite3.connect(self.root / ".simlab/service.sqlite")) as database:
            return database.execute("SELECT max(pid) FROM jobs WHERE active").fetchone()[0]
