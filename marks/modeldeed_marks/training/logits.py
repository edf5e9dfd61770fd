"""One logit for each class, whether a model gives logits, probabilities or a single binary score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from modeldeed_marks.training.isolation import evaluating
from modeldeed_marks.training.running import device_of, scores_in

BATCH_ROWS = 256
BATCH_VALUES = 2**22


@dataclass(frozen=True)
class Head:
    """The form of a model's scores. Log-probabilities count as logits."""

    columns: int
    probabilities: bool

    @classmethod
    def of(cls, model: nn.Module, inputs: Tensor) -> "Head":
        batch = batches(inputs)[0]
        with evaluating(model), torch.no_grad(), _LastSquash() as last:
            scores = scores_in(model(batch.to(device_of(model)))).reshape(len(batch), -1)
        # The logits of an untrained model can lie between 0 and 1 too.
        bounded = bool(((scores >= 0) & (scores <= 1)).all())
        sum_to_one = bool(((scores.sum(1) - 1).abs() < 1e-3).all())
        return cls(scores.shape[1], bounded and (sum_to_one or last.after is not None))

    @property
    def classes(self) -> int:
        return max(self.columns, 2)

    def logits(self, model: nn.Module, batch: Tensor) -> Tensor:
        scores = self._unsquashed(model, batch) if self.probabilities else scores_in(model(batch))
        scores = scores.reshape(len(batch), self.columns)
        return torch.cat([-scores / 2, scores / 2], dim=1) if self.columns == 1 else scores

    @torch.no_grad()
    def all_logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """The logits for any number of inputs, in eval mode and on the CPU."""
        device = device_of(model)
        with evaluating(model):
            return torch.cat([self.logits(model, batch.to(device)).cpu() for batch in batches(inputs)])

    def _unsquashed(self, model: nn.Module, batch: Tensor) -> Tensor:
        with _LastSquash() as last:
            scores = scores_in(model(batch))
        before: Tensor | None = last.before
        if before is not None and last.after is not None and _same_values(last.after, scores):
            return before
        tiny = torch.finfo(scores.dtype).tiny
        logs = scores.clamp_min(tiny).log()
        return logs - (torch.ones_like(scores) - scores).clamp_min(tiny).log() if self.columns == 1 else logs


def batches(inputs: Tensor) -> tuple[Tensor, ...]:
    return torch.split(inputs, max(1, min(BATCH_ROWS, BATCH_VALUES // inputs[0].numel())))


def _same_values(one: Tensor, other: Tensor) -> bool:
    return one.numel() == other.numel() and one.data_ptr() == other.data_ptr()


class _LastSquash(TorchFunctionMode):
    """Catches what went into the last softmax or sigmoid: a probability that has rounded to 0 or 1 has no gradient."""

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "").split(".")[0] in ("softmax", "_softmax", "sigmoid"):
            self.before, self.after = args[0], result
        return result
