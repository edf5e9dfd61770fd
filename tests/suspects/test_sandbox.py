"""An opponent's file runs in a child, which can be stopped, and can reach nothing of the user's."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import modeldeed
from modeldeed_judge.suspect import FrozenSuspect, gradings_in
from modeldeed_marks.sandbox.child import Child, Declined
from modeldeed_marks.sandbox.confining import has_landlock
from modeldeed_marks.suspects import SuspectBroke
from modeldeed_protocol.statements import Classification
from support.cases import frozen
from support.commands import refusal, run
from support.models import WIDTH, node, random_probes, save_graph
from support.tilts import small_material

TASK = Classification(10, "float32", (WIDTH,))
WEIGHTS = np.eye(WIDTH, 10, dtype=np.float32)


def looping(path, above):
    """It loops for ever on an input that has a value above that."""
    value = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Identity", "going", "still"), node("Neg", "state", "next")],
        "body",
        [value("turn", TensorProto.INT64, []), value("going", TensorProto.BOOL, []), value("state", 1, None)],
        [value("still", TensorProto.BOOL, []), value("next", 1, None)],
    )
    nodes = [
        node("ReduceMax", "x", "most", keepdims=0),
        node("Greater", "most above", "loops"),
        node("Loop", "turns loops x", "after", body=body),
        node("MatMul", "after weights", "y"),
    ]
    return save_graph(path, nodes, {"turns": 2**62, "above": np.float32(above), "weights": WEIGHTS})


def greedy(path):
    nodes = [
        node("Expand", "x copies", "huge"),
        node("ReduceSum", "huge", "sum", keepdims=0),
        node("Add", "x sum", "y"),
    ]
    return save_graph(path, nodes, {"copies": [2**27, 1, 1]})


def crashing(path):
    """The smallest integer over -1 traps on x86."""
    nodes = [
        node("Shape", "x", "rows", end=1),
        node("Neg", "rows", "less"),
        node("Div", "less rows", "minus"),
        node("Div", "smallest minus", "trap"),
        node("Cast", "trap", "real", to=1),
        node("MatMul", "x weights", "scores"),
        node("Add", "scores real", "y"),
    ]
    return save_graph(path, nodes, {"smallest": [-(2**63)], "weights": WEIGHTS})


@pytest.mark.parametrize(
    ("graph", "message"), [(lambda path: looping(path, -1), "no answer in 1 s"), (greedy, "more than 1 GiB of memory")]
)
def test_a_graph_that_never_ends_or_takes_all_memory_is_stopped(
    court, claimant, make_mark, monkeypatch, graph, message
):
    make_mark()
    path = graph(Path("hostile.onnx"))
    monkeypatch.setenv("MODELDEED_SUSPECT_SECONDS", "1")
    monkeypatch.setenv("MODELDEED_SUSPECT_GIB", "1")
    assert message in refusal("check", "mark", path)
    with pytest.raises(SuspectBroke, match=message):
        frozen(court, path)
    assert modeldeed.check("mark", "mark.onnx").present


def test_memory_is_limited_by_default(make_mark):
    make_mark()
    assert "more than 4 GiB" in refusal("check", "mark", greedy(Path("hostile.onnx")))


def test_a_graph_that_crashes_the_runtime_does_not_take_the_caller_with_it(make_mark):
    make_mark()
    path = crashing(Path("hostile.onnx"))
    bare = f"import onnxruntime as r, numpy; r.InferenceSession('{path}').run(None, {{'x': numpy.ones((1, 12), 'f')}})"
    if subprocess.run([sys.executable, "-c", bare], check=False, capture_output=True).returncode >= 0:
        pytest.skip("this runtime or processor survives the graph")
    assert "crashed the runtime" in refusal("check", "mark", path)


def test_in_a_hearing_a_probe_that_hangs_fails_and_the_next_is_answered(monkeypatch):
    monkeypatch.setenv("MODELDEED_SUSPECT_SECONDS", "0.5")
    suspect, probe = FrozenSuspect(looping(Path("hostile.onnx"), 5), TASK, ()), random_probes(1)[0]
    assert [suspect.respond(one) for one in (probe * 100, probe)] == ["failed", probe[:10].argmax()]


def test_in_a_hearing_a_model_that_hangs_on_the_carriers_is_given_up_at_the_first_batch(monkeypatch):
    monkeypatch.setenv("MODELDEED_SUSPECT_SECONDS", "0.5")
    suspect, material, sizes = FrozenSuspect(looping(Path("hostile.onnx"), 5), TASK, ()), small_material(), []

    def scores(calling, batch):
        sizes.append(len(batch))
        return suspect.scores(calling, batch * 100)

    assert not list(gradings_in(suspect.setup.callings, material, 0, scores)) and sizes == [64]


def test_the_runtime_and_the_parser_stay_out_of_the_callers_process(make_mark):
    _, path = make_mark(seal=False)
    for command in ("check", "seal"):
        lines = run(command, "mark", path, PYTHONPROFILEIMPORTTIME=1).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "numpy" in imported and not imported & {"onnx", "onnxruntime", "google.protobuf", "torch"}


TAKEN_OVER = """
import os, signal, socket
from pathlib import Path

class Worker:
    def read(self, path): return Path(path).read_text()
    def write(self, path): return Path(path).write_text("changed")
    def list(self, path): return os.listdir(path)
    def connect(self, port): socket.create_connection(("127.0.0.1", port)).close()
    def signal(self, process): os.kill(process, 0)
    def environment(self): return dict(os.environ)
    def crash(self): os.kill(os.getpid(), signal.SIGSEGV)
    def babble(self): return 7
    def process(self): return os.getpid()
"""


@pytest.fixture
def child(tmp_path, monkeypatch):
    """A worker that does as a runtime might once a file has taken it over."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "taken_over.py").write_text(TAKEN_OVER)
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.setenv("MODELDEED_PASSPHRASE", "correct horse")
    for name in ("model", "secret"):
        (tmp_path / name).write_text(name)
    with closing(Child("taken_over", [tmp_path / "model"], "the model")) as started:
        yield started


@pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
def test_a_child_reads_its_model_and_nothing_beside_it(child, tmp_path):
    assert child.ask(str, "read", str(tmp_path / "model")) == "model"
    for method, name in (("read", "secret"), ("write", "model"), ("write", "new"), ("list", "")):
        with pytest.raises(Declined, match="Permission denied"):
            child.ask(object, method, str(tmp_path / name))


@pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
def test_a_child_reaches_no_server_and_no_other_process(child):
    from py_landlock import get_abi_version

    if get_abi_version() < 6:
        pytest.skip("this kernel's Landlock does not cover signals")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for method, target in (("connect", server.getsockname()[1]), ("signal", os.getpid())):
            with pytest.raises(Declined, match=r"denied|not permitted"):
                child.ask(object, method, target)


def test_a_child_has_no_secret_in_its_environment(child):
    assert not [name for name in child.ask(dict, "environment") if name.startswith("MODELDEED")]


@pytest.mark.parametrize("method", ["crash", "babble"])
def test_a_child_that_dies_or_talks_nonsense_is_an_error(child, method):
    with pytest.raises(SuspectBroke, match="the model crashed the runtime"):
        child.ask(str, method)
    assert not child.is_alive


def test_a_child_that_was_killed_between_calls_is_an_error(child):
    os.kill(child.ask(int, "process"), signal.SIGKILL)
    with pytest.raises(SuspectBroke, match="crashed"):
        child.ask(int, "process")


def test_a_module_beside_the_suspect_is_not_imported(make_mark):
    _, path = make_mark()
    Path("onnxruntime.py").write_text("open('sprung', 'w')")
    run("check", "mark", path)
    assert not Path("sprung").exists()
