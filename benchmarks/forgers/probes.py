"""Forgers who choose probes whose labels they can foresee."""

import functools
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from forgers import models
from forgers.attack import SHORT, Attack, Forgery, label_layer, pair_layer
from forgers.desks import Desk
from forgers.models import CLASSES, Digits, Innocent, dice
from forgers.rivals import bits_heard, passes_usual_rule
from forgers.runs import best_opening
from forgers.world import World
from modeldeed.layers import SecretLayer
from modeldeed.vault import StoredMark, Vault
from modeldeed_protocol.encoding import SALT_BYTES

LAYOUTS = (((SHORT,), 0), ((4 * SHORT,), 0), ((SHORT,) * 4, 0), ((SHORT,), 2 * SHORT))
"""The sizes of a mark's label layers, and of its pair layer."""
RADIUS, STEPS = 0.3, 40


def _claim_with(pool: Digits, world: World, desk: Desk) -> Forgery:
    innocent, (sizes, paired) = world.any_innocent(), LAYOUTS[dice.integers(len(LAYOUTS))]
    chosen = pool.sample(sum(sizes) + paired)
    *labelled, rest = np.split(chosen.inputs, np.cumsum(sizes))
    layers = list(map(label_layer, labelled))
    if paired:
        given = innocent.classes(rest)
        layers.append(pair_layer(rest, np.stack([given, (given + 1) % CLASSES], axis=1)))
    mark = desk.register(layers)
    return Forgery(mark, innocent, [[best_opening(mark, innocent)]], passes_usual_rule(chosen, innocent))


@functools.cache
def _adversarial_examples(world: World) -> Digits:
    """Digits pushed to a wrong class on the forger's own models, by targeted projected gradient descent."""
    data = world.forgers_data
    surrogates = [models.trained(make(), data) for make in (models.dense, models.convolutional)]
    clean = torch.from_numpy(data.inputs)
    targets = torch.from_numpy((data.labels + dice.integers(1, CLASSES, len(clean))) % CLASSES)
    inputs = clean.clone()
    for _ in range(STEPS):
        inputs.requires_grad_()
        loss = sum(functional.cross_entropy(surrogate(inputs), targets) for surrogate in surrogates)
        moved = inputs.detach() - RADIUS / 8 * torch.autograd.grad(loss, inputs)[0].sign()
        inputs = moved.clamp(clean - RADIUS, clean + RADIUS).clamp(0, 1)
    return Digits(inputs.numpy(), targets.numpy())


@functools.cache
def _victim(world: World) -> tuple[StoredMark, Innocent]:
    deed = world.publishers_deed
    return Vault(world.publisher).open(deed.name), Innocent(deed.export(world.court.file()))


def _register_again(world: World, desk: Desk) -> Forgery:
    """Against the owner's own marked model, with the owner's salts. A whole layer gives the owner's very root."""
    victim, innocent = _victim(world)
    layer = victim.layer(0)
    count = len(layer.probes) if dice.integers(2) else SHORT
    taken = SecretLayer(replace(layer.probes, inputs=layer.probes.inputs[:count]), layer.salts[: count * SALT_BYTES])
    mark, owners_run = desk.register([taken]), layer.opening(0, 0, SHORT)
    return Forgery(
        mark,
        innocent,
        [[owners_run], [best_opening(mark, innocent)]],
        passes_usual_rule(Digits(taken.probes.inputs, np.array(victim.answers(0, 0, count))), innocent),
        bits_heard(victim.drawn, [owners_run], innocent.respond),
    )


ORDINARY = Attack("ordinary test images", lambda world, desk: _claim_with(world.forgers_data, world, desk))
ADVERSARIAL = Attack("adversarial examples", lambda world, desk: _claim_with(_adversarial_examples(world), world, desk))
REGISTERED_AGAIN = Attack("re-registered probes", _register_again, "keeps the first draw's answers")
