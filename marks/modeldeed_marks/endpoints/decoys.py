"""Decoys: inputs that go to an endpoint among the probes, so that its log does not say which are which."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from modeldeed_marks.endpoints.templates import is_picture
from modeldeed_marks.probes import Array

T = TypeVar("T")


def decoys_like(probes: Array, dice: np.random.Generator) -> Array:
    """One for each probe. They are made of these probes alone, so they give away no other and no real input."""
    shape = probes.shape[1:]
    if not is_picture(shape):
        # Each column keeps to its own values.
        return dice.permuted(probes, axis=0)
    axes = (1, 2) if len(shape) == 3 and shape[2] not in (1, 3) else (0, 1)
    shifts = [[int(dice.integers(shape[axis])) for axis in axes] for _ in probes]
    return np.stack([np.roll(np.flip(probe, axes), shift, axes) for probe, shift in zip(probes, shifts, strict=True)])


def ask_among(ask: Callable[[Array], Sequence[T]], probes: Array, decoys: Array, dice: np.random.Generator) -> list[T]:
    """The responses to the probes, which are shuffled in with the decoys."""
    order = dice.permutation(len(probes) + len(decoys))
    responses = ask(np.concatenate([probes, decoys.astype(probes.dtype)])[order])
    return [responses[place] for place in np.argsort(order)[: len(probes)]]
