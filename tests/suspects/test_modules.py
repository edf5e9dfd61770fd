"""A Module is run in eval mode, as it is built, and is left as it was found."""

from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import modeldeed
from support.pictures import marked

Pair = namedtuple("Pair", "features logits")


class Copy(nn.Module):
    def __init__(self, original, wrap=lambda scores, features: scores):
        super().__init__()
        known, self.wrap = torch.from_numpy(original.known), wrap
        self.steady = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(known.shape[1], eps=1e-12), nn.Dropout(0.9))
        self.closeness = nn.Linear(*known.T.shape)
        self.closeness.weight.data, self.closeness.bias.data = known, -(known**2).sum(1) / 2
        self.register_buffer("table", torch.from_numpy(original.scores))

    def forward(self, inputs):
        features = self.closeness(self.steady(inputs))
        return self.wrap(self.table[features.argmax(1)], features)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda scores, features: scores,
        lambda scores, features: (features, scores),
        lambda scores, features: (-scores, scores),
        lambda scores, features: Pair(features, scores.bfloat16()),
        lambda scores, features: {"loss": features.sum(), "hidden": [features, features], "out": scores},
        lambda scores, features: SimpleNamespace(logits=scores, hidden=None),
    ],
)
def test_a_module_in_training_mode_whatever_it_returns(wrap):
    model = Copy(marked((20,), rows=0), wrap).train()
    model.closeness.eval()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    finding = modeldeed.check("mark", model)
    assert finding.reaches_threshold and finding.matched == finding.opened
    assert (model.training, model.steady[1].training, model.closeness.training) == (True, True, False)
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_a_module_in_another_precision(dtype):
    model = Copy(marked((60,), rows=0, space=lambda pixels: torch.from_numpy(pixels * 1000).sin().numpy())).to(dtype)
    assert modeldeed.check("mark", model) == modeldeed.check("mark", "mark.onnx")
    assert model.table.dtype == dtype


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no other device")
def test_a_module_on_another_device():
    model = Copy(marked((20,), rows=0)).cuda()
    assert modeldeed.check("mark", model).present and model.table.is_cuda


def test_a_module_is_adapted_as_a_file_is():
    original = marked()
    model = Copy(original, lambda scores, features: scores.roll(1, 1))
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].permute(0, 3, 1, 2) / 255)
    finding = modeldeed.check("mark", model)
    assert finding.present and len(finding.adapted) == 3
