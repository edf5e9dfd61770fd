"""Forgers who show the judge only the probes that happen to match."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from forgers.attack import Attack, Forgery, label_layer
from forgers.desks import Desk, Mark
from forgers.models import Innocent
from forgers.rivals import bits_for_matches_alone, passes_usual_rule
from forgers.runs import best_opening
from forgers.world import World
from modeldeed_protocol.cases import MAX_PARTS
from modeldeed_protocol.commitments import OpenedProbe, Opening

SIZE = 400
"""About 40 match by luck, and 23 in a row would win."""

Tricks = Callable[[Mark, Innocent, Sequence[OpenedProbe], list[int]], list[list[Opening]]]


def _forge(tricks: Tricks, world: World, desk: Desk) -> Forgery:
    innocent, chosen = world.any_innocent(), world.forgers_data.sample(SIZE)
    mark = desk.register([label_layer(chosen.inputs)])
    lucky = np.flatnonzero(innocent.classes(chosen.inputs) == mark.answers(0)).tolist()
    opened = [probe for probe in mark.layers[0].opening(0, 0, SIZE).probes if probe]
    return Forgery(
        mark,
        innocent,
        [*tricks(mark, innocent, opened, lucky), [best_opening(mark, innocent)]],
        passes_usual_rule(chosen, innocent),
        bits_for_matches_alone(mark.drawn, len(lucky)),
    )


def _pick(mark: Mark, innocent: Innocent, opened: Sequence[OpenedProbe], lucky: list[int]) -> list[list[Opening]]:
    # An answer depends on the position, so each place gets a probe whose salt would match there.
    answer, given = mark.drawn.answer_key(0), innocent.classes(mark.layers[0].probes.inputs)
    moved = [
        next(probe for probe, read in zip(opened, given, strict=True) if answer(place, probe.salt) == read)
        for place in range(len(lucky))
    ]
    singles = [Opening(0, index, (opened[index],)) for index in lucky[:MAX_PARTS]]
    return [
        [Opening(0, 0, tuple(moved))],
        [Opening(0, lucky[0], tuple(opened[index] for index in lucky))],
        singles,
        singles[::-1],
        singles[:1] * MAX_PARTS,
    ]


def _withhold(mark: Mark, innocent: Innocent, opened: Sequence[OpenedProbe], lucky: list[int]) -> list[list[Opening]]:
    def hiding(hide: Callable[[OpenedProbe], OpenedProbe | None]) -> list[Opening]:
        run = range(lucky[0], lucky[-1] + 1)
        return [Opening(0, run.start, tuple(opened[index] if index in lucky else hide(opened[index]) for index in run))]

    return [
        hiding(lambda _: None),
        hiding(lambda probe: replace(probe, proof=())),
        hiding(lambda probe: replace(probe, probe=replace(probe.probe, shape=(1,)), proof=())),
    ]


CHERRY_PICKED = Attack("cherry-picked or reordered", lambda *at: _forge(_pick, *at), "takes probes in any order")
WITHHELD = Attack("withheld misses", lambda *at: _forge(_withhold, *at), "skips withheld probes")
