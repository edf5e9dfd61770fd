"""An entry with its message opened. Its signatures were checked when it was logged, so they are not checked again."""

from dataclasses import dataclass
from typing import TypeAlias, cast

from modeldeed_protocol.encoding import Digest, Id, Key, decode
from modeldeed_protocol.notices import Anchor, Handover, Licence, Notice, Offer, Revocation
from modeldeed_protocol.receipts import Entry, StepEntry
from modeldeed_protocol.statements import Seal, Statement
from modeldeed_protocol.steps import Contest, Verdict

Public: TypeAlias = Statement | Seal | Notice | Verdict | Contest


@dataclass(frozen=True)
class Opened:
    position: int
    entry: Entry
    message: Public | None
    """None for a private step of a case."""

    @classmethod
    def of(cls, position: int, entry: Entry) -> "Opened":
        if isinstance(entry, StepEntry):
            return cls(position, entry, None)
        return cls(position, entry, decode(entry.signed.message, cast(type[Public], Public)))

    @property
    def signer(self) -> Key | None:
        return None if isinstance(self.entry, StepEntry) else self.entry.signed.signer

    @property
    def kind(self) -> str:
        match self.message:
            case None:
                return "step"
            case Statement():
                return "draw"
            case Handover():
                return "transfer" if self.statement else "rotation"
            case Revocation(key) if key != self.signer:
                return "undelegation"
        return type(self.message).__name__.lower()

    @property
    def statement(self) -> Digest | None:
        """Of the mark that it is about. A verdict names only a serial."""
        match self.message:
            case Statement() if not isinstance(self.entry, StepEntry):
                return self.entry.signed.digest
            case Seal(statement=digest) | Licence(mark=digest):
                return digest
            case Handover(offer):
                return decode(offer.message, Offer).mark
            case Anchor(statement):
                return statement.signed.digest
        return None

    @property
    def case(self) -> Id | None:
        if isinstance(self.entry, StepEntry):
            return self.entry.case
        return self.message.case if isinstance(self.message, Verdict | Contest) else None
