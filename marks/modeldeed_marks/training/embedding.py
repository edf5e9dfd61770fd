"""Embedding a mark: train, measure the cost, check the mark, and adjust until both hold."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from modeldeed_marks.probes import Array, ProbeSet, Progress
from modeldeed_marks.schemes import SCHEMES, tilt, triggers
from modeldeed_marks.training.candidates import Embedded, Search, part_way, refusal
from modeldeed_marks.training.distilling import allow_gradients, distil, trainable_copy
from modeldeed_marks.training.isolation import clone, evaluating, fixed_randomness, flushing_denormals, suited_threads
from modeldeed_marks.training.recipe import Recipe
from modeldeed_marks.training.slack import find_slack
from modeldeed_marks.training.steering import steer
from modeldeed_marks.training.strength import FIRM, Earlier, bits_held, strength_of
from modeldeed_marks.training.subject import Subject
from modeldeed_marks.training.surroundings import has_surroundings, surroundings_of
from modeldeed_marks.training.tilting import Tilting
from modeldeed_protocol.errors import BadInput

ROUNDS = 6
WRECKED = 5.0
"""Points over the allowed cost that call for a much lower rate."""
EARLIER_PER_LESSON = 512
"""Each step takes as many probes from every lesson, so a long line of versions makes several."""
STEERING_ROUNDS = ((4.0, 0.4), (1.0, 0.0))
"""The margin in logits and the pruning rehearsed: first a mark that withstands more, then one that costs less."""


def embed(
    subject: Subject,
    layers: list[ProbeSet],
    answers: list[Array],
    *,
    max_cost: float = 1.0,
    threshold: int,
    progress: Progress,
    earlier: Sequence[Earlier] = (),
) -> Embedded:
    """A copy of the model that gives the answers, costs at most `max_cost` points and reaches `threshold` bits.

    It also holds each of the `earlier` marks.
    """
    _check_arguments(subject, layers, answers, max_cost)
    dice = _dice_for(layers)
    search = Search(subject, max_cost, lambda model: strength_of(subject, model, layers, answers, threshold, earlier))
    taught, drawn = _without_tilt(layers, answers)
    if earlier:
        inputs = np.concatenate([mark.probes.inputs for mark in earlier])
        parts = math.ceil(len(inputs) / EARLIER_PER_LESSON)
        taught += [
            ProbeSet(triggers.NAME, triggers.READING, subject.classes, one) for one in np.array_split(inputs, parts)
        ]
        drawn += np.array_split(np.concatenate([mark.answers for mark in earlier]), parts)
    with _training(subject):
        if not (subject.is_large and _by_steering(search, taught, drawn, dice, progress)):
            total, kept = sum(map(len, taught)), sum(len(mark.probes) for mark in earlier)
            recipe = Recipe.first(subject, total).crowded(total - kept, kept)
            _by_distilling(search, recipe, taught, drawn, _tilting(subject, layers, answers, progress), dice, progress)
    if search.best is None:
        raise refusal(search.tried, max_cost, threshold)
    return replace(search.best, holds=bits_held(subject, search.best.model, layers, answers))


def unmarked_control(subject: Subject, layers: list[ProbeSet]) -> nn.Module:
    """The first round of distilling that these layers would get, with no probe and no tilt.

    Training alone can gain or lose accuracy, and a fair account of the cost allows for that.
    """
    answers = [np.zeros(len(layer), int) for layer in layers]
    with _training(subject):
        recipe = Recipe.first(subject, sum(map(len, _without_tilt(layers, answers)[0])))
        tilting = _tilting(subject, layers, answers, lambda *_: None)
        syllabus = tilting.syllabus(0) if tilting else None
        return part_way(
            subject, distil(subject.model, subject, [], [], recipe, _dice_for(layers), lambda *_: None, syllabus), 1
        )


@contextmanager
def _training(subject: Subject) -> Iterator[None]:
    with (
        fixed_randomness(),
        suited_threads(subject.model),
        flushing_denormals(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield


def _dice_for(layers: list[ProbeSet]) -> torch.Generator:
    """Seeded by the secrets, so that a resumed run repeats itself and nobody else can."""
    seed = hashlib.sha256(b"".join(layer.inputs.tobytes() for layer in layers)).digest()
    return torch.Generator().manual_seed(int.from_bytes(seed[:7]))


def _without_tilt(layers: list[ProbeSet], answers: list[Array]) -> tuple[list[ProbeSet], list[Array]]:
    plain = [index for index, layer in enumerate(layers) if layer.material is None]
    return [layers[index] for index in plain], [answers[index] for index in plain]


def _tilting(subject: Subject, layers: list[ProbeSet], answers: list[Array], progress: Progress) -> Tilting | None:
    for layer, drawn in zip(layers, answers, strict=True):
        if layer.material is not None:
            surroundings_of(subject, progress)
            return Tilting(subject, layer.material, drawn)
    return None


def _by_distilling(
    search: Search,
    recipe: Recipe,
    layers: list[ProbeSet],
    answers: list[Array],
    tilting: Tilting | None,
    dice: torch.Generator,
    progress: Progress,
) -> None:
    subject, start = search.subject, search.subject.model
    for done in range(ROUNDS):
        syllabus = tilting.syllabus(recipe.tilt * search.max_cost) if tilting else None
        student = distil(start, subject, layers, answers, recipe, dice, _stage(progress, done), syllabus)
        cost, strength = search.consider(student)
        if search.best and (search.matched >= FIRM or done + 1 >= ROUNDS // 2):
            break
        if cost.points > search.max_cost + WRECKED:
            start, recipe = subject.model, recipe.slower()
        elif cost.points > search.max_cost and strength.present:
            start, recipe = subject.model, recipe.gentler()
        else:
            start, recipe = student, recipe.firmer()


def _by_steering(
    search: Search, layers: list[ProbeSet], answers: list[Array], dice: torch.Generator, progress: Progress
) -> bool:
    """False if the model has no layer that can be steered."""
    subject, start = search.subject, trainable_copy(search.subject.model)
    probes = torch.tensor(np.concatenate([layer.inputs for layer in layers]))
    targets = torch.tensor(np.concatenate(list(map(ProbeSet.target_classes, layers, answers)))).long()
    with evaluating(start):
        allow_gradients(start)
        slack = find_slack(
            start, subject.head, subject.training.inputs, probes, dice, partial(progress, "reading the data")
        )
    if not slack:
        return False
    for done, (margin, pruning) in enumerate(STEERING_ROUNDS):
        student, report = clone(start), _stage(progress, done)
        steer(student, subject.head, slack, probes, targets, margin=margin, pruning=pruning, dice=dice, progress=report)
        search.consider(student)
        if search.matched >= FIRM:
            break
    return True


def _stage(progress: Progress, done: int) -> Callable[[int, int], None]:
    return partial(progress, f"embedding, round {done + 1}" if done else "embedding")


def _check_arguments(subject: Subject, layers: list[ProbeSet], answers: list[Array], max_cost: float) -> None:
    if not max_cost >= 0:
        raise BadInput(f"max_cost is {max_cost}", "give the points of accuracy that the mark may cost, 0 or more")
    if not layers or [len(layer) for layer in layers] != [len(drawn) for drawn in answers]:
        raise BadInput("the answers do not go with the probes", "give one answer for each probe of each layer")
    for layer, drawn in zip(layers, answers, strict=True):
        if layer.scheme not in (*SCHEMES, tilt.NAME):
            raise BadInput(f"the scheme {layer.scheme} is unknown to this version", "upgrade modeldeed")
        inputs = layer.inputs if layer.material is None else layer.material.carriers
        fits = inputs.shape[1:] == subject.input_shape and inputs.dtype.name == subject.input_dtype
        if layer.material is not None:
            fits &= has_surroundings(subject) and len(layer.material.axes) == subject.classes
        if not fits or layer.target_classes(drawn).max() >= subject.classes:
            raise BadInput("the probes were made for another model or other data", "use those that the mark began with")
