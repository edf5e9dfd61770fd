"""Who holds a mark now, and whether a key still had its authority when it signed something."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from modeldeed_protocol.encoding import Digest, Key
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notices import Revocation, ends_authority, open_handover, open_notice
from modeldeed_protocol.receipts import Notarised, Place
from modeldeed_protocol.signing import Signed


def holders(first: Key, handovers: Iterable[Signed], mark: Digest | None = None) -> list[Key]:
    """Each holder in turn. Without a mark, only rotations count."""
    keys = [first]
    for signed in handovers:
        giver, offer = open_handover(signed)
        if giver != keys[-1] or offer.mark not in (None, mark):
            raise Invalid("the chain of title is broken")
        keys.append(offer.to)
    return keys


@dataclass(frozen=True)
class History:
    """The revocations and handovers that were found in the logs consulted, and which logs' clocks are believed."""

    notices: Sequence[Notarised]
    trusted: Collection[str]

    def title(self, first: Key, handovers: Sequence[Signed], at: Place | None, mark: Digest | None = None) -> list[Key]:
        """The holders, if each still had the authority to hand over, and the last one still had it at that place."""
        keys = holders(first, handovers, mark)
        chain = {signed.digest for signed in handovers}
        logged = [[known.place() for known in self.notices if known.signed == signed] for signed in handovers]
        for key, places, link in zip(keys, [*logged, [at] if at else []], [*handovers, None], strict=True):
            follows_link = Revocation(key, link.digest) if link else None
            expected = {known.signed.digest for known in self.notices if open_notice(known.signed) == follows_link}
            if not self.had_authority(key, places, mark, but=chain | expected):
                raise Invalid(f"the key {key} has been revoked or rotated, or has given the mark away")
        return keys

    def had_authority(
        self, key: Key, signed_at: Sequence[Place], mark: Digest | None = None, but: Collection[Digest] = ()
    ) -> bool:
        """A thief can sign with any date, so once a key has ended only what was logged before that counts."""
        endings = (
            notice.place()
            for notice in self.notices
            if notice.signed.digest not in but and ends_authority(notice.signed, key, mark)
        )
        return all(any(self._precedes(place, ending) for place in signed_at) for ending in endings)

    def still_binds(
        self, key: Key, signed_at: Sequence[Place], mark: Digest | None = None, but: Collection[Digest] = ()
    ) -> bool:
        """For what others rely on. A signer's own registry could backdate an ending, so a trusted date overrides it."""
        is_dated = any(place.registry in self.trusted for place in signed_at)
        believed = [notice for notice in self.notices if notice.registry in self.trusted or not is_dated]
        return History(believed, self.trusted).had_authority(key, signed_at, mark, but)

    def _precedes(self, place: Place, ending: Place) -> bool:
        if place.registry == ending.registry:
            return place.index < ending.index
        return place.registry in self.trusted and place.time < ending.time
