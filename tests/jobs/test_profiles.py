"""Validation of profiles, and their use in a dry run."""

import os
import subprocess

import pytest

import simlab
from simlab import InputError
from simlab.jobs import estimate, load_profile
from tests.support.paths import PROJECT_ROOT
from tests.support.processes import SIMLAB_COMMAND, format_job_arguments

JOB = {"kind": "intervals", "n": 600, "k": 64, "replicates": 3 * 10**6, "seed": 5}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (os.devnull, "It is empty"),
        ({"cluster": "slurn"}, "Did you mean 'slurm'"),
        ({"cluster": "slurm", "cpu": 4}, "Did you mean 'cpus'"),
        ({"cluster": "slurm", "memory": "8"}, "with its unit"),
        ({"cluster": "slurm", "wait": "soon"}, "must be a duration"),
        ({"cluster": "scheduler"}, "'address' is missing"),
        ({"address": "tls://127.0.0.1:1", "tls_cert": "absent.pem"}, "absent.pem for TLS"),
        ({"address": "tls://127.0.0.1:1", "tls_cert": __file__}, "in PEM format"),
    ],
)
def test_invalid_profile_is_rejected_with_the_cause(profile, message):
    with pytest.raises(InputError, match=message):
        simlab.run(JOB, profile=profile)


def test_dry_run_estimates_for_the_profile_and_writes_nothing(tmp_path):
    job = JOB | {"replicates": 10**10}
    profile_path = PROJECT_ROOT / "deploy/slurm/profile.toml"
    command = [*SIMLAB_COMMAND, *format_job_arguments(job), "--dry-run"]
    command += ["--profile", profile_path, "--out", "a.zarr"]
    stdout = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout
    assert f"Blocks  {estimate(job).blocks:,}\n" in stdout
    assert f" on {load_profile(profile_path).get_core_count()}\nMemory" in stdout
    assert not list(tmp_path.iterdir())
