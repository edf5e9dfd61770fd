"""Checking that a mark was committed, drawn and sealed, in that order. Registry, vault and judge all use this."""

from collections.abc import Callable
from dataclasses import dataclass

from modeldeed_protocol.answers import answer_key
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import Digest, Key
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notices import Delegation, Licence
from modeldeed_protocol.receipts import DrawEntry, Place, PublicEntry, Receipted
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.statements import Seal, Serial, Statement, serial_for


@dataclass(frozen=True)
class DrawnMark:
    statement: Statement
    digest: Digest
    draw: Digest
    place: Place

    @property
    def serial(self) -> Serial:
        return serial_for(self.digest)

    def answer_key(self, layer: int) -> Callable[[int, bytes], int]:
        return answer_key(self.digest, self.draw, layer, self.statement.layers[layer].outcomes)


@dataclass(frozen=True)
class SealedMark:
    drawn: DrawnMark
    seal: Seal
    place: Place
    """The owner's priority."""


def open_statement(signed: Signed) -> Statement:
    statement = signed.open(Statement)
    _require_acts_for(statement.owner, signed.signer, statement.delegation)
    if statement.parent:
        statement.parent.open(Licence)
    return statement


def verify_draw(logged: Receipted) -> DrawnMark:
    # 1. The owner, or their delegate, signed the statement.
    statement = open_statement(logged.signed)
    # 2. The one registry that it names logged it, so the owner could not shop around for a draw.
    found = logged.receipt.verify(LogKey.parse(statement.registry), logged.signed)
    # 3. That entry holds a draw.
    if not isinstance(found.entry, DrawEntry):
        raise Invalid("the statement was logged without a draw")
    place = Place(statement.registry, found.index, found.entry.time)
    return DrawnMark(statement, logged.signed.digest, found.entry.draw, place)


def open_seal(signed: Signed, mark: DrawnMark) -> Seal:
    # 1. The mark's owner, or their delegate, signed the seal.
    seal = signed.open(Seal)
    _require_acts_for(mark.statement.owner, signed.signer, seal.delegation)
    # 2. It is for this statement and this draw.
    if (seal.mark, seal.statement, seal.draw) != (mark.statement.mark, mark.digest, mark.draw):
        raise Invalid("the seal is for another mark")
    # 3. The same key signed this mark's serial.
    if seal.serial.open(Serial, signed.signer) != mark.serial:
        raise Invalid("the signed serial is not this mark's")
    return seal


def verify_seal(logged: Receipted, mark: DrawnMark) -> SealedMark:
    seal = open_seal(logged.signed, mark)
    found = logged.receipt.verify(LogKey.parse(mark.statement.registry), logged.signed)
    if not isinstance(found.entry, PublicEntry) or found.index <= mark.place.index:
        raise Invalid("the seal was not published after the draw")
    return SealedMark(mark, seal, Place(mark.statement.registry, found.index, found.entry.time))


def _require_acts_for(owner: Key, signer: Key, delegation: Signed | None) -> None:
    if signer != (delegation.open(Delegation, owner).delegate if delegation else owner):
        raise Invalid("it is signed neither by the mark's owner nor by their delegate")
