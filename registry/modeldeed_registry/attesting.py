"""Having a log's checkpoints cosigned by its witnesses, and timestamped."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import TYPE_CHECKING, NoReturn

from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.errors import Invalid, ModeldeedError, Refused
from modeldeed_protocol.notes import DECIMAL, Note, decode_text
from modeldeed_protocol.witnessing import Cosignature, CosignRequest, WitnessKey, cosignatures, origin_hash
from modeldeed_registry.log import Log, Stale
from modeldeed_registry.outside import Unreachable, ask
from modeldeed_registry.store.tables import Attested, Tables

if TYPE_CHECKING:
    from modeldeed_registry.timestamps import Authority

ROUND_SECONDS = 0.5
TIMESTAMP_SECONDS = 60
RETRY_SECONDS = 2
PATIENCE_SECONDS = 2

_AUTHORITY = "the timestamp authority"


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
        self._pool, self._asked = ThreadPoolExecutor(len(witnesses) + 1), dict[str, Future[Attested | None]]()
        self._slow: set[str] = set()
        """Whoever has outlasted a round. The next takes their answer if it has come, and does not wait for it."""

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
        """One round, which asks for whatever the latest checkpoint still lacks, and waits only so long."""
        with self._log.reading() as view:
            size, bare, timestamped = view.size, view.head.checkpoint, view.tables.last_timestamped()
            found = self._cosignatures_of(view.cosigned()).get(size, {})
        for witness in self._witnesses:
            if witness.key not in found:
                self._begin(str(witness.key), self._cosignature, witness, bare, size)
        if self._authority and size > (timestamped.size if timestamped else 0):
            self._begin(_AUTHORITY, self._timestamp, bare, size)
        wait([asked for who, asked in self._asked.items() if who not in self._slow], PATIENCE_SECONDS)
        self._slow = {who for who, asked in self._asked.items() if not asked.done()}
        answers = [self._asked.pop(who).result() for who in self._asked.keys() - self._slow]
        if any(answers):
            self._log.extend(lambda ledger: self._keep(ledger.tables, [answer for answer in answers if answer]))

    def _keep(self, tables: Tables, answers: list[Attested]) -> None:
        for answer in sorted(answers, key=lambda answer: answer.timestamp is not None):
            known = self._cosignatures_of(tables.cosigned())
            found = known.get(answer.size, {}) | self._cosignatures_of([answer])[answer.size]
            checkpoint = Note.parse(answer.checkpoint).signed_only_by(self._log.key)
            checkpoint += "".join(found[one.key].line for one in self._witnesses if one.key in found)
            if answer.timestamp:
                # A later timestamp says less of an entry than an earlier one, so each is kept.
                tables.add_timestamped(answer._replace(checkpoint=checkpoint))
            else:
                outdated = [
                    size for size, others in known.items() if size < answer.size and others.keys() <= found.keys()
                ]
                tables.set_cosigned(answer.size, checkpoint, outdated)

    def _cosignatures_of(self, attested: Iterable[Attested]) -> dict[int, dict[WitnessKey, Cosignature]]:
        """By size. Where a stored one is damaged there are none, so they are all asked for again."""
        found: dict[int, dict[WitnessKey, Cosignature]] = {}
        for size, checkpoint, _ in attested:
            found[size] = {}
            with suppress(Invalid):
                found[size] = {
                    one.witness: one for one in cosignatures(checkpoint, (one.key for one in self._witnesses))
                }
        return found

    def _cosignature(self, witness: Witness, checkpoint: str, size: int) -> Attested:
        """Of this checkpoint or, if someone else has taken the witness further, of that later one."""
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
                    return Attested(size, checkpoint + cosignature.line)
                raise Invalid("it cosigned with another key")
            is_size = status == HTTPStatus.CONFLICT and re.fullmatch(f"{DECIMAL}\n".encode(), reply)
            if not (is_size and old_size != int(reply) <= size):
                break
            self._sizes[witness] = int(reply)
        if status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
            raise Unreachable(f"it answered with HTTP status {status}")
        # Only this log's own signature can stop it, or any witness could. One that dropped the log may remember it.
        if kept := last_cosigned(witness.url, self._log.key):
            self._log.hold_to(kept)
        if status == HTTPStatus.NOT_FOUND:
            raise _UnknownLog(f"it does not know this log; its operator adds `--log {self._log.key}`")
        if kept and (later := Checkpoint.open(kept, self._log.key).size) >= size:
            for cosignature in cosignatures(kept, [witness.key]):
                self._sizes[witness] = later
                return Attested(later, Note.parse(kept).signed_only_by(self._log.key) + cosignature.line)
        raise _Objects("it says that it has cosigned a checkpoint that this one does not extend, and shows none")

    def _timestamp(self, checkpoint: str, size: int) -> Attested:
        assert self._authority
        reply = self._authority.timestamp(checkpoint)
        self._quiet_until[_AUTHORITY] = time.monotonic() + TIMESTAMP_SECONDS
        return Attested(size, checkpoint, reply)

    def _begin(self, who: str, work: Callable[..., Attested], *arguments: object) -> None:
        def tolerating() -> Attested | None:
            try:
                answer = work(*arguments)
            except ModeldeedError as error:
                self._quiet_until[who] = time.monotonic() + RETRY_SECONDS
                self._complain(who, error)
                return None
            self._complaints.pop(who, None)
            return answer

        if who not in self._asked and time.monotonic() >= self._quiet_until.get(who, 0):
            self._asked[who] = self._pool.submit(tolerating)

    def _complain(self, who: str, error: Exception) -> None:
        if self._complaints.get(who) != str(error):
            self._complaints[who] = str(error)
            logging.getLogger(__name__).warning("%s: %s", who, error)
