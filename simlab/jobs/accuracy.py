"""The `accuracy` job."""

from dataclasses import dataclass

lazy import xarray as xr

from simlab.core.options import declare_seed
from simlab.core.plan import Plan
from simlab.descriptors.options import AccuracyOptions
from simlab.jobs.base import Job
lazy from simlab.descriptors import accuracy


@dataclass(frozen=True, kw_only=True)
class AccuracyJob(AccuracyOptions, Job):
    """Measure the true tail probabilities of a formula for log Ω, over N and K."""

    kind = "accuracy"
    seed: int | None = declare_seed()

    def build_plan(self, seed: int) -> Plan[xr.Dataset]:
        return accuracy.build_plan(AccuracyOptions.from_mapping(vars(self)), seed)
