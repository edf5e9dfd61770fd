"""Putting a graded layer's carriers to a suspect: in their committed order, in batches cut by rule, and all or none.

A failed batch is never left out. Whoever could make chosen batches fail would be choosing the scores.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from modeldeed_marks.errors import SuspectBroke, SuspectFailed
from modeldeed_marks.graded import Grade, Material
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Calling
from modeldeed_marks.suspects.responses import performs_task

BATCH = 64
SAMPLE = 256
"""The first carriers, on which a way shows whether it is worth the rest."""
NEAR_THE_BEST = 0.05
MOST_WAYS = 4


class Carrying:
    """One way's scores on the carriers. Each batch is asked for once, and only when it is needed."""

    def __init__(
        self,
        material: Material,
        calling: Calling,
        scores_of: Callable[[Array], Array],
        afford: Callable[[int], None] = lambda count: None,
    ) -> None:
        """`afford` is told how many carriers are about to go, and may raise."""
        self._material, self._scores_of, self._afford = material, scores_of, afford
        fixed = calling.fixed_batch or 1
        self._batch = max(BATCH // fixed, 1) * fixed
        self._parts: list[Array] = []
        """For each batch, the scores of the candidates alone, since there may be very many classes."""
        self.predicted: list[int | None] = []
        """A class for each carrier that has gone so far."""
        self.failure: SuspectFailed | None = None

    @cached_property
    def agreement(self) -> float:
        """With the base model, on the sample."""
        expected = self._material.expected[:SAMPLE]
        if not self._read(len(expected)):
            return 0
        return float(np.mean(np.array(self.predicted[: len(expected)], object) == expected))

    @property
    def does_task(self) -> bool:
        return performs_task(self.agreement, len(self._material.axes))

    @property
    def beats_guessing(self) -> bool:
        return self.agreement > 1 / len(self._material.axes)

    @property
    def was_graded(self) -> bool:
        return len(self.predicted) == len(self._material.carriers)

    def grades(self) -> list[Grade] | None:
        """None if the suspect failed on any batch."""
        is_whole = self._read(len(self._material.carriers))
        return self._material.grades_from(np.concatenate(self._parts)) if is_whole else None

    def _read(self, count: int) -> bool:
        starts = range(len(self._parts) * self._batch, count, self._batch)
        if starts and not self.failure:
            self._afford(count - starts.start)
            try:
                for start in starts:
                    scores = self._scores_of(self._material.carriers[start : start + self._batch])
                    self._parts.append(self._material.on_candidates(scores, start))
                    self.predicted += [None if np.isnan(row).any() else int(row.argmax()) for row in scores]
            except SuspectBroke:
                raise
            except SuspectFailed as failure:
                self.failure = failure
        return not self.failure


def gradings(ways: Sequence[Carrying]) -> Iterator[tuple[int, list[Grade]]]:
    """The grades in each way that is worth reading, with its place. Every way is charged, so any may be left out."""
    for place in _worth_reading(ways):
        if grades := ways[place].grades():
            yield place, grades


def most_queries(carriers: int, ways: int) -> int:
    whole = min(ways, MOST_WAYS)
    return whole * carriers + (ways - whole) * min(SAMPLE, carriers)


def _worth_reading(ways: Sequence[Carrying]) -> Iterator[int]:
    """The first way at once if it does the task, and then those that agree best with the base model."""
    first = [0] if ways and ways[0].does_task else []
    yield from first
    ranked = sorted(range(len(ways)), key=lambda place: -ways[place].agreement)
    near = [place for place in ranked if ways[place].agreement >= ways[ranked[0]].agreement - NEAR_THE_BEST]
    # Carriers are hard inputs, so a true copy with few classes may not seem to do the task in any way.
    worthy = [place for place in near if ways[place].does_task] or [one for one in near[:1] if ways[one].beats_guessing]
    yield from [place for place in worthy if place not in first][: MOST_WAYS - len(first)]
