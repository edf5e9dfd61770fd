"""Forgers who get many draws and keep the luckiest. Each try is charged, so the bits beyond that are the leak."""

import secrets

from forgers.attack import SHORT, Attack, Forgery, label_layer
from forgers.desks import Desk, Mark
from forgers.models import Innocent
from forgers.rivals import bits_heard
from forgers.runs import best_opening, best_run
from forgers.world import World

LOG2_REGISTRATIONS = 4
LOG2_GRINDS = 8

_NAIVE = "charges no tries"


def _claim(mark: Mark, innocent: Innocent) -> Forgery:
    run = [best_opening(mark, innocent)]
    return Forgery(mark, innocent, [run], naive_bits=bits_heard(mark.drawn, run, innocent.respond))


def _keep_the_best(world: World, desk: Desk) -> Forgery:
    innocent, inputs = world.any_innocent(), world.forgers_data.sample(SHORT).inputs
    readings = [innocent.classes(inputs)]
    marks = (desk.register([label_layer(inputs)]) for _ in range(2**LOG2_REGISTRATIONS))
    return _claim(max(marks, key=lambda mark: best_run(mark, readings)), innocent)


def _grind(world: World, desk: Desk) -> Forgery:
    innocent, inputs = world.any_innocent(), world.forgers_data.sample(SHORT).inputs
    mark, readings = desk.register([label_layer(inputs)]), [innocent.classes(inputs)]
    draws = (secrets.token_hex(32) for _ in range(2**LOG2_GRINDS))
    return _claim(desk.plant(mark, max(draws, key=lambda draw: best_run(mark.under(draw), readings))), innocent)


KEEP_THE_BEST = Attack(f"best of {2**LOG2_REGISTRATIONS} marks", _keep_the_best, _NAIVE, LOG2_REGISTRATIONS)
GRINDING = Attack(f"grinding {2**LOG2_GRINDS} draws", _grind, _NAIVE, LOG2_GRINDS, runs_own_registry=True)
