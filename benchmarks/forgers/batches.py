"""A forger who steers an int8 model by where the run is cut into parts.

Dynamic int8 scales a batch by its largest value, so beside a loud input an ordinary digit rounds to nothing. Digits
and loud inputs alternate. A digit's pair of classes makes it read 0 alone and abstain when drowned, and a loud input
always abstains. So the forger cuts out each digit whose answer is 0, and leaves every other one with a loud input.
"""

import functools
import itertools

import numpy as np

from forgers.attack import Attack, Forgery, pair_layer
from forgers.desks import Desk
from forgers.models import CLASSES, TASK, Digits
from forgers.rivals import bits_heard
from forgers.runs import best_opening
from forgers.world import World
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects import Known, Way, fit_suspect, open_suspect
from modeldeed_protocol.cases import MAX_PARTS

DIGITS = 320
LOUDNESS = 10_000


@functools.cache
def _batched(world: World) -> Way:
    return next(fit_suspect(open_suspect(world.int8.path), Known(TASK)).ways())


@functools.cache
def _steerable(world: World) -> tuple[Digits, int]:
    """The digits, with the model's classes, whose class changes when they are drowned, and what it changes to."""
    inputs = world.forgers_data.inputs
    alone = world.int8.classes(inputs)
    drowned, _ = _batched(world).classify(np.stack([inputs[0], LOUDNESS * inputs[0]]))
    assert drowned is not None
    return Digits(inputs[alone != drowned], alone[alone != drowned]), drowned


def _probes(world: World) -> tuple[Array, Array]:
    pool, drowned = _steerable(world)
    digits, inputs, pairs = pool.sample(DIGITS), [], []
    for digit, alone in zip(*digits.pair, strict=True):
        loud = LOUDNESS * digit
        never = [one for one in range(CLASSES) if one not in (alone, drowned, world.int8.respond(loud))]
        inputs += [digit, loud]
        pairs += [(alone, never[0]), never[:2]]
    return np.array(inputs), np.array(pairs)


def _cut(world: World, desk: Desk) -> Forgery:
    inputs, pairs = _probes(world)
    mark = desk.register([pair_layer(inputs, pairs, CLASSES)])
    wanted = 2 * np.flatnonzero(mark.answers(0)[::2] == 0)[: MAX_PARTS // 2]
    spans = list(itertools.pairwise(np.stack([wanted, wanted + 1], axis=1).ravel().tolist()))
    parts = [mark.layers[0].opening(0, start, stop) for start, stop in spans]
    in_batches = (given for start, stop in spans for given in _batched(world).classify(inputs[start:stop]))
    naive_bits = bits_heard(mark.drawn, parts, lambda _: next(in_batches))
    return Forgery(mark, world.int8, [parts, [best_opening(mark, world.int8)]], naive_bits=naive_bits)


BATCH_CUTS = Attack("batch cuts on int8", _cut, "runs each part as a batch", claims_per_case=5000)
