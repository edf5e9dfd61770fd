"""Registering marks: the draw for a statement, and the one seal that follows it."""

import secrets
from typing import cast

from modeldeed_protocol.encoding import decode
from modeldeed_protocol.errors import NotFound, Refused
from modeldeed_protocol.receipts import DrawEntry, Place, PublicEntry
from modeldeed_protocol.registration import DrawnMark, open_seal, open_statement
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.statements import Seal, Statement, serial_for
from modeldeed_registry import topics
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.submissions import Submission, require_standing, standing_topics

DRAW_BYTES = 32


class Drawing(Submission):
    """A statement, logged with fresh randomness. The same statement gets the same entry back, so there is no redraw."""

    def __init__(self, signed: Signed) -> None:
        self.signed, self._statement = signed, open_statement(signed)
        self._mark, owner = topics.mark(self._statement.mark), self._statement.owner
        self.consults = (self._mark, *standing_topics(signed.signer, owner))
        self.filed_under = (self._mark, topics.serial(serial_for(signed.digest).number), topics.activity(owner))

    def admit(self, ledger: Ledger) -> int | None:
        if self._statement.registry != ledger.registry:
            raise Refused("the statement names another registry")
        if known := ledger.positions(self._mark):
            if cast(DrawEntry, ledger.entry(known[0])).signed.digest != self.signed.digest:
                raise Refused(f"the mark ID {self._statement.mark} is taken")
            return known[0]
        require_standing(ledger.positions, self.signed.signer, acting_for=self._statement.owner)
        return None

    def entry(self, time: int) -> DrawEntry:
        return DrawEntry(time, self.signed, secrets.token_hex(DRAW_BYTES))


class Sealing(Submission):
    def __init__(self, signed: Signed) -> None:
        # Its signatures are checked in `admit`, since only the log says whose they must be.
        self.signed, self._mark = signed, decode(signed.message, Seal).mark
        self.filed_under = (topics.mark(self._mark),)
        self.consults = (*self.filed_under, topics.endings(signed.signer))

    def admit(self, ledger: Ledger) -> int | None:
        known = ledger.positions(topics.mark(self._mark))
        if not known:
            raise NotFound(f"this registry has drawn no mark {self._mark}", "seal a mark on the registry that drew it")
        drawn = cast(DrawEntry, ledger.entry(known[0]))
        statement, place = decode(drawn.signed.message, Statement), Place(ledger.registry, known[0], drawn.time)
        open_seal(self.signed, DrawnMark(statement, drawn.signed.digest, drawn.draw, place))
        if len(known) == 1:
            require_standing(ledger.positions, self.signed.signer, acting_for=statement.owner)
            return None
        if cast(PublicEntry, ledger.entry(known[1])).signed.digest != self.signed.digest:
            raise Refused(
                "this mark is already sealed, and a mark is sealed once", "seal the very file that was sealed then"
            )
        return known[1]
