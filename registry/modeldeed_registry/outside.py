"""Asking a witness or a timestamp authority, neither of which is trusted to be quick or brief."""

import threading
from concurrent.futures import Future
from functools import cache
from ssl import SSLContext

import httpx

from modeldeed_protocol.errors import ModeldeedError

WAIT_SECONDS = 5
MAX_REPLY_BYTES = 2**16


class Unreachable(ModeldeedError):
    """An outside service gave no usable answer."""


def ask(url: str, body: bytes | None = None, media_type: str = "text/plain") -> tuple[int, bytes]:
    """GET, or with a body POST. Redirects are not followed."""
    answer: Future[tuple[int, bytes]] = Future()

    def exchange() -> None:
        headers = {"Accept-Encoding": "identity"} | ({"Content-Type": media_type} if body else {})
        try:
            with client.stream("POST" if body else "GET", url, content=body, headers=headers) as response:
                reply = b""
                for chunk in response.iter_raw():
                    if len(reply := reply + chunk) > MAX_REPLY_BYTES:
                        raise Unreachable(f"{url} answers at too great a length")
            answer.set_result((response.status_code, reply))
        except Exception as error:
            answer.set_exception(error)

    # httpx times each read alone, so a byte every few seconds would hold it for ever. Closing the client ends that.
    with httpx.Client(timeout=WAIT_SECONDS, verify=url.startswith("https") and _roots()) as client:
        threading.Thread(target=exchange, daemon=True).start()
        try:
            return answer.result(WAIT_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(f"{url} cannot be reached ({cause})", "check its address") from error


@cache
def _roots() -> SSLContext:
    return httpx.create_ssl_context()
