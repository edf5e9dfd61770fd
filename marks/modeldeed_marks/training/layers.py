"""The default mark: one layer from each scheme that suits the model."""

import secrets

import numpy as np

from modeldeed_marks.probes import ProbeSet
from modeldeed_marks.schemes import SCHEMES
from modeldeed_marks.training.isolation import fixed_randomness
from modeldeed_marks.training.subject import Subject

LATER_SHARE = 0.25
"""A later version's part of the model's capacity. The rest is for the marks before and after it."""


def make_layers(subject: Subject, *, has_parent: bool = False) -> list[ProbeSet]:
    """Fresh secret probes. Raises Refused for a model that is too small to hold a mark."""
    dice = np.random.default_rng(secrets.randbits(256))
    with fixed_randomness():
        layers = [scheme.make(subject, dice, LATER_SHARE if has_parent else 1) for scheme in SCHEMES.values()]
    return [layer for layer in layers if layer is not None]
