"""What the log shows of a key, a mark or a case. Each look-up has a bound, whatever has been filed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from modeldeed_protocol.encoding import Digest, Id, Key, decode
from modeldeed_protocol.notices import Anchor
from modeldeed_protocol.receipts import DrawEntry
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_protocol.statements import Statement, serial_for
from modeldeed_protocol.steps import Contest, Verdict
from modeldeed_registry import topics
from modeldeed_registry.identities import identity_of
from modeldeed_registry.pages.entries import Opened
from modeldeed_registry.pages.holding import Title, Titles
from modeldeed_registry.pages.names import Name, name_of
from modeldeed_registry.topics import Topic
from modeldeed_registry.view import View

PAGE_ENTRIES = 20


@dataclass(frozen=True)
class Party:
    key: Key
    name: Name | None
    is_listed: bool
    rotation: Opened | None
    revocation: Opened | None
    has_page: bool


@dataclass(frozen=True)
class Mark:
    first: Opened
    """Its draw, or its first anchor if another registry drew it."""
    signed: Signed
    statement: Statement
    seal: Opened | None

    @property
    def serial(self) -> str:
        return serial_for(self.signed.digest).number

    @property
    def is_foreign(self) -> bool:
        return isinstance(self.first.message, Anchor)


@dataclass(frozen=True)
class Ruling:
    verdict: Opened | None
    contest: Opened | None


@dataclass(frozen=True)
class Span:
    """One page of a timeline, newest first."""

    positions: Sequence[int]
    has_older: bool


class Reader:
    """For one request. It never looks at the relay's tables."""

    def __init__(self, view: View, arbiters: Sequence[Key]) -> None:
        self.view, self.arbiters, self._tables = view, arbiters, view.tables
        self._titles = Titles(view.tables, self.opened)
        self._entries: dict[int, Opened] = {}
        self._parties: dict[Key, Party] = {}

    def opened(self, position: int) -> Opened:
        if position not in self._entries:
            self._entries[position] = Opened.of(position, self.view.entry(position))
        return self._entries[position]

    def first(self, topic: Topic) -> Opened | None:
        return next(map(self.opened, self._tables.earliest(topic, 1)), None)

    def span(self, filed_under: Iterable[Topic], before: int, but: Collection[int] = ()) -> Span:
        count = PAGE_ENTRIES + 1 + len(but)
        found = {position for topic in filed_under for position in self._tables.latest(topic, count, before)}
        positions = sorted(found.difference(but), reverse=True)
        return Span(positions[:PAGE_ENTRIES], len(positions) > PAGE_ENTRIES)

    def party(self, key: Key) -> Party:
        if key not in self._parties:
            identity, is_listed = identity_of(self._tables, key), key in self.arbiters
            claimed = decode(identity.message, Identity).name if identity else ""
            # Only revocations can follow a key's first ending.
            endings = [self.opened(position) for position in self._tables.earliest(topics.endings(key), 2)]
            self._parties[key] = Party(
                key,
                name_of(claimed) if claimed else None,
                is_listed,
                rotation=next((one for one in endings if one.kind == "rotation"), None),
                revocation=next((one for one in endings if one.kind == "revocation"), None),
                has_page=bool(identity or is_listed or self._tables.earliest(topics.activity(key), 1)),
            )
        return self._parties[key]

    def mark(self, serial: str) -> Mark | None:
        first = self.first(topics.serial(serial))
        if first is None:
            return None
        if isinstance(first.message, Anchor):
            signed = first.message.statement.signed
            return Mark(first, signed, decode(signed.message, Statement), None)
        statement = cast(Statement, first.message)
        seal = next(map(self.opened, self._tables.earliest(topics.mark(statement.mark), 2)[1:]), None)
        return Mark(first, cast(DrawEntry, first.entry).signed, statement, seal)

    def mark_of(self, statement: Digest) -> Mark | None:
        """A stranger can name a digest that only starts like a mark's, and so has its serial."""
        mark = self.mark(serial_for(statement).number)
        return mark if mark and mark.signed.digest == statement else None

    def title(self, mark: Mark) -> Title:
        return self._titles.of(mark.signed.digest, mark.statement.owner)

    def ruling(self, case: Id) -> Ruling:
        """Only a contest can follow a verdict, and nothing can follow that."""
        last = [self.opened(position) for position in self._tables.latest(topics.case(case), 2, self.view.size)]
        return Ruling(
            verdict=next((one for one in last if isinstance(one.message, Verdict)), None),
            contest=next((one for one in last if isinstance(one.message, Contest)), None),
        )
