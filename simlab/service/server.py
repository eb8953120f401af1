"""The process of `simlab serve`: its socket, its signals and its startup message."""

import gc
import ipaddress
import logging
import os
import signal
import socket
import sys
from pathlib import Path

lazy import uvicorn

from simlab.core.errors import InputError
from simlab.service.limits import ServiceLimits
from simlab.service.processes import start_fork_server
lazy from simlab.jobs.loading import load_profile
lazy from simlab.service.app import create_app
lazy from simlab.service.lifecycle import Service, open_service


def run_server(
    root: Path, host: str, port: int, limits: ServiceLimits, profile_path: Path | None
) -> None:
    """Serve requests until SIGINT or SIGTERM, and then stop the running jobs."""
    token = os.environ.pop("SIMLAB_TOKEN", "").strip()  # jobs and clusters must not inherit it
    if not (token.isascii() and token.isprintable()):
        raise InputError("SIMLAB_TOKEN is sent in an HTTP header, so it must be printable ASCII.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    with create_listener(host, port) as listener:
        if profile_path:
            profile_path = profile_path.expanduser().absolute()
            load_profile(profile_path)  # reports an invalid profile before any job runs
        start_fork_server()  # early, so that its imports run in parallel with this process's

        # uvicorn raises these signals again once it has stopped.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: sys.exit())
        with open_service(root, token, limits, profile_path) as service:
            config = uvicorn.Config(
                create_app(service), log_level="warning", timeout_graceful_shutdown=5
            )
            _print_startup_message(service, listener, is_token_generated=not token)
            gc.freeze()
            gc.set_threshold(2000)  # the command line's rare, long collections would add latency
            uvicorn.Server(config).run([listener])


def create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _print_startup_message(
    service: Service, listener: socket.socket, is_token_generated: bool
) -> None:
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
    if is_token_generated and sys.stderr.isatty():  # a log file must not hold the token
        url += f"#token={service.token}"
    lines = [f"Serving {service.root.path} at {url}"]
    if is_token_generated:
        lines.append(f"The token is in {service.root.token_path}")
    if not ipaddress.ip_address(address).is_loopback:
        lines.append("This is plain HTTP. Expose it to others only through a TLS proxy.")
    print("\n".join(lines), file=sys.stderr, flush=True)
