"""Where a case stands: whose move it is, and which command makes it."""

from dataclasses import dataclass
from typing import Any

from modeldeed_judge.wording import iso_time
from modeldeed_protocol.cases import Case, Party, Stage
from modeldeed_protocol.decisions import Decision
from modeldeed_protocol.encoding import Id
from modeldeed_protocol.steps import Dismiss, Verdict

SHORT_ID = 12

_MOVES = {
    Stage.OPENED: ("arbiter", "arbiter hear {}"),
    Stage.CLAIMANT_TO_REVEAL: ("claimant", "dispute reveal {}"),
    Stage.BEFORE_ARBITER: ("arbiter", "arbiter hear {}"),
    Stage.SERVED: ("respondent", "dispute answer {}"),
    Stage.RESPONDENT_TO_REVEAL: ("respondent", "dispute reveal {}"),
    Stage.SEALS_CALLED: ("both sides", "dispute exhibit {}"),
    Stage.CONTESTED: ("claimant", "dispute rehear {}"),
}
DECIDE = ("arbiter", "arbiter decide {}")
RECEIVE = ("arbiter", "arbiter hear {} --exhibit FILE")


@dataclass(frozen=True)
class Status:
    case: Id
    role: Party
    stage: Stage
    to_move: str | None
    next_command: str | None
    deadline: str | None
    verdict: Decision | None
    notes: tuple[str, ...]
    file: str | None = None
    """What the command wrote: a case file, an invitation, an exhibit or a published run."""


def status_of(
    case: Case, role: Party, now: int, notes: tuple[str, ...], move: tuple[str, str] | None = None, **details: Any
) -> Status:
    deadline, verdict, dismissal = case.deadline, case.first(Verdict), case.first(Dismiss)
    move = move or _MOVES.get(case.stage)
    if deadline is not None and now >= deadline:
        move = _MOVES[Stage.BEFORE_ARBITER]
        notes += ("the deadline has passed; a late move counts only until the arbiter goes on",)
    if case.stage is Stage.SEALS_CALLED and (role is Party.ARBITER or now >= (deadline or 0)):
        move = (move[0] if move else "arbiter", RECEIVE[1])
        notes += ("after the deadline, `--go-on` proceeds without a side whose file has not come, and they lose",)
    if dismissal:
        notes += (f"the arbiter's reason: {dismissal.reason}",)
    if role is Party.RESPONDENT and case.stage is Stage.DECIDED and case.is_contestable:
        notes += (
            f"you may ask once for another arbiter: `modeldeed dispute rehear {case.id[:SHORT_ID]} --arbiter KEY`",
        )
    return Status(
        case=case.id,
        role=role,
        stage=case.stage,
        to_move=move[0] if move else None,
        next_command=f"modeldeed {move[1].format(case.id[:SHORT_ID])}" if move else None,
        deadline=None if deadline is None else iso_time(deadline),
        verdict=verdict.decision if verdict else None,
        notes=notes,
        **details,
    )
