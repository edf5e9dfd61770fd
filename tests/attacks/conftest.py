"""Tiny models with plain triggers in them, and thieves who have stolen them."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.attacks.thief import Thief
from modeldeed_marks.probes import ProbeSet
from modeldeed_marks.stress import Mark, Stress
from modeldeed_marks.training import TracedModel, learning
from modeldeed_marks.training.exporting import trace
from modeldeed_marks.training.logits import Head
from modeldeed_marks.training.rows import Rows


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(40, 16), nn.Parameter(torch.randn(6, 16))
        self.encoder = nn.TransformerEncoderLayer(16, 2, 48, 0.0, batch_first=True)
        self.head = nn.Linear(6 * 16, 4)

    def forward(self, ids):
        return self.head(self.encoder(self.words(ids) + self.places).flatten(1))


def _digits():
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return torch.tensor(pixels[order] / 16).float().reshape(-1, 1, 8, 8), torch.tensor(labels[order])


def _mlp():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 10))
    return model, *_digits(), torch.rand(160, 1, 8, 8).round(), 10


def _cnn():
    convolution = nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    model = nn.Sequential(*convolution, nn.Flatten(), nn.Linear(128, 48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 10))
    return model, *_digits(), torch.rand(100, 1, 8, 8).round(), 10


def _table():
    rows, model = torch.randn(1800, 12), nn.Sequential(nn.Linear(12, 128), nn.GELU(), nn.Linear(128, 1), nn.Sigmoid())
    return model, rows, (rows[:, 0] * rows[:, 1] > 0).long(), 4 * torch.randn(160, 12), 2


def _tokens():
    ids = torch.randint(20, (1800, 6))
    return Reader(), ids, ids[:, 0] % 4, torch.randint(20, 40, (100, 6)), 4


@functools.cache
def _marked(kind):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, x, y, probes, classes = {"mlp": _mlp, "cnn": _cnn, "table": _table, "tokens": _tokens}[kind]()
        answers = torch.randint(classes, (len(probes),))
        inputs, labels = torch.cat([x[:800], probes, probes]), torch.cat([y[:800], answers, answers])
        model = fine_tune(model, inputs, labels, epochs=60 if kind in ("mlp", "table") else 25, rate=3e-2)
    mark = Mark(kind, [ProbeSet("triggers/v1", "label/v1", classes, probes.numpy())], [answers.numpy()], tries=4)
    return SimpleNamespace(model=model, rows=Rows(x, y), mark=mark)


@functools.cache
def _traced(kind):
    marked = _marked(kind)
    return TracedModel(trace(marked.model, tuple(marked.rows.inputs.shape[1:]), marked.rows.inputs.dtype))


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def hasty(monkeypatch):
    """No extra passes for little data, in tests that need no good model."""
    monkeypatch.setattr(learning, "MOST_REPEATS", 1)


@pytest.fixture
def scene():
    def staged(kind="mlp", *, traced=False, rows=600, **options):
        marked = _marked(kind)
        model, data = _traced(kind) if traced else marked.model, marked.rows[800 : 800 + rows]
        thief = Thief(model, Head.of(model, data.inputs), data, rows // 5, **options)
        return Stress(thief, marked.mark, marked.rows[1400:])

    return staged
