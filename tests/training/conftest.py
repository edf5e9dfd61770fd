"""A small trained classifier, prepared and marked once for all the tests that only read it."""

import secrets
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.training import embed, make_layers, prepare, preparing


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def no_export(monkeypatch):
    """Skips the trial export, a second per call, in tests that are about something else."""
    for step in ("trace", "pack", "try_onnx"):
        monkeypatch.setattr(preparing, step, lambda *arguments: b"")


@pytest.fixture(scope="session")
def digits():
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    x, y = torch.tensor(pixels[order] / 16).float(), torch.tensor(labels[order])
    return SimpleNamespace(x=x[:1100], y=y[:1100], new_x=x[1100:], new_y=y[1100:])


@pytest.fixture(scope="session")
def base(digits):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        return fine_tune(model, digits.x, digits.y, epochs=40, rate=1e-2)


@pytest.fixture(scope="session")
def subject(base, digits):
    return prepare(base, (digits.x, digits.y))


@pytest.fixture(scope="session")
def draw():
    """Seeded stand-ins for the owner's secrets and the registry's draw."""

    def layers_and_answers(subject):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(secrets, "randbits", lambda bits: 1)
            layers = make_layers(subject)
        dice = np.random.default_rng(2)
        return layers, [dice.integers(layer.outcomes, size=len(layer)) for layer in layers]

    return layers_and_answers


@pytest.fixture(scope="session")
def mark(draw):
    def marked(subject, **options):
        layers, answers = draw(subject)
        embedded = embed(subject, layers, answers, **{"threshold": 128, "progress": lambda *_: None, **options})
        return SimpleNamespace(**vars(embedded), layers=layers, answers=answers)

    return marked


@pytest.fixture(scope="session")
def marked(mark, subject):
    return mark(subject)
