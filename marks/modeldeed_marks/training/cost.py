"""What marking cost, on inputs that the marked model was not trained on."""

from dataclasses import dataclass

from torch import nn

from modeldeed_marks.training.isolation import evaluating
from modeldeed_marks.training.subject import Subject


@dataclass(frozen=True)
class Cost:
    points: float
    """Percentage points of accuracy lost (negative for a gain), or of inputs whose label changed."""
    measure: str
    """Either "accuracy", where the inputs have labels, or "disagreement" with the base model."""
    inputs: int
    """How many inputs it was measured on."""


def measure_cost(subject: Subject, marked: nn.Module) -> Cost:
    rows = subject.held_out
    before = subject.held_out_guesses
    with evaluating(marked):
        after = subject.head.all_logits(marked, rows.inputs).argmax(1)
    truth, measure = (before, "disagreement") if rows.labels is None else (rows.labels, "accuracy")
    lost = int((before == truth).sum() - (after == truth).sum())
    return Cost(100 * lost / len(rows), measure, len(rows))
