"""Schedulers, workers and drivers as real processes, on loopback."""

import contextlib
import os
import socket
import sqlite3
import subprocess
import sys

from distributed import Security

from tests.support.paths import PROJECT_ROOT

SIMLAB_COMMAND = [sys.executable, "-m", "simlab"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_tls_key(path):
    security = Security.temporary()
    path.write_text(security.tls_client_cert + security.tls_client_key)
    return path


def build_python_path(*leading_paths):
    """Return a PYTHONPATH with which a worker can import the tests' jobs."""
    paths = [*leading_paths, PROJECT_ROOT, os.environ.get("PYTHONPATH")]
    return os.pathsep.join(str(path) for path in paths if path)


def format_job_arguments(job):
    """Return the command-line arguments for a job, which is given as a dict."""
    return [job["kind"], *(f"--{key}={value}" for key, value in job.items() if key != "kind")]


def count_finished_blocks(partial_directory):
    with contextlib.suppress(sqlite3.Error):
        uri = f"file:{partial_directory}/blocks.sqlite?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            return database.execute("SELECT count(*) FROM done").fetchone()[0]
    return 0


@contextlib.contextmanager
def spawn_process(*command, **options):
    """Yield a subprocess, which is killed when the block exits."""
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class LoopbackCluster:
    """A scheduler's address and TLS key, and a profile file that refers to them."""

    def __init__(self, directory):
        self.port = find_free_port()
        self.address = f"tls://127.0.0.1:{self.port}"
        self.key_path = write_tls_key(directory / "cluster.pem")
        self.profile_path = directory / "cluster.toml"
        self.profile_path.write_text(f'address = "{self.address}"\ntls_cert = "cluster.pem"\n')

    def spawn_scheduler(self):
        flags = "--port", self.port, "--tls-cert", self.key_path
        return spawn_process(*SIMLAB_COMMAND, "scheduler", *flags)

    def spawn_worker(self, *wrapper_command, import_paths=()):
        flags = self.address, "--tls-cert", self.key_path, "--threads", 1
        environment = os.environ | {"PYTHONPATH": build_python_path(*import_paths)}
        return spawn_process(*wrapper_command, *SIMLAB_COMMAND, "worker", *flags, env=environment)
