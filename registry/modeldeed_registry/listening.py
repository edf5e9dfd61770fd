"""Serving a WSGI application with granian."""

import functools
import gc
import logging
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from wsgiref.types import WSGIApplication

from granian import Granian
from granian.constants import Interfaces
from granian.log import LogLevels

from modeldeed_protocol.errors import BadInput

REQUEST_THREADS = 192
"""More than may wait to write, so that reads go on under any load of writes."""
SHUTDOWN_SECONDS = 5


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def free(cls, host: str, port: int) -> "Address":
        """Port 0 picks a free one."""
        # granian shares a port with whoever holds it, which would split requests between two servers.
        try:
            with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
                return cls(*trial.getsockname()[:2])
        except OSError as error:
            raise BadInput(
                f"cannot listen on {host}:{port} ({error.strerror})", "choose another --port or --host"
            ) from error

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"


def listen(address: Address, make_app: Callable[[], WSGIApplication], on_ready: Callable[[], None]) -> None:
    """Serve until interrupted. `make_app` runs in the worker process."""
    server = Granian(
        "modeldeed",
        address=address.host,
        port=address.port,
        interface=Interfaces.WSGI,
        blocking_threads=REQUEST_THREADS,
        websockets=False,
        log_level=LogLevels.error,
        workers_kill_timeout=SHUTDOWN_SECONDS,
    )
    threading.Thread(target=_announce, args=(address, on_ready), daemon=True).start()
    server.serve(target_loader=functools.partial(_in_worker, make_app), wrap_loader=False)


def _announce(address: Address, announce: Callable[[], None]) -> None:
    while True:
        try:
            socket.create_connection((address.host, address.port)).close()
        except OSError:
            time.sleep(0.02)
        else:
            return announce()


def _in_worker(make_app: Callable[[], WSGIApplication]) -> WSGIApplication:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(message)s")
    app = make_app()
    # All that start-up made lives for ever, and each collection would walk it again.
    gc.freeze()
    return app


def _exit_with_parent() -> None:
    """A worker that outlived its killed parent would keep the port, and keep signing."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
