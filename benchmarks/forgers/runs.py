"""A forger's rehearsal: of every layer, start and stop, the run that gets most out of a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forgers.desks import Mark
from forgers.models import Innocent
from modeldeed_marks.probes import Array, ProbeSet
from modeldeed_marks.readings import reading_named
from modeldeed_protocol.commitments import Opening
from modeldeed_protocol.evidence import STAKE_UNIT, STAKES

ABSTAINS = -1

_SHARES = np.array(STAKES) / STAKE_UNIT
_LOSSES = np.log2(np.maximum(1 - _SHARES, 1e-300))


@dataclass(frozen=True, order=True)
class Stretch:
    gain: float
    """log2 of what the bettors hold together. It only ranks stretches: the judge gives the bits."""
    layer: int
    start: int
    stop: int

    def opening(self, mark: Mark) -> Opening:
        return mark.layers[self.layer].opening(self.layer, self.start, self.stop)


def readings_of(probes: ProbeSet, innocent: Innocent) -> Array:
    read = reading_named(probes.reading)
    pairs = [None] * len(probes) if probes.pairs is None else probes.pairs.tolist()
    readings = map(read, innocent.classes(probes.inputs).tolist(), pairs)
    return np.array([ABSTAINS if reading is None else reading for reading in readings])


def best_stretch(readings: Array, answers: Array, outcomes: int, layer: int = 0) -> Stretch:
    """Exhaustive, since the best run starts and stops on a match."""
    matches = np.flatnonzero(readings == answers)
    if not len(matches):
        return Stretch(0.0, layer, 0, 1)
    missed = np.cumsum((readings != answers) & (readings != ABSTAINS))[matches]
    first, last = np.nonzero(matches[:, None] <= matches)
    wins = np.log2(1 + (outcomes - 1) * _SHARES)
    held = np.outer(last - first + 1, wins) + np.outer(missed[last] - missed[first], _LOSSES)
    gains = np.logaddexp2.reduce(held, axis=1)
    best = gains.argmax()
    return Stretch(float(gains[best]), layer, int(matches[first[best]]), int(matches[last[best]]) + 1)


def best_run(mark: Mark, readings: Sequence[Array]) -> Stretch:
    return max(
        best_stretch(read, mark.answers(layer), mark.layers[layer].probes.outcomes, layer)
        for layer, read in enumerate(readings)
    )


def best_opening(mark: Mark, innocent: Innocent) -> Opening:
    return best_run(mark, [readings_of(layer.probes, innocent) for layer in mark.layers]).opening(mark)
