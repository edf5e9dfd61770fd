"""A party's cases on a registry: finding them, reading their enclosures, and taking a step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Raw

from modeldeed import stored
from modeldeed.connection import Connection
from modeldeed.holding import chain_from
from modeldeed.home import Home, checked_url
from modeldeed.keys import ENCRYPTION_OVERHEAD, KeyFile, Keys, encrypt
from modeldeed.registries import connect_served, connect_to
from modeldeed.status import Status, status_of
from modeldeed_judge.audit import replay
from modeldeed_judge.consistency import logged_case
from modeldeed_judge.record import CaseFile
from modeldeed_protocol.cases import Case, Party, Stage
from modeldeed_protocol.encoding import Count, Digest, Id, Key, Message, Text, digest, encode, frame, uint64
from modeldeed_protocol.errors import Invalid, NotFound, Refused
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_protocol.steps import Step, Verdict
from modeldeed_protocol.wire import MAX_ENCLOSURE_BYTES, Docket, Posting, Query

INVITATIONS = "invitations"

Enclosures: TypeAlias = Sequence[tuple[bytes, Key]]
"""Each plaintext, and the encryption key of the party that it is for."""


class Invitation(Message, frozen=True, tag="modeldeed/invitation/v1"):
    """Whoever holds it is the respondent in one case."""

    url: str
    registry: Text
    case: Id
    keys: KeyFile


class Head(Message, frozen=True, tag="modeldeed/case-head/v1"):
    """The last step that this party saw."""

    number: Count
    step: Digest


@dataclass
class LiveCase:
    """One case, as verified from the registry's receipts, and the keys with which this home is party to it."""

    registry: Connection
    keys: Keys
    role: Party
    logged: list[Receipted]
    case: Case

    @property
    def home(self) -> Home:
        return self.registry.home

    @property
    def folder(self) -> Path:
        return case_folder(self.home, self.case.id, self.case.moves[0].digest, self.role)

    def status(self, *notes: str, **details: Any) -> Status:
        return status_of(self.case, self.role, self.registry.now(), notes, **details)

    def require_stage(self, *stages: Stage) -> None:
        if self.case.stage not in stages:
            status = self.status()
            hint = f"next, {status.to_move}: `{status.next_command}`" if status.to_move else "it is over"
            raise Refused(f"case {self.case.id} is {self.case.stage}", hint)

    def take(self, make: Callable[..., Step], enclose: Enclosures = (), /, **fields: Any) -> None:
        posting = posting_for(self.registry, self.keys, make, self.case.id, self.case.head, enclose, **fields)
        self.logged.append(self.registry.submit("/v1/steps", posting.step, posting))
        self.case = logged_case(self.logged, self.registry.key)
        self.remember()

    def remember(self) -> None:
        """A registry can drop steps from a docket and keep its log whole, so each party holds it to what they saw."""
        moves, path = self.case.moves, self.folder / "head.json"
        seen = stored.read_if_present(path, Head)
        if seen and [move.digest for move in moves[seen.number : seen.number + 1]] != [seen.step]:
            raise Invalid(
                f"the registry has dropped steps of case {self.case.id}", "stop using it, and tell its operator"
            )
        if seen != (head := Head(len(moves) - 1, self.case.head)):
            stored.write(path, head)

    def keep(self, message: Message) -> Digest:
        """Store what a step is about to commit to, under its digest, so that a step sent twice finds its own."""
        stored.write(self.folder / "committed" / f"{(name := digest(encode(message)))}.json", message)
        return name

    def kept(self, name: Digest, kind: type[stored.M]) -> stored.M:
        return stored.read(self.folder / "committed" / f"{name}.json", kind)

    def enclosure(self, step: Step, number: int = 0) -> bytes:
        """Raises Invalid if the sender enclosed nothing that decrypts; a registry that fails raises something else."""
        if number >= len(step.enclosures):
            raise Invalid("the step lacks an enclosure")
        wanted, sender = step.enclosures[number], next(move.signer for move in self.case.moves if move.step == step)
        ciphertext = self.registry.request("/v1/enclosure", _query(self.registry, self.keys, self.case.id, wanted))
        if digest(ciphertext) != wanted:
            raise Refused("the registry relayed other bytes than were signed for", "try again, and tell its operator")
        return self.keys.decrypt(ciphertext, context(self.registry, step.case, step.previous, sender, number))

    def write_case_file(self, record: bytes, path: Path) -> str:
        moves = zip(self.case.moves, self.logged, strict=True)
        case_file = CaseFile(Raw(record), next(logged for move, logged in moves if isinstance(move.step, Verdict)))
        replay(case_file)
        stored.write(path, case_file)
        return str(path)


def case_folder(home: Home, case: Id, filing: Digest, role: Party) -> Path:
    # A claimant picks the ID, so alone it could name another case's folder.
    return home.path / "cases" / f"{case}-{filing[:32]}-{role}"


def fits_the_relay(*sizes: int) -> bool:
    return sum(size + ENCRYPTION_OVERHEAD for size in sizes) <= MAX_ENCLOSURE_BYTES


def arbiters_encryption_key(registry: Connection, arbiter: Key) -> Key:
    return registry.ask(f"/v1/identities/{arbiter}", Signed).open(Identity, arbiter).encryption_key


def posting_for(
    registry: Connection,
    keys: Keys,
    make: Callable[..., Step],
    case: Id,
    previous: Digest | None,
    enclose: Enclosures,
    /,
    **fields: Any,
) -> Posting:
    ciphertexts = tuple(
        encrypt(plaintext, to, context(registry, case, previous, keys.public, number))
        for number, (plaintext, to) in enumerate(enclose)
    )
    digests = tuple(map(digest, ciphertexts))
    step = make(case=case, salt=stored.new_salt(), previous=previous, enclosures=digests, **fields)
    return Posting(keys.sign(step), ciphertexts)


def context(registry: Connection, case: Id, previous: Digest | None, sender: Key, number: int) -> bytes:
    """What a ciphertext is bound to, so that nobody can present it as theirs or in another place."""
    texts = registry.about.key, case, previous or "", sender
    return frame(b"modeldeed/enclosure/v1", *(text.encode() for text in texts), uint64(number))


def cases_on(registry: Connection, role: Party, prefix: str = "", seats: Sequence[Keys] = ()) -> list[LiveCase]:
    home, found = registry.home, []
    for keys in seats or [home.keys(key) for key in home.public_keys() if not chain_from(home, key)]:
        for logged in _docket(registry, keys, prefix.lower()[:64]):
            case = logged_case(logged, registry.key)
            if case.id.startswith(prefix.lower()) and case.party(keys.public) is role:
                registry.verify(*logged)
                found.append(LiveCase(registry, keys, role, list(logged), case))
    return found


@contextmanager
def cases_of(home: Home | None, *roles: Party, prefix: str = "") -> Iterator[list[LiveCase]]:
    """This home's cases: on its own registry and, as a respondent, wherever it has been invited."""
    home, found = home or Home(), []
    paths = sorted(home.path.glob(f"{INVITATIONS}/*.json")) if Party.RESPONDENT in roles else []
    invited = [stored.read(path, Invitation) for path in paths if path.name.startswith(prefix.lower())]
    with ExitStack() as stack:
        for invitation in invited:
            registry = stack.enter_context(connect_to(home, invitation.registry, invitation.url))
            found += cases_on(registry, Party.RESPONDENT, invitation.case, [Keys(invitation.keys)])
        own_roles = [role for role in roles if role is not Party.RESPONDENT]
        if own_roles and (not invited or (home.registry_url and not prefix)):
            registry = stack.enter_context(connect_served(home, "a case"))
            found += [live for role in own_roles for live in cases_on(registry, role, prefix)]
        yield found


@contextmanager
def working_on(home: Home | None, case: stored.PathLike, *roles: Party) -> Iterator[LiveCase]:
    """The one case whose ID starts with `case`. A respondent may name their invitation's file instead."""
    home, prefix = home or Home(), str(case)
    if Party.RESPONDENT in roles and Path(case).is_file():
        prefix = _join(home, Path(case))
    with home.lock("arbiter" if Party.ARBITER in roles else "disputes"), cases_of(home, *roles, prefix=prefix) as found:
        if len(found) != 1 or not prefix:
            listing = "arbiter cases" if Party.ARBITER in roles else "dispute status"
            raise NotFound(
                f"{len(found) or 'no'} cases in which you are the {' or the '.join(roles)} start with {prefix[:60]!r}",
                f"`modeldeed {listing}` lists them",
            )
        found[0].remember()
        yield found[0]


def _join(home: Home, path: Path) -> Id:
    invitation = stored.read_given(path, Invitation, "an arbiter's invitation")
    checked_url(invitation.url)
    with home.lock("disputes"):
        stored.write(
            home.path / INVITATIONS / f"{invitation.case}-{Keys(invitation.keys).public[:16]}.json", invitation
        )
    return invitation.case


def _docket(registry: Connection, keys: Keys, prefix: str) -> Iterator[tuple[Receipted, ...]]:
    page, count = Docket((), more=True), 0
    while page.more:
        page = registry.ask("/v1/docket", Docket, _query(registry, keys, prefix, skip=count))
        if page.more and not page.cases:
            raise registry.unavailable("gave an empty page of a docket")
        count += len(page.cases)
        yield from page.cases


def _query(registry: Connection, keys: Keys, case: str, enclosure: Digest | None = None, skip: int = 0) -> Signed:
    return keys.sign(Query(registry.about.key, registry.now(), case, enclosure, skip))
