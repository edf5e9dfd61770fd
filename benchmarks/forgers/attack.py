"""What a statistical attack is: a way to make one false claim, which can be heard bare or as a complete case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from forgers.desks import Desk, Mark
from forgers.models import CLASSES, Innocent
from forgers.world import World
from modeldeed.committing import SCHEME
from modeldeed.layers import SecretLayer
from modeldeed_marks.probes import Array, ProbeSet
from modeldeed_marks.readings import LABEL, PAIR
from modeldeed_protocol.commitments import Opening

SHORT = 48
"""A small mark is charged least, and this one can still reach 128 bits."""


@dataclass(frozen=True)
class Forgery:
    mark: Mark
    innocent: Innocent
    reveals: Sequence[Sequence[Opening]]
    """The parts of each reveal that the forger could make, their tricks first."""
    passes_usual_rule: bool | None = None
    naive_bits: int | None = None


@dataclass(frozen=True)
class Attack:
    name: str
    forge: Callable[[World, Desk], Forgery]
    missing_rule: str | None = None
    """How the naive judge differs from ours."""
    charge: int = 0
    """log2 of the forger's tries."""
    runs_own_registry: bool = False
    claims_per_case: int | None = None
    """Rations complete cases where each is slow: a run in 64 parts takes about 40 s."""


def label_layer(inputs: Array) -> SecretLayer:
    return SecretLayer.salted(ProbeSet(SCHEME, LABEL, CLASSES, inputs))


def pair_layer(inputs: Array, pairs: Array, outcomes: int = 2) -> SecretLayer:
    return SecretLayer.salted(ProbeSet(SCHEME, PAIR, outcomes, inputs, pairs))
