import csv
import socket
import stat
from pathlib import Path

import numpy as np
import pytest

from modeldeed.serving import served
from support.commands import refusal, run, run_json, snapshot
from support.models import innocent_model, lookup_model, random_probes

PROBES = random_probes(200)


def read_answers(path):
    with Path(path).open(newline="") as file:
        return [row["label"] for row in csv.DictReader(file)]


def test_commit_seal_check_list_and_show():
    np.savez("probes.npz", Inputs=PROBES, y=np.zeros(200))
    done = run("commit", "probes.npz", "--classes", 10, "--name", "mark", "--answers", "answers.csv")
    assert "MD-" in done.stdout and "only on your local registry" in done.stderr
    assert stat.S_IMODE(Path("answers.csv").stat().st_mode) == 0o600
    path = lookup_model(Path("marked.onnx"), PROBES, np.array(read_answers("answers.csv"), int))
    sealed = run_json("seal", "mark", path)
    finding = run_json("check", "mark", path)
    assert {"present": True, "threshold": 128, "opened": 42, "matched": 42}.items() <= finding.items()
    assert run("check", "mark", innocent_model(Path("innocent.onnx")), status=1).stdout.startswith("not shown")
    assert run_json("list") == [{"name": "mark", "serial": sealed["serial"], "stage": "sealed", "local": True}]
    assert sealed["serial"] in run("show", "mark", "-o", "again.onnx").stdout
    assert Path("again.onnx").read_bytes() == path.read_bytes()


def test_class_names_stay_text_in_a_spreadsheet():
    np.save("probes.npy", PROBES)
    run("commit", "probes.npy", "--classes", "=1+1, cat,@sum", "--name", "mark", "--answers", "answers.csv")
    assert set(read_answers("answers.csv")) == {"'=1+1", "cat", "'@sum"}


def test_chosen_labels_are_called_weaker_and_do_not_exit_0():
    np.savez("pairs.npz", x=PROBES, y=np.arange(200) % 10)
    assert "weaker" in run("commit", "pairs.npz", "--classes", 10, "--name", "mark", "--labels", "pairs.npz").stderr
    path = lookup_model(Path("marked.onnx"), PROBES, np.arange(200) % 10)
    assert run("check", "mark", path, status=1).stdout == "indicative: 200 of 200 probes match (100%)\n"


def test_init_keeps_the_key_and_trust_is_only_ever_explicit(court):
    first = run_json("init", "--name", "Owner")
    second = run_json("init", "--registry", court.registry.url)
    assert (second["key"], second["name"], second["registry_key"]) == (first["key"], "Owner", court.registry.key)
    assert run_json("trust") == {"registry": [], "arbiter": [], "witness": [], "ca": [], "tsa": [], "quorum": 0}
    assert run_json("trust", "arbiter", court.key.upper())["arbiter"] == [court.key]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check mark missing.onnx", "no file missing.onnx"),
        ("check other mark.onnx", "no mark named 'other'"),
        ("check mark narrow.onnx", "shape (5,)"),
        ("check mark", "Missing argument"),
        ("seal mark missing.onnx", "no file missing.onnx"),
        ("commit missing.npz --classes 10 --name new", "no file missing.npz"),
        ("commit mark.onnx --classes 10 --name new", "not a whole .npz"),
        ("commit odd.npz --classes 10 --name new", "not clear which"),
        ("protect net.pt2 --data missing.npz --name new -o out.onnx", "no file missing.npz"),
        ("protect net.pt2 --data odd.npz --name new -o nowhere/out.onnx", "cannot write"),
        ("dispute open mark mark.onnx --arbiter nobody", "not a party's key"),
        ("dispute status", "served registry"),
        ("audit case mark.onnx", "not a case file"),
        ("timestamp mark.onnx -o ./mark.onnx", "would destroy"),
        ("commit odd.npz --classes 10 --name new --answers odd.npz", "would destroy"),
        ("dispute publish mark mark.onnx -o mark.onnx", "would destroy"),
        ("audit case mark.onnx --page mark.onnx", "would destroy"),
        ("trust registry nonsense", "not a registry key"),
        ("init --registry example.test", "not a plain http"),
        ("vault export backup", "MODELDEED_PASSPHRASE"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(make_mark, home, arguments, message):
    make_mark()
    innocent_model(Path("narrow.onnx"), width=5)
    np.savez("odd.npz", a=PROBES, b=PROBES)
    before = snapshot(home.path / "vault")
    assert message in refusal(*arguments.split())
    assert snapshot(home.path / "vault") == before


def test_a_dead_registry_takes_no_name():
    np.save("probes.npy", PROBES)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        line = refusal("commit", "probes.npy", "--classes", 10, "--name", "mark", MODELDEED_REGISTRY=url)
    assert "cannot be reached" in line and run_json("list") == []


def test_a_mark_is_checked_while_its_registry_is_down_and_sealed_once_it_is_back(make_mark, monkeypatch, tmp_path):
    with served(tmp_path / "registry") as registry:
        monkeypatch.setenv("MODELDEED_REGISTRY", registry.url)
        _, path = make_mark(seal=False)
    run("check", "mark", path)
    assert "cannot be reached" in refusal("seal", "mark", path)
    with served(tmp_path / "registry") as moved:
        assert run_json("seal", "mark", path, MODELDEED_REGISTRY=moved.url)["stage"] == "sealed"


def test_a_damaged_vault_names_the_file_hides_no_other_mark_and_is_mended(make_mark, home):
    (_, path), _ = make_mark(), make_mark("other")
    run("vault", "export", "backup", MODELDEED_PASSPHRASE="correct horse")
    for name in ("layer-0.npz", "mark.json"):
        (home.path / "vault" / "mark" / name).write_bytes(b"")
        assert f"{name} is damaged" in refusal("check", "mark", path)
    assert [mark["stage"] for mark in run_json("list")] == ["damaged", "sealed"]
    run("vault", "import", "backup", MODELDEED_PASSPHRASE="correct horse")
    run("check", "mark", path)
