"""The checks of `simlab doctor`."""

import os
import socket
from collections import Counter
from collections.abc import Iterator

from distributed.system import MEMORY_LIMIT
lazy import jax

from simlab.core.optional import EXTRAS, is_extra_installed
from simlab.core.threads import count_usable_cores
from simlab.engine.cluster.gpus import list_visible_gpus
from simlab.engine.cluster.worker_validation import get_software_versions
from simlab.engine.s3_store import get_checkpoint_directory
from simlab.jobs.profiles import ClusterProfile, Profile, SchedulerProfile, SlurmProfile

_WORKER_TIMEOUT_SECONDS = 5


def run_diagnostics(profile: Profile) -> Iterator[tuple[str, str]]:
    """Yield (topic, finding) pairs. An unusable cluster raises the error that a job would get."""
    versions = get_software_versions()
    yield "Versions", ", ".join(f"{name} {version}" for name, version in versions.items())
    yield "Extras", ", ".join(filter(is_extra_installed, EXTRAS)) or "none"
    cores = f"{count_usable_cores()} of {os.cpu_count()} cores"
    yield "Machine", f"{socket.gethostname()}, with {cores} and {MEMORY_LIMIT / 1e9:.0f} GB to use"
    yield "Checkpoints", f"beside each store; for s3://, in {get_checkpoint_directory()}"
    if isinstance(profile, SlurmProfile):
        yield "Slurm", profile.create_launcher(block_count=1).estimate_start_time()
    elif isinstance(profile, ClusterProfile):
        yield from _diagnose_cluster(profile)
    else:
        yield "Devices", _describe_devices()


def _describe_devices() -> str:
    if jax.default_backend() != "cpu":
        device_counts = Counter(device.device_kind for device in jax.devices())
        return ", ".join(f"{count} × {kind}" for kind, count in device_counts.items())
    if list_visible_gpus():
        return "the CPU. There is an NVIDIA GPU, which JAX does not use: install the cuda extra"
    return "the CPU"


def _diagnose_cluster(profile: ClusterProfile) -> Iterator[tuple[str, str]]:
    if isinstance(profile, SchedulerProfile):
        profile = profile.model_copy(update={"wait": min(profile.wait, _WORKER_TIMEOUT_SECONDS)})
    with profile.open_cluster(block_count=1) as cluster:
        address = cluster.client.scheduler.address
        security = "with TLS" if address.startswith("tls") else "without TLS: it is open to anyone"
        yield "Scheduler", f"responds at {address}, {security}"
        backend = cluster.validate_environment()["backend"]
        thread_counts = cluster.client.nthreads().values()
        workers = f"{len(thread_counts)} so far, with {sum(thread_counts)} threads"
        yield "Workers", f"{workers}, on the {backend.upper()}; their versions match"
