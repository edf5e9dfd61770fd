"""Storing and running a model in few bits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from modeldeed_marks.attacks.anatomy import CONVOLUTIONS, DENSE, plain_batches
from modeldeed_marks.attacks.compressing import matrices
from modeldeed_marks.attacks.thief import Scorer, Thief
from modeldeed_marks.training.isolation import clone

CALIBRATION_ROWS = 256


def round_weights(model: nn.Module, bits: int) -> nn.Module:
    """Round each unit's weights to 2^bits evenly spaced levels."""
    rounded = clone(model)
    for weight in matrices(rounded):
        rows = weight.flatten(1)
        weight.copy_(_on_grid(rows, rows.amin(1, keepdim=True), rows.amax(1, keepdim=True), bits).view_as(weight))
    return rounded


def quantise(thief: Thief, bits: int) -> Scorer:
    """As int8 runtimes do: the weights, and each layer's inputs too, within the range that the thief's data gives."""
    score, passes = thief.scorer(round_weights(thief.model, bits)), list[list[Tensor]]()
    for batch in plain_batches(thief.model, thief.sample[:CALIBRATION_ROWS]):
        with _Rounding([], None) as noted:
            score(batch)
        passes.append(noted.ranges)
    ranges = [_range_of(torch.cat(seen)) for seen in zip(*passes, strict=True)]

    def quantised(inputs: Tensor) -> Tensor:
        with _Rounding(ranges, bits):
            return score(inputs)

    return quantised


def _range_of(values: Tensor) -> Tensor:
    return torch.stack(torch.aminmax(values))


def _on_grid(values: Tensor, low: Tensor, high: Tensor, bits: int) -> Tensor:
    """Zero is always on the grid."""
    low, high, top = low.clamp_max(0), high.clamp_min(0), 2**bits - 1
    step = ((high - low) / top).clamp_min(torch.finfo(values.dtype).tiny)
    zero = (-low / step).round()
    rounded: Tensor = (((values / step).round() + zero).clamp(0, top) - zero) * step
    return rounded


class _Rounding(TorchFunctionMode):
    """Without `bits` it notes the range of each layer's inputs in one pass, and with them it rounds to that."""

    def __init__(self, ranges: list[Tensor], bits: int | None) -> None:
        super().__init__()
        self.ranges, self._bits, self._calls = ranges, bits, 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").split(".")[0]
        place = int(name == "addmm")
        if name in DENSE or name in CONVOLUTIONS:
            if self._bits is None:
                self.ranges.append(_range_of(args[place]))
            else:
                low, high = self.ranges[self._calls % len(self.ranges)]
                args = (*args[:place], _on_grid(args[place], low, high, self._bits), *args[place + 1 :])
                self._calls += 1
        return func(*args, **(kwargs or {}))
