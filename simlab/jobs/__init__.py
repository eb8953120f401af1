"""Jobs: an analysis with its inputs, as a dict, a TOML file or flags, for the engine to run."""

lazy from simlab.jobs.estimates import estimate
lazy from simlab.jobs.loading import load_job, load_profile
lazy from simlab.jobs.running import run

__all__ = ["estimate", "load_job", "load_profile", "run"]
