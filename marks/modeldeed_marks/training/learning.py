"""Ordinary training, as a thief would do it: for attacks, for stand-in students, and for rehearsals."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from modeldeed_marks.probes import Array
from modeldeed_marks.training.isolation import clone, flushing_denormals, suited_threads
from modeldeed_marks.training.logits import Head
from modeldeed_marks.training.running import device_of, precision_of
from modeldeed_marks.training.traced import TracedModel
from modeldeed_protocol.errors import BadInput

BATCH = 128
MOST_REPEATS = 8
SMALL_MODEL_RATE = 3e-3

aten = torch.ops.aten


@dataclass(frozen=True)
class Effort:
    """How long to train. Little data takes more passes, to come near the same number of steps."""

    epochs: int
    steps: int

    def on(self, rows: int) -> int:
        return min(max(self.epochs, round(self.steps / math.ceil(rows / BATCH))), MOST_REPEATS * self.epochs)


def usual_rate(model: nn.Module) -> float:
    """Adam's usual peak rate for a model of this size."""
    return SMALL_MODEL_RATE * min(1, math.sqrt(1e6 / sum(weight.numel() for weight in model.parameters())))


def fine_tune(
    model: nn.Module, inputs: Array | Tensor, labels: Array | Tensor, *, epochs: int, rate: float
) -> nn.Module:
    """Train every layer, frozen or not, with Adam on a one-cycle schedule that peaks at `rate`.

    Pruned weights may grow back. The batches follow torch's global seed, and the copy comes back in eval mode.
    """
    if len(inputs) != len(labels) or len(inputs) < 2 or epochs < 1:
        raise BadInput(
            f"cannot train for {epochs} epochs on {len(inputs)} inputs and {len(labels)} labels",
            "give one label for each input, and at least one epoch",
        )
    tuned = clone(model)
    device = device_of(tuned)
    x, y = (
        values.detach().cpu() if isinstance(values, Tensor) else torch.tensor(np.array(values))
        for values in (inputs, labels)
    )
    x = x.to(precision_of(tuned)) if x.is_floating_point() else x
    head = Head.of(tuned, x)

    def loss_of(rows: Tensor) -> Tensor:
        return functional.cross_entropy(head.logits(tuned, x[rows].to(device)), y[rows].long().to(device))

    with suited_threads(tuned):
        _descend(torch.optim.Adam(weights_of(tuned.train()), rate), loss_of, len(x), epochs)
    return tuned.eval()


def learn(
    model: nn.Module,
    loss_of: Callable[[Tensor], Tensor],
    rows: int,
    *,
    epochs: int,
    rate: float,
    only: Sequence[nn.Parameter] | None = None,
    adjust: Callable[[], None] | None = None,
) -> nn.Module:
    """Train the model itself on the loss for batches of row numbers. `adjust` runs just before each update.

    With `only`, all else stays as it is, down to BatchNorm's statistics.
    """
    weights = weights_of(model, only)
    for module in model.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = False
    optimiser = torch.optim.Adam(weights, rate, fused=weights[0].device.type in ("cpu", "cuda"))
    model.train(only is None)
    is_traced = only is None and isinstance(model, TracedModel) and model.fixed_batch is None

    def training_loss(batch: Tensor) -> Tensor:
        with _TrainingMode() if is_traced else nullcontext():
            return loss_of(batch)

    with suited_threads(model), flushing_denormals():
        _descend(optimiser, training_loss, rows, epochs, adjust)
    return model.eval()


def weights_of(model: nn.Module, only: Sequence[nn.Parameter] | None = None) -> list[nn.Parameter]:
    """Those to be trained, which alone get gradients from now on."""
    chosen = [weight for weight in model.parameters() if weight.is_floating_point()] if only is None else list(only)
    model.requires_grad_(False)
    for weight in chosen:
        weight.requires_grad_()
    return chosen


def _descend(
    optimiser: torch.optim.Optimizer,
    loss_of: Callable[[Tensor], Tensor],
    rows: int,
    epochs: int,
    adjust: Callable[[], None] | None = None,
) -> None:
    # Batches of even size, since BatchNorm cannot train on a last batch of one.
    batches = math.ceil(rows / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, optimiser.defaults["lr"], total_steps=epochs * batches)
    with torch.enable_grad():
        for _ in range(epochs):
            for batch in torch.randperm(rows).tensor_split(batches):
                loss = loss_of(batch)
                optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                if adjust:
                    with torch.no_grad():
                        adjust()
                optimiser.step()
                schedule.step()
    optimiser.zero_grad()


class _TrainingMode(TorchFunctionMode):
    """A traced model has eval mode baked in. A thief who has the code trains with batch statistics and dropout."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.batch_norm.default:
            args = (*args[:5], True, args[6] or 0.1, *args[7:])
        elif func is aten._native_batch_norm_legit_no_training.default:
            func, args = aten._native_batch_norm_legit.default, (*args[:5], True, args[5] or 0.1, args[6])
        elif func in (aten.dropout.default, aten.feature_dropout.default):
            args = (*args[:2], True)
        return func(*args, **(kwargs or {}))
