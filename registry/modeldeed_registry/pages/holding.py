"""Who has held a mark, as far as this one log shows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from modeldeed_protocol.encoding import Digest, Key
from modeldeed_protocol.notices import Handover
from modeldeed_registry import topics
from modeldeed_registry.pages.entries import Opened
from modeldeed_registry.store import Tables

MAX_HANDOVERS = 100
"""Followed for one page, over all the marks on it."""
ASSURED_HANDOVERS = 5
"""Followed for each mark all the same, so that a stranger's long chain casts no doubt on the marks beside it."""


@dataclass(frozen=True)
class Tenure:
    key: Key
    handover: int | None = None
    since: int = -1
    """Later than its handover if that was carried here from another log, ahead of the one before it."""


@dataclass(frozen=True)
class Title:
    tenures: list[Tenure]
    is_whole: bool
    """If not, the mark changed hands again after the last of these."""

    @property
    def holder(self) -> Key | None:
        return self.tenures[-1].key if self.is_whole else None

    @property
    def keys(self) -> set[Key]:
        return {tenure.key for tenure in self.tenures}

    def holder_at(self, position: int) -> Key | None:
        tenure = [tenure for tenure in self.tenures if tenure.since < position][-1]
        return self.holder if tenure is self.tenures[-1] else tenure.key

    def by_handover(self, position: int) -> Tenure | None:
        return next((tenure for tenure in self.tenures if tenure.handover == position), None)


class Titles:
    def __init__(self, tables: Tables, opened: Callable[[int], Opened]) -> None:
        self._tables, self._opened, self._allowance = tables, opened, MAX_HANDOVERS
        self._known: dict[Digest, Title] = {}

    def of(self, statement: Digest, owner: Key) -> Title:
        if statement not in self._known:
            self._known[statement] = self._follow(statement, owner)
        return self._known[statement]

    def _follow(self, statement: Digest, owner: Key) -> Title:
        """The one chain that `History.title` accepts: each holder leaves by the first way out that it has not used."""
        tenures, turns = [Tenure(owner)], Counter[Key]()
        while link := self._way_out(tenures[-1].key, statement, turns[tenures[-1].key]):
            if not (isinstance(link.message, Handover) and link.signer):
                break
            if self._allowance <= 0 and len(tenures) > ASSURED_HANDOVERS:
                return Title(tenures, is_whole=False)
            self._allowance -= 1
            turns[tenures[-1].key] += 1
            tenures.append(Tenure(link.signer, link.position, max(link.position, tenures[-1].since)))
        return Title(tenures, is_whole=True)

    def _way_out(self, key: Key, statement: Digest, used: int) -> Opened | None:
        # The log takes no transfer from a key that has ended, so its ending comes last.
        ways = self._tables.earliest(topics.transfers(key, statement), used + 1)
        if len(ways) <= used:
            ways += self._tables.earliest(topics.endings(key), 1)
        return self._opened(ways[used]) if len(ways) > used else None
