"""The product as users install it: in a fresh environment, outside the checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import modeldeed
from modeldeed.serving import served
from support import commands
from support.commands import refusal, run, run_json
from support.models import lookup_model, random_probes

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT], check=True)
    venv.create(folder / "venv", with_pip=True)
    return folder / "venv" / "bin", next(folder.glob("*.whl"))


def pip(scripts, *arguments):
    subprocess.run([scripts / "pip", "--quiet", *arguments], check=True, cwd=scripts)


def install(scripts, requirement):
    pip(scripts, "install", "--constraint", ROOT / "constraints.txt", requirement)


def test_without_the_train_extra_a_whole_case_needs_no_torch(environment, monkeypatch, tmp_path):
    scripts, wheel = environment
    install(scripts, wheel)
    assert not list(scripts.parent.glob("lib/*/site-packages/torch"))
    monkeypatch.setattr(commands.sys, "executable", str(scripts / "python"))
    as_arbiter = {"MODELDEED_HOME": tmp_path / "arbiter"}
    arbiter = run_json("init", **as_arbiter)["key"]
    with served(tmp_path / "registry", [arbiter]) as registry:
        monkeypatch.setenv("MODELDEED_REGISTRY", registry.url)
        np.save("probes.npy", random_probes(100))
        run("commit", "probes.npy", "--classes", 10, "--name", "mark")
        deed = modeldeed.load("mark")
        path = lookup_model(Path("marked.onnx"), deed.probes, deed.labels)
        run("seal", "mark", path)
        run("check", "mark", path)
        run("arbiter", "cases", **as_arbiter)
        case = run_json("dispute", "open", "mark", path, "--arbiter", arbiter)["case"]
        run("arbiter", "hear", case, **as_arbiter)
        run("dispute", "reveal", case)
        run("arbiter", "decide", case, "-o", "verdict.case", **as_arbiter)
    assert "upheld" in run("audit", "case", "verdict.case").stdout
    assert ".[train]" in refusal("demo")
    assert ".[train]" in refusal("protect", "net.pt2", "--data", "probes.npy", "--name", "new", "-o", "out.onnx")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(environment, source):
    scripts, wheel = environment
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    pip(scripts, "uninstall", "--yes", "modeldeed")
    install(scripts, f"{wheel}[train]" if source == "wheel" else f"modeldeed[train] @ git+file://localhost{ROOT}")
    outcome = json.loads(subprocess.check_output([scripts / "modeldeed", "demo", "--json", "--dir", "kept"]))
    assert [outcome[claim]["verdict"]["outcome"] for claim in ("true_claim", "false_claim")] == ["upheld", "not shown"]
    run("audit", "case", "kept/true-claim.case", MODELDEED_HOME="kept/auditor")


def test_where_torch_is_installed_it_is_still_not_imported(make_mark, court, claimant):
    _, path = make_mark()
    case = modeldeed.dispute.open("mark", path, arbiter=court.key).case
    as_arbiter = {"MODELDEED_HOME": court.arbiter.path}
    for command, who in [
        (["check", "mark", path], {}),
        (["arbiter", "hear", case], as_arbiter),
        (["dispute", "reveal", case], {}),
        (["arbiter", "decide", case, "-o", "verdict.case"], as_arbiter),
        (["audit", "case", "verdict.case"], {}),
    ]:
        imported = {
            line.rpartition("|")[2].strip()
            for line in run(*command, PYTHONPROFILEIMPORTTIME=1, **who).stderr.splitlines()
        }
        assert "click" in imported and "torch" not in imported
