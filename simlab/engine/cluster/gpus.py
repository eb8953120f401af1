"""A launcher of one worker process for each GPU of this machine."""

import contextlib
import itertools
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from simlab.core.errors import ClusterError
from simlab.engine.executors import choose_threads_per_gpu

GPU_PLATFORMS = "cuda,cpu"
"""A GPU worker's JAX_PLATFORMS. It would otherwise inherit the driver's, which is "cpu"."""
_DEVICE_PATTERN = re.compile(r"\d+|(GPU|MIG)-.+")


def list_visible_gpus() -> list[str]:
    """Return GPU identifiers for CUDA_VISIBLE_DEVICES. Asking JAX would allocate their memory."""
    listing = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listing is None:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        try:
            listing = subprocess.run(query, capture_output=True, text=True, check=True).stdout
        except OSError, subprocess.CalledProcessError:
            return []
    # Like CUDA, stop at the first invalid entry, such as -1 or Slurm's NoDevFiles.
    return list(itertools.takewhile(_DEVICE_PATTERN.fullmatch, listing.replace(",", " ").split()))


class GpuLauncher:
    """A `WorkerLauncher` whose workers each use one GPU, and run several blocks in threads."""

    poll_interval_seconds = 0.0

    def __init__(self, device_indices: Sequence[int] | None, thread_count: int | None) -> None:
        visible = list_visible_gpus()
        highest_index = max(device_indices or [0])
        if highest_index >= len(visible):
            raise ClusterError(
                f"This machine has {len(visible)} visible NVIDIA GPUs, so there is no GPU "
                f"{highest_index}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
            )
        self._devices = [visible[index] for index in device_indices] if device_indices else visible
        self._thread_count = thread_count or choose_threads_per_gpu(len(self._devices))
        self._processes: list[subprocess.Popen] = []
        self.worker_count = len(self._devices)
        self.description = "1 GPU" if self.worker_count == 1 else f"{self.worker_count} GPUs"

    @contextlib.contextmanager
    def open_session(self, name: str, key_path: Path) -> Iterator[None]:
        try:
            yield  # if the driver is killed, the workers exit with its scheduler
        finally:
            for process in self._processes:
                process.kill()
                process.wait()

    def start_worker(self, index: int, command: list[str], log_path: Path) -> subprocess.Popen:
        environment = {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # a driver in Python may hold GPU memory
            **os.environ,
            "CUDA_VISIBLE_DEVICES": self._devices[index],
            "JAX_PLATFORMS": GPU_PLATFORMS,
        }
        command = [*command, "--gpu", "--threads", str(self._thread_count)]
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file
            )
        self._processes.append(process)
        return process

    def filter_alive(self, handles: Collection[subprocess.Popen]) -> list[subprocess.Popen]:
        return [process for process in handles if process.poll() is None]

    def get_advice(self) -> str:
        return "`nvidia-smi` shows whether the GPUs respond."
