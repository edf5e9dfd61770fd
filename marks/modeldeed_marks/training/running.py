"""Calling a module and finding the scores in what it returns."""

from collections.abc import Mapping
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from modeldeed_marks.probes import Array
from modeldeed_marks.training.isolation import evaluating
from modeldeed_protocol.errors import BadInput

SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")


def run_module(module: nn.Module, inputs: Array) -> Array:
    """A module's raw scores for one batch."""
    scores = scores_in(call_module(module, inputs)).detach().cpu()
    return (scores.float() if scores.dtype == torch.bfloat16 else scores).numpy()


def call_module(module: nn.Module, inputs: Array) -> object:
    """Whatever a module returns for one batch, in eval mode, on its own device and in its own precision."""
    batch = torch.from_numpy(np.array(inputs, order="C")).to(device_of(module))
    if batch.is_floating_point():
        batch = batch.to(precision_of(module) or batch.dtype)
    with evaluating(module), torch.no_grad():
        return module(batch)


def scores_in(output: object) -> Tensor:
    if isinstance(output, Tensor):
        return output
    for name in SCORE_NAMES:
        named = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if isinstance(named, Tensor):
            return named
    parts = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(parts, tuple | list):
        for part in parts:
            if isinstance(part, Tensor) and part.ndim > 0:
                return part
    raise BadInput(
        f"the model returns a {type(output).__name__} with no scores in it",
        "have it return a tensor with one score for each class",
    )


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(module.parameters(), module.buffers())), torch.device("cpu"))


def precision_of(module: nn.Module) -> torch.dtype | None:
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
