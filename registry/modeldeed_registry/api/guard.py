"""Holding each address to its share, before any of its request is read."""

import threading
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any
from weakref import WeakValueDictionary
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import get_content_length

from modeldeed_protocol.wire import MAX_BATCH_BYTES
from modeldeed_registry.api import problems
from modeldeed_registry.api.operations import SENDER
from modeldeed_registry.errors import Busy, Overloaded, Throttled
from modeldeed_registry.limits import Limits, Rate, effort

MAX_OPEN_REQUESTS = 64
"""Of one address."""
MAX_READS = 2
"""The rest of an address's reads wait, and leave the database's connections to others."""
MAX_LARGE_REQUESTS = 4
"""Those that can hold a ciphertext in memory. One address may have half of them."""
SECONDS_PER_REQUEST = 0.002
"""A request that takes more of the processor counts as more than one."""
BYTES_PER_REQUEST = 2**16
"""So does one whose answer is over a mebibyte."""

_EVERYONE = ""
_QUERIES = ("/v1/docket", "/v1/enclosure")


class Guard:
    def __init__(self, app: WSGIApplication, limits: Limits) -> None:
        self._app, self._rate = app, Rate(limits.address_rate, "requests a second for each address")
        self._lock, self._open = threading.Lock(), Counter[tuple[str, bool]]()
        self._reading: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        sender = environ[SENDER] = _network(environ.get("REMOTE_ADDR", ""))
        seats = [(sender, False), (sender, True), (_EVERYONE, True)] if _is_large(environ) else [(sender, False)]
        try:
            self._enter(seats)
            try:
                if environ["REQUEST_METHOD"] == "POST" and environ["PATH_INFO"] not in _QUERIES:
                    return self._charged(sender, environ, start_response)
                return self._read(sender, environ, start_response)
            finally:
                self._leave(seats)
        except Busy as error:
            return problems.respond(error)(environ, start_response)

    def _read(self, sender: str, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def weighing(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            if (excess := int(dict(headers).get("Content-Length", 0)) - MAX_BATCH_BYTES) > 0:
                self._rate.charge(sender, excess / BYTES_PER_REQUEST)
            return start_response(status, headers, *rest)

        with self._lock:
            turn = self._reading.setdefault(sender, threading.Semaphore(MAX_READS))
        with turn:
            return self._charged(sender, environ, weighing)

    def _charged(self, sender: str, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        self._rate.take(sender)
        started = effort.seconds()
        try:
            return self._app(environ, start_response)
        finally:
            if (further := (effort.seconds() - started) / SECONDS_PER_REQUEST - 1) > 0:
                self._rate.charge(sender, further)

    def _enter(self, seats: list[tuple[str, bool]]) -> None:
        with self._lock:
            for who, is_large in seats:
                taken = self._open[who, is_large]
                if who == _EVERYONE and taken >= MAX_LARGE_REQUESTS:
                    raise Overloaded("the registry is relaying all the large ciphertexts that it can", 0)
                if who != _EVERYONE and taken >= (MAX_LARGE_REQUESTS // 2 if is_large else MAX_OPEN_REQUESTS):
                    raise Throttled(f"an address may have {taken} such requests open at once", 0)
            for seat in seats:
                self._open[seat] += 1

    def _leave(self, seats: list[tuple[str, bool]]) -> None:
        with self._lock:
            for seat in seats:
                if left := self._open.pop(seat) - 1:
                    self._open[seat] = left


def _is_large(environ: WSGIEnvironment) -> bool:
    if environ["PATH_INFO"] == "/v1/steps":
        length = get_content_length(environ)
        return length is None or length > MAX_BATCH_BYTES
    return False


@lru_cache(maxsize=4096)
def _network(address: str) -> str:
    """An IPv6 subscriber has a whole /64 to choose from."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return "unknown"
    if isinstance(parsed, IPv6Address):
        return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))
    return address
