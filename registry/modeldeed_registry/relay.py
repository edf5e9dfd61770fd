"""Relaying cases: each step is checked against the table of states, logged, and shown only to the parties."""

from collections.abc import Collection

from modeldeed_protocol.cases import Case, Verdict, open_step
from modeldeed_protocol.encoding import Id, Key, decode, digest, encode
from modeldeed_protocol.errors import Invalid, NotFound, Refused
from modeldeed_protocol.receipts import PublicEntry, Receipt, Receipted, StepEntry
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_protocol.wire import QUERY_LIFETIME_SECONDS, Docket, Posting, Query
from modeldeed_registry.log import Log


class Relay:
    def __init__(self, log: Log, arbiters: Collection[Key]) -> None:
        self._log, self._store, self.arbiters = log, log.store, tuple(arbiters)

    def enrol(self, signed: Signed) -> None:
        """Keep an arbiter's signed encryption key, for claimants to fetch."""
        signed.open(Identity)
        self._require_listed(signed.signer)
        with self._store.transaction(write=True):
            self._store.set_identity(signed.signer, encode(signed))

    def arbiter(self, key: Key) -> Signed:
        self._require_listed(key)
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
            case = Case.of([*earlier.values(), signed])
            if isinstance(step, Verdict):
                index = self._log.append(lambda now: PublicEntry(now, signed))
            else:
                index = self._log.append(lambda now: StepEntry(now, case.id, signed.digest))
            if not earlier:
                self._admit(case, index)
            enclosures = dict(zip(step.enclosures, posting.enclosures, strict=True))
            self._store.add_step(case.id, index, encode(signed), enclosures)
            return self._log.receipt(index)

    def docket(self, signed: Signed) -> Docket:
        query = self._open_query(signed)
        with self._store.transaction():
            cases = self._store.cases_of(signed.signer)
            return Docket(tuple(self._receipted(case) for case in cases if query.case in (None, case)))

    def enclosure(self, signed: Signed) -> bytes:
        query = self._open_query(signed)
        with self._store.transaction():
            is_party = query.case in self._store.cases_of(signed.signer)
            if is_party and (ciphertext := self._store.enclosure(query.case or "", query.enclosure or "")):
                return ciphertext
        raise NotFound("no case of yours has that enclosure")

    def _admit(self, case: Case, index: int) -> None:
        if case.filing.registry != str(self._log.key):
            raise Refused("the case names another registry")
        self._require_listed(case.arbiter)
        for key in (case.claimant, case.arbiter):
            self._store.add_party(key, case.id, index)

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
        return query

    def _steps(self, case: Id) -> dict[int, Signed]:
        return {index: decode(signed, Signed) for index, signed in self._store.steps(case)}

    def _receipted(self, case: Id) -> tuple[Receipted, ...]:
        return tuple(Receipted(signed, self._log.receipt(index)) for index, signed in self._steps(case).items())
