"""Storing and running a model in few bits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from modeldeed_marks.attacks.anatomy import CONVOLUTIONS, DENSE
from modeldeed_marks.attacks.compressing import matrices
from modeldeed_marks.attacks.thief import Scorer, Thief
from modeldeed_marks.training.isolation import clone
from modeldeed_marks.training.logits import batches


def round_weights(model: nn.Module, bits: int) -> nn.Module:
    """Round each unit's weights to 2^bits evenly spaced levels."""
    rounded = clone(model)
    for weight in matrices(rounded):
        rows = weight.flatten(1)
        weight.copy_(_on_grid(rows, rows.amin(1, keepdim=True), rows.amax(1, keepdim=True), bits).view_as(weight))
    return rounded


def quantise(thief: Thief, bits: int) -> Scorer:
    """As int8 runtimes do: the weights, and each layer's inputs too, within the range that the thief's data gives."""
    score, ranges = thief.scorer(round_weights(thief.model, bits)), list[tuple[Tensor, Tensor]]()
    with _Rounding(ranges, None):
        score(batches(thief.sample)[0])

    def quantised(inputs: Tensor) -> Tensor:
        with _Rounding(ranges, bits):
            return score(inputs)

    return quantised


def _on_grid(values: Tensor, low: Tensor, high: Tensor, bits: int) -> Tensor:
    """Zero is always on the grid."""
    low, high, top = low.clamp_max(0), high.clamp_min(0), 2**bits - 1
    step = ((high - low) / top).clamp_min(torch.finfo(values.dtype).tiny)
    zero = (-low / step).round()
    rounded: Tensor = (((values / step).round() + zero).clamp(0, top) - zero) * step
    return rounded


class _Rounding(TorchFunctionMode):
    """Without `bits` it notes the range of each layer's inputs in one pass, and with them it rounds to that."""

    def __init__(self, ranges: list[tuple[Tensor, Tensor]], bits: int | None) -> None:
        super().__init__()
        self._ranges, self._bits, self._calls = ranges, bits, 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").split(".")[0]
        place = int(name == "addmm")
        if (name in DENSE or name in CONVOLUTIONS) and not torch._C._functorch.is_batchedtensor(args[place]):
            if self._bits is None:
                self._ranges.append((args[place].min(), args[place].max()))
            else:
                low, high = self._ranges[self._calls % len(self._ranges)]
                args = (*args[:place], _on_grid(args[place], low, high, self._bits), *args[place + 1 :])
                self._calls += 1
        return func(*args, **(kwargs or {}))
