"""The table that says which step of a case may follow which."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, TypeVar

from modeldeed_protocol.encoding import Digest, Id, Key
from modeldeed_protocol.errors import Invalid, Refused
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.steps import (
    Agreement,
    Answer,
    AnyStep,
    AskClaimant,
    AskRespondent,
    CallForSeals,
    Contest,
    Default,
    Dismiss,
    Examine,
    Freeze,
    FreezeCounterClaim,
    Open,
    Reveal,
    Serve,
    Step,
    Verdict,
    Withdraw,
    open_step,
)

MAX_PARTS = 64


class Party(StrEnum):
    CLAIMANT = "claimant"
    RESPONDENT = "respondent"
    ARBITER = "arbiter"


S = TypeVar("S", bound=Step)


class Stage(StrEnum):
    OPENED = "opened"
    CLAIMANT_TO_REVEAL = "waiting for the claimant's probes"
    BEFORE_ARBITER = "before the arbiter"
    SERVED = "waiting for the respondent's answer"
    RESPONDENT_TO_REVEAL = "waiting for the respondent's probes"
    SEALS_CALLED = "waiting for both sealed models"
    DECIDED = "decided"
    CONTESTED = "contested"
    DISMISSED = "dismissed"
    WITHDRAWN = "withdrawn"


AWAITED: dict[Stage, Literal[Party.CLAIMANT, Party.RESPONDENT]] = {
    Stage.CLAIMANT_TO_REVEAL: Party.CLAIMANT,
    Stage.SERVED: Party.RESPONDENT,
    Stage.RESPONDENT_TO_REVEAL: Party.RESPONDENT,
}
UNDER_WAY = (Stage.OPENED, Stage.BEFORE_ARBITER, Stage.SEALS_CALLED, *AWAITED)

NEXT: dict[tuple[Stage, Party, type[Step]], Stage] = {
    (Stage.OPENED, Party.ARBITER, Freeze): Stage.CLAIMANT_TO_REVEAL,
    (Stage.CLAIMANT_TO_REVEAL, Party.CLAIMANT, Reveal): Stage.BEFORE_ARBITER,
    (Stage.BEFORE_ARBITER, Party.ARBITER, AskClaimant): Stage.CLAIMANT_TO_REVEAL,
    (Stage.BEFORE_ARBITER, Party.ARBITER, Serve): Stage.SERVED,
    (Stage.SERVED, Party.RESPONDENT, Answer): Stage.BEFORE_ARBITER,
    (Stage.BEFORE_ARBITER, Party.ARBITER, FreezeCounterClaim): Stage.RESPONDENT_TO_REVEAL,
    (Stage.RESPONDENT_TO_REVEAL, Party.RESPONDENT, Reveal): Stage.BEFORE_ARBITER,
    (Stage.BEFORE_ARBITER, Party.ARBITER, AskRespondent): Stage.RESPONDENT_TO_REVEAL,
    (Stage.BEFORE_ARBITER, Party.ARBITER, CallForSeals): Stage.SEALS_CALLED,
    (Stage.SEALS_CALLED, Party.ARBITER, Examine): Stage.BEFORE_ARBITER,
    (Stage.BEFORE_ARBITER, Party.ARBITER, Verdict): Stage.DECIDED,
    (Stage.DECIDED, Party.RESPONDENT, Contest): Stage.CONTESTED,
    **{(stage, Party.ARBITER, Default): Stage.BEFORE_ARBITER for stage in AWAITED},
    **{(stage, Party.ARBITER, Dismiss): Stage.DISMISSED for stage in (Stage.OPENED, Stage.BEFORE_ARBITER)},
    **{(stage, Party.CLAIMANT, Withdraw): Stage.WITHDRAWN for stage in UNDER_WAY},
}

COMES_AFTER: dict[type[Step], type[Step]] = {
    Serve: Reveal,
    FreezeCounterClaim: Answer,
    AskRespondent: FreezeCounterClaim,
    CallForSeals: FreezeCounterClaim,
}
ONCE = (Serve, FreezeCounterClaim, CallForSeals)
ASKS: dict[type[Step], Party] = {AskClaimant: Party.CLAIMANT, AskRespondent: Party.RESPONDENT}


@dataclass(frozen=True)
class Move:
    step: AnyStep
    party: Party
    signer: Key
    digest: Digest
    time: int
    stage: Stage
    """Where the case stands after it."""


@dataclass(frozen=True)
class Case:
    filing: Open
    moves: tuple[Move, ...]

    @classmethod
    def of(cls, steps: Iterable[tuple[Signed, int]]) -> "Case":
        """The case that these steps make, each with the time that the log gave it."""
        (signed, time), *later = steps
        filing = open_step(signed)
        if not isinstance(filing, Open) or filing.previous is not None:
            raise Refused("a case begins with the claimant opening it")
        if filing.arbiter == signed.signer:
            raise Refused("a claimant cannot arbitrate their own case", "name another arbiter")
        if filing.agreement and (
            filing.agreement.open(Agreement) != Agreement(filing.arbiter, signed.signer)
            or filing.agreement.signer in (signed.signer, filing.arbiter)
        ):
            raise Invalid("the agreement is not a respondent's, for this claimant and this arbiter")
        case = cls(filing, (Move(filing, Party.CLAIMANT, signed.signer, signed.digest, time, Stage.OPENED),))
        for signed, time in later:
            case = case.after(signed, time)
        return case

    def after(self, signed: Signed, time: int) -> "Case":
        step, party = open_step(signed), self.party(signed.signer)
        if party is None:
            raise Refused(f"{signed.signer} is no party to case {self.id}")
        if step.case != self.id or step.previous != self.head:
            raise Refused(f"this step does not follow the last one of case {self.id}", "look at its status again")
        stage = NEXT.get((self.stage, party, type(step)))
        if stage is None:
            raise Refused(f"case {self.id} is {self.stage}, so the {party} cannot take this step")
        if objection := self._objection(step, party, time):
            raise Refused(f"in case {self.id}, {objection}")
        return Case(self.filing, (*self.moves, Move(step, party, signed.signer, signed.digest, time, stage)))

    def _objection(self, step: AnyStep, party: Party, time: int) -> str | None:
        kind = type(step)
        if (kind in ONCE and self.first(kind)) or (kind in COMES_AFTER and not self.first(COMES_AFTER[kind])):
            return "this step is out of order"
        if kind in ASKS and self.has_rested(ASKS[kind]):
            return f"the {ASKS[kind]} will open no more"
        match step:
            case Default() | Examine(complete=False) if time < (self.deadline or 0):
                return "the deadline has not passed"
            case Reveal(last=False) if len(self.reveals(party)) + 1 >= MAX_PARTS:
                return f"a run has at most {MAX_PARTS} parts, so this one must be the last"
            case Serve() if self.party(step.invitation):
                return "the invitation must be a new key"
            case Contest() if not self.is_contestable:
                return "there is no first verdict against the respondent to contest"
            case Contest() if self.party(step.arbiter):
                return "a rehearing needs another arbiter"
        return None

    @property
    def id(self) -> Id:
        return self.filing.case

    @property
    def claimant(self) -> Key:
        return self.moves[0].signer

    @property
    def arbiter(self) -> Key:
        return self.filing.arbiter

    @property
    def stage(self) -> Stage:
        return self.moves[-1].stage

    @property
    def head(self) -> Digest:
        return self.moves[-1].digest

    @property
    def deadline(self) -> int | None:
        freeze = self.first(Freeze)
        is_waiting = self.stage in AWAITED or self.stage is Stage.SEALS_CALLED
        return self.moves[-1].time + freeze.period if freeze and is_waiting else None

    @property
    def is_contestable(self) -> bool:
        verdict = self.first(Verdict)
        return verdict is not None and verdict.decision.is_against_respondent and not self.filing.rehears

    def party(self, key: Key) -> Party | None:
        service = self.first(Serve)
        if service and key == service.invitation:
            return Party.RESPONDENT
        return {self.claimant: Party.CLAIMANT, self.arbiter: Party.ARBITER}.get(key)

    def first(self, kind: type[S]) -> S | None:
        return next((move.step for move in self.moves if isinstance(move.step, kind)), None)

    def reveals(self, party: Party) -> list[Reveal]:
        return [move.step for move in self.moves if move.party is party and isinstance(move.step, Reveal)]

    def has_defaulted(self, party: Party) -> bool:
        pairs = zip(self.moves, self.moves[1:], strict=False)
        return any(isinstance(move.step, Default) and AWAITED[before.stage] is party for before, move in pairs)

    def has_rested(self, party: Party) -> bool:
        return self.has_defaulted(party) or any(reveal.last for reveal in self.reveals(party))
