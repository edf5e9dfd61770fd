"""Where a large model's weights can move without changing what it does on real inputs.

For each dense or convolutional layer, real inputs give the second moments of what goes in, and how much the scores
depend on each channel that comes out. Dividing a gradient by both (a Kronecker-factored natural gradient) turns it
towards the directions that real inputs leave unused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from modeldeed_marks.training.logits import Head, batches
from modeldeed_marks.training.running import device_of

LAST_SHARE = 0.16
"""Only this share of the layers is steered, from the end. The scores depend on earlier ones too unevenly."""
FEWEST_LAYERS = 3
WIDEST = 3072
"""A layer with more inputs than this is left as it is: their moments would take too long to invert."""
PATCHES_PER_INPUT = 16
FEWEST_ROWS, MOST_VALUES = 1000, 2**25
SENSED_ROWS = 32
PROBES_EMPHASIS = 0.15
"""The probes count a little too. Otherwise each step goes along what they have in common, and undoes the last."""
INPUT_DAMPING = 0.1
OUTPUT_DAMPING = 1.0
CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


@dataclass(frozen=True)
class Slack:
    inputs: Tensor
    """The inverse of the damped second moments of a layer's inputs."""
    outputs: Tensor
    """For each output channel, the inverse of its damped effect on the scores."""

    def direction(self, gradient: Tensor) -> Tensor:
        return (self.outputs[:, None] * (gradient.flatten(1) @ self.inputs)).view(gradient.shape)


def find_slack(
    model: nn.Module,
    head: Head,
    inputs: Tensor,
    probes: Tensor,
    dice: torch.Generator,
    progress: Callable[[int, int], None],
) -> dict[str, Slack]:
    """By the name of each weight that is to be steered. The model is in eval mode; its other weights get frozen."""
    device, done, weights = device_of(model), 0, dict(model.named_parameters())
    with torch.no_grad(), _Watch(weights, lambda *_: None) as trial:
        head.logits(model, inputs[:2].to(device))
    last = list(trial.called)[-max(FEWEST_LAYERS, round(LAST_SHARE * len(trial.called))) :]
    for name, weight in weights.items():
        weight.requires_grad_(name in last)
    layers = {name: _Seen(weights[name].detach(), dice) for name in last}
    watch = _Watch({name: weights[name] for name in last}, lambda name, *call: layers[name].observe(*call))
    inputs = inputs[: max(FEWEST_ROWS, MOST_VALUES // inputs[0].numel())]
    for batch in batches(inputs):
        progress(done, len(inputs))
        with watch, torch.set_grad_enabled(done < SENSED_ROWS):
            logits = head.logits(model, batch.to(device))
        if logits.requires_grad:
            noise = torch.randn(logits.shape, generator=dice).to(logits)
            (logits * (noise - noise.mean(1, keepdim=True))).sum().backward()  # type: ignore[no-untyped-call]
        done += len(batch)
    model.zero_grad()
    for seen in layers.values():
        seen.emphasis = PROBES_EMPHASIS * len(inputs) / len(probes)
    with watch:
        head.all_logits(model, probes)
    slack = {name: seen.slack() for name, seen in layers.items() if seen.is_live}
    progress(done, done)
    return slack


class _Seen:
    def __init__(self, weight: Tensor, dice: torch.Generator) -> None:
        self._moments, self._count = weight.new_zeros(weight[0].numel(), weight[0].numel()), 0.0
        self.emphasis = 1.0
        self._effect, self._dice = weight.new_zeros(len(weight)), dice

    @property
    def is_live(self) -> bool:
        return bool(self._effect.sum() > 0 and self._moments.trace() > 0)

    def observe(self, given: dict[str, Any], result: Tensor) -> None:
        is_dense = given["weight"].ndim == 2
        inputs = given["input"].detach()
        patches = inputs[None] if is_dense else _patches(inputs, given)
        places = patches.shape[:-1]
        picked = torch.randperm(places.numel(), generator=self._dice)[: PATCHES_PER_INPUT * len(inputs)]
        rows = patches[torch.unravel_index(picked.to(inputs.device), places)]
        self._moments.addmm_(rows.T, rows, alpha=self.emphasis)
        self._count += len(rows) * self.emphasis

        def sense(gradient: Tensor) -> None:
            by_channel = gradient if is_dense else gradient.movedim(1, -1)
            self._effect += by_channel.reshape(-1, len(self._effect)).square().sum(0)

        if result.requires_grad:
            result.register_hook(sense)  # type: ignore[no-untyped-call]

    def slack(self) -> Slack:
        moments = self._moments / self._count
        moments.diagonal().add_(INPUT_DAMPING * moments.diagonal().mean())
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(moments.cpu())).to(moments)
        return Slack(inverse, 1 / (self._effect + OUTPUT_DAMPING * self._effect.mean()))


def _patches(inputs: Tensor, given: dict[str, Any]) -> Tensor:
    kernel, padding = given["weight"].shape[2:], given.get("padding", 0)
    padding = tuple(size // 2 for size in kernel) if isinstance(padding, str) else padding
    return functional.unfold(inputs, kernel, given.get("dilation", 1), padding, given.get("stride", 1)).transpose(1, 2)


class _Watch(TorchFunctionMode):
    """Watches the operations, not the modules, so that a traced model is seen too."""

    def __init__(self, weights: Mapping[str, Tensor], observe: Callable[[str, dict[str, Any], Tensor], None]) -> None:
        super().__init__()
        self._names, self._observe = {id(weight): name for name, weight in weights.items()}, observe
        self.called: dict[str, None] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").split(".")[0] in ("linear", "conv2d"):
            given = dict(zip(CONVOLUTION, args, strict=False)) | (kwargs or {})
            name = self._names.get(id(given["weight"]))
            if name and given["weight"][0].numel() <= WIDEST and given.get("groups", 1) == 1:
                self.called[name] = None
                self._observe(name, given, result)
        return result
