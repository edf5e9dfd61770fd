"""Two marks in one model: which sealed model depends on the other's mark. Time alone never wins."""

from dataclasses import dataclass

from modeldeed_protocol.decisions import Ground, Outcome


@dataclass(frozen=True)
class Side:
    carries_own_mark: bool
    """Whether the sealed model arrived in time, matches its digest, and carries its own mark."""
    performs_task: bool
    found_in_other: bool
    """Whether this side's mark is in the other side's sealed model."""
    sealed_first: bool
    """Whether a trusted log shows it. If neither side is, the order is unknown."""

    @property
    def is_eligible(self) -> bool:
        return self.carries_own_mark and (self.performs_task or self.found_in_other)


def resolve(claimant: Side, respondent: Side, *, is_attributed: bool) -> tuple[Outcome, Ground]:
    if not claimant.is_eligible:
        return Outcome.DEFEATED, Ground.CLAIMANT_INELIGIBLE
    if not respondent.is_eligible:
        return Outcome.UPHELD, Ground.RESPONDENT_INELIGIBLE
    match claimant.found_in_other, respondent.found_in_other:
        case True, True:
            return Outcome.UNDECIDED, Ground.MUTUAL_DEPENDENCE
        case True, False if not respondent.sealed_first:
            return Outcome.UPHELD, Ground.CLAIMANT_PREVAILS
        case False, True if not claimant.sealed_first:
            return Outcome.DEFEATED, Ground.RESPONDENT_PREVAILS
        case False, False:
            return Outcome.UPHELD if is_attributed else Outcome.UNDECIDED, Ground.BOTH_MARKS_PRESENT
    return Outcome.UNDECIDED, Ground.DEPENDENT_YET_FIRST
