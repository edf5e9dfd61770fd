"""Making a model smaller, in the hope that the mark lay in what goes."""

import torch
from torch import Tensor, nn

from modeldeed_marks.attacks.anatomy import Layer, hidden_layers
from modeldeed_marks.attacks.thief import BRIEFLY, Inapplicable, Thief
from modeldeed_marks.training.isolation import clone
from modeldeed_protocol.errors import BadInput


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


def prune_units(thief: Thief, share: float) -> nn.Module:
    """Take whole neurons and channels out of every hidden layer: those that fire least on the thief's data."""
    pruned = clone(thief.model)
    for layer in prunable(pruned, thief.sample):
        layer.silence(lowest(layer.activity, share))
    return pruned


def fine_prune(thief: Thief, share: float) -> nn.Module:
    """Liu et al.: take the dormant units out of the last hidden layer of each kind, and fine-tune what is left."""
    pruned = clone(thief.model)
    last = {layer.is_dense: layer for layer in prunable(pruned, thief.sample)}
    gone = [(layer, lowest(layer.activity, share)) for layer in last.values()]
    for layer, units in gone:
        layer.silence(units)

    def keep_out() -> None:
        for layer, units in gone:
            for parameter in layer.parameters:
                if parameter.grad is not None:
                    parameter.grad[units] = 0

    return thief.train(pruned, *thief.few, BRIEFLY, thief.rate, adjust=keep_out)


def factor(model: nn.Module, share: float) -> nn.Module:
    """Keep that share of each weight's rank. A weight of low rank already, such as the head's, stays whole."""
    factored = clone(model)
    weights = matrices(factored)
    ranks = [min(weight.flatten(1).shape) for weight in weights]
    for weight, rank in zip(weights, ranks, strict=True):
        if 4 * rank > max(ranks):
            left, values, right = torch.linalg.svd(weight.flatten(1).cpu(), full_matrices=False)
            kept = max(1, round(share * rank))
            weight.copy_((left[:, :kept] * values[:kept] @ right[:kept]).reshape(weight.shape))
    return factored


def prunable(model: nn.Module, inputs: Tensor) -> list[Layer]:
    if not (layers := hidden_layers(model, inputs)):
        raise Inapplicable("the model has no hidden dense or convolutional layer with an activation function")
    return layers


def lowest(values: Tensor, share: float) -> Tensor:
    """The places of that share of the values, but never of all."""
    return values.argsort(stable=True)[: min(round(share * len(values)), len(values) - 1)]


def matrices(model: nn.Module) -> list[Tensor]:
    return [one.data for one in model.parameters() if one.ndim > 1 and one.is_floating_point() and one.numel()]
