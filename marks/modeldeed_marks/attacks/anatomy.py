"""A model's layers, found by watching it run, since a traced model has no Linear or BatchNorm modules."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from modeldeed_marks.training.isolation import clone, evaluating
from modeldeed_marks.training.logits import batches
from modeldeed_marks.training.running import device_of
from modeldeed_marks.training.traced import TracedModel

DENSE = {"linear", "addmm"}
CONVOLUTIONS = {"conv1d", "conv2d", "conv3d", "convolution"}
NORMS = {"batch_norm", "group_norm", "_native_batch_norm_legit_no_training"}
ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("hardswish", "hardtanh", "softplus", "tanh", "sigmoid"),
}


@dataclass(eq=False)
class Layer:
    """A dense or convolutional layer, with a unit for each row of its weight."""

    weight: nn.Parameter
    is_dense: bool
    vectors: list[nn.Parameter]
    """Its bias, and the scale and shift of the normalisation after it."""
    sums: list[Tensor] = field(default_factory=list)

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [self.weight, *self.vectors]

    @property
    def activity(self) -> Tensor:
        """How strongly each unit fires, on average."""
        return torch.stack(self.sums).mean(0)

    @torch.no_grad()
    def silence(self, units: Tensor) -> None:
        for parameter in self.parameters:
            parameter[units] = 0


def plain_batches(model: nn.Module, inputs: Tensor) -> tuple[Tensor, ...]:
    """A graph with a batch size baked in runs other sizes under vmap, where its activations cannot be kept."""
    size = model.fixed_batch if isinstance(model, TracedModel) else None
    if size is None:
        return batches(inputs)
    return torch.split(inputs[torch.arange(size * math.ceil(len(inputs) / size)) % len(inputs)], size)


def layers_of(model: nn.Module, inputs: Tensor) -> list[Layer]:
    """In the order in which they first run."""
    with evaluating(model), torch.no_grad(), _Watch(model) as watch:
        for batch in plain_batches(model, inputs):
            model(batch.to(device_of(model)))
    return list(watch.layers.values())


def hidden_layers(model: nn.Module, inputs: Tensor) -> list[Layer]:
    """Those whose units feed an activation function, and so can be taken out one by one."""
    return [layer for layer in layers_of(model, inputs)[:-1] if layer.sums]


def last_features(model: nn.Module, inputs: Tensor) -> Tensor | None:
    """What the last layer is given for each input, if it gets a row for each."""
    parts = []
    for batch in batches(inputs):
        with evaluating(model), torch.no_grad(), _Watch(model, measures=False) as watch:
            model(batch.to(device_of(model)))
        if watch.last_input is None or len(watch.last_input) != len(batch):
            return None
        parts.append(watch.last_input.flatten(1).cpu())
    return torch.cat(parts)


def reinitialised(model: nn.Module) -> nn.Module:
    """The same architecture, with nothing that it learned."""
    fresh = clone(model)
    reset(fresh, fresh.parameters())
    for name, buffer in fresh.named_buffers():
        if name.endswith(("running_mean", "running_var", "num_batches_tracked")):
            buffer.fill_(name.endswith("running_var"))
    return fresh


@torch.no_grad()
def reset(model: nn.Module, parameters: Iterable[nn.Parameter]) -> None:
    """By shape and name alone, so that a module and its traced form start alike. Matrices start as torch's do."""
    chosen = set(parameters)
    for name, weight in model.named_parameters():
        if weight not in chosen or not weight.is_floating_point() or not weight.numel():
            continue
        if weight.ndim > 1:
            bound = 1 / math.sqrt(weight[0].numel())
            weight.copy_(torch.empty(weight.shape).uniform_(-bound, bound))
        elif "bias" in name.rpartition(".")[2]:
            weight.zero_()
        else:
            weight.fill_(1 if name.endswith("weight") else float(weight.mean()))


class _Watch(TorchFunctionMode):
    def __init__(self, model: nn.Module, *, measures: bool = True) -> None:
        super().__init__()
        self.layers: dict[nn.Parameter, Layer] = {}
        self.last_input: Tensor | None = None
        # By address, since a graph may pass a transposed view of a weight.
        self._parameters = {weight.data_ptr(): weight for weight in model.parameters()}
        self._measures = measures
        self._open: Layer | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").split(".")[0].rstrip("_")
        if name in DENSE or name in CONVOLUTIONS:
            self._begin(self._among(args, kwargs), result, is_dense=name in DENSE)
            self.last_input = args[name == "addmm"]
        elif (layer := self._open) and name in NORMS and not layer.sums:
            own = set(layer.vectors)
            layer.vectors += [
                one for one in self._among(args, kwargs) if one.shape == layer.weight.shape[:1] and one not in own
            ]
        elif layer and name in ACTIVATIONS and self._measures:
            by_unit = result.movedim(-1 if layer.is_dense else min(1, result.ndim - 1), -1)
            if by_unit.shape[-1] == len(layer.weight):
                layer.sums.append(by_unit.reshape(-1, len(layer.weight)).abs().mean(0).cpu())
            self._open = None
        return result

    def _begin(self, parameters: list[nn.Parameter], result: Tensor, *, is_dense: bool) -> None:
        width = result.shape[-1 if is_dense else 1]
        weight = next((one for one in parameters if one.ndim > 1 and len(one) == width), None)
        biases = [one for one in parameters if one.shape == (width,)]
        self._open = None if weight is None else self.layers.setdefault(weight, Layer(weight, is_dense, biases))

    def _among(self, args: Any, kwargs: Any) -> list[nn.Parameter]:
        tensors = [one for one in (*args, *(kwargs or {}).values()) if isinstance(one, Tensor)]
        # Under vmap, an activation has no address.
        addresses = [one.data_ptr() for one in tensors if not torch._C._functorch.is_batchedtensor(one)]
        return [self._parameters[address] for address in addresses if address in self._parameters]
