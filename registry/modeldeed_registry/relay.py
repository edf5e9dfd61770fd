"""Relaying cases: each step is checked against the table of states, logged, and shown only to the parties."""

from collections.abc import Collection
from types import NoneType
from typing import cast

from modeldeed_protocol.cases import Case
from modeldeed_protocol.encoding import Id, Key, decode, digest, encode
from modeldeed_protocol.errors import Invalid, NotFound, Refused
from modeldeed_protocol.receipts import Entry, PublicEntry, Receipted, StepEntry
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.steps import PUBLIC_STEPS, AnyStep, Contest, Open, Serve, Step, Verdict, open_step
from modeldeed_protocol.wire import MAX_MESSAGE_BYTES, QUERY_LIFETIME_SECONDS, Docket, Posting, Query
from modeldeed_registry import topics
from modeldeed_registry.errors import TooLarge
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.store import Tables
from modeldeed_registry.submissions import Submission, require_standing
from modeldeed_registry.topics import Topic
from modeldeed_registry.view import View

CASE_BYTES = 2 * 2**20
"""What opening a case is charged. Anyone can put one on an arbiter's docket, so it must not be cheap."""
DOCKET_STEPS = 1000
"""A page of a docket ends with the case that takes it past this."""

_FOLLOWS: dict[type, tuple[type, ...]] = {NoneType: (NoneType, StepEntry), Verdict: (StepEntry,), Contest: (Verdict,)}


def step_topics(case: Id, step: Step | None = None) -> list[Topic]:
    """Only what the entry itself shows, since the public pages read the index."""
    if isinstance(step, Verdict):
        return [topics.case(case), topics.mentions(step.decision.serial), topics.activity(step.decision.claimant)]
    return [topics.case(case)]


class Stepping(Submission):
    def __init__(self, posting: Posting, arbiters: Collection[Key]) -> None:
        self.signed, self._stored, self._arbiters = posting.step, encode(posting.step), arbiters
        if len(self._stored) > MAX_MESSAGE_BYTES:
            raise TooLarge(f"a step is limited to {MAX_MESSAGE_BYTES} bytes")
        self._step = step = open_step(posting.step)
        if tuple(map(digest, posting.enclosures[: len(step.enclosures) + 1])) != step.enclosures:
            raise Invalid("the enclosures are not the ones that the step names")
        self._enclosures = dict(zip(step.enclosures, posting.enclosures, strict=True))
        self.filed_under = step_topics(step.case, step)
        self.bytes_beside = len(self._stored) + sum(map(len, posting.enclosures)) + CASE_BYTES * isinstance(step, Open)

    def admit(self, ledger: Ledger) -> int | None:
        step, earlier = self._step, _steps(ledger.tables, self._step.case)
        for position, known in earlier.items():
            if known.digest == self.signed.digest:
                return position
        require_standing(ledger.positions, self.signed.signer)
        case = Case.of([*_timed(ledger, earlier), (self.signed, ledger.time)])
        if isinstance(step, Open):
            self._admit_filing(ledger, case)
        if isinstance(step, Verdict) and step.decision.claimant != case.claimant:
            raise Refused("the verdict names another claimant than the case's")
        if isinstance(step, Contest):
            self._require_listed(step.arbiter)
            require_standing(ledger.positions, step.arbiter)
            if ledger.tables.identity(step.arbiter) is None:
                raise Refused(f"the arbiter {step.arbiter} has not enrolled here", "name another one")
        return None

    def entry(self, time: int) -> Entry:
        if isinstance(self._step, PUBLIC_STEPS):
            return PublicEntry(time, self.signed)
        return StepEntry(time, self._step.case, self.signed.digest)

    def keep(self, ledger: Ledger, position: int) -> None:
        step = self._step
        if isinstance(step, Open | Serve):
            parties = [self.signed.signer, step.arbiter] if isinstance(step, Open) else [step.invitation]
            ledger.tables.add_parties(parties, step.case, position)
        ledger.tables.add_step(step.case, position, self._stored, self._enclosures)

    def _admit_filing(self, ledger: Ledger, case: Case) -> None:
        if case.filing.registry != ledger.registry:
            raise Refused("the case names another registry")
        if not case.filing.agreement:
            self._require_listed(case.arbiter)
        require_standing(ledger.positions, case.arbiter)
        if case.filing.rehears:
            _require_contested(ledger, case, case.filing.rehears)

    def _require_listed(self, key: Key) -> None:
        if key not in self._arbiters:
            raise Refused(
                f"this registry does not list the arbiter {key[:64]}",
                f"its operator adds one with `serve --arbiter KEY`; it lists {', '.join(self._arbiters) or 'none'}",
            )


class Relayed(Submission):
    """A step as the public log shows it. Most of a case is secret, so only its case file shows that it was in order."""

    def __init__(self, entry: StepEntry | PublicEntry) -> None:
        self._entry, self._step = entry, open_step(entry.signed) if isinstance(entry, PublicEntry) else None
        case = self._step.case if self._step else cast(StepEntry, entry).case
        self._case, self.filed_under = topics.case(case), step_topics(case, self._step)

    def admit(self, ledger: Ledger) -> None:
        last = ledger.last(self._case)
        before = open_step(last.signed) if isinstance(last, PublicEntry) else last
        if not isinstance(before, _FOLLOWS[type(self._step)]):
            raise Refused("it is out of order in its case")
        if self._step and isinstance(self._entry, PublicEntry) and last:
            require_standing(ledger.positions, self._entry.signed.signer)
            if self._step.previous != (last.step if isinstance(last, StepEntry) else last.signed.digest):
                raise Refused("it does not follow the last step of its case")


def docket(view: View, signed: Signed) -> Docket:
    query, page, steps = _open_query(view, signed), list[tuple[Receipted, ...]](), 0
    for case in [case for case in view.tables.cases_of(signed.signer) if case.startswith(query.case)][query.skip :]:
        if steps >= DOCKET_STEPS:
            return Docket(tuple(page), more=True)
        page.append(tuple(Receipted(step, view.receipt(at)) for at, step in _steps(view.tables, case).items()))
        steps += len(page[-1])
    return Docket(tuple(page))


def enclosure(view: View, signed: Signed) -> bytes:
    query = _open_query(view, signed)
    is_party = query.case in view.tables.cases_of(signed.signer)
    ciphertext = view.tables.enclosure(query.case, query.enclosure or "") if is_party else None
    if ciphertext is None:
        raise NotFound("no case of yours has that enclosure")
    return ciphertext


def _open_query(view: View, signed: Signed) -> Query:
    query = signed.open(Query)
    if query.registry != str(view.key) or abs(query.time - view.now) > QUERY_LIFETIME_SECONDS:
        raise Refused("the query is stale, or for another registry", "try again")
    require_standing(view.positions, signed.signer)
    return query


def _require_contested(ledger: Ledger, rehearing: Case, first_id: Id) -> None:
    steps = _steps(ledger.tables, first_id)
    first = Case.of(_timed(ledger, steps)) if steps else None
    contest = first.first(Contest) if first else None
    wanted = rehearing.arbiter, rehearing.claimant, rehearing.filing.first_claim
    if not (first and contest and wanted == (contest.arbiter, first.claimant, first.filing.claim)):
        raise Refused("a rehearing is of the same claim, before the arbiter that its respondent asked for")
    for stored in ledger.tables.first_steps(rehearing.claimant):
        step = decode(decode(stored, Signed).message, cast(type[AnyStep], AnyStep))
        if isinstance(step, Open) and step.rehears == first_id:
            raise Refused(f"case {first_id} has already had its rehearing")


def _steps(tables: Tables, case: Id) -> dict[int, Signed]:
    return {position: decode(signed, Signed) for position, signed in tables.steps(case)}


def _timed(ledger: Ledger, steps: dict[int, Signed]) -> list[tuple[Signed, int]]:
    return [(signed, ledger.entry(position).time) for position, signed in steps.items()]
