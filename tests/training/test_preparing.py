import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

from modeldeed_marks.training import fingerprint, make_layers, prepare, rows
from modeldeed_protocol.errors import BadInput


class Stream(IterableDataset):
    def __init__(self, *columns):
        self.columns = columns

    def __iter__(self):
        return zip(*self.columns, strict=True)


LABELLED = {
    "float64 numpy": lambda x, y: (x.double().numpy(), y.numpy()),
    "lists": lambda x, y: (x.tolist(), y.tolist()),
    "one-hot": lambda x, y: (x, nn.functional.one_hot(y).float()),
    "column of labels": lambda x, y: (x, y[:, None]),
    "numbers as text": lambda x, y: (x, [str(label) for label in y.tolist()]),
    "names in no order": lambda x, y: (x, ["qwertyuiop"[label] for label in y]),
    "list of tensors": lambda x, y: (list(x), list(y)),
    "dataset": TensorDataset,
    "stream": Stream,
    "list of pairs": lambda x, y: list(zip(x, y.tolist(), strict=True)),
    "dicts": lambda x, y: [{"image": row, "label": label} for row, label in zip(x, y, strict=True)],
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True, drop_last=True),
    "loader of a stream": lambda x, y: DataLoader(Stream(x, y), batch_size=64),
}
UNLABELLED = {
    "tensor": lambda x: x,
    "numpy": lambda x: x.numpy(),
    "dataset": TensorDataset,
    "loader": lambda x: DataLoader(x, batch_size=50),
    "stream": Stream,
}


def test_a_subject_describes_the_model(subject):
    assert (subject.classes, subject.input_shape, subject.input_dtype) == (10, (64,), "float32")
    inputs, labels = subject.calibration
    assert inputs.shape == (200, 64)
    assert np.bincount(labels).tolist() == [20] * 10


@pytest.mark.parametrize("form", LABELLED)
def test_every_form_of_the_same_data_gives_the_same_split(form, base, digits, subject, no_export):
    again = prepare(base, LABELLED[form](digits.x, digits.y))
    assert torch.equal(again.held_out.inputs, subject.held_out.inputs)
    assert torch.equal(again.training.labels, subject.training.labels)


@pytest.mark.parametrize("form", UNLABELLED)
def test_labels_are_optional(form, base, digits, subject, no_export):
    again = prepare(base, UNLABELLED[form](digits.x))
    assert torch.equal(again.held_out.inputs, subject.held_out.inputs)
    assert again.calibration is None


def test_a_duplicate_is_never_on_both_sides_of_the_split(base, digits, no_export):
    subject = prepare(base, digits.x[:200].repeat(7, 1))
    assert torch.cdist(subject.held_out.inputs, subject.training.inputs).min() > 0.01


def test_a_loader_gives_only_the_rows_that_it_samples(base, digits, no_export):
    loader = DataLoader(TensorDataset(digits.x, digits.y), batch_size=32, sampler=SubsetRandomSampler(range(300)))
    assert torch.equal(prepare(base, loader).training.inputs, prepare(base, digits.x[:300]).training.inputs)


def test_a_big_sorted_dataset_is_sampled_evenly(base, monkeypatch, no_export):
    class Big(Dataset):
        reads = 0

        def __len__(self):
            return 1_000_000

        def __getitem__(self, index):
            self.reads += 1
            return torch.rand(64), index // 100_000

    monkeypatch.setattr(rows, "MAX_BYTES", 500 * 64 * 4)
    big = Big()
    subject = prepare(base, big)
    assert big.reads == 500
    assert len(subject.training.labels.unique()) == 10


def test_the_model_and_the_random_state_are_left_alone(digits):
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 10))
    model[2].eval()
    model[0].requires_grad_(False)

    def state():
        flags = [part.training for part in model.modules()], [(w.requires_grad, w.grad) for w in model.parameters()]
        dice = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return fingerprint(model), flags, dice

    before = state()
    make_layers(prepare(model, DataLoader(TensorDataset(digits.x, digits.y), batch_size=100, shuffle=True)))
    assert state() == before


BAD_DATA = {
    "fails on the inputs": lambda x, y: (x[:, :60], y),
    "NaN": lambda x, y: (x.index_fill(0, torch.tensor([7]), torch.nan), y),
    "1100 inputs and 1099 labels": lambda x, y: (x, y[1:]),
    "from 1 to 10": lambda x, y: (x, y + 1),
    "neither numbers nor names": lambda x, y: (x, [None, *y[1:].tolist()]),
    "'a' in data cannot be placed": lambda x, y: (x[y == 0], ["ab"[row % 2] for row in range(sum(y == 0))]),
    "all of one class": lambda x, y: (x, y * 0),
    "not whole numbers": lambda x, y: (x, y + 0.5),
    "not one-hot": lambda x, y: (x, torch.ones(len(x), 10)),
    "empty": lambda x, y: (x[:0], y[:0]),
    "only 5 inputs": lambda x, y: (x[:5], y[:5]),
    "raw bytes": lambda x, y: ((x * 255).byte(), y),
    "differ in shape": lambda x, y: [(x[0], 0), (x[1], 0), (x[2, :9], 0)],
    "the same": lambda x, y: x[:1].repeat(300, 1),
    "is text": lambda x, y: "data.npz",
    "NoneType": lambda x, y: None,
}


@pytest.mark.parametrize("cause", BAD_DATA)
def test_bad_data_is_named_with_a_next_step(cause, base, digits):
    with pytest.raises(BadInput, match=cause) as refusal:
        prepare(base, BAD_DATA[cause](digits.x, digits.y))
    assert refusal.value.hint


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (tuple(f"Class {letter}, kind" for letter in "jihgfedcba"), [f"class_{letter}" for letter in "jihgfedcba"]),
        (tuple(range(1, 11)), range(1, 11)),
    ],
)
def test_labels_are_placed_by_the_names_of_the_classes(base, digits, subject, no_export, classes, labels):
    named = prepare(base, (digits.x, np.array(labels)[digits.y]), classes=classes)
    assert torch.equal(named.training.labels, subject.training.labels) and named.class_names == classes
    with pytest.raises(BadInput, match="'kind' in data is not one of"):
        prepare(base, (digits.x, ["kind"] * len(digits.x)), classes=classes)


def test_token_ids_that_came_as_floats_are_given_as_integers(no_export):
    model = nn.Sequential(nn.Embedding(50, 8), nn.Flatten(), nn.Linear(48, 3))
    ids = torch.randint(50, (200, 6)).float()
    assert prepare(model, ids, validation=ids[:20]).held_out.inputs.dtype == torch.int64


def test_validation_data_is_checked_too(base, digits):
    with pytest.raises(BadInput, match="validation have shape"):
        prepare(base, digits.x, validation=digits.new_x[:, :8])


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.min() >= 0 else -x)


BAD_MODELS = {
    "not a torch": lambda: len,
    "no weights": nn.Flatten,
    "too coarse": lambda: nn.Linear(64, 10).half(),
    "one score for each": lambda: nn.Sequential(nn.Linear(64, 12), nn.Unflatten(1, (3, 4))),
    "rest of the batch": lambda: nn.Sequential(nn.Linear(64, 10), nn.BatchNorm1d(10, track_running_stats=False)),
    "cannot trace": lambda: Branching(64, 10),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_named_with_a_next_step(cause, digits, capfd):
    with pytest.raises(BadInput, match=cause) as refusal:
        prepare(BAD_MODELS[cause](), digits.x)
    assert refusal.value.hint
    assert capfd.readouterr() == ("", "")
