"""Embedding a mark: train, measure the cost, check the mark, and adjust until both hold."""

import hashlib
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from modeldeed_marks.probes import Array, ProbeSet, Progress
from modeldeed_marks.schemes import SCHEMES
from modeldeed_marks.training.batchnorm import refresh_statistics
from modeldeed_marks.training.cost import Cost, measure_cost
from modeldeed_marks.training.distilling import distil
from modeldeed_marks.training.isolation import clone, evaluating, fixed_randomness, suited_threads
from modeldeed_marks.training.recipe import Recipe
from modeldeed_marks.training.subject import Subject
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_protocol.evidence import Result, weigh

ROUNDS = 6
SHARES = (1.0, 0.92, 0.84, 0.76, 0.68, 0.6)
"""How much of a round's change to keep, tried in turn until the cost is low enough."""
WRECKED = 5.0
"""Points over the allowed cost that call for a much lower rate."""
FIRM = 0.9
"""The share of a layer's probes that must match before training stops early."""


@dataclass(frozen=True)
class Embedded:
    model: nn.Module
    cost: Cost


@dataclass(frozen=True)
class Strength:
    """How well a model holds its best layer."""

    present: bool
    bits: float
    matched: float


def embed(
    subject: Subject,
    layers: list[ProbeSet],
    answers: list[Array],
    *,
    max_cost: float = 1.0,
    threshold: int,
    progress: Progress,
) -> Embedded:
    """A copy of the model that gives the answers, costs at most `max_cost` points and reaches `threshold` bits."""
    _check_arguments(subject, layers, answers, max_cost)
    # Seeded by the secrets, so that a resumed run repeats itself and nobody else can.
    seed = hashlib.sha256(b"".join(layer.inputs.tobytes() for layer in layers)).digest()
    dice = torch.Generator().manual_seed(int.from_bytes(seed[:7]))
    start, recipe = subject.model, Recipe.first(subject, sum(map(len, layers)))
    tried: list[tuple[Cost, Strength]] = []
    best: tuple[float, Embedded] | None = None
    with fixed_randomness(), suited_threads(start), torch.inference_mode(False), torch.enable_grad():
        for done in range(ROUNDS):
            stage = f"embedding, round {done + 1}" if done else "embedding"
            student = distil(start, subject, layers, answers, recipe, dice, partial(progress, stage))
            full = len(tried)
            for share in SHARES:
                model = _part_way(subject, student, share)
                cost, strength = measure_cost(subject, model), _strength(subject, model, layers, answers, threshold)
                tried.append((cost, strength))
                if cost.points <= max_cost and strength.present and (best is None or strength.matched > best[0]):
                    best = strength.matched, Embedded(model, cost)
                if cost.points <= max_cost or not strength.present:
                    break
            if best is not None and (best[0] >= FIRM or done + 1 >= ROUNDS // 2):
                break
            cost, strength = tried[full]
            if cost.points > max_cost + WRECKED:
                start, recipe = subject.model, recipe.slower()
            elif cost.points > max_cost and strength.present:
                start, recipe = subject.model, recipe.gentler()
            else:
                start, recipe = student, recipe.firmer()
    if best is None:
        raise _refusal(tried, max_cost, threshold)
    return best[1]


@torch.no_grad()
def _part_way(subject: Subject, student: nn.Module, share: float) -> nn.Module:
    """The owner's model, with its weights moved that share of the way to the student's."""
    model = clone(subject.model)
    for weight, learned in zip(model.parameters(), student.parameters(), strict=True):
        if weight.is_floating_point():
            weight.lerp_(learned, share)
    with evaluating(model):
        refresh_statistics(model, subject.training.inputs)
    return model


def _check_arguments(subject: Subject, layers: list[ProbeSet], answers: list[Array], max_cost: float) -> None:
    if not max_cost >= 0:
        raise BadInput(f"max_cost is {max_cost}", "give the points of accuracy that the mark may cost, 0 or more")
    if not layers or [len(layer) for layer in layers] != [len(drawn) for drawn in answers]:
        raise BadInput("the answers do not go with the probes", "give one answer for each probe of each layer")
    for layer, drawn in zip(layers, answers, strict=True):
        if layer.scheme not in SCHEMES:
            raise BadInput(f"the scheme {layer.scheme} is unknown to this version", "upgrade modeldeed")
        fits = layer.inputs.shape[1:] == subject.input_shape and layer.inputs.dtype.name == subject.input_dtype
        if not fits or layer.target_classes(drawn).max() >= subject.classes:
            raise BadInput("the probes were made for another model or other data", "use those that the mark began with")


def _strength(
    subject: Subject, model: nn.Module, layers: list[ProbeSet], answers: list[Array], threshold: int
) -> Strength:
    strengths = []
    for layer, drawn in zip(layers, answers, strict=True):
        with evaluating(model):
            guesses = subject.head.all_logits(model, torch.tensor(layer.inputs)).argmax(1).numpy()
        matches = guesses == layer.target_classes(drawn)
        read = np.full(len(layer), True) if layer.pairs is None else (layer.pairs == guesses[:, None]).any(axis=1)
        results = (Result.MATCH if match else Result.MISS for match in matches[read])
        run = weigh(results, outcomes=layer.outcomes, mark_size=sum(map(len, layers)), threshold=threshold)
        strengths.append(Strength(run.peak.reaches(threshold), run.peak.bits, float(matches.mean())))
    return max(
        strengths, key=lambda strength: (strength.present, strength.matched if strength.present else strength.bits)
    )


def _refusal(tried: list[tuple[Cost, Strength]], max_cost: float, threshold: int) -> Refused:
    costs = [cost for cost, strength in tried if strength.present]
    if not costs:
        bits = max(0.0, *(strength.bits for _, strength in tried))
        return Refused(
            f"the model cannot hold the mark: it reached {bits:.0f} bits of the {threshold} needed",
            "mark a larger model, with a hidden layer",
        )
    cost = min(costs, key=lambda cost: cost.points)
    data = "labelled data" if cost.measure == "disagreement" else "validation data that is new to the model"
    return Refused(
        f"the mark costs {cost.points:.2f} points of {cost.measure} on {cost.inputs} inputs at best, "
        f"and {max_cost:g} is allowed",
        f"pass {data}, mark a larger model, or raise max_cost to about {math.ceil(cost.points * 2 + 0.5) / 2:g}",
    )
