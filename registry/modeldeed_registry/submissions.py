"""A signed message on its way into the log. A registry and whoever replays its log run the same rules."""

from collections.abc import Callable, Sequence

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import Refused
from modeldeed_protocol.receipts import Entry, PublicEntry
from modeldeed_protocol.signing import Signed
from modeldeed_registry import topics
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.topics import Topic


class Submission:
    """Making one checks all that can be checked without the log, before it waits for its turn."""

    signed: Signed
    consults: Sequence[Topic] = ()
    """What `admit` will look up."""
    filed_under: Sequence[Topic] = ()
    bytes_beside = 0
    """What it is charged for besides its entry."""

    def admit(self, ledger: Ledger) -> int | None:
        """Its position if it is already logged, None if it may be, and otherwise an error. Changes nothing."""
        raise NotImplementedError

    def payer(self, ledger: Ledger) -> Key | None:
        """Whose share a new entry comes out of. Limits are a registry's own policy, so a replay never asks."""
        return self.signed.signer

    def entry(self, time: int) -> Entry:
        return PublicEntry(time, self.signed)

    def keep(self, ledger: Ledger, position: int) -> None:
        """Store what goes with the entry."""


def standing_topics(key: Key, acting_for: Key) -> list[Topic]:
    if acting_for == key:
        return [topics.endings(key)]
    return [topics.endings(key), topics.endings(acting_for), topics.undelegation(acting_for, key)]


def require_standing(positions: Callable[[Topic], Sequence[int]], key: Key, acting_for: Key | None = None) -> None:
    if positions(topics.endings(key)):
        raise Refused(f"the key {key} has been revoked or rotated", "use its successor")
    if acting_for and acting_for != key:
        require_standing(positions, acting_for)
        if positions(topics.undelegation(acting_for, key)):
            raise Refused(f"the delegation to {key} has been revoked", "ask the owner to delegate to a new key")
