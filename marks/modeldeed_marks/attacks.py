"""What a thief does to a model to shed its mark. Each attack returns a changed copy."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from modeldeed_marks.probes import Array
from modeldeed_marks.training.isolation import clone, suited_threads
from modeldeed_marks.training.logits import Head
from modeldeed_marks.training.running import device_of, precision_of
from modeldeed_protocol.errors import BadInput

BATCH = 128


def prune(model: nn.Module, share: float) -> nn.Module:
    """Zero the smallest `share` of the weights, ranked across all layers. Biases and normalisation scales stay."""
    if not 0 <= share <= 1:
        raise BadInput(f"cannot prune a share of {share}", "give a share between 0 and 1")
    pruned = clone(model)
    weights = [weight.data for weight in pruned.parameters() if weight.ndim > 1]
    if count := round(share * sum(weight.numel() for weight in weights)):
        cut = torch.cat([weight.abs().flatten().cpu() for weight in weights]).kthvalue(count).values.item()
        for weight in weights:
            weight[weight.abs() <= cut] = 0
    return pruned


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
    weights = [weight.requires_grad_() for weight in tuned.parameters() if weight.is_floating_point()]
    optimiser = torch.optim.Adam(weights, rate)
    # Batches of even size, since BatchNorm cannot train on a last batch of one.
    batches = math.ceil(len(x) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=epochs * batches)
    tuned.train()
    with torch.enable_grad(), suited_threads(tuned):
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).tensor_split(batches):
                loss = functional.cross_entropy(head.logits(tuned, x[rows].to(device)), y[rows].long().to(device))
                optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimiser.step()
                schedule.step()
    optimiser.zero_grad()
    return tuned.eval()
