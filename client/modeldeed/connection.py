"""Talking to a registry, and holding it to everything that it has signed before and to its witnesses."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from modeldeed import stored
from modeldeed.home import Home
from modeldeed.transport import RegistryUnavailable, Transport
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import Key, Message, Text, digest, encode
from modeldeed_protocol.errors import Invalid, ModeldeedError, Refused
from modeldeed_protocol.notices import open_notice
from modeldeed_protocol.proofs import Fork
from modeldeed_protocol.receipts import Notarised, Receipt, Receipted
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_protocol.tiles import Edge, Tile, Tree
from modeldeed_protocol.wire import About, ConsistencyProof, Cosigned, KeyHistory
from modeldeed_protocol.witnessing import Cosignature

WITNESS_SECONDS = 15
POLL_SECONDS = 0.2

_STOP = "stop using it, and tell its operator"


class RegistryMisbehaved(Invalid):
    """The registry changed its key, or signed a log that shrank or forked."""

    proof: Path | None = None
    """Of the fork, where one could be made."""


class Contact(Message, frozen=True, tag="modeldeed/contact/v1"):
    url: str
    key: Text


class LastSeen(Message, frozen=True, tag="modeldeed/last-seen/v1"):
    checkpoint: str


class Connection(Transport):
    def __init__(self, home: Home, where: str | Path, *, accept_new_key: bool = False) -> None:
        super().__init__(home, where)
        self.home, self._witnessed = home, 0
        try:
            self._greet(accept_new_key)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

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

    def enrol(self) -> None:
        """Give the registry this home's signed name, and the encryption key that parties use for an arbiter."""
        keys = self.home.keys()
        self.request("/v1/identities", keys.sign(Identity(self.home.settings.name, keys.encryption_key)))

    def history(self, keys: Iterable[Key]) -> list[Notarised]:
        """What this log holds of revocations and handovers by these keys."""
        found = [notice for key in dict.fromkeys(keys) for notice in self.ask(f"/v1/history/{key}", KeyHistory).notices]
        for notice in found:
            notice.receipt.verify(self.key, notice.signed)
            open_notice(notice.signed)
        # A witness that is down must not hide a revocation.
        self.require_held([notice.receipt for notice in found], by_witnesses=False)
        return [Notarised(self.about.key, notice) for notice in found]

    def verify(self, *logged: Receipted) -> None:
        for item in logged:
            item.receipt.verify(self.key, item.signed)
        self.require_held([item.receipt for item in logged])

    def require_held(self, receipts: Sequence[Receipt], *, by_witnesses: bool = True) -> None:
        """Receipts that verify may still be from a history that the registry shows to nobody else."""
        for note in dict.fromkeys(receipt.checkpoint for receipt in receipts):
            self.require_one_history(note)
        size = max((receipt.index + 1 for receipt in receipts), default=0)
        if by_witnesses and self.url and size > self._witnessed and self.home.trusted.witnesses_needed:
            self.witnessed(size)
            self._witnessed = size

    def witnessed(self, size: int) -> list[Cosignature]:
        """Wait until enough trusted witnesses have cosigned the first so many entries of the history seen here."""
        trusted, deadline = self.home.trusted, time.monotonic() + WITNESS_SECONDS
        while True:
            found: dict[bytes, Cosignature] = {}
            for note in self.ask("/v1/cosigned", Cosigned).checkpoints:
                self.require_one_history(note)
                if self._open(note).size >= size:
                    found |= {one.witness.public: one for one in trusted.cosignatures(note)}
            if len(found) >= trusted.witnesses_needed:
                return list(found.values())
            if time.monotonic() > deadline:
                raise RegistryUnavailable(
                    f"{self.name} has {len(found)} of the {trusted.witnesses_needed} cosignatures that you ask for",
                    "run this again later, or see `modeldeed trust` for your witnesses and `--quorum`",
                )
            time.sleep(POLL_SECONDS)

    def require_one_history(self, note: str) -> None:
        """The registry must show a log that starts with this checkpoint, wherever it came from."""
        if note != self.latest and self._open(note).size > self._open(self.latest).size:
            self._observe(self.ask("/v1/about", About).checkpoint)
        self._require_consistent(note, self.latest)

    def tree(self, checkpoint: Checkpoint) -> Tree:
        """Read from the registry's tiles as they are needed."""

        def read(tile: Tile) -> bytes:
            return self.request(f"/tile/{tile.level}/{tile.address}")

        return Tree(Edge.read(checkpoint, read), read)

    def _greet(self, accept_new_key: bool) -> None:
        self.about = self.ask("/v1/about", About)
        self.key, self._greeted = LogKey.parse(self.about.key), time.monotonic()
        self.latest = self.about.checkpoint
        self._open(self.latest)
        if self.url:
            with self.home.lock("contacts"):
                self._hold_to_key(self.url, accept_new_key)
        self._observe(self.latest)

    def _hold_to_key(self, url: str, accept_new_key: bool) -> None:
        path = self.home.path / "logs" / f"contact-{digest(url.encode())[:32]}.json"
        known = None if accept_new_key else stored.read_if_present(path, Contact)
        if known is None:
            stored.write(path, Contact(url, self.about.key))
        elif known.key != self.about.key:
            raise RegistryMisbehaved(
                f"{self.name} had the key {known.key} and now has {self.about.key}",
                f"if its operator confirms the change, run `modeldeed init --registry {url} --new-key`",
            )

    def _observe(self, note: str) -> None:
        """Refuse a checkpoint that is not of one history with the last one seen, and remember the larger."""
        self._require_consistent(self.latest, note)
        self.latest = note
        path = last_seen_path(self.home, self.about.key)
        with self.home.lock(path.stem):
            last = stored.read_if_present(path, LastSeen)
            with stored.reading(path):
                is_behind = last and self._open(last.checkpoint).size > self._open(note).size
            if is_behind:
                # Another process of this home may have seen a later checkpoint since, so ask once more.
                self.latest = self.ask("/v1/about", About).checkpoint
                self._require_consistent(note, self.latest)
            if last:
                self._require_consistent(last.checkpoint, self.latest)
            if last != LastSeen(self.latest):
                stored.write(path, LastSeen(self.latest))

    def _require_consistent(self, old_note: str, new_note: str) -> None:
        if old_note == new_note:
            return
        old, new = self._open(old_note), self._open(new_note)
        if new.size < old.size:
            raise RegistryMisbehaved(
                f"the log of {self.name} shrank from {old.size} entries to {new.size}",
                f"{_STOP}; your receipts still prove what it signed",
            )
        try:
            path = f"/v1/consistency/{old.size}/{new.size}"
            proof = self.ask(path, ConsistencyProof).proof if 0 < old.size < new.size else ()
            new.verify_extends(old, [bytes.fromhex(node) for node in proof])
        except (Invalid, Refused) as error:
            raise self._forked(old_note, new_note) from error

    def _forked(self, smaller: str, larger: str) -> ModeldeedError:
        cause, new = f"the log of {self.name} forked from the one it signed before", self._open(larger)
        with suppress(ModeldeedError):
            tree = self.tree(new) if new.size > self._open(smaller).size else None
            fork = Fork.between(self.key, smaller, larger, tree)
            path = self.home.writable() / "forks" / f"{digest(encode(fork))[:16]}.json"
            stored.write(path, fork)
            proved = RegistryMisbehaved(cause, f"{_STOP}; anyone can confirm it with `modeldeed audit fork {path}`")
            proved.proof = path
            return proved
        return RegistryUnavailable(
            f"{self.name} did not prove that its log extends the one it signed before, so it may have forked",
            f"if this goes on, {_STOP}",
        )

    def _open(self, note: str) -> Checkpoint:
        return Checkpoint.open(note, self.key)


def last_seen_path(home: Home, key: str) -> Path:
    return home.path / "logs" / f"log-{digest(key.encode())[:32]}.json"
