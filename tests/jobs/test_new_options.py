from dataclasses import dataclass

import pytest
import xarray as xr

import simlab
from simlab.core.options import declare_option
from simlab.jobs.intervals import IntervalsJob


@dataclass(frozen=True, kw_only=True)
class LaterIntervalsJob(IntervalsJob):
    """The job as a later release might declare it."""

    taper: float = declare_option(0.0, help="An option that the stored job lacks.")


def test_a_result_older_than_an_option_counts_as_made_with_its_default(tmp_path):
    out = tmp_path / "result.zarr"
    stored = simlab.run(IntervalsJob(n=60, k=8), out)
    xr.testing.assert_identical(simlab.run(LaterIntervalsJob(n=60, k=8), out), stored)
    with pytest.raises(simlab.StoreError, match=r"taper was null and is now 0\.5"):
        simlab.run(LaterIntervalsJob(n=60, k=8, taper=0.5), out)
