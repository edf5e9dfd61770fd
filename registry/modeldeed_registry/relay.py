"""Relaying cases: each step is checked against the table of states, logged, and shown only to the parties."""

from collections.abc import Collection

from modeldeed_protocol.cases import Case
from modeldeed_protocol.encoding import Id, Key, decode, digest, encode
from modeldeed_protocol.errors import Invalid, NotFound, Refused
from modeldeed_protocol.receipts import PublicEntry, Receipt, Receipted, StepEntry
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_protocol.steps import PUBLIC_STEPS, Contest, Open, Serve, Step, open_step
from modeldeed_protocol.wire import QUERY_LIFETIME_SECONDS, Docket, Posting, Query
from modeldeed_registry.log import Log
from modeldeed_registry.notices import require_standing


class Relay:
    def __init__(self, log: Log, arbiters: Collection[Key]) -> None:
        self._log, self._store, self.arbiters = log, log.store, tuple(arbiters)

    def enrol(self, signed: Signed) -> None:
        """Keep an arbiter's signed encryption key, for the parties to fetch."""
        signed.open(Identity)
        with self._store.transaction(write=True):
            require_standing(self._log, signed.signer)
            self._store.set_identity(signed.signer, encode(signed))

    def arbiter(self, key: Key) -> Signed:
        with self._store.transaction():
            stored = self._store.identity(key)
        if stored is None:
            raise NotFound(
                f"the arbiter {key} has not yet given this registry an encryption key",
                "ask them to run `modeldeed arbiter cases` against it once",
            )
        return decode(stored, Signed)

    def post(self, posting: Posting) -> Receipt:
        signed, step = posting.step, open_step(posting.step)
        if tuple(map(digest, posting.enclosures)) != step.enclosures:
            raise Invalid("the enclosures are not the ones that the step names")
        with self._store.transaction(write=True):
            earlier = self._steps(step.case)
            for index, known in earlier.items():
                if known.digest == signed.digest:
                    return self._log.receipt(index)
            require_standing(self._log, signed.signer)
            now = self._log.next_time()
            case = Case.of([*self._timed(earlier), (signed, now)])
            is_public = isinstance(step, PUBLIC_STEPS)
            index = self._log.append(PublicEntry(now, signed) if is_public else StepEntry(now, case.id, signed.digest))
            for key in self._admit(case, step):
                self._store.add_party(key, case.id, index)
            enclosures = dict(zip(step.enclosures, posting.enclosures, strict=True))
            self._store.add_step(case.id, index, encode(signed), enclosures)
            return self._log.receipt(index)

    def docket(self, signed: Signed) -> Docket:
        with self._store.transaction():
            query = self._open_query(signed)
            cases = self._store.cases_of(signed.signer)
            return Docket(tuple(self._receipted(case) for case in cases if case.startswith(query.case)))

    def enclosure(self, signed: Signed) -> bytes:
        with self._store.transaction():
            query = self._open_query(signed)
            is_party = query.case in self._store.cases_of(signed.signer)
            ciphertext = self._store.enclosure(query.case, query.enclosure or "") if is_party else None
        if ciphertext is None:
            raise NotFound("no case of yours has that enclosure")
        return ciphertext

    def _admit(self, case: Case, step: Step) -> list[Key]:
        """What only this registry can check of a step. Returns the parties that the step adds."""
        if isinstance(step, Contest):
            self._require_listed(step.arbiter)
            require_standing(self._log, step.arbiter)
            if self._store.identity(step.arbiter) is None:
                raise Refused(f"the arbiter {step.arbiter} has not enrolled here", "name another one")
        if not isinstance(step, Open):
            return [step.invitation] if isinstance(step, Serve) else []
        if step.registry != str(self._log.key):
            raise Refused("the case names another registry")
        if not step.agreement:
            self._require_listed(case.arbiter)
        require_standing(self._log, case.arbiter)
        if step.rehears:
            self._require_contested(case, step.rehears)
        return [case.claimant, case.arbiter]

    def _require_contested(self, rehearing: Case, first_id: Id) -> None:
        theirs = {known: Case.of(self._timed(self._steps(known))) for known in self._store.cases_of(rehearing.claimant)}
        first = theirs.get(first_id)
        contest = first.first(Contest) if first else None
        wanted = rehearing.arbiter, rehearing.claimant, rehearing.filing.first_claim
        if not (first and contest and wanted == (contest.arbiter, first.claimant, first.filing.claim)):
            raise Refused("a rehearing is of the same claim, before the arbiter that its respondent asked for")
        if any(case.filing.rehears == first_id for case in theirs.values()):
            raise Refused(f"case {first_id} has already had its rehearing")

    def _require_listed(self, key: Key) -> None:
        if key not in self.arbiters:
            raise Refused(
                f"this registry does not list the arbiter {key[:64]}",
                f"its operator adds one with `serve --arbiter KEY`; it lists {', '.join(self.arbiters) or 'none'}",
            )

    def _open_query(self, signed: Signed) -> Query:
        query = signed.open(Query)
        if query.registry != str(self._log.key) or abs(query.time - self._log.now()) > QUERY_LIFETIME_SECONDS:
            raise Refused("the query is stale, or for another registry", "try again")
        require_standing(self._log, signed.signer)
        return query

    def _steps(self, case: Id) -> dict[int, Signed]:
        return {index: decode(signed, Signed) for index, signed in self._store.steps(case)}

    def _timed(self, steps: dict[int, Signed]) -> list[tuple[Signed, int]]:
        return [(signed, self._log.entry(index).time) for index, signed in steps.items()]

    def _receipted(self, case: Id) -> tuple[Receipted, ...]:
        return tuple(Receipted(signed, self._log.receipt(index)) for index, signed in self._steps(case).items())
