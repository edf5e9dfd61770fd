"""What the committed calibration set says of a suspect: which ways suit it, and what it calls each class.

Nothing here sees a probe or an answer. It orders a list that is charged in full, and fills in its class maps.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields

import numpy as np
from msgspec.structs import replace

from modeldeed_marks.errors import SuspectBroke, SuspectFailed
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Calling, ClassMap
from modeldeed_marks.suspects.responses import Label
from modeldeed_marks.suspects.scalings import nudged
from modeldeed_marks.suspects.ways import Way

MAX_ROWS = 2000
SAMPLE = 32
NUDGED_ROWS = 256

SOME_SKILL = 0.2
"""The share of the way from guessing to perfect at which a suspect does the task at all."""
CLEAR = 0.5
NO_BETTER = 0.05
"""A gain of less is no reason to adapt anything."""
BEYOND_LUCK = 10
UNLIKELY_LUCK = 2


@dataclass(frozen=True)
class Score:
    """Accuracy with each class weighed alike, so that naming the commonest is worth nothing."""

    accuracy: float
    chance: float
    rows: float

    @property
    def lift(self) -> float:
        return (self.accuracy - self.chance) / (1 - self.chance) if self.chance < 1 else 0

    @property
    def surprise(self) -> float:
        """In nats: luck does this well at most once in e^surprise."""
        shares = ((self.accuracy, self.chance), (1 - self.accuracy, 1 - self.chance))
        return self.rows * sum(p * math.log(p / q) for p, q in shares if p > 0) if self.lift > 0 else 0

    @property
    def is_clear(self) -> bool:
        return self.lift >= CLEAR and self.surprise >= BEYOND_LUCK


class Calibration:
    def __init__(self, inputs: Array, labels: Array) -> None:
        # The classes take turns, so that the first rows are a fair sample.
        seen: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
        turns = [next(seen[label]) for label in labels.tolist()]
        order = np.argsort(turns, kind="stable")[:MAX_ROWS]
        self.inputs, self._truth = inputs[order], labels[order].tolist()
        self._given: dict[Calling, list[Label | None]] = {}
        self.failure: Score | None = None
        """Its best score, once every way has been tried, if the set is large enough to say that none does the task."""
        self.partial_map: ClassMap | None = None
        """Likewise, a class map that leaves classes out and yet beats the suspect's own order."""
        self._best: Way | None = None

    def ranked(self, plain: Sequence[Way]) -> Iterator[Way]:
        """The likeliest first, as each is needed. A way with no class map may gain one; poor ways are left out."""
        given = set()
        sample = [one for way in plain[:1] for one in self._scored(way, SAMPLE)]
        if len(sample) == 1 and sample[0][1].is_clear and not sample[0][0].calling.is_calibrated:
            given.add(plain[0].calling)
            yield plain[0]
        sampled = [(way, score) for way in plain for _, score in self._scored(way, SAMPLE)]
        contenders = {way.calling: way for way, _ in _near_the_best(sampled)}
        scored = [one for way in contenders.values() for one in self._scored(way, MAX_ROWS)]
        scored.sort(key=lambda one: -one[1].lift)
        best = scored[0][1] if scored else None
        has_skill = any(_shows_skill(*one, len(plain)) for one in scored)
        if best and with_fields(best, accuracy=1).is_clear and not has_skill:
            self.failure = best
        self._best, self.partial_map = scored[0][0] if scored else None, _partial_map(scored)
        ways = [way for way, _ in _near_the_best(scored)]
        if best and best.is_clear:
            # A measured scaling is only near the true one, which may well be among the fixed.
            ways.sort(key=lambda way: bool(way.calling.scaling and way.calling.scaling.calibrated))
            if (first := self._score(plain[0], MAX_ROWS)) and first.lift >= best.lift - NO_BETTER:
                ways.insert(0, plain[0])
        else:
            # The order of scores that are all noise means nothing, and a calibrated way costs a hand-over.
            places = {way.calling: place for place, way in enumerate(plain)}
            ways.sort(key=lambda way: (way.calling.is_calibrated, places.get(way.calling, len(plain))))
        for way in [*ways, *(way for way in plain[:1] if self._score(way, SAMPLE))]:
            if way.calling not in given:
                given.add(way.calling)
                yield way

    def better_off_the_list(self) -> Score | None:
        """Once every way has been tried: how a nudge to the best one's scale beats it, if one clearly does."""
        way = self._best
        best = self._score(way, NUDGED_ROWS) if way and np.dtype(way.calling.dtype).kind == "f" else None
        if way is None or best is None or not _is_gain(Score(1, best.accuracy, best.rows)):
            return None
        for scaling in nudged(way.calling.scaling, way.feed(self.inputs[:NUDGED_ROWS])):
            score = self._score(with_fields(way, calling=replace(way.calling, scaling=scaling)), NUDGED_ROWS)
            if score and _is_gain(gain := with_fields(score, chance=best.accuracy)):
                return gain
        return None

    def _scored(self, way: Way, rows: int) -> list[tuple[Way, Score]]:
        """The way as it is, if it can be read; and with a class map, if that is better or it fails the task."""
        score, mapped = self._score(way, rows), self._mapped(way, rows)
        found = [(way, score)] if score else []
        if mapped and (score is None or score.lift < SOME_SKILL or mapped[1].lift > score.lift):
            found.append(mapped)
        return found

    def _score(self, way: Way, rows: int) -> Score | None:
        try:
            pairs = Counter(zip(map(way.class_of, self._labels(way, rows)), self._truth, strict=False))
        except SuspectBroke:
            raise
        except SuspectFailed:
            return None
        return self._of({truth: count for (given, truth), count in pairs.items() if given == truth}, rows)

    def _mapped(self, way: Way, rows: int) -> tuple[Way, Score] | None:
        """Each label goes to the class that it was most often given for, one to one, and in a fixed order on a tie."""
        if way.calling.class_map and way.calling.class_map.by == "override":
            return None
        bare = with_fields(way, calling=replace(way.calling, class_map=None))
        try:
            votes = Counter(
                pair for pair in zip(self._labels(way, rows), self._truth, strict=False) if pair[0] is not None
            )
        except SuspectBroke:
            raise
        except SuspectFailed:
            return None
        usual = {label: _usual_class(bare, label) for label, _ in votes}
        labels: dict[int, Label | None] = {}
        taken, hits = set(), {}
        for (label, truth), count in sorted(
            votes.items(), key=lambda vote: (-vote[1], usual[vote[0][0]] != vote[0][1])
        ):
            if label not in taken and truth not in labels:
                taken.add(label)
                # The first vote for a new pair only chose it, and is no sign that it is right.
                labels[truth], hits[truth] = label, count - (usual[label] != truth)
        kept = sum(usual[label] == truth for truth, label in labels.items())
        if kept == len(labels):
            return None
        if way.calling.form != "label":
            labels |= _rest_of(labels, way.classes.count, is_mostly_in_order=2 * kept >= len(labels))
        class_map = ClassMap("calibration", tuple(map(labels.get, range(way.classes.count))))
        return with_fields(way, calling=replace(way.calling, class_map=class_map)), self._of(hits, rows)

    def _of(self, hits: dict[int, int], rows: int) -> Score:
        sizes = Counter(self._truth[:rows])
        accuracy = sum(count / sizes[truth] for truth, count in hits.items()) / len(sizes)
        return Score(min(accuracy, 1), 1 / len(sizes), len(sizes) ** 2 / sum(1 / size for size in sizes.values()))

    def _labels(self, way: Way, rows: int) -> list[Label | None]:
        given = self._given.setdefault(replace(way.calling, class_map=None), [])
        while len(given) < min(rows, len(self.inputs)):
            given += way.labels(self.inputs[len(given) : len(given) + SAMPLE])
        return given[:rows]


def _shows_skill(way: Way, score: Score, among: int) -> bool:
    """A class map finds some order in almost any responses, so it has more to show."""
    if _fitted_map(way):
        return score.is_clear
    return score.lift >= SOME_SKILL and score.surprise >= UNLIKELY_LUCK + math.log(among)


def _is_gain(score: Score) -> bool:
    """Over another way, whose accuracy stands as the chance."""
    return score.chance > 0 and score.accuracy - score.chance >= NO_BETTER and score.surprise >= BEYOND_LUCK


def _fitted_map(way: Way) -> ClassMap | None:
    class_map = way.calling.class_map
    return class_map if class_map and class_map.by == "calibration" else None


def _partial_map(scored: list[tuple[Way, Score]]) -> ClassMap | None:
    """Any output's may hide the mark, so each is set against the same output in its own order."""
    plain: defaultdict[str, float] = defaultdict(float)
    for way, score in scored:
        if not _fitted_map(way):
            plain[way.calling.output] = max(plain[way.calling.output], score.lift)
    for way, score in _near_the_best(scored):
        class_map, is_better = _fitted_map(way), score.lift > plain[way.calling.output] + NO_BETTER
        if class_map and None in class_map.labels and is_better and score.is_clear:
            return class_map
    return None


def _near_the_best(scored: list[tuple[Way, Score]]) -> list[tuple[Way, Score]]:
    """Many models shrug off a wrong scale on ordinary inputs and not on probes, so the best alone is not enough."""
    best = max((score.lift for _, score in scored if score.is_clear), default=None)
    return [(way, score) for way, score in scored if best is None or score.lift >= best / 2]


def _usual_class(way: Way, label: Label | None) -> int | None:
    try:
        return way.class_of(label)
    except SuspectFailed:
        return None


def _rest_of(labels: dict[int, Label | None], count: int, *, is_mostly_in_order: bool) -> dict[int, Label | None]:
    """The positions of classes that the set did not reach, where they follow from the others."""
    classes, positions = {*range(count)} - {*labels}, {*range(count)} - {*labels.values()}
    if len(classes) == 1:
        return {classes.pop(): positions.pop()}
    return {index: index for index in classes & positions if is_mostly_in_order}
