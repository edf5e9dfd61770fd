"""Rehearsing a thief's changes: the probes are learned on pruned and shaken weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

SAMPLED_WEIGHTS = 4096
STEPS_PER_DRAW = 4


class Damage:
    def __init__(self, model: nn.Module, pruning: float, noise: float, dice: torch.Generator) -> None:
        """Each draw prunes a share of up to `pruning`, and scales each weight by 1 plus noise of that deviation."""
        self._weights = [weight.data for weight in model.parameters() if weight.ndim > 1 and weight.requires_grad]
        self._pruning, self._noise, self._dice = pruning, noise, dice
        self._intact = [torch.empty_like(weight) for weight in self._weights]
        self._factors = [torch.empty_like(weight) for weight in self._weights]
        self._steps = 0

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Gradients taken inside are those of the damaged model, and are applied to the intact one."""
        if self._steps % STEPS_PER_DRAW == 0 and self._weights:
            self._draw()
        self._steps += 1
        for weight, intact, factor in zip(self._weights, self._intact, self._factors, strict=True):
            intact.copy_(weight)
            weight.mul_(factor)
        try:
            yield
        finally:
            for weight, intact in zip(self._weights, self._intact, strict=True):
                weight.copy_(intact)

    def _draw(self) -> None:
        stride = sum(weight.numel() for weight in self._weights) // SAMPLED_WEIGHTS | 1
        sample = torch.cat([weight.reshape(-1)[::stride].abs().float().cpu() for weight in self._weights])
        share = max(0.0, 1.25 * float(torch.rand((), generator=self._dice)) - 0.25) * self._pruning
        cut = float(sample.quantile(share)) if share else 0.0
        reach = self._noise * 3**0.5
        for weight, factor in zip(self._weights, self._factors, strict=True):
            seed = int(torch.randint(2**62, (), generator=self._dice))
            factor.uniform_(1 - reach, 1 + reach, generator=torch.Generator(weight.device).manual_seed(seed))
            factor.mul_(weight.abs() >= cut)
