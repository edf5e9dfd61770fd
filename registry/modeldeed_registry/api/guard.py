"""Holding each address to its share, before any of its request is read."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv6Address, IPv6Network, ip_address
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import get_content_length

from modeldeed_protocol.wire import MAX_BATCH_BYTES
from modeldeed_registry.api import problems
from modeldeed_registry.api.operations import SENDER
from modeldeed_registry.errors import Busy, Overloaded, Throttled
from modeldeed_registry.limits import Limits, Rate

MAX_OPEN_REQUESTS = 64
"""Of one address."""
MAX_LARGE_REQUESTS = 4
"""Those that can hold a ciphertext in memory. One address may have half of them."""
SECONDS_PER_REQUEST = 0.002
"""A request that takes more of the processor counts as more than one."""

_EVERYONE = ""


class Guard:
    def __init__(self, app: WSGIApplication, limits: Limits) -> None:
        self._app, self._rate = app, Rate(limits.address_rate, "requests a second for each address")
        self._lock, self._open = threading.Lock(), Counter[tuple[str, bool]]()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        sender = environ[SENDER] = _network(environ.get("REMOTE_ADDR", ""))
        seats = [(sender, False), (sender, True), (_EVERYONE, True)] if _is_large(environ) else [(sender, False)]
        try:
            self._rate.take(sender)
            self._enter(seats)
        except Busy as error:
            return problems.respond(error)(environ, start_response)
        started = time.thread_time()
        try:
            return self._app(environ, start_response)
        finally:
            self._leave(seats)
            if (further := (time.thread_time() - started) / SECONDS_PER_REQUEST - 1) > 0:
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
