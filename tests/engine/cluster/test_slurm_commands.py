"""The Slurm launcher against scripts that stand for Slurm's commands."""

import os
import signal
import subprocess
import sys

import pytest

from benchmarks.server_process import wait_until
from simlab.jobs import load_profile
from tests.support.processes import spawn_process

# The job is in a hidden partition of the cluster "far", and any default filter excludes it.
REQUIRE_VISIBLE_JOB = """
env | grep -Eq '^(SQUEUE|SCANCEL)_' && exit
case "$*" in *--clusters=far*) ;; *) exit;; esac
"""
SCRIPTS = {
    "sbatch": 'cat > /dev/null; touch "$STATE/job"; echo "7;far"',
    "squeue": REQUIRE_VISIBLE_JOB + 'case "$*" in *--all*) printf "CLUSTER: far\\n7\\n";; esac',
    "scancel": REQUIRE_VISIBLE_JOB + 'sleep 0.1; rm "$STATE/job"',
}
DRIVER = """
import sys, time
from simlab.jobs import load_profile

profile = load_profile({"cluster": "slurm", "host": "127.0.0.1", "logs": sys.argv[1]})
with profile.open_cluster(1) as cluster:
    cluster.restart_dead_workers()
    print("submitted", flush=True)
    time.sleep(120)
"""


@pytest.fixture
def job_path(tmp_path, monkeypatch):
    """A file that exists while the job is queued."""
    for name, script in SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("STATE", str(tmp_path))
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    monkeypatch.setenv("SCANCEL_PARTITION", "other")
    return tmp_path / "job"


def test_job_that_plain_squeue_hides_is_alive_and_is_cancelled(job_path, tmp_path):
    launcher = load_profile({"cluster": "slurm"}).create_launcher(1)
    with launcher.open_session("simlab-test", tmp_path / "key.pem"):
        handle = launcher.start_worker(0, ["true"], tmp_path / "log")
        assert list(launcher.filter_alive([handle])) == [handle]
    assert not job_path.exists()


@pytest.mark.system
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_stopped_driver_leaves_no_job_and_no_key(job_path, tmp_path, signal_number):
    with spawn_process(
        sys.executable, "-c", DRIVER, tmp_path / "logs", stdout=subprocess.PIPE
    ) as driver:
        assert driver.stdout.readline() == "submitted\n"
        [key_path] = tmp_path.rglob("key.pem")
        driver.send_signal(signal_number)
        assert driver.wait() == -signal_number
    if signal_number == signal.SIGKILL:  # Slurm sends SIGTERM first, and spares no child after it
        wait_until(lambda: not job_path.exists())
    assert not job_path.exists()
    assert not key_path.exists()
