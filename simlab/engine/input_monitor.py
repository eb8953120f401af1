"""Detection of input files that change while their job runs."""

import copy
import time
from collections.abc import Collection
from pathlib import Path

from simlab.core.errors import SimlabError
from simlab.engine.job import RunnableJob

type _FileStatus = tuple[int, int, int, int]
"""A file's status change time and modification time in nanoseconds, its size and its inode."""

_MAX_TIME_FRACTION = 0.02


class InputMonitor:
    """A job's input checksums. A file whose status changes has its content compared again."""

    def __init__(self, job: RunnableJob) -> None:
        self._job = job
        start_time = time.time_ns()
        self.checksums = job.compute_checksums()
        self._statuses: dict[str, dict[Path, _FileStatus]] = {}
        self._next_check_time = 0.0
        can_grow = job.get_lineage() is not None
        for path in self.checksums:
            if can_grow and Path(path).is_dir():
                continue  # an archive, whose reader verifies each chunk against its manifest
            # A file that was written while the checksums were computed has no trusted status.
            self._statuses[path] = {
                file: status
                for file, status in _read_statuses(path).items()
                if status[0] < start_time
            }

    def is_check_due(self) -> bool:
        """Return False while another check would take a noticeable fraction of the run time."""
        return time.monotonic() >= self._next_check_time

    def find_changed_input(self, paths: Collection[str]) -> str | None:
        """Return one of the inputs `paths` that no longer has its checksum, if there is one."""
        start_time = time.monotonic()
        statuses = {path: _read_statuses(path) for path in paths if path in self._statuses}
        self._next_check_time = start_time + (time.monotonic() - start_time) / _MAX_TIME_FRACTION
        touched = [path for path, status in statuses.items() if status != self._statuses[path]]
        if not touched:
            return None
        try:
            checksums = copy.replace(self._job).compute_checksums()  # a job caches what it opened
        except SimlabError:
            return touched[0]
        changed = next(
            (path for path in touched if checksums.get(path) != self.checksums[path]), None
        )
        if changed is None:
            self._statuses |= statuses
        return changed


def _read_statuses(path: str) -> dict[Path, _FileStatus]:
    """Return the status of a file, or of each file in a directory. Missing files are omitted."""
    statuses = {}
    files = filter(Path.is_file, Path(path).rglob("*")) if Path(path).is_dir() else [Path(path)]
    for file in files:
        try:
            status = file.stat()
        except OSError:
            continue
        statuses[file] = status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
    return statuses
