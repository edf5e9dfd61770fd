"""How a sealed model does on its calibration set. `seal` and an examination measure it alike."""

from collections import Counter, defaultdict

from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects import Calling
from modeldeed_marks.suspects.responses import FAILED

MAX_CALIBRATION_ROWS = 1000


def is_fitted(calling: Calling) -> bool:
    return calling.class_map is not None and calling.class_map.by == "calibration"


def score(model: FrozenSuspect, inputs: Array, labels: Array) -> tuple[int, int]:
    """How many it gets right, and of how many: in its first way with a fitted class map or without, if better."""
    inputs, truth = inputs[:MAX_CALIBRATION_ROWS], labels[:MAX_CALIBRATION_ROWS].tolist()
    firsts, correct = {is_fitted(calling): calling for calling in reversed(model.setup.callings)}, 0
    for fitted, calling in firsts.items():
        pairs = list(zip(model.called(calling).classify(inputs), truth, strict=True))
        correct = max(correct, right_if_held_out(pairs) if fitted else sum(given == label for given, label in pairs))
    return correct, len(truth)


def right_if_held_out(pairs: list[tuple[int | None, int]]) -> int:
    """A map from this very set would flatter any model, so a row counts only if the others alone give its class."""
    votes: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for given, label in pairs:
        if given is not None and given != FAILED:
            votes[given][label] += 1
    leads = ([*sorted(counts.values(), reverse=True), 0] for counts in votes.values())
    return sum(most for most, second, *_ in leads if most - 1 > second)
