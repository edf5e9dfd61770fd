"""How a sealed model does on its calibration set. `seal` and an examination measure it alike."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from modeldeed_judge.record import Calibration
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Calling
from modeldeed_marks.suspects.responses import FAILED, performs_task

if TYPE_CHECKING:
    from modeldeed_judge.suspect import FrozenSuspect

MAX_CALIBRATION_ROWS = 1000


@dataclass(frozen=True)
class Score:
    correct: int = 0
    total: int = 0
    correct_if_fitted: int = 0


def is_fitted(calling: Calling) -> bool:
    return calling.class_map is not None and calling.class_map.by == "calibration"


def score(model: "FrozenSuspect", inputs: Array, labels: Array) -> Score:
    """In its first way without a fitted class map, and in its first with one."""
    inputs, truth = inputs[:MAX_CALIBRATION_ROWS], labels[:MAX_CALIBRATION_ROWS].tolist()

    def pairs(fitted: bool) -> list[tuple[int | None, int]]:
        calling = next((one for one in model.setup.callings if is_fitted(one) == fitted), None)
        return list(zip(model.called(calling).classify(inputs), truth, strict=True)) if calling else []

    return Score(sum(given == label for given, label in pairs(False)), len(truth), right_if_held_out(pairs(True)))


def does_task(shown: Score | Calibration, classes: int, *, shows_mark_if_fitted: bool) -> bool:
    """A class map counts only for a model whose mark is read through one. The task must be done as the mark is."""
    correct = max(shown.correct, shown.correct_if_fitted if shows_mark_if_fitted else 0)
    return performs_task(correct / max(shown.total, 1), classes)


def right_if_held_out(pairs: list[tuple[int | None, int]]) -> int:
    """A map from this very set would flatter any model, so a row counts only if the others alone give its class."""
    votes: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for given, label in pairs:
        if given is not None and given != FAILED:
            votes[given][label] += 1
    leads = ([*sorted(counts.values(), reverse=True), 0] for counts in votes.values())
    return sum(most for most, second, *_ in leads if most - 1 > second)
