"""How firmly a model holds a new mark, and the marks of its earlier versions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from modeldeed_marks.probes import Array, ProbeSet
from modeldeed_marks.training.isolation import evaluating
from modeldeed_marks.training.subject import Subject
from modeldeed_protocol.evidence import Result, weigh

FIRM = 0.9
"""The share of a layer's probes that must match before training stops early."""
TRIES = 32
"""A check pays for the ways in which it might feed a suspect, so a mark must have that much in hand."""


@dataclass(frozen=True)
class Earlier:
    """The triggers of an earlier version's mark, which the new version must still answer."""

    name: str
    probes: ProbeSet
    answers: Array
    mark_size: int
    threshold: int


@dataclass(frozen=True)
class Strength:
    """How well a model holds its best layer."""

    present: bool
    bits: float
    matched: float
    lost: str | None = None
    """An earlier mark that is missing, where the new one is not."""


def strength_of(
    subject: Subject,
    model: nn.Module,
    layers: list[ProbeSet],
    answers: list[Array],
    threshold: int,
    earlier: Sequence[Earlier],
) -> Strength:
    size = sum(map(len, layers))
    strengths = (_held(subject, model, *layer, size, threshold) for layer in zip(layers, answers, strict=True))
    best = max(strengths, key=lambda one: (one.present, one.matched if one.present else one.bits))
    for mark in earlier if best.present else ():
        held = _held(subject, model, mark.probes, mark.answers, mark.mark_size, mark.threshold)
        # Labels that the owner chose earn no bits.
        if not (held.present if mark.probes.labels is None else held.matched >= FIRM):
            return replace(best, present=False, lost=mark.name)
        best = replace(best, matched=min(best.matched, held.matched))
    return best


def _held(subject: Subject, model: nn.Module, layer: ProbeSet, answers: Array, size: int, threshold: int) -> Strength:
    with evaluating(model):
        guesses = subject.head.all_logits(model, torch.tensor(layer.inputs)).argmax(1).numpy()
    matches = guesses == layer.target_classes(answers)
    read = np.full(len(layer), True) if layer.pairs is None else (layer.pairs == guesses[:, None]).any(axis=1)
    results = (Result.MATCH if match else Result.MISS for match in matches[read])
    peak = weigh(results, outcomes=layer.outcomes, mark_size=size, threshold=threshold, tries=TRIES).peak
    return Strength(peak.reaches(threshold), peak.bits, float(matches.mean()))
