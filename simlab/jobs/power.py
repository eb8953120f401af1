"""The `power` job."""

from dataclasses import dataclass

lazy import xarray as xr

from simlab.core.options import declare_seed
from simlab.core.plan import Plan
from simlab.fratio.options import PowerOptions
from simlab.jobs.base import Job
lazy from simlab.fratio.simulation import power


@dataclass(frozen=True, kw_only=True)
class PowerJob(PowerOptions, Job):
    """Simulate the power of the F-ratio tests and of the classical test."""

    kind = "power"
    method_version = 2
    seed: int | None = declare_seed()

    def build_plan(self, seed: int) -> Plan[xr.Dataset]:
        return power.build_plan(PowerOptions.from_mapping(vars(self)), seed)
