"""Publishing notices about keys, marks and models."""

from collections.abc import Iterator

from modeldeed_protocol.encoding import Key, decode
from modeldeed_protocol.errors import Refused
from modeldeed_protocol.notices import Anchor, Handover, Licence, Notice, Offer, Revocation, open_notice, revokes
from modeldeed_protocol.registration import verify_draw, verify_seal
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.statements import serial_for
from modeldeed_registry import topics
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.submissions import Submission, require_standing
from modeldeed_registry.topics import Topic

MAX_HISTORY = 10_000
"""An arbiter has to read a party's whole history, so a party must not be able to make it unreadable."""


class Publishing(Submission):
    def __init__(self, signed: Signed) -> None:
        self.signed, self._notice = signed, open_notice(signed)
        if isinstance(self._notice, Anchor):
            verify_seal(self._notice.seal, verify_draw(self._notice.statement))
        self._subject = self._notice.offer.signer if isinstance(self._notice, Handover) else signed.signer
        self._itself = topics.notice(signed.digest)
        self.consults = (self._itself, topics.endings(signed.signer))
        self.filed_under = (self._itself, topics.activity(signed.signer), *_topics_of(self._notice, signed))

    def admit(self, ledger: Ledger) -> int | None:
        if known := ledger.positions(self._itself):
            return known[0]
        # A key that was rotated away can still be revoked.
        if not revokes(self._notice, self.signed.signer):
            for key in (self.signed.signer, self._subject):
                require_standing(ledger.positions, key)
        return None

    def payer(self, ledger: Ledger) -> Key | None:
        # Whoever has stolen a key must not be able to use up its share, and so keep its owner from ending it.
        endings, history = topics.endings(self._subject), topics.history(self._subject)
        if endings in self.filed_under and len(ledger.positions(endings)) < 2:
            return None
        if history in self.filed_under and len(ledger.positions(history)) >= MAX_HISTORY:
            raise Refused(f"a key may log {MAX_HISTORY} revocations and transfers", "rotate it, and use the new one")
        return self.signed.signer


def _topics_of(notice: Notice, signed: Signed) -> Iterator[Topic]:
    match notice:
        case Revocation(key):
            yield topics.history(signed.signer)
            yield topics.endings(key) if key == signed.signer else topics.undelegation(signed.signer, key)
        case Handover(offer):
            mark = decode(offer.message, Offer).mark
            yield from (topics.history(offer.signer), topics.activity(offer.signer))
            if mark:
                yield from (topics.mentions(serial_for(mark).number), topics.transfers(offer.signer, mark))
            else:
                yield topics.endings(offer.signer)
        case Licence(mark):
            yield from (topics.mentions(serial_for(mark).number), topics.licences(signed.signer, mark))
        case Anchor(statement):
            yield topics.serial(serial_for(statement.signed.digest).number)
