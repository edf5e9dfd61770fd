import copy
import functools
import os
import pty
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import modeldeed
from modeldeed import lineage, protecting, sealing
from modeldeed.connection import Connection
from modeldeed.dispute import ConsentNeeded
from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.training import export_onnx, fingerprint, run_module
from modeldeed_protocol.errors import Refused
from support.cases import decided, frozen
from support.commands import run, run_json
from support.models import lookup_model

INPUTS, LABELS = load_digits(return_X_y=True)
DATA = (INPUTS / 16).astype(np.float32), LABELS
FACTORY = (
    "from torch import nn\ndef net():\n    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))\n"
)


@functools.cache
def base():
    torch.manual_seed(0)
    return fine_tune(nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)), *DATA, epochs=30, rate=1e-2)


@pytest.fixture(scope="module")
def protected(tmp_path_factory, court):
    home, before = modeldeed.Home(tmp_path_factory.mktemp("home"), registry=court.registry.url), fingerprint(base())
    deed = modeldeed.protect(base(), DATA, name="digits", home=home)
    assert fingerprint(base()) == before
    return deed, home


def test_the_mark_is_in_the_module_the_file_and_a_function_and_not_in_the_base(protected):
    deed, home = protected
    assert isinstance(deed.model, nn.Sequential) and deed.cost.points <= 1
    for suspect in (deed.model, deed.export("marked.onnx"), lambda inputs: deed.model(torch.from_numpy(inputs))):
        assert modeldeed.check("digits", suspect, home=home).present
    assert modeldeed.check("digits", base(), home=home).outcome == "not shown"


def test_a_loaded_deed_has_both_models_trainable_and_the_vault_has_no_pickle(protected):
    deed, home = protected
    loaded = modeldeed.load("digits", home=home)
    for ours, stored in ((deed.model, loaded.model), (base(), loaded.base_model)):
        assert np.allclose(run_module(ours, DATA[0]), run_module(stored, DATA[0]), atol=1e-4)
    assert fingerprint(fine_tune(loaded.model, *DATA, epochs=1, rate=1e-3)) != fingerprint(loaded.model)
    folder = home.path / "vault" / "digits"
    assert (folder / "calibration.npz").exists()
    with zipfile.ZipFile(folder / "base.pt2") as archive:
        assert not any(
            archive.read(name).startswith((b"\x80", b"PK")) for name in archive.namelist() if "weight_" not in name
        )


def test_the_same_model_gets_the_finished_deed_and_another_is_refused(protected):
    deed, home = protected
    again = modeldeed.protect(copy.deepcopy(base()), DATA, name="digits", home=home)
    assert (again.serial, fingerprint(again.model)) == (deed.serial, fingerprint(deed.model))
    with pytest.raises(Refused, match="another model"):
        modeldeed.protect(deed.model, DATA, name="digits", home=home)


def test_blends_of_real_inputs_go_to_nobody_unasked(protected, court):
    deed, home = protected
    blends, seen = {row.tobytes() for row in deed.probes[-deed.blended :]}, set()

    def endpoint(inputs):
        seen.update(row.tobytes() for row in inputs)
        return run_module(base(), inputs)

    modeldeed.check("digits", endpoint, home=home)
    assert seen and not seen & blends
    modeldeed.check("digits", endpoint, share=True, home=home)
    assert seen & blends

    rows = slice(-deed.blended, None)
    boundary_only = fine_tune(base(), deed.probes[rows], deed.labels[rows], epochs=300, rate=1e-2)
    export_onnx(boundary_only, (64,), "float32", Path("copy.onnx"))
    case = frozen(court, "copy.onnx", "digits", home)
    with pytest.raises(ConsentNeeded, match="real inputs"):
        modeldeed.dispute.reveal(case, home=home)
    assert deed.summary()["shown"] == 0
    modeldeed.dispute.reveal(case, share=True, home=home)
    assert decided(court, case, home).outcome == "upheld"


def test_protect_resumes_after_being_cut_off_at_each_step(monkeypatch):
    def cut(*_, **__):
        raise KeyboardInterrupt

    steps = [(Connection, "submit"), (protecting.training, "embed"), (sealing, "keep_seal"), (Connection, "submit")]
    seen = []
    for step in steps:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*step, cut)
            modeldeed.protect(base(), DATA, name="digits")
        seen.append((modeldeed.load("digits").serial, modeldeed.load("digits").stage))
    monkeypatch.setattr(protecting.training, "embed", cut)
    deed = modeldeed.protect(base(), DATA, name="digits")
    assert seen == [(deed.serial, stage) for stage in ("committed", "drawn", "drawn", "drawn")]
    assert modeldeed.check("digits", deed.export("marked.onnx")).reaches_threshold


def test_a_refusal_frees_the_name(monkeypatch):
    embedded = protecting.training.Embedded(base(), protecting.training.Cost(0.0, "accuracy", 1))
    monkeypatch.setattr(protecting.training, "embed", lambda *_, **__: embedded)
    with pytest.raises(Refused, match="too weak in the exported model"):
        modeldeed.protect(base(), DATA, name="digits")
    assert modeldeed.list_deeds() == {}


def test_the_command_takes_a_torch_export_file():
    np.savez("data.npz", x=DATA[0], y=DATA[1])
    torch.export.save(torch.export.export(base().eval(), (torch.zeros(2, 64),)), "net.pt2")
    result = run_json("protect", "net.pt2", "--data", "data.npz", "--name", "digits", "-o", "marked.onnx")
    assert (result["stage"], result["output"]) == ("sealed", "marked.onnx")
    run("check", "digits", "marked.onnx")
    run("protect", "net.pt2", "--data", "data.npz", "--name", "digits", "-o", "marked.pt2")
    scores = torch.export.load("marked.pt2").module()(torch.from_numpy(DATA[0][:2]))
    assert np.allclose(scores.detach(), run_module(modeldeed.load("digits").model, DATA[0][:2]), atol=1e-5)


def test_the_command_takes_a_factory_shows_progress_and_resumes_after_a_kill():
    np.savez("data.npz", x=DATA[0])
    Path("nets.py").write_text(FACTORY)
    torch.save(base().state_dict(), "weights.pt")
    command = [
        "protect",
        "nets:net",
        "--weights",
        "weights.pt",
        "--data",
        "data.npz",
        "--name",
        "digits",
        "-o",
        "marked.pt",
    ]
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "modeldeed", *command], stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as first:
        os.close(terminal)
        shown = b""
        while b"embedding" not in shown:
            shown += os.read(screen, 4096)
        first.send_signal(signal.SIGKILL)
    os.close(screen)
    (begun,) = run_json("list")
    result = run_json(*command)
    assert (begun["stage"], result["serial"], result["cost"]["measure"]) == ("drawn", begun["serial"], "disagreement")
    marked = copy.deepcopy(base())
    marked.load_state_dict(torch.load("marked.pt", weights_only=True))
    assert modeldeed.check("digits", marked).reaches_threshold


def test_a_later_version_holds_every_mark_before_it_even_if_it_was_trained_afresh(protected):
    first, home = protected
    second = modeldeed.protect(first.model, DATA, "digits-2", parent=first, home=home)
    third = modeldeed.protect(base(), DATA, "digits-3", parent="digits-2", home=home)
    assert [deed.summary()["parent"] for deed in (first, second, third)] == [None, "digits", "digits-2"]
    for name in ("digits", "digits-2", "digits-3"):
        assert modeldeed.check(name, third.export("third.onnx"), home=home).reaches_threshold
    assert not modeldeed.check("digits-3", second.model, home=home).present
    original = lineage.unmarked_original([first._mark, second._mark], second.model)
    assert fingerprint(original) == fingerprint(base())
    assert lineage.unmarked_original([first._mark, second._mark], third.model) is None
    with pytest.raises(Refused, match="another parent"):
        modeldeed.protect(base(), DATA, "digits-3", home=home)


def test_a_parent_that_cannot_be_kept_is_refused_before_anything_is_registered(make_mark):
    make_mark("narrow")
    make_mark("unsealed", seal=False)
    for parent, message in (("narrow", "same task"), ("unsealed", "not sealed"), ("missing", "no mark named")):
        with pytest.raises(modeldeed.ModeldeedError, match=message):
            modeldeed.protect(base(), DATA, "digits", parent=parent)
    assert list(modeldeed.list_deeds()) == ["narrow", "unsealed"]


def test_a_version_inherits_the_licence_of_a_parent_made_with_its_owners_own_probes(make_mark, home, tmp_path):
    grantor = modeldeed.Home(tmp_path / "grantor")
    make_mark("theirs", home=grantor)
    modeldeed.licence("theirs", home.init(), output="licence", home=grantor)
    probes = np.random.default_rng(0).integers(2, size=(80, 64)).astype(np.float32)
    own = modeldeed.commit(probes, 10, "own", licence="licence")
    modeldeed.seal("own", lookup_model(Path("own.onnx"), probes - 0.5, own.labels, width=64))
    deed = modeldeed.protect(base(), DATA, "digits", parent="own")
    assert deed._mark.statement.parent == own._mark.statement.parent is not None
    assert modeldeed.check("own", deed.model).reaches_threshold


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_model_on_a_gpu_is_marked_there_and_loads_on_the_cpu():
    deed = modeldeed.protect(copy.deepcopy(base()).cuda(), DATA, name="digits")
    loaded = modeldeed.load("digits").model
    assert [next(model.parameters()).device.type for model in (deed.model, loaded)] == ["cuda", "cpu"]
    for suspect in (deed.model, loaded, deed.export("marked.onnx")):
        assert modeldeed.check("digits", suspect).reaches_threshold
