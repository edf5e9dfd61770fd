"""Requests to a registry, served or in-process."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from modeldeed.home import Home
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.errors import Invalid, ModeldeedError, NotFound, Refused
from modeldeed_protocol.wire import Problem

M = TypeVar("M")

TIMEOUT = httpx.Timeout(60, connect=5)
MAX_RESPONSE_BYTES = 128 * 2**20
PATIENCE_SECONDS = 60
"""How long a request waits, in all, for a registry that says it is busy."""


class RegistryUnavailable(ModeldeedError):
    """The registry did not answer, or not as a registry. Trying again is safe."""


class Transport:
    def __init__(self, home: Home, where: str | Path) -> None:
        """Reach the registry at a URL, or run the one in a folder in this process."""
        self.url, self.name = where if isinstance(where, str) else None, f"the registry at {where}"
        self._resources = ExitStack()
        if isinstance(where, str):
            # Plain HTTP follows no redirect and so never meets a certificate; loading the roots takes 30 ms.
            self._http = httpx.Client(base_url=where, timeout=TIMEOUT, verify=where.startswith("https"))
        else:
            from modeldeed_registry.app import create_app
            from modeldeed_registry.log import Log

            home.writable()
            log = Log(where)
            self._resources.callback(log.close)
            self._http = httpx.Client(base_url="http://local", transport=httpx.WSGITransport(create_app(log)))

    def close(self) -> None:
        self._http.close()
        self._resources.close()

    def ask(self, path: str, kind: type[M], body: object = None) -> M:
        content = self.request(path, body)
        try:
            return decode(content, kind)
        except Invalid as error:
            raise self.unavailable("did not answer as a modeldeed registry does") from error

    def request(self, path: str, body: object = None) -> bytes:
        patience = PATIENCE_SECONDS
        while True:
            response, content = self._exchange(path, body)
            if response.is_success:
                return content
            wait = response.headers.get("Retry-After", "")
            if response.status_code not in (429, 503) or not (wait.isdecimal() and 0 < int(wait[:9]) <= patience):
                raise self._refusal(response.status_code, content)
            patience -= int(wait[:9])
            time.sleep(int(wait[:9]))

    def unavailable(self, cause: str) -> RegistryUnavailable:
        return RegistryUnavailable(
            f"{self.name} {cause}", "check its address and that it is running, then run this again"
        )

    def _exchange(self, path: str, body: object) -> tuple[httpx.Response, bytes]:
        sent: dict[str, Any] = {"content": encode(body), "headers": {"Content-Type": "application/json"}}
        content = bytearray()
        try:
            with self._http.stream("POST" if body else "GET", path, **(sent if body else {})) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise self.unavailable(f"sent more than {MAX_RESPONSE_BYTES} bytes")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self.unavailable(f"cannot be reached ({error or type(error).__name__})") from error
        return response, bytes(content)

    def _refusal(self, status: int, content: bytes) -> ModeldeedError:
        try:
            problem = msgspec.json.decode(content, type=Problem)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self.unavailable(f"answered with HTTP status {status}")
        kind = RegistryUnavailable if status >= 500 or status == 429 else NotFound if status == 404 else Refused
        return kind(f"the registry says: {problem.detail[:500]}", problem.hint[:500])
