"""Asking a witness or a timestamp authority, neither of which is trusted to be quick or brief."""

import time
from functools import cache

import httpx

from modeldeed_protocol.errors import ModeldeedError

WAIT_SECONDS = 5
MAX_REPLY_BYTES = 2**16


class Unreachable(ModeldeedError):
    """An outside service gave no usable answer."""


def ask(url: str, body: bytes | None = None, media_type: str = "text/plain") -> tuple[int, bytes]:
    """GET, or with a body POST. Redirects are not followed."""
    deadline, reply = time.monotonic() + WAIT_SECONDS, b""
    headers = {"Accept-Encoding": "identity"} | ({"Content-Type": media_type} if body else {})
    try:
        with _client().stream("POST" if body else "GET", url, content=body, headers=headers) as response:
            for chunk in response.iter_raw():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES or time.monotonic() > deadline:
                    raise Unreachable(f"{url} answers too slowly or at too great a length")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unreachable(f"{url} cannot be reached ({error or type(error).__name__})", "check its address") from error
    return response.status_code, reply


@cache
def _client() -> httpx.Client:
    # Requests are seconds apart, and a connection must not pass to a forked worker.
    return httpx.Client(timeout=WAIT_SECONDS, limits=httpx.Limits(max_keepalive_connections=0))
