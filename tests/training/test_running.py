from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from modeldeed_marks.attacks import fine_tune, prune
from modeldeed_marks.training import fingerprint, run_module
from modeldeed_marks.training.logits import Head


@pytest.mark.parametrize(
    "wrap", [lambda z: (z, None), lambda z: {"hidden": -z, "logits": z}, lambda z: SimpleNamespace(logits=z)]
)
def test_scores_are_unwrapped_in_eval_mode_and_modes_are_kept(wrap):
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(), nn.Identity().eval()).double()
    model.register_forward_hook(lambda module, inputs, scores: wrap(scores))
    x = torch.rand(20, 3)
    assert np.array_equal(run_module(model, x.numpy()), model[0](x.double()).detach().numpy())
    assert [part.training for part in model] == [True, True, False]


def test_logits_are_recovered_from_probabilities_that_have_rounded_off():
    x = torch.tensor([[300.0, -300.0], [1.0, 2.0]])
    assert torch.equal(Head(2, probabilities=True).logits(nn.Softmax(1), x), x)


def test_small_positive_logits_are_not_taken_for_probabilities():
    x = torch.rand(50, 1)
    assert not Head.of(nn.Identity(), x).probabilities
    assert Head.of(nn.Sigmoid(), x).probabilities


def test_pruning_ranks_weights_across_layers(base):
    before = fingerprint(base)
    old, new = (torch.cat([model[0].weight.flatten(), model[2].weight.flatten()]) for model in (base, prune(base, 0.6)))
    assert (new == 0).float().mean() == pytest.approx(0.6, abs=1e-3)
    assert old[new == 0].abs().max() < new[new != 0].abs().min()
    assert fingerprint(base) == before


def test_fine_tuning_trains_frozen_layers_of_a_copy(digits):
    model = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10)).requires_grad_(False)
    before = fingerprint(model)
    tuned = fine_tune(model, digits.x[:1025].double().numpy(), digits.y[:1025].numpy(), epochs=10, rate=1e-2)
    assert (tuned(digits.new_x).argmax(1) == digits.new_y).float().mean() > 0.9
    assert fingerprint(model) == before
