"""Requests to one endpoint: paced, retried, bounded in time and size, and never sent on to another host."""

import json
import re
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import Any
from urllib.parse import urljoin
from urllib.request import getproxies, proxy_bypass

import httpx
import msgspec

from modeldeed_marks.endpoints.access import Access, origin_of
from modeldeed_marks.endpoints.errors import InputsRejected, RequestRejected, ServerFault, Unavailable
from modeldeed_protocol.errors import BadInput

CALL_SECONDS = 60
CONNECT_SECONDS = 10
MAX_RESPONSE_BYTES = 16 * 2**20
MAX_REDIRECTS = 5
MAX_WAIT_SECONDS = 300
FIRST_WAIT_SECONDS = 0.25
BUSY_TRIES = 8
FAULT_TRIES = 3
"""Servers also answer 500 to inputs that their model cannot take, and no wait mends that."""

_BUSY = {408, 429, 502, 503, 504, 529}
_REJECTED = {400, 413, 422, 424, 500}
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_DECIMALS = re.compile(r"(?:-?\d+\.\d*(?:e[-+]?\d+)?[\s,\[\]]*){2,}|(?:-?\d+[\s,\[\]]+){6,}")
_AGAIN = "run it again later to carry on"


@dataclass(frozen=True)
class _Reply:
    status: int
    headers: httpx.Headers
    body: bytes


class Line:
    """It uses httpx's transport and not its client, which logs URLs and keeps cookies from one probe to the next."""

    def __init__(self, access: Access, rate: float | None) -> None:
        self.access, self.name = access, f"the endpoint {access.address}"
        self._gap, self._next_start = 1 / rate if rate else 0.0, 0.0
        self.refusal: Unavailable | None = None
        scheme, host, _ = access.origin
        proxy = None if host in _LOOPBACK or proxy_bypass(host) else getproxies().get(scheme)
        try:
            self._transport = httpx.HTTPTransport(proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"))
        except (ValueError, ImportError, httpx.InvalidURL):
            raise BadInput(f"{scheme.upper()}_PROXY cannot be used", "give an http(s) proxy, or unset it") from None
        self.close = weakref.finalize(self, self._transport.close)

    def post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Any:
        """The JSON with which the endpoint answers a body, which is sent as JSON unless it is bytes."""
        return self.parse(self.post_raw(path, body, headers)[1])

    def post_raw(self, path: str, body: Any, headers: dict[str, str] | None = None) -> tuple[httpx.Headers, bytes]:
        reply = self._retried(path, body if isinstance(body, bytes) else msgspec.json.encode(body), headers or {})
        if reply.status in _REJECTED:
            raise (ServerFault if reply.status == 500 else RequestRejected)(
                f"{self.name} did not take the inputs ({reply.status}: {self._complaint(reply)})",
                "check that it serves a model for this mark's task, or describe its inputs in a file",
            )
        if reply.status // 100 != 2:
            raise Unavailable(
                f"{self.name} answered {reply.status} ({self._complaint(reply)})", "check its URL and the model's name"
            )
        return reply.headers, reply.body

    def look_up(self, path: str, body: bytes | None = None, status: int = 200) -> Any:
        """JSON that the endpoint gives about itself, or None. A credential may allow inference and nothing else."""
        reply = self._retried(path, body, {}, is_optional=True)
        try:
            return self.parse(reply.body) if reply.status == status else None
        except InputsRejected:
            return None

    def has_page(self, path: str) -> bool:
        return self._retried(path, None, {}, is_optional=True).status == 200

    def parse(self, body: bytes) -> Any:
        try:
            # Unlike msgspec, this reads the NaN and Infinity that TensorFlow Serving and MLflow write.
            return json.loads(body)
        except (ValueError, RecursionError):
            raise self.unreadable("JSON", body.decode(errors="replace")) from None

    def unreadable(self, wanted: str, got: object) -> InputsRejected:
        return InputsRejected(
            f"{self.name} did not answer with {wanted}, but with {self.quote(str(got))!r}",
            "check its URL, or describe it in a file",
        )

    def quote(self, text: str) -> str:
        """A little of what the endpoint said, without the credentials or the probe that it may repeat."""
        return _DECIMALS.sub("... ", " ".join(self.access.redact(text)[:2000].split()))[:200]

    def _complaint(self, reply: _Reply) -> str:
        said: Any = reply.body.decode(errors="replace")
        with suppress(InputsRejected):
            said = self.parse(reply.body)
        while isinstance(said, dict) and (keys := [key for key in ("error", "message", "detail") if key in said]):
            said = said[keys[0]]
        # MLflow and tracebacks put the cause last.
        return self.quote(self.access.redact(str(said)).rpartition("Error: ")[2]) or "no reason given"

    def _retried(self, path: str, body: bytes | None, headers: dict[str, str], is_optional: bool = False) -> _Reply:
        for tries in count(1):
            backoff = FIRST_WAIT_SECONDS * 2 ** (tries - 1)
            try:
                reply = self._redirected(path, body, headers, is_optional)
            except (httpx.TransportError, httpx.InvalidURL, UnicodeError) as error:
                if tries >= FAULT_TRIES:
                    cause = self.quote(str(error)) or type(error).__name__
                    raise Unavailable(
                        f"{self.name} cannot be reached ({cause})", f"check its URL, or {_AGAIN}"
                    ) from None
                time.sleep(backoff)
                continue
            if reply.status in (401, 403, 407):
                # Its text is left out, because services quote parts of the key that they refuse.
                self.refusal = Unavailable(f"{self.name} refused access ({reply.status})", self.access.advice)
                if not is_optional:
                    raise self.refusal
            asked = _asked_wait(reply.headers)
            is_busy = reply.status in _BUSY or (reply.status >= 500 and asked is not None)
            if not (is_busy or (reply.status >= 500 and tries < FAULT_TRIES)):
                break
            if tries >= BUSY_TRIES or (asked or 0) > MAX_WAIT_SECONDS:
                wait = f", and asks for a wait of {asked:.0f} s" if asked else ""
                raise Unavailable(f"{self.name} is busy or down ({reply.status}){wait}", _AGAIN)
            time.sleep(max(backoff, asked or 0))
        return reply

    def _redirected(self, path: str, body: bytes | None, headers: dict[str, str], is_optional: bool) -> _Reply:
        access = self.access
        url, origin = f"{access.root}{path}{'?' if access.query else ''}{access.query}", access.origin
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._send(url, body, headers)
            if reply.status not in (301, 302, 307, 308) or "location" not in reply.headers:
                return reply
            try:
                url = urljoin(url, reply.headers["location"])
                target = origin_of(url)
            except (ValueError, BadInput):
                target = ("", "an address that is not a URL", 0)
            is_upgrade = (origin[0], origin[2], target) == ("http", 80, ("https", origin[1], 443))
            if target != origin and not is_upgrade:
                if is_optional:
                    return reply
                raise Unavailable(
                    f"{self.name} redirects to {self.quote(target[1])}, port {target[2]}, and nothing was sent there",
                    "if that is the suspect, give its URL",
                )
            origin = target
        raise Unavailable(f"{self.name} redirects in a loop", "check its URL")

    def _send(self, url: str, body: bytes | None, headers: dict[str, str]) -> _Reply:
        if (wait := self._next_start - time.monotonic()) > 0:
            time.sleep(wait)
        self._next_start = time.monotonic() + self._gap
        # A compressed body can expand past any limit in one step. No header says what kind of client is asking.
        usual = {"accept": "application/json", "accept-encoding": "identity", "user-agent": "python-httpx"}
        request = httpx.Request(
            "GET" if body is None else "POST",
            url,
            headers=usual
            | ({} if body is None else {"content-type": "application/json"})
            | self.access.headers
            | headers,
            content=body,
            extensions={"timeout": httpx.Timeout(CALL_SECONDS, connect=CONNECT_SECONDS).as_dict()},
        )
        # The timeouts are for each read, so a server that drips its answer would never meet them.
        deadline = threading.Timer(CALL_SECONDS, self._transport.close)
        deadline.daemon = True
        deadline.start()
        try:
            response = self._transport.handle_request(request)
            try:
                return _Reply(response.status_code, response.headers, self._bounded_body(response))
            finally:
                response.close()
        except httpx.TransportError:
            if deadline.finished.is_set():
                raise httpx.ReadTimeout(f"no whole answer in {CALL_SECONDS} s") from None
            raise
        finally:
            deadline.cancel()

    def _bounded_body(self, response: httpx.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES:
                raise InputsRejected(
                    f"{self.name} answered with more than {MAX_RESPONSE_BYTES} bytes", "check that it is a classifier"
                )
        return bytes(body)


def _asked_wait(headers: httpx.Headers) -> float | None:
    """Retry-After, as seconds or as a date. A date is by the server's own clock, where it gives that."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        return float(text)
    then, now = parsedate_tz(text), parsedate_tz(headers.get("date", ""))
    try:
        return max(mktime_tz(then) - (mktime_tz(now) if now else time.time()), 0) if then else None
    except (ValueError, OverflowError):
        return None
