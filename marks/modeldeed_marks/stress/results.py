"""What a stress test finds. None of it holds a probe or an answer."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from modeldeed_protocol.evidence import TRUSTED_THRESHOLD

THRESHOLD = TRUSTED_THRESHOLD
MARGIN = 0.5
"""Points by which a thief's model must beat the baseline for the theft to be worth anything."""

Outcome = Literal[
    "withstood",
    "removed",
    "no step counts",
    "not applicable",
    "failed",
    "detected",
    "not detected",
    "absent",
    "present",
]
Ending = Literal["fell", "ruined", "strongest tried"]


class Step(Struct, frozen=True):
    strength: float
    setting: str
    """The strength in words."""
    accuracy: float
    """In percent."""
    bits: float
    """In the best layer, after charges, and never below 0."""
    layer_bits: tuple[float, ...]
    present: bool
    counts: bool
    labelled: int
    """How many inputs it used with their true labels."""
    unlabelled: int


class Detection(Struct, frozen=True):
    suspicion: float
    """Of the marked model, from 0 to 1. Above a half, the thief concludes that there is a mark."""
    base_suspicion: float | None
    """Of the same model before it was marked. A test that suspects both has told the thief nothing."""
    accuracy: float
    """The percentage of the thief's shadow models that the test judges rightly."""
    shadows: int


class Result(Struct, frozen=True):
    name: str
    kind: str
    description: str
    outcome: Outcome
    summary: str
    steps: tuple[Step, ...] = ()
    """From the mildest to the harshest."""
    fewest_bits: float | None = None
    """Among the steps that count."""
    removal_accuracy: float | None = None
    """The best accuracy at which the mark fell, whether or not that step counts."""
    removal_cost: float | None = None
    """The same, in points below the marked model."""
    ended: Ending | None = None
    detection: Detection | None = None

    @property
    def weakest(self) -> Step | None:
        """The counting step with the fewest bits."""
        return next((step for step in self.steps if step.counts and step.bits == self.fewest_bits), None)


class Report(Struct, frozen=True):
    mark: str
    layers: tuple[str, ...]
    threshold: int
    tries: int
    measure: str
    """Either "accuracy" or, without labels, "agreement"."""
    inputs: int
    labelled: int
    measured_on: int
    marked: Step
    baseline: float
    counts_from: float
    thorough: bool
    seed: int
    attacks: tuple[Result, ...]
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Result:
        return {result.name: result for result in self.attacks}[name]

    @property
    def headline(self) -> str:
        outcomes: list[str] = [result.outcome for result in self.attacks]
        removed, withstood, void = map(outcomes.count, ("removed", "withstood", "no step counts"))
        counted = removed + withstood
        if removed:
            headline = f"{removed} of the {counted} attacks that count removed the mark"
        elif withstood:
            headline = (
                f"the mark withstood {'the one attack' if counted == 1 else f'all {counted} attacks'} that counted"
            )
        else:
            headline = "no attack counted, so this shows nothing about survival"
        remarks = {
            f"{void} more had no step that counts": void and counted,
            f"{outcomes.count('failed')} failed to run": "failed" in outcomes,
            "it is present in a model that should be independent": "present" in outcomes,
        }
        return "; ".join([headline, *(remark for remark, applies in remarks.items() if applies)])


def summed_up(name: str, kind: str, description: str, steps: Sequence[Step], ended: Ending, marked: Step) -> Result:
    fewest = min((step.bits for step in steps if step.counts), default=None)
    fell = max((step for step in steps if not step.present), key=lambda step: step.accuracy, default=None)
    accuracy, cost = (fell.accuracy, round(marked.accuracy - fell.accuracy, 2)) if fell else (None, None)
    if fell and cost is not None:
        price = f"for {cost:.1f} points" if cost > 0 else "at no cost"
        summary = f"fell {price} ({fell.setting}){'' if fell.counts else ', which does not count'}"
    elif ended == "ruined":
        summary = "did not fall before the model was ruined"
    else:
        summary = f"did not fall at the strongest tried ({steps[-1].setting})"
    outcome: Outcome = "no step counts" if fewest is None else "removed" if fell and fell.counts else "withstood"
    return Result(name, kind, description, outcome, summary, tuple(steps), fewest, accuracy, cost, ended)
