"""The file locks that give one process a store, an archive or a service's root."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simlab.core.errors import StoreError

_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextlib.contextmanager
def acquire_file_lock(lock: Any, busy_message: str) -> Iterator[None]:
    """Hold a `filelock.FileLock`, or raise StoreError. The OS frees it if the process dies."""
    try:
        held_lock = lock.acquire(blocking=False)
    except TimeoutError:
        raise StoreError(busy_message) from None
    except OSError as error:
        if error.errno in _UNSUPPORTED_ERRNOS:
            raise make_no_locks_error(Path(lock.lock_file).parent, error.strerror) from None
        raise
    with held_lock:
        yield


def make_no_locks_error(directory: Path, cause: object) -> StoreError:
    return StoreError(
        f"The file system of {directory} does not support file locks ({cause}). Write to another "
        "one, or have it mounted with locks: `flock` on Lustre, or a running lock daemon on NFS."
    )
