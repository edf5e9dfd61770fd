"""Whether a claim may be heard at all."""

from modeldeed_judge.record import Claim
from modeldeed_marks.readings import reading_named
from modeldeed_protocol.cases import Case
from modeldeed_protocol.encoding import digest, encode
from modeldeed_protocol.errors import Invalid, Refused
from modeldeed_protocol.registration import SealedMark, verify_draw, verify_seal
from modeldeed_protocol.statements import Statement


def admit(claim: Claim, case: Case) -> SealedMark:
    # 1. It is the claim that the case was opened with.
    if digest(encode(claim)) != case.filing.claim:
        raise Invalid("the claim is not the one that opened the case")
    # 2. The mark was drawn and then sealed, and its owner signed its serial.
    mark = verify_seal(claim.seal, verify_draw(claim.statement))
    statement = mark.drawn.statement
    # 3. The claimant is that owner.
    if statement.owner != case.claimant:
        raise Invalid("the claimant does not own the mark")
    # 4. The class names were fixed before the draw. Choosing them later would be worth log2 K! bits.
    if (claim.class_names.commitment if claim.class_names else None) != statement.task.class_names:
        raise Invalid("the class names are not the ones that were committed")
    # 5. The bound covers every layer.
    require_hearable(statement)
    return mark


def require_hearable(statement: Statement) -> None:
    if not statement.is_drawn:
        raise Refused(
            "the owner chose this mark's labels, so it can never uphold a claim",
            "commit probes without labels, and embed the answers that the registry draws",
        )
    for layer in statement.layers:
        reading_named(layer.reading)
