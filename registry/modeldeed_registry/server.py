"""Serving the registry with granian."""

import functools
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from flask import Flask
from granian import Granian
from granian.constants import Interfaces
from granian.log import LogLevels

from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import BadInput
from modeldeed_registry.app import create_app
from modeldeed_registry.log import Log

REQUEST_THREADS = 8
SHUTDOWN_SECONDS = 5


def serve(
    folder: Path,
    *,
    host: str,
    port: int,
    origin: str | None,
    arbiters: Collection[Key],
    on_ready: Callable[[str, LogKey], None],
) -> None:
    """Serve until interrupted. Port 0 picks a free one."""
    address, port = _free_address(host, port)
    log = Log(folder, origin)
    log.store.close()
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    server = Granian(
        "modeldeed",
        address=address,
        port=port,
        interface=Interfaces.WSGI,
        blocking_threads=REQUEST_THREADS,
        websockets=False,
        log_level=LogLevels.error,
        workers_kill_timeout=SHUTDOWN_SECONDS,
    )
    threading.Thread(target=_announce, args=(address, port, lambda: on_ready(url, log.key)), daemon=True).start()
    server.serve(target_loader=functools.partial(_worker_app, folder, tuple(arbiters)), wrap_loader=False)


def _free_address(host: str, port: int) -> tuple[str, int]:
    # granian shares a port with whoever holds it, which would split requests between two registries.
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            address, port, *_ = trial.getsockname()
    except OSError as error:
        raise BadInput(
            f"cannot listen on {host}:{port} ({error.strerror})", "choose another --port or --host"
        ) from error
    return address, port


def _announce(address: str, port: int, announce: Callable[[], None]) -> None:
    while True:
        try:
            socket.create_connection((address, port)).close()
        except OSError:
            time.sleep(0.02)
        else:
            return announce()


def _worker_app(folder: Path, arbiters: Collection[Key]) -> Flask:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    return create_app(Log(folder), arbiters)


def _exit_with_parent() -> None:
    """A worker that outlived a killed `serve` would keep the port, and keep signing."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
