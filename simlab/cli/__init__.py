"""The `simlab` command."""

import gc
import io
import os
import signal
import sys

lazy import platformdirs

from simlab.core.errors import SimlabError
lazy from simlab.cli.commands import app


def _enable_compilation_cache() -> None:
    """Let a second run skip compilation. Only the command does this: the library sets nothing."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("simlab"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _exit_immediately(signal_number: int, _frame: object) -> None:
    """Exit without cleanup: a store survives that, while a library may swallow an exception."""
    show_cursor = b"\x1b[?25h" if os.isatty(2) else b""
    os.write(2, show_cursor + b"\nInterrupted. With a store, the same command resumes the job.\n")
    os._exit(128 + signal_number)


def main() -> None:
    """Run the command line. A `SimlabError` prints one message, and exits with status 2."""
    # Imports create a million long-lived objects. Scanning them for garbage, during the imports
    # and again at exit, would cost more than half a second.
    gc.set_threshold(200_000)
    # A container's first process ignores SIGTERM unless it has a handler.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _exit_immediately)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _enable_compilation_cache()
        app()
    except (SimlabError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
