"""Whether a party's mark may be heard at all."""

from dataclasses import dataclass

from modeldeed_judge.record import Claim, Grant, Holding, Stamp, Summons
from modeldeed_marks.files import is_of_model
from modeldeed_marks.readings import require_readable
from modeldeed_protocol.encoding import Key, salted_digest
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notices import Anchor, Licence, Timestamp, open_handover
from modeldeed_protocol.receipts import Place
from modeldeed_protocol.registration import DrawnMark, SealedMark, verify_draw, verify_seal
from modeldeed_protocol.statements import Statement
from modeldeed_protocol.titles import History


@dataclass(frozen=True)
class Admitted:
    holding: Holding
    sealed: SealedMark
    holders: list[Key]
    """From the first owner to the present one."""
    anchors: list[Place]

    @property
    def present_holder(self) -> list[Key]:
        """Their key, and those that it was rotated from."""
        turns = [turn for turn, signed in enumerate(self.holding.handovers, 1) if open_handover(signed)[1].mark]
        return self.holders[max(turns, default=0) :]

    @property
    def insiders(self) -> list[Key]:
        """Everyone who has held the probes."""
        return [*self.holders, self.holding.statement.signed.signer, self.holding.seal.signed.signer]

    @property
    def drawn(self) -> DrawnMark:
        return self.sealed.drawn

    @property
    def statement(self) -> Statement:
        return self.drawn.statement


def admit(holding: Holding, history: History, party: Key | None = None, at: Place | None = None) -> Admitted:
    # 1. The mark was drawn and then sealed, and its serial is signed.
    sealed = verify_seal(holding.seal, verify_draw(holding.statement))
    statement = sealed.drawn.statement
    # 2. The party held it when they brought it.
    holders = history.title(statement.owner, holding.handovers, at, sealed.drawn.digest)
    if party not in (None, holders[-1]):
        raise Invalid("the party does not own the mark")
    # 3. The class names were fixed before the draw. Choosing them later would be worth log2 K! bits.
    if (holding.class_names.commitment if holding.class_names else None) != statement.task.class_names:
        raise Invalid("the class names are not the ones that were committed")
    # 4. The parent licence and the anchors are this mark's.
    if holding.parent and holding.parent.licence.signed != statement.parent:
        raise Invalid("the parent licence is not the one in the statement")
    for anchor in holding.anchors:
        if anchor.signed.open(Anchor).seal.signed != holding.seal.signed:
            raise Invalid("an anchor is for another seal")
    # 5. This version can read every layer.
    for layer in statement.layers:
        require_readable(layer)
    return Admitted(holding, sealed, holders, [anchor.place() for anchor in holding.anchors])


def is_sealed_before(one: Admitted, other: Admitted, history: History) -> bool:
    """An anchor shows only that a seal is no later than it, so it can put its own mark first but never second."""
    later = other.sealed.place
    return later.registry in history.trusted and any(
        place.registry == later.registry and place.index < later.index for place in (one.sealed.place, *one.anchors)
    )


def verify_stamp(stamp: Stamp) -> Place:
    if stamp.timestamp.signed.open(Timestamp).model != stamp.manifest.commitment(stamp.salt):
        raise Invalid("the timestamp is not of the files that come with it")
    return stamp.timestamp.place()


def is_of_suspect(stamp: Stamp, about: Claim | Summons) -> bool:
    """An endpoint's manifest is only that of its address, where any model may have been served since."""
    return about.endpoint is None and is_of_model(stamp.manifest, about.suspect)


def licensee_commitment(salt: str, licensee: Key) -> str:
    return salted_digest(salt, bytes.fromhex(licensee))


def require_licensed(grant: Grant, mark: Admitted, licensees: list[Key], history: History) -> None:
    licence, grantor = grant.licence.signed.open(Licence), grant.licence.signed.signer
    if licence.mark != mark.drawn.digest or grantor not in mark.holders:
        raise Invalid("it is not a licence for this mark from its owner")
    if not any(licence.licensee == licensee_commitment(grant.salt, key) for key in licensees):
        raise Invalid("it was granted to someone else")
    regained = {signed.digest for signed in mark.holding.handovers[: _last_turn(mark.holders, grantor)]}
    places = [logged.place() for logged in (grant.licence, *grant.copies) if logged.signed == grant.licence.signed]
    if not history.still_binds(grantor, places, mark.drawn.digest, but=regained):
        raise Invalid("it was not logged before its signer's key was revoked, or before they gave the mark up")


def _last_turn(holders: list[Key], key: Key) -> int:
    return max(turn for turn, holder in enumerate(holders) if holder == key)
