"""Rehearsing a thief's pruning, so that the mark settles in the weights that would be kept."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

SAMPLED_WEIGHTS = 4096
INTACT_SHARE = 0.2


class Rehearsal:
    def __init__(self, model: nn.Module, largest_share: float, dice: torch.Generator) -> None:
        self._weights = [weight.data for weight in model.parameters() if weight.ndim > 1 and weight.is_floating_point()]
        self._intact = [torch.empty_like(weight) for weight in self._weights]
        self._largest_share, self._dice = largest_share, dice

    @contextmanager
    def pruned(self) -> Iterator[None]:
        """Zero a random share of the smallest weights for a while. Gradients taken meanwhile reach those too."""
        cut = self._draw_cut()
        for weight, intact in zip(self._weights, self._intact, strict=True):
            intact.copy_(weight)
            torch.hardshrink(intact, cut, out=weight)
        try:
            yield
        finally:
            for weight, intact in zip(self._weights, self._intact, strict=True):
                weight.copy_(intact)

    def _draw_cut(self) -> float:
        chance = float(torch.rand((), generator=self._dice))
        if chance < INTACT_SHARE or not self._weights:
            return 0.0
        share = self._largest_share * (chance - INTACT_SHARE) / (1 - INTACT_SHARE)
        stride = sum(weight.numel() for weight in self._weights) // SAMPLED_WEIGHTS | 1
        sample = torch.cat([weight.reshape(-1)[::stride] for weight in self._weights]).abs().cpu()
        return float(sample.kthvalue(1 + int(share * len(sample))).values)
