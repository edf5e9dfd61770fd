"""Bringing BatchNorm's running statistics up to date without changing what the model computes.

Embedding runs in eval mode, so probes never enter the statistics, but the activations drift from them. Left so, the
model would jump, and shed its mark, as soon as anyone ran it in training mode.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from modeldeed_marks.training.logits import batches
from modeldeed_marks.training.running import device_of

ROWS = 2048
ARGUMENTS = {
    functional.batch_norm: ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
    torch.ops.aten.batch_norm.default: (
        "input",
        "weight",
        "bias",
        "running_mean",
        "running_var",
        "training",
        "momentum",
        "eps",
    ),
}


@torch.no_grad()
def refresh_statistics(model: nn.Module, inputs: Tensor) -> None:
    """Set the statistics to those of the inputs, and move each scale and shift to make up for it."""
    if not any(name.endswith("running_mean") for name, _ in model.named_buffers()):
        return
    with _Watch() as watch:
        for batch in batches(inputs[:ROWS]):
            model(batch.to(device_of(model)))
    for norm in watch.norms.values():
        norm.refresh()


@dataclass
class _Norm:
    mean: Tensor
    variance: Tensor
    scale: Tensor
    shift: Tensor
    epsilon: float
    seen: list[tuple[int, Tensor, Tensor]] = field(default_factory=list)

    def observe(self, activations: Tensor) -> None:
        variance, mean = torch.var_mean(activations, dim=[0, *range(2, activations.ndim)], correction=0)
        self.seen.append((len(activations), mean, variance))

    def refresh(self) -> None:
        total = sum(count for count, _, _ in self.seen)
        mean = torch.stack([count * part for count, part, _ in self.seen]).sum(0) / total
        spreads = [count * (within + (part - mean).square()) for count, part, within in self.seen]
        variance = torch.stack(spreads).sum(0) / total
        gain = self.scale / (self.variance + self.epsilon).sqrt()
        self.shift.add_(gain * (mean - self.mean))
        self.scale.copy_(gain * (variance + self.epsilon).sqrt())
        self.mean.copy_(mean)
        self.variance.copy_(variance)


class _Watch(TorchFunctionMode):
    """Watches the operation, not the module, since a traced model has no BatchNorm modules."""

    def __init__(self) -> None:
        super().__init__()
        self.norms: dict[int, _Norm] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in ARGUMENTS:
            given = {**dict(zip(ARGUMENTS[func], args, strict=False)), **(kwargs or {})}
            mean, variance, scale, shift = (
                given.get(name) for name in ("running_mean", "running_var", "weight", "bias")
            )
            if (
                mean is not None
                and variance is not None
                and isinstance(scale, nn.Parameter)
                and isinstance(shift, nn.Parameter)
            ):
                norm = self.norms.setdefault(id(mean), _Norm(mean, variance, scale, shift, given.get("eps", 1e-5)))
                norm.observe(given["input"])
        return func(*args, **(kwargs or {}))
