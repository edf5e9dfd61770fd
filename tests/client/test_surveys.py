import math
from pathlib import Path

import numpy as np
import pytest

import modeldeed
from modeldeed import examining
from modeldeed_marks.endpoints import BudgetSpent, line
from support.commands import refusal, run, run_json
from support.endpoints import Reply, serve
from support.models import innocent_model, lookup_function, lookup_model, random_probes


@pytest.fixture
def finds(make_mark):
    """A folder that holds a copy, another model, broken ones, and files that are no models."""
    _, path = make_mark()
    Path("finds/deeper").mkdir(parents=True)
    Path("finds/deeper/Copy.ONNX").write_bytes(path.read_bytes())
    innocent_model(Path("finds/other.onnx"))
    for name in ("cut.onnx", "a\x1b[2J\n.pt", "README.md", ".hidden.onnx"):
        Path("finds", name).write_bytes(path.read_bytes()[:100])
    Path("finds/deeper/loop").symlink_to("..")
    return "finds"


@pytest.fixture
def releases():
    """Three versions, of which the names are not in the order of their age, and a mark for another task."""
    deeds = [modeldeed.commit(random_probes(400, seed), 10, name) for seed, name in enumerate(("v9", "v10", "next"))]
    modeldeed.commit(random_probes(300)[:, :5], 10, "narrow")
    return deeds


def carrying(*deeds):
    return np.concatenate([deed.probes for deed in deeds]), np.concatenate([deed.labels for deed in deeds])


def test_a_folder_gives_one_table_and_broken_suspects_stop_nothing(finds):
    lines = run("check", "mark", finds, "missing.onnx", status=2).stdout.splitlines()
    assert lines[0].split() == ["suspect", "mark", "finding", "bits", "matched", "remarks"]
    assert len(lines) == 7 and all(line.isprintable() for line in lines)
    assert lines[3].split() == ["finds/deeper/Copy.ONNX", "mark", "present", "128", "42/42"]
    rows = run_json("check", "mark", finds, status=2)
    assert [row["outcome"] for row in rows] == ["error", "error", "present", "error", "not shown"]
    assert [row["present"] for row in rows] == [False, False, True, False, False]
    assert "never" in rows[0]["error"] and rows[2]["error"] is None and rows[2]["opened"] == 42


def test_without_an_error_the_status_says_whether_any_suspect_has_the_mark(finds):
    run("check", "mark", "finds/other.onnx", "mark.onnx", status=0)
    run("check", "mark", "finds/other.onnx", "finds/other.onnx", status=1)


def test_in_python_suspects_may_be_of_any_kind(finds):
    deed = modeldeed.load("mark")
    surveys = modeldeed.check_many("mark", [lambda batch: 1 / 0, 5, lookup_function(deed.probes, deed.labels)])
    assert [bool(survey) for survey in surveys] == [False, False, True] and surveys[2].finding.present
    assert "division by zero" in str(surveys[0].error) and "not a suspect" in str(surveys[1].error)
    with pytest.raises(modeldeed.ModeldeedError, match="check_many"):
        modeldeed.check("mark", finds)


def test_all_names_the_newest_mark_and_charges_for_those_that_fit(releases):
    path = lookup_model(Path("v10.onnx"), *carrying(*releases[:2]))
    survey = modeldeed.check_all(path)
    assert survey.newest == survey.finding.mark == "v10" and list(survey.untested) == ["narrow"]
    assert [(one.mark, one.present, one.tries) for one in survey.findings] == [
        ("next", False, 3),
        ("v10", True, 3),
        ("v9", True, 3),
    ]
    alone = modeldeed.check("v10", path)
    paid = survey.finding.bits - (survey.finding.matched - alone.matched) * math.log2(10)
    assert paid == pytest.approx(alone.bits - math.log2(3), abs=0.05)
    assert run("check", "--all", path).stdout.startswith("the newest mark present is v10\nmark ")
    assert run_json("check", "--all", path)["newest"] == "v10"
    rows = run_json("check", "--all", path, innocent_model(Path("other.onnx")))
    assert [(row["newest"], row["outcome"]) for row in rows] == [("v10", "present"), (None, "not shown")]
    assert run("check", "--all", "other.onnx", status=1).stdout.startswith("no mark is shown")


def test_all_spends_one_budget_resumes_and_spares_older_marks(releases):
    with serve(lookup_function(*carrying(*releases[:2])), shape=(-1, 12)) as server:
        with pytest.raises(BudgetSpent):
            modeldeed.check_all(server.url, budget=60)
        assert len(server.inputs) <= 60
        survey = modeldeed.check_all(server.url)
    assert survey.newest == "v10" and "no probe of this one" in survey.untested["v9"]
    assert [deed.summary()["exposed"] for deed in releases[:2]] == [0, 24]


def test_when_one_endpoint_is_cut_off_the_others_see_no_new_probes_on_the_next_run(releases, monkeypatch):
    monkeypatch.setattr(line, "FIRST_WAIT_SECONDS", 0)
    function, outage = lookup_function(*carrying(releases[0])), [Reply(503)]
    with serve(function) as steady, serve(function, before=lambda request: outage[0]) as shaky:
        assert [bool(survey) for survey in modeldeed.check_many("v9", [shaky.url, steady.url])] == [False, True]
        outage[0] = None
        assert all(modeldeed.check_many("v9", [shaky.url, steady.url]))
    assert releases[0].summary()["exposed"] == 2 * 24


def test_a_passing_fault_does_not_make_a_mark_a_misfit(releases, monkeypatch):
    monkeypatch.setattr(line, "FIRST_WAIT_SECONDS", 0)
    fit, is_down = examining.Examination.fit, [True]

    def fit_then_recover(*arguments, **options):
        try:
            return fit(*arguments, **options)
        finally:
            is_down[0] = arguments[1].name == "narrow"

    monkeypatch.setattr(examining.Examination, "fit", fit_then_recover)
    with serve(lookup_function(*carrying(*releases)), before=lambda request: is_down[0] and Reply(500)) as server:
        assert modeldeed.check_all(server.url).newest == "next"


def test_a_damaged_mark_hides_no_other_but_forbids_not_shown(releases, home):
    path = lookup_model(Path("v9.onnx"), *carrying(releases[0]))
    (home.path / "vault/next/layer-0.npz").write_bytes(b"")
    survey = modeldeed.check_all(path)
    assert survey.newest == "v9" and "damaged" in survey.untested["next"]
    assert "damaged" in refusal("check", "--all", innocent_model(Path("other.onnx")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check --all", "Missing argument 'SUSPECT'"),
        ("check --all mark mark.onnx", "'mark' names one"),
        ("check --all narrow.onnx", "none of your marks fits"),
        ("check other mark.onnx mark.onnx", "no mark named 'other'"),
        ("check mark mark.onnx --adapt size=3", "cannot be adapted"),
        ("check mark 127.0.0.1:1/invocations?key=s3cret", "neither a file nor an http"),
        ("check mark mark.onnx --budget 0", "not a query budget"),
        ("check mark mark.onnx --expose 10", "not a share"),
        ("check mark mark.onnx --local --budget 5", "lifts the limits"),
        ("check mark mark.onnx --header Authorization: Bearer s3cret", "no value"),
    ],
)
def test_bad_arguments_get_one_line(make_mark, arguments, message):
    make_mark()
    innocent_model(Path("narrow.onnx"), width=5)
    line = refusal(*arguments.split())
    assert message in line and "s3cret" not in line
