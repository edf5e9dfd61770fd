"""What a verdict says. It is public, and follows wholly from the case file."""

from enum import StrEnum
from typing import Literal, TypeAlias

from modeldeed_protocol.encoding import Count, Key, Message, Text

Threshold: TypeAlias = Literal[64, 128]


class Outcome(StrEnum):
    UPHELD = "upheld"
    NOT_SHOWN = "not shown"
    INDICATIVE = "indicative"
    CLEARED = "cleared"
    LICENSED = "licensed"
    UNDECIDED = "undecided"
    DEFEATED = "defeated"


class Ground(StrEnum):
    EVIDENCE = "evidence"
    TOO_LITTLE_EVIDENCE = "too little evidence"
    CHOSEN_LABELS = "chosen labels"
    EARLIER_TIMESTAMP = "earlier timestamp"
    LICENCE = "licence"
    TRAINING_DATA = "training data"
    COUNTER_CLAIM_NOT_SHOWN = "counter-claim not shown"
    CLAIMANT_INELIGIBLE = "claimant has no eligible seal"
    RESPONDENT_INELIGIBLE = "respondent has no eligible seal"
    CLAIMANT_PREVAILS = "claimant prevails"
    RESPONDENT_PREVAILS = "respondent prevails"
    DEPENDENT_YET_FIRST = "dependent yet sealed first"
    MUTUAL_DEPENDENCE = "mutual dependence"
    BOTH_MARKS_PRESENT = "both marks present"


class Attribution(StrEnum):
    NONE = "unattributed"
    SIGNED = "signed"
    FETCHED = "fetched"


class Decision(Message, frozen=True, tag="modeldeed/decision/v1"):
    outcome: Outcome
    ground: Ground
    attribution: Attribution
    claimant: Key
    respondent: Text | None
    """The key that signed for the suspect, or the address that the arbiter fetched it from."""
    serial: Text
    threshold: Threshold
    bits: Count | None
    opened: Count
    matched: Count

    @property
    def is_against_respondent(self) -> bool:
        return self.outcome is Outcome.UPHELD and self.attribution is not Attribution.NONE
