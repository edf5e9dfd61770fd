"""Talking to a registry, served or in-process, and holding it to everything that it has signed before."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import httpx
import msgspec

from modeldeed import stored
from modeldeed.home import Home
from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import Key, Message, Text, decode, digest, encode
from modeldeed_protocol.errors import Invalid, ModeldeedError, NotFound, Refused
from modeldeed_protocol.notices import open_notice
from modeldeed_protocol.receipts import Notarised, Receipt, Receipted
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.wire import About, ConsistencyProof, KeyHistory

M = TypeVar("M")

TIMEOUT = httpx.Timeout(60, connect=5)
MAX_RESPONSE_BYTES = 128 * 2**20


class RegistryUnavailable(ModeldeedError):
    """The registry did not answer, or not as a registry. Trying again is safe."""


class RegistryMisbehaved(Invalid):
    """The registry changed its key, or signed a log that shrank or forked."""


class Contact(Message, frozen=True, tag="modeldeed/contact/v1"):
    url: str
    key: Text


class LastSeen(Message, frozen=True, tag="modeldeed/last-seen/v1"):
    checkpoint: str


class _Problem(msgspec.Struct):
    detail: str
    hint: str = ""


class Connection:
    def __init__(self, home: Home, where: str | Path, *, accept_new_key: bool = False) -> None:
        """Reach the registry at a URL, or run the one in a folder in this process."""
        self.home, self.url = home, where if isinstance(where, str) else None
        self._name = f"the registry at {where}"
        self._resources = ExitStack()
        if isinstance(where, str):
            # Plain HTTP follows no redirect and so never meets a certificate; loading the roots takes 30 ms.
            self._http = httpx.Client(base_url=where, timeout=TIMEOUT, verify=where.startswith("https"))
        else:
            from modeldeed_registry.app import create_app
            from modeldeed_registry.log import Log

            with home.lock("local-registry"):
                log = Log(where)
            self._resources.callback(log.store.close)
            self._http = httpx.Client(base_url="http://local", transport=httpx.WSGITransport(create_app(log)))
        try:
            self._greet(accept_new_key)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()
        self._resources.close()

    def now(self) -> int:
        """The time by the registry's clock, so that a party's own clock may be wrong."""
        return self.about.time + int(time.monotonic() - self._greeted)

    def submit(self, path: str, signed: Signed, body: object = None) -> Receipted:
        """Have a message logged, and verify the receipt."""
        receipt = self.ask(path, Receipt, body or signed)
        logged = Receipted(signed, receipt)
        self.verify(logged)
        return logged

    def publish(self, notice: Signed) -> Notarised:
        return Notarised(self.about.key, self.submit("/v1/notices", notice))

    def history(self, keys: Iterable[Key]) -> list[Notarised]:
        """What this log holds of revocations and handovers by these keys."""
        found = [notice for key in dict.fromkeys(keys) for notice in self.ask(f"/v1/history/{key}", KeyHistory).notices]
        self.verify(*found)
        for notice in found:
            open_notice(notice.signed)
        return [Notarised(self.about.key, notice) for notice in found]

    def verify(self, *logged: Receipted) -> None:
        for item in logged:
            item.receipt.verify(self.key, item.signed)
        for note in dict.fromkeys(item.receipt.checkpoint for item in logged):
            self._observe(note)

    def require_extends(self, earlier: Receipt) -> None:
        """A receipt that the vault holds binds the registry too, even in a home that has forgotten it."""
        self._require_consistent(Checkpoint.open(earlier.checkpoint, self.key), self._latest)

    def ask(self, path: str, kind: type[M], body: object = None) -> M:
        content = self.request(path, body)
        try:
            return decode(content, kind)
        except Invalid as error:
            raise self._unavailable("did not answer as a modeldeed registry does") from error

    def request(self, path: str, body: object = None) -> bytes:
        sent: dict[str, Any] = {"content": encode(body), "headers": {"Content-Type": "application/json"}}
        content = bytearray()
        try:
            with self._http.stream("POST" if body else "GET", path, **(sent if body else {})) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise self._unavailable(f"sent more than {MAX_RESPONSE_BYTES} bytes")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unavailable(f"cannot be reached ({error or type(error).__name__})") from error
        if not response.is_success:
            raise self._refusal(response.status_code, bytes(content))
        return bytes(content)

    def _greet(self, accept_new_key: bool) -> None:
        self.about = self.ask("/v1/about", About)
        self.key, self._greeted = LogKey.parse(self.about.key), time.monotonic()
        self._latest = Checkpoint.open(self.about.checkpoint, self.key)
        if self.url:
            with self.home.lock("contacts"):
                self._hold_to_key(self.url, accept_new_key)
        self._observe(self.about.checkpoint)

    def _hold_to_key(self, url: str, accept_new_key: bool) -> None:
        path = self.home.path / "logs" / f"contact-{digest(url.encode())[:32]}.json"
        known = None if accept_new_key else stored.read_if_present(path, Contact)
        if known is None:
            stored.write(path, Contact(url, self.about.key))
        elif known.key != self.about.key:
            raise RegistryMisbehaved(
                f"{self._name} had the key {known.key} and now has {self.about.key}",
                f"if its operator confirms the change, run `modeldeed init --registry {url} --new-key`",
            )

    def _observe(self, note: str) -> None:
        """Refuse a checkpoint that is not of one history with the last one seen, and remember the larger."""
        seen = Checkpoint.open(note, self.key)
        self._require_consistent(self._latest, seen)
        self._latest = seen
        path = last_seen_path(self.home, self.about.key)
        with self.home.lock(path.stem):
            last = stored.read_if_present(path, LastSeen)
            with stored.reading(path):
                known = last and Checkpoint.open(last.checkpoint, self.key)
            if known and known.size > seen.size:
                # Another process of this home may have seen a later checkpoint since, so ask once more.
                note = self.ask("/v1/about", About).checkpoint
                self._latest = Checkpoint.open(note, self.key)
                self._require_consistent(seen, self._latest)
            if known:
                self._require_consistent(known, self._latest)
            if known != self._latest:
                stored.write(path, LastSeen(note))

    def _require_consistent(self, old: Checkpoint, new: Checkpoint) -> None:
        hint = "stop using it, and tell its operator; your receipts still prove what it signed"
        if new.size < old.size:
            raise RegistryMisbehaved(f"the log of {self._name} shrank from {old.size} entries to {new.size}", hint)
        if old.size == 0:
            return
        try:
            path = f"/v1/consistency/{old.size}/{new.size}"
            proof = self.ask(path, ConsistencyProof).proof if old.size < new.size else ()
            merkle.verify_consistency(old.size, old.root, new.size, new.root, [bytes.fromhex(node) for node in proof])
        except (Invalid, Refused) as error:
            raise RegistryMisbehaved(f"the log of {self._name} forked from the one it signed before", hint) from error

    def _refusal(self, status: int, content: bytes) -> ModeldeedError:
        try:
            problem = msgspec.json.decode(content, type=_Problem)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self._unavailable(f"answered with HTTP status {status}")
        kind = RegistryUnavailable if status >= 500 else NotFound if status == 404 else Refused
        return kind(f"the registry says: {problem.detail[:500]}", problem.hint[:500])

    def _unavailable(self, cause: str) -> RegistryUnavailable:
        return RegistryUnavailable(
            f"{self._name} {cause}", "check its address and that it is running, then run this again"
        )


def last_seen_path(home: Home, key: str) -> Path:
    return home.path / "logs" / f"log-{digest(key.encode())[:32]}.json"
