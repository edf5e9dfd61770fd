"""The signed steps of a case, and the table that says which may follow which."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Literal, TypeAlias, cast

from msgspec import Meta

from modeldeed_protocol.encoding import Count, Digest, Id, Key, Message, Salt, Text
from modeldeed_protocol.errors import Refused
from modeldeed_protocol.signing import Signed

MAX_PARTS = 256

Threshold: TypeAlias = Literal[64, 128]


class Step(Message, frozen=True, kw_only=True):
    case: Id
    salt: Salt
    previous: Digest | None
    """The step before, so that no step can be replayed, reordered or moved to another case."""
    enclosures: Annotated[tuple[Digest, ...], Meta(max_length=2)] = ()
    """Digests of the ciphertexts that the registry relays with this step."""


class Open(Step, frozen=True, kw_only=True, tag="modeldeed/case/open/v1"):
    registry: Text
    arbiter: Key
    encryption_key: Key
    claim: Digest


class Freeze(Step, frozen=True, kw_only=True, tag="modeldeed/case/freeze/v1"):
    plan: Digest
    threshold: Threshold


class Reveal(Step, frozen=True, kw_only=True, tag="modeldeed/case/reveal/v1"):
    opening: Digest
    last: bool
    """Whether the claimant rests their case on what has been opened."""


class AskForMore(Step, frozen=True, kw_only=True, tag="modeldeed/case/more/v1"):
    pass


class Decision(Message, frozen=True, tag="modeldeed/decision/v1"):
    """The part of a verdict that follows from the case file."""

    outcome: Literal["upheld", "not shown"]
    attribution: Literal["unattributed"]
    claimant: Key
    serial: Text
    threshold: Threshold
    bits: Count
    opened: Count
    matched: Count


class Verdict(Step, frozen=True, kw_only=True, tag="modeldeed/case/verdict/v1"):
    decision: Decision
    record: Digest


AnyStep: TypeAlias = Open | Freeze | Reveal | AskForMore | Verdict


class Stage(StrEnum):
    OPENED = "opened"
    FROZEN = "frozen"
    REVEALED = "revealed"
    DECIDED = "decided"


class Party(StrEnum):
    CLAIMANT = "claimant"
    ARBITER = "arbiter"


NEXT: dict[tuple[Stage, Party, type[Step]], Stage] = {
    (Stage.OPENED, Party.ARBITER, Freeze): Stage.FROZEN,
    (Stage.FROZEN, Party.CLAIMANT, Reveal): Stage.REVEALED,
    (Stage.REVEALED, Party.ARBITER, AskForMore): Stage.FROZEN,
    (Stage.REVEALED, Party.ARBITER, Verdict): Stage.DECIDED,
}


def open_step(signed: Signed) -> AnyStep:
    return signed.open(cast(type[AnyStep], AnyStep))


@dataclass(frozen=True)
class Case:
    """Where a case stands after the steps so far."""

    filing: Open
    claimant: Key
    stage: Stage
    head: Digest
    steps: tuple[AnyStep, ...]

    @classmethod
    def begin(cls, signed: Signed) -> "Case":
        step = open_step(signed)
        if not isinstance(step, Open) or step.previous is not None:
            raise Refused("a case begins with the claimant opening it")
        if step.arbiter == signed.signer:
            raise Refused("a claimant cannot arbitrate their own case", "name another arbiter")
        return cls(step, signed.signer, Stage.OPENED, signed.digest, (step,))

    @classmethod
    def of(cls, steps: Sequence[Signed]) -> "Case":
        return functools.reduce(cls.after, steps[1:], cls.begin(steps[0]))

    def after(self, signed: Signed) -> "Case":
        step, party = open_step(signed), self.party(signed.signer)
        if party is None:
            raise Refused(f"{signed.signer} is no party to case {self.id}")
        if step.case != self.id or step.previous != self.head:
            raise Refused(f"this step does not follow the last one of case {self.id}", "look at its status again")
        stage = NEXT.get((self.stage, party, type(step)))
        if stage is None:
            raise Refused(f"case {self.id} is {self.stage}, so the {party} cannot take this step")
        if isinstance(step, AskForMore) and self.reveals[-1].last:
            raise Refused(f"the claimant has rested case {self.id}, so it can only be decided")
        if isinstance(step, Reveal) and not step.last and len(self.reveals) + 1 >= MAX_PARTS:
            raise Refused(f"a run has at most {MAX_PARTS} parts, so this one must be the last")
        return replace(self, stage=stage, head=signed.digest, steps=(*self.steps, step))

    @property
    def id(self) -> Id:
        return self.filing.case

    @property
    def arbiter(self) -> Key:
        return self.filing.arbiter

    @property
    def freeze(self) -> Freeze | None:
        return next((step for step in self.steps if isinstance(step, Freeze)), None)

    @property
    def reveals(self) -> list[Reveal]:
        return [step for step in self.steps if isinstance(step, Reveal)]

    @property
    def verdict(self) -> Verdict | None:
        return step if isinstance(step := self.steps[-1], Verdict) else None

    @property
    def to_move(self) -> Party | None:
        return next((party for stage, party, _ in NEXT if stage is self.stage), None)

    def party(self, key: Key) -> Party | None:
        return {self.claimant: Party.CLAIMANT, self.arbiter: Party.ARBITER}.get(key)
