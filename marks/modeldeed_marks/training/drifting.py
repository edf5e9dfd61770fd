"""Rehearsing a thief's fine-tuning, so that the mark settles where that would leave it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from modeldeed_marks.training.isolation import clone
from modeldeed_marks.training.learning import learn, usual_rate
from modeldeed_marks.training.logits import Head
from modeldeed_marks.training.running import device_of

ROWS, EPOCHS = 4096, 4
HASTE = 3.0, 6.0
"""Times the usual rate: from where an unrehearsed mark fades to where the model begins to suffer."""
KEPT = 3


class Drift:
    def __init__(self, model: nn.Module, head: Head, inputs: Tensor, labels: Tensor, dice: torch.Generator) -> None:
        self._model, self._head, self._inputs, self._labels, self._dice = model, head, inputs, labels, dice
        self._values = _values(model)
        self._intact = [torch.empty_like(value) for value in self._values]
        self._changes: list[list[Tensor]] = []

    def refresh(self) -> None:
        """Fine-tune a copy of the model as it is now, and note what that changes."""
        tuned, device = clone(self._model), device_of(self._model)
        some = torch.randperm(len(self._inputs), generator=self._dice)[:ROWS]
        inputs, labels = self._inputs[some].to(device), self._labels[some].to(device)

        def loss_of(rows: Tensor) -> Tensor:
            return functional.cross_entropy(self._head.logits(tuned, inputs[rows]), labels[rows])

        haste = HASTE[0] + (HASTE[1] - HASTE[0]) * self._chance()
        learn(tuned, loss_of, len(some), epochs=EPOCHS, rate=haste * usual_rate(tuned))
        change = [after - before for after, before in zip(_values(tuned), self._values, strict=True)]
        if all(part.isfinite().all() for part in change):
            self._changes = [*self._changes, change][-KEPT:]

    @contextmanager
    def drifted(self) -> Iterator[None]:
        """Move the model part of the way along a recent change for a while."""
        change = self._changes[int(self._chance() * len(self._changes))] if self._changes else []
        share = self._chance()
        for value, intact, part in zip(self._values, self._intact, change, strict=False):
            intact.copy_(value)
            value.add_(part, alpha=share)
        try:
            yield
        finally:
            for value, intact, _ in zip(self._values, self._intact, change, strict=False):
                value.copy_(intact)

    def _chance(self) -> float:
        return float(torch.rand((), generator=self._dice))


def _values(model: nn.Module) -> list[Tensor]:
    """With BatchNorm's statistics, which move with the weights."""
    statistics = (buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var")))
    return [value.data for value in chain(model.parameters(), statistics) if value.is_floating_point()]
