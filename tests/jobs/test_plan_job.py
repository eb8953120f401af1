"""The `plan` job, against the Python function."""

import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import simlab
from simlab.descriptors import plan
from simlab.jobs import load_job
from simlab.report.kinds.plan.summary import format_summary_sections
from tests.support.paths import PROJECT_ROOT

MATRIX = np.array([[2, 0.5, -0.25], [0.5, 1, 0.125], [-0.25, 0.125, 1.5]])


@pytest.mark.parametrize("workers", [1, 2])
def test_the_job_equals_the_function(workers, tmp_path):
    expected = plan(8, rho=0.1, replicates=4000, rng=3)
    job = {"kind": "plan", "k": 8, "rho": 0.1, "replicates": 4000, "seed": 3}
    simlab.run(job, tmp_path / "plan.zarr", workers=workers)
    stored = xr.open_zarr(tmp_path / "plan.zarr", consolidated=False).load()
    xr.testing.assert_equal(stored, expected)
    assert format_summary_sections(stored) == format_summary_sections(expected)


def test_the_job_takes_a_list_or_a_file(tmp_path):
    expected = plan(covariance=MATRIX, n=20, replicates=200, rng=1)
    np.save(tmp_path / "c.npy", MATRIX)
    job = {"kind": "plan", "n": 20, "replicates": 200, "seed": 1}
    for covariance in MATRIX.tolist(), str(tmp_path / "c.npy"):
        result = simlab.run(job | {"covariance": covariance})
        xr.testing.assert_equal(result, expected)
    assert list(json.loads(result.attrs["inputs"])) == [covariance]


def test_the_example_job_loads():
    assert load_job(PROJECT_ROOT / "jobs" / "plan.toml").kind == "plan"


@pytest.mark.slow
def test_importing_the_job_loads_neither_jax_nor_xarray():
    code = "import sys, simlab.jobs.plan; assert not {'jax', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
