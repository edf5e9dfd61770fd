"""A party's cases on a registry: reading them, taking a step, and saying whose move it is."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Raw

from modeldeed import stored
from modeldeed.connection import Connection
from modeldeed.home import Home
from modeldeed.keys import ENCRYPTION_OVERHEAD, Keys, encrypt
from modeldeed_judge.audit import replay
from modeldeed_judge.record import CaseFile
from modeldeed_protocol.cases import AnyStep, Case, Decision, Party, Stage, Step
from modeldeed_protocol.encoding import Digest, Id, Key, digest, encode, frame, uint64
from modeldeed_protocol.errors import BadInput, Invalid, NotFound, Refused
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.wire import MAX_ENCLOSURE_BYTES, Docket, Posting, Query
from modeldeed_registry import durable

MAX_PLAINTEXT_BYTES = MAX_ENCLOSURE_BYTES - ENCRYPTION_OVERHEAD
SHORT_ID = 12

_COMMANDS = {Stage.OPENED: "arbiter hear", Stage.FROZEN: "dispute reveal", Stage.REVEALED: "arbiter hear"}


@dataclass(frozen=True)
class Status:
    case: Id
    role: Party
    stage: Stage
    to_move: Party | None
    next_command: str | None
    verdict: Decision | None
    notes: tuple[str, ...] = ()
    case_file: str | None = None


@dataclass
class LiveCase:
    """One case, as verified from the registry's receipts, and the keys with which this home is party to it."""

    registry: Connection
    keys: Keys
    logged: list[Receipted]
    case: Case

    @property
    def folder(self) -> Path:
        return case_folder(self.registry.home, self.case.id, self.case.claimant, self.registry.about.key)

    @property
    def role(self) -> Party:
        return Party.CLAIMANT if self.case.claimant == self.keys.public else Party.ARBITER

    def status(self, *notes: str, command: str | None = None, case_file: Path | None = None) -> Status:
        case, command = self.case, command or _COMMANDS.get(self.case.stage)
        next_command = command and f"modeldeed {command} {case.id[:SHORT_ID]}"
        verdict = case.verdict.decision if case.verdict else None
        return Status(
            case.id,
            self.role,
            case.stage,
            case.to_move,
            next_command,
            verdict,
            notes,
            str(case_file) if case_file else None,
        )

    def require_stage(self, *stages: Stage) -> None:
        if self.case.stage not in stages:
            status = self.status()
            hint = (
                f"it waits for the {status.to_move} to run `{status.next_command}`" if status.to_move else "it is over"
            )
            raise Refused(f"case {self.case.id} is {self.case.stage}", hint)

    def take(self, make: Callable[..., AnyStep], *, to: Key = "", enclose: Sequence[bytes] = (), **fields: Any) -> None:
        logged = post(self.registry, self.keys, make, self.case.id, self.case.head, to, enclose, **fields)
        self.case = self.case.after(logged.signed)
        self.logged.append(logged)

    def enclosure(self, step: Step, number: int = 0) -> bytes:
        """Raises Invalid if the sender enclosed nothing that decrypts; a registry that fails raises something else."""
        if number >= len(step.enclosures):
            raise Invalid("the step lacks an enclosure")
        wanted, sender = step.enclosures[number], self.logged[self.case.steps.index(step)].signed.signer
        ciphertext = self.registry.request("/v1/enclosure", _query(self.registry, self.keys, self.case.id, wanted))
        if digest(ciphertext) != wanted:
            raise Refused("the registry relayed other bytes than were signed for", "try again, and tell its operator")
        return self.keys.decrypt(ciphertext, _context(self.registry, step.case, step.previous, sender, number))

    def write_case_file(self, record: bytes, path: str | os.PathLike[str]) -> Path:
        case_file = CaseFile(Raw(record), self.logged[-1])
        replay(case_file)
        durable.write(Path(path), encode(case_file))
        return Path(path)


def case_folder(home: Home, case: Id, claimant: Key, registry: str) -> Path:
    # A claimant picks the ID, so alone it could collide with another case's.
    return home.path / "cases" / f"{case}-{digest(frame(claimant.encode(), registry.encode()))[:32]}"


def connect_served(home: Home | None) -> Connection:
    home = home or Home()
    if home.registry_url is None:
        raise BadInput(
            "a case runs on a served registry that the claimant and the arbiter both reach",
            "set MODELDEED_REGISTRY, or run `modeldeed init --registry URL`",
        )
    return Connection(home, home.registry_url)


def post(
    registry: Connection,
    keys: Keys,
    make: Callable[..., AnyStep],
    case: Id,
    previous: Digest | None,
    to: Key,
    enclose: Sequence[bytes],
    /,
    **fields: Any,
) -> Receipted:
    ciphertexts = tuple(
        encrypt(plaintext, to, _context(registry, case, previous, keys.public, number))
        for number, plaintext in enumerate(enclose)
    )
    step = make(
        case=case, salt=stored.new_salt(), previous=previous, enclosures=tuple(map(digest, ciphertexts)), **fields
    )
    signed = keys.sign(step)
    return registry.submit("/v1/steps", signed, Posting(signed, ciphertexts))


def cases_on(registry: Connection, role: Party, prefix: str = "") -> list[LiveCase]:
    found = []
    for keys in map(registry.home.keys, registry.home.public_keys()):
        for logged in registry.ask("/v1/docket", Docket, _query(registry, keys)).cases:
            case = Case.of([step.signed for step in logged])
            if case.id.startswith(prefix.lower()) and case.party(keys.public) is role:
                if case.filing.registry != registry.about.key:
                    raise Invalid(f"case {case.id} belongs to another registry")
                registry.verify(*logged)
                found.append(LiveCase(registry, keys, list(logged), case))
    return found


@contextmanager
def working_on(home: Home | None, case: str, role: Party) -> Iterator[LiveCase]:
    """The one case whose ID starts with `case`."""
    with connect_served(home) as registry, registry.home.lock(f"cases-{role}"):
        found = cases_on(registry, role, case) if case else []
        if len(found) != 1:
            listing = "arbiter cases" if role is Party.ARBITER else "dispute status"
            raise NotFound(
                f"{len(found) or 'no'} cases in which you are the {role} start with {case[:40]!r}",
                f"`modeldeed {listing}` lists them",
            )
        yield found[0]


def _query(registry: Connection, keys: Keys, case: Id | None = None, enclosure: Digest | None = None) -> object:
    return keys.sign(Query(registry.about.key, registry.now(), case, enclosure))


def _context(registry: Connection, case: Id, previous: Digest | None, sender: Key, number: int) -> bytes:
    """What a ciphertext is bound to, so that nobody can present it as theirs or in another place."""
    texts = registry.about.key, case, previous or "", sender
    return frame(b"modeldeed/enclosure/v1", *(text.encode() for text in texts), uint64(number))
