"""Having a log's checkpoints cosigned by its witnesses, and timestamped."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import TYPE_CHECKING, NoReturn, TypeVar

from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.errors import Invalid, ModeldeedError, Refused
from modeldeed_protocol.notes import DECIMAL, Note, decode_text
from modeldeed_protocol.witnessing import Cosignature, CosignRequest, WitnessKey, cosignatures, origin_hash
from modeldeed_registry.log import Log, Stale
from modeldeed_registry.outside import Unreachable, ask
from modeldeed_registry.store.tables import Attested

if TYPE_CHECKING:
    from modeldeed_registry.timestamps import Authority

ROUND_SECONDS = 0.5
TIMESTAMP_SECONDS = 60
RETRY_SECONDS = 2

_AUTHORITY = "the timestamp authority"

T = TypeVar("T")


@dataclass(frozen=True)
class Witness:
    key: WitnessKey
    url: str


def last_cosigned(url: str, key: LogKey) -> str | None:
    """The last checkpoint of a log that the witness at a URL cosigned, as it shows to monitors. Not yet verified."""
    status, reply = ask(f"{url}/{origin_hash(key.origin)}/checkpoint")
    if status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
        raise Unreachable(f"{url} answered with HTTP status {status}", "check that it is a witness")
    return decode_text(reply) if status == HTTPStatus.OK else None


class _Objects(Refused):
    """A witness says that it has cosigned what this log does not extend, and shows nothing to prove it."""


class _UnknownLog(Refused):
    """A witness has not been told of this log."""


class Attester:
    def __init__(self, log: Log, witnesses: Sequence[Witness], authority: "Authority | None" = None) -> None:
        self._log, self._witnesses, self._authority = log, witnesses, authority
        self._sizes = dict.fromkeys(witnesses, 0)
        self._quiet_until: dict[str, float] = {}
        self._complaints: dict[str, str] = {}

    def require_current(self, *, from_all: bool) -> None:
        """Before anything is signed: a witness may know of entries that a restored database has lost."""
        with self._log.reading() as view:
            size, checkpoint = view.size, view.head.checkpoint
        doubts = []
        for witness in self._witnesses:
            try:
                with suppress(_UnknownLog):
                    self._cosignature(witness, checkpoint, size)
            except (Invalid, Refused, Unreachable) as error:
                doubts.append(f"{witness.key.name}: {error.cause}")
        if doubts and from_all:
            raise Stale(
                f"with no high-water file, only the witnesses can say that the database is the latest ({doubts[0]})",
                "try again when they all answer, or name the file with --high-water",
            )

    def run(self) -> NoReturn:
        while True:
            try:
                self.attest()
            except Exception as error:
                self._complain("the registry", error)
            time.sleep(ROUND_SECONDS)

    def attest(self) -> None:
        """One round, which asks for whatever the latest checkpoint still lacks."""
        with self._log.reading() as view:
            last, timestamped = view.vouched(view.tables.last_attested()), view.tables.last_timestamped()
            known = last if last and last.size == view.size else Attested(view.size, view.head.checkpoint)
            size, bare = view.size, view.head.checkpoint
        found: dict[WitnessKey, Cosignature] = {}
        # If a stored cosignature is damaged, they are all asked for again.
        with suppress(Invalid):
            found = {one.witness: one for one in cosignatures(known.checkpoint, (one.key for one in self._witnesses))}
        with ThreadPoolExecutor() as pool:
            asked = [
                pool.submit(self._tolerating, witness.key.name, self._cosignature, witness, bare, size)
                for witness in self._witnesses
                if witness.key not in found
            ]
            is_due = self._authority and size > (timestamped.size if timestamped else 0)
            timestamp = self._tolerating(_AUTHORITY, self._timestamp, bare) if is_due else None
        fresh = [cosignature for answer in asked if (cosignature := answer.result())]
        if fresh or timestamp:
            lines = "".join(cosignature.line for cosignature in (*found.values(), *fresh))
            self._log.extend(lambda ledger: ledger.tables.set_attested(Attested(size, bare + lines, timestamp)))

    def _cosignature(self, witness: Witness, checkpoint: str, size: int) -> Cosignature | None:
        """None if another server of this log has already taken the witness further."""
        for _ in range(3):
            old_size = min(self._sizes[witness], size)
            with self._log.reading() as view:
                proof = view.prove_consistency(old_size, size) if old_size else []
            status, reply = ask(f"{witness.url}/add-checkpoint", bytes(CosignRequest(old_size, proof, checkpoint)))
            if status == HTTPStatus.OK:
                self._sizes[witness] = size
                # A blank line in the reply would make it a note of another text, whose signature would spoil this one.
                note = replace(Note.parse(checkpoint + decode_text(reply)), text=Note.parse(checkpoint).text)
                if cosignature := witness.key.cosignature(note):
                    return cosignature
                raise Invalid("it cosigned with another key")
            claimed = (
                int(reply) if status == HTTPStatus.CONFLICT and re.fullmatch(f"{DECIMAL}\n".encode(), reply) else -1
            )
            if not (0 <= claimed <= size and claimed != old_size):
                break
            self._sizes[witness] = claimed
        if status == HTTPStatus.NOT_FOUND:
            # One that no longer cosigns for this log may still remember it.
            self._hold_to_memory_of(witness)
            raise _UnknownLog(f"it does not know this log; its operator adds `--log {self._log.key}`")
        if status not in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
            raise Unreachable(f"it answered with HTTP status {status}")
        with self._log.reading() as view:
            if size <= claimed <= view.size and view.size > size:
                return None
        self._hold_to_memory_of(witness)
        raise _Objects("it says that it has cosigned another history")

    def _hold_to_memory_of(self, witness: Witness) -> None:
        # Only this log's own signature can stop it, or any witness could.
        if kept := last_cosigned(witness.url, self._log.key):
            self._log.hold_to(kept)

    def _timestamp(self, checkpoint: str) -> bytes:
        assert self._authority
        reply = self._authority.timestamp(checkpoint)
        self._quiet_until[_AUTHORITY] = time.monotonic() + TIMESTAMP_SECONDS
        return reply

    def _tolerating(self, who: str, work: Callable[..., T], *arguments: object) -> T | None:
        if time.monotonic() < self._quiet_until.get(who, 0):
            return None
        try:
            result = work(*arguments)
        except ModeldeedError as error:
            self._quiet_until[who] = time.monotonic() + RETRY_SECONDS
            self._complain(who, error)
            return None
        self._complaints.pop(who, None)
        return result

    def _complain(self, who: str, error: Exception) -> None:
        if self._complaints.get(who) != str(error):
            self._complaints[who] = str(error)
            logging.getLogger(__name__).warning("%s: %s", who, error)
