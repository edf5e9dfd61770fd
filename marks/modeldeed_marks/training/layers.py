"""The default mark: one layer from each scheme that suits the model, and the tilt last."""

import secrets

import numpy as np

from modeldeed_marks.probes import ProbeSet, Progress
from modeldeed_marks.schemes import SCHEMES, tilt
from modeldeed_marks.training.isolation import fixed_randomness, flushing_denormals, suited_threads
from modeldeed_marks.training.subject import Subject
from modeldeed_marks.training.surroundings import has_surroundings, surroundings_of

LATER_SHARE = 0.25
"""A later version's part of the model's capacity. The rest is for the marks before and after it."""


def make_layers(
    subject: Subject,
    *,
    has_parent: bool = False,
    progress: Progress = lambda *_: None,
    dice: np.random.Generator | None = None,
) -> list[ProbeSet]:
    """Fresh secret probes, unless `dice` are given for an experiment. Raises Refused for a model that is too small."""
    dice = dice or np.random.default_rng(secrets.randbits(256))
    with fixed_randomness(), suited_threads(subject.model), flushing_denormals():
        if has_surroundings(subject):
            surroundings_of(subject, progress)
        layers = [scheme.make(subject, dice, LATER_SHARE if has_parent else 1) for scheme in SCHEMES.values()]
        layers.append(tilt.make(subject, dice))
    return [layer for layer in layers if layer is not None]
