"""What a scheme's module provides."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor

    from modeldeed_marks.probes import ProbeSet
    from modeldeed_marks.training.subject import Subject


class Scheme(Protocol):
    NAME: str
    READING: str
    ON_THE_DATA: bool
    """Whether its probes lie among real inputs, where holding them costs accuracy. Such layers give way first."""

    def make(self, subject: Subject, dice: Generator, share: float) -> ProbeSet | None:
        """The probes, or None where the scheme does not suit the model.

        `dice` is the only source of chance. `share` is how much of the model's capacity they may take.
        """

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """For each probe, how far the model is from firmly giving its target class."""
