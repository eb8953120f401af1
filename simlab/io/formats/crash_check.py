"""A trial run of a native parser, which a corrupt file can crash or send into an infinite loop."""

import faulthandler
import os
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from simlab.core.errors import InputError

BASE_TIMEOUT_SECONDS = 30.0
_MIN_BYTES_PER_SECOND = 10**6


def check_parser_survives(path: Path, format_name: str, parse: Callable[[Path], object]) -> None:
    """Raise InputError if `parse(path)` crashes, times out or exhausts memory in a child process.

    Other exceptions are left to the caller's own call. A fork needs no imports, and inherits the
    service's confinement. On Windows, which has none, nothing is checked.
    """
    if not hasattr(os, "fork"):
        return
    timeout = BASE_TIMEOUT_SECONDS + path.stat().st_size / _MIN_BYTES_PER_SECOND
    # Python and JAX warn of other threads' locks. The child uses no JAX, and has a timeout.
    with warnings.catch_warnings(action="ignore"):
        process_id = os.fork()
        if process_id == 0:
            _parse_and_exit(path, parse, timeout)
    _, wait_status = os.waitpid(process_id, 0)
    if exit_code := os.waitstatus_to_exitcode(wait_status):
        cause = "timed out" if exit_code == -signal.SIGALRM else "crashed or ran out of memory"
        raise InputError(
            f"Cannot read {path} as {format_name}: its parser {cause}. The file is probably "
            "corrupt. Copy it again, or export it as EDF."
        )


def _parse_and_exit(path: Path, parse: Callable[[Path], object], timeout: float) -> NoReturn:
    exit_code = 0
    try:
        faulthandler.disable()
        null_descriptor, _ = os.pipe()  # a write to its read end fails silently
        for descriptor in (1, 2):  # the parser's own messages, on stdout and stderr
            os.dup2(null_descriptor, descriptor)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, timeout)
        parse(path)
    except MemoryError:
        exit_code = 1
    finally:
        os._exit(exit_code)
