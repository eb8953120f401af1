"""Confinement of a job's process to the service's root directory.

Paths come from a job's keys, but also from its files: a participants table, a BrainVision header,
a symbolic link. So an audit hook checks each path as Python opens it. The policy fails closed:
simlab's modules are confined unless `confine_process` references them as module objects, so a
module that is added, moved or renamed gains no access.
"""

import contextlib
import contextvars
import os
import sys
import traceback
import zoneinfo
from collections.abc import Collection, Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from simlab.core.errors import InputError
from simlab.core.package import PACKAGE_DIRECTORY
from simlab.service.root import ServiceRoot
lazy from simlab.core.threads import count_usable_cores
lazy from simlab.engine.cluster import gpus, slurm, worker_pool
lazy from simlab.engine.cluster.worker_validation import get_software_versions

_PATH_ARGUMENT_COUNTS = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir", "sqlite3.connect"), 1),
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), 1),
    **dict.fromkeys(("os.link", "os.rename", "os.symlink"), 2),
}
_PROCESS_AND_NETWORK_EVENTS = frozenset(
    ("os.exec", "os.posix_spawn", "os.system", "socket.connect", "subprocess.Popen")
)
# These inspect the machine, the installation or the cluster, and never receive a job's paths.
_TRUSTED_LIBRARY_PREFIXES = (
    *("ctypes.", "importlib.", "linecache.", "multiprocessing.", "platform.", "tempfile."),
    *("importlib_metadata.", "joblib.", "psutil.", "threadpoolctl."),
    *("jax.", "jaxlib.", "jax_plugins.", "matplotlib.", "mne.utils.config."),
    *("dask.", "dask_jobqueue.", "distributed.", "tornado."),
)
_PACKAGE_DATA_SUFFIXES = (".css", ".html", ".js", ".json", ".npz")
_allowed_directory = contextvars.ContextVar[Path | None]("allowed_directory", default=None)


def confine_process(root: ServiceRoot) -> None:
    """Deny files outside `root`, connections and subprocesses until this process exits."""
    # The allowlist. These launch workers for the operator's profile, and receive no job's paths.
    trusted_modules = (gpus, slurm, worker_pool)
    # These cache what they read outside the root. Their modules also run blocks, so stay confined.
    count_usable_cores()
    get_software_versions()

    def check_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PATH_ARGUMENT_COUNTS:
            for path in arguments[: _PATH_ARGUMENT_COUNTS[event]]:
                if isinstance(path, str | bytes | os.PathLike):
                    check_path(os.fsdecode(path), sys._getframe(1))
        elif event in _PROCESS_AND_NETWORK_EVENTS and not _is_trusted(
            sys._getframe(1), trusted_modules
        ):
            raise InputError("A job on the service cannot open a connection or run a command.")

    def check_path(path: str, caller: FrameType) -> None:
        try:
            root.resolve_path(Path(path).absolute())
        except InputError:
            if not (_is_exempt_path(path) or _is_trusted(caller, trusted_modules)):
                raise

    os.chdir(root.path)
    sys.addaudithook(check_event)


@contextlib.contextmanager
def allow_directory(directory: Path) -> Iterator[None]:
    """Let the calling thread access `directory` too, through any module, within the block."""
    with _allowed_directory.set(directory):
        yield


def _is_exempt_path(path: str) -> bool:
    """Return True for package data, time zones, in-memory databases and `allow_directory`."""
    if path == ":memory:":
        return True
    directories: list[str | Path] = [*zoneinfo.TZPATH]
    if path.endswith(_PACKAGE_DATA_SUFFIXES):
        directories.append(PACKAGE_DIRECTORY)
    if allowed_directory := _allowed_directory.get():
        directories.append(allowed_directory)
    real_path = Path(os.path.realpath(path))
    return any(real_path.is_relative_to(os.path.realpath(parent)) for parent in directories)


def _is_trusted(caller: FrameType, trusted_modules: Collection[ModuleType]) -> bool:
    """Return True if trusted code is nearer on the stack than simlab's.

    So a library may read its own files on import, while a simlab module's top level stays confined.
    """
    for frame, _ in traceback.walk_stack(caller):
        namespace = frame.f_globals
        dotted_name = f"{namespace.get('__name__')}."
        if dotted_name.startswith(_TRUSTED_LIBRARY_PREFIXES):
            return True
        if dotted_name.startswith(f"{PACKAGE_DIRECTORY.name}."):
            return any(namespace is vars(module) for module in trusted_modules)
    return False
