import copy
import json
import sys
import warnings
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.training import (
    export_onnx,
    fingerprint,
    load_model,
    load_trainable,
    prepare,
    run_module,
    save_trainable,
    save_weights,
    with_weights,
)
from modeldeed_protocol.errors import BadInput


class Awkward(nn.Module):
    """Tied, unused and channels-last weights, buffers of both kinds, a constant, and scores inside a dict."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.AdaptiveAvgPool2d(1))
        self.first, self.second, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.register_buffer("shift", torch.full((4,), 0.5), persistent=False)
        self.scale = torch.tensor(2.0)
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        hidden = self.features(x).view(x.size(0), -1).float() + self.shift + torch.arange(4, device=x.device)
        return {"hidden": hidden, "logits": self.second(self.first(hidden).relu()) * self.scale}


class RowsSecond(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        return self.attention(x).mean(1)


def same_scores(one, other, x):
    return np.allclose(run_module(one, x.numpy()), run_module(other, x.numpy()), atol=1e-4)


def run_onnx(path, x):
    (scores,) = onnxruntime.InferenceSession(path).run(None, {"input": x.numpy()})
    return scores


@pytest.fixture
def images():
    return torch.rand(61, 2, 6, 6)


def test_onnx_export_is_one_silent_file_without_paths(images, tmp_path, capfd):
    model, path = Awkward(), tmp_path / "model.onnx"
    with warnings.catch_warnings(record=True) as warned:
        export_onnx(model, (2, 6, 6), "float32", path)
    assert (warned, capfd.readouterr()) == ([], ("", ""))
    assert list(tmp_path.iterdir()) == [path]
    assert b".py" not in path.read_bytes() and b"Awkward" not in path.read_bytes()
    assert model.training
    for batch in (images, images[:1]):
        assert np.allclose(run_onnx(path, batch), run_module(model, batch.numpy()), atol=1e-4)


def test_the_trainable_form_stands_in_for_the_model(images, tmp_path):
    model, labels = Awkward(), torch.randint(4, (61,))
    save_trainable(prepare(model, images), tmp_path / "base.pt2")
    with zipfile.ZipFile(tmp_path / "base.pt2") as archive:
        for name in archive.namelist():
            content = archive.read(name)
            assert not name.endswith((".pt", ".pkl")) or content == b""
            assert b'"use_pickle": true' not in content and b".py" not in content

    loaded = load_trainable(tmp_path / "base.pt2")
    assert fingerprint(loaded) == fingerprint(model)
    assert loaded.first.weight is loaded.second.weight
    assert same_scores(copy.deepcopy(loaded).train().eval().double(), model, images[:1])
    assert copy.deepcopy(loaded).to("meta")(images.to("meta")).shape == (61, 4)
    assert not same_scores(fine_tune(loaded, images, labels, epochs=3, rate=0.1), loaded, images)

    changed = fine_tune(model, images, labels, epochs=3, rate=0.1)
    save_weights(changed, tmp_path / "weights")
    assert same_scores(with_weights(loaded, tmp_path / "weights"), changed, images)
    assert fingerprint(with_weights(model, tmp_path / "weights")) == fingerprint(changed) != fingerprint(model)


@pytest.mark.parametrize("entry", ["data/sample_inputs/model.pt", "data/weights/model.pt", "index"])
def test_an_archive_with_a_pickle_is_refused(entry, subject, tmp_path):
    save_trainable(subject, tmp_path / "base.pt2")
    with zipfile.ZipFile(tmp_path / "base.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    if entry == "index":
        name = "model/data/weights/model_weights_config.json"
        index = json.loads(entries[name])
        index["config"]["0.weight"]["use_pickle"] = True
        entries[name] = json.dumps(index)
    else:
        entries[f"model/{entry}"] = b"\x80\x02N."
    with zipfile.ZipFile(tmp_path / "changed.pt2", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    with pytest.raises(BadInput, match="pickled"):
        load_trainable(tmp_path / "changed.pt2")


@pytest.mark.filterwarnings("ignore:No complete tensor")
@pytest.mark.parametrize(("batch", "training"), [(1, False), (2, True)])
def test_a_static_export_runs_any_batch_in_eval_mode(batch, training, images, tmp_path):
    model = Awkward().train(training)
    torch.export.save(torch.export.export(model, (images[:batch],)), tmp_path / "model.pt2")
    loaded = load_model(str(tmp_path / "model.pt2"), None)
    assert same_scores(loaded, model, images)
    assert fingerprint(loaded) == fingerprint(model)
    export_onnx(loaded, (2, 6, 6), "float32", tmp_path / "model.onnx")
    assert np.allclose(run_onnx(tmp_path / "model.onnx", images), run_module(model, images.numpy()), atol=1e-4)


def test_a_batch_size_that_cannot_be_freed_runs_in_chunks(tmp_path):
    model, x = RowsSecond().eval(), torch.rand(61, 5, 8)
    torch.export.save(torch.export.export(model, (x[:2],)), tmp_path / "model.pt2")
    loaded = load_model(str(tmp_path / "model.pt2"), None)
    assert same_scores(loaded, model, x)
    assert not same_scores(fine_tune(loaded, x, torch.randint(8, (61,)), epochs=3, rate=0.1), model, x)
    save_trainable(prepare(loaded, x), tmp_path / "again.pt2")
    assert same_scores(load_trainable(tmp_path / "again.pt2"), model, x)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "owner_nets.py").write_text("import torch\n\ndef build():\n    return torch.nn.Linear(3, 2)\n")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("owner_nets", None)


@pytest.mark.parametrize("spec", ["owner_nets:build", "owner_nets.py:build"])
def test_a_factory_takes_weights_in_the_usual_forms(spec, project):
    model = nn.Linear(3, 2)
    save_weights(model, project / "w.safetensors")
    torch.save(model.state_dict(), project / "plain.pt")
    torch.save({"epoch": 3, "model_state_dict": model.state_dict(prefix="module.")}, project / "nested.pt")
    for name in ("w.safetensors", "plain.pt", "nested.pt"):
        assert fingerprint(load_model(spec, project / name)) == fingerprint(model)
    assert isinstance(load_model(spec, None), nn.Linear)


@pytest.mark.parametrize(
    ("spec", "weights", "cause"),
    [
        ("missing.pt2", None, "no model file"),
        ("whole.pt", None, "is a pickle.*torch.export.save"),
        ("model.onnx", None, "ONNX.*torch.export.save"),
        ("junk.pt2", None, "does not open"),
        ("no_such_module:build", None, "cannot be imported"),
        ("owner_nets:other", None, "has no other"),
        ("owner_nets:build", "missing.pt", "no weights file"),
        ("owner_nets:build", "whole.pt", "more than weights"),
        ("owner_nets:build", "wide.pt", "does not fit"),
        ("owner_nets:build", "junk.pt2", "cannot be read"),
    ],
)
def test_what_cannot_be_loaded_says_why(spec, weights, cause, project):
    torch.save(nn.Linear(3, 2), "whole.pt")
    torch.save(nn.Linear(9, 2).state_dict(), "wide.pt")
    for name in ("model.onnx", "junk.pt2"):
        (project / name).write_bytes(b"junk")
    with pytest.raises(BadInput, match=cause):
        load_model(spec, weights and project / weights)
