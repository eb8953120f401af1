"""The components of one service, and their startup and shutdown."""

import contextlib
import hashlib
import hmac
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from simlab.core.locking import acquire_file_lock
from simlab.service.database import ServiceDatabase
from simlab.service.job_queue import JobQueue
from simlab.service.job_validation import JobValidator
from simlab.service.limits import ServiceLimits
from simlab.service.root import ServiceRoot
from simlab.service.schedules import ScheduleManager
from simlab.service.supervisor import Supervisor
from simlab.service.uploads import UploadStorage


@dataclass(frozen=True)
class Service:
    """The components that the API's routes use."""

    root: ServiceRoot
    token: str
    limits: ServiceLimits
    queue: JobQueue
    schedules: ScheduleManager
    supervisor: Supervisor
    validator: JobValidator
    uploads: UploadStorage

    def compute_download_key(self, job_id: str) -> str:
        """Return the key that authorizes only this job's downloads, for links in a browser."""
        return hmac.new(os.fsencode(self.token), job_id.encode(), hashlib.sha256).hexdigest()[:32]


@contextlib.contextmanager
def open_service(
    directory: Path, token: str | None, limits: ServiceLimits, profile_path: Path | None = None
) -> Iterator[Service]:
    """Lock the root `directory` for this server, and run its queue until the block exits."""
    root = ServiceRoot(Path(os.path.realpath(directory.expanduser())))
    root.state_directory.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        busy_message = f"Another server is using {root.path}. Stop it, or give another --root."
        lock = filelock.FileLock(root.state_directory / "lock")
        stack.enter_context(acquire_file_lock(lock, busy_message))
        database = stack.enter_context(contextlib.closing(ServiceDatabase(root)))
        queue = JobQueue(database, limits.queued)
        schedules = ScheduleManager(database, queue)
        validator = stack.enter_context(contextlib.closing(JobValidator(root, limits, queue)))
        uploads = UploadStorage(root, limits)
        supervisor = Supervisor(root, database, queue, schedules, limits, profile_path)
        supervisor.start()
        stack.callback(supervisor.close)
        token = token or _read_or_create_token(root.token_path)
        yield Service(root, token, limits, queue, schedules, supervisor, validator, uploads)


def _read_or_create_token(path: Path) -> str:
    """Return a token that persists across restarts, so that clients and links keep working."""
    path.touch(0o600)
    token = path.read_text().strip()
    if not token:
        token = secrets.token_urlsafe(32)
        path.write_text(token)
    return token
