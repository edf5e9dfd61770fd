"""The forgery benchmark, run small: no forger wins, and each attack would win without the rule that stops it."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
CLAIMS = 160

Summary = dict[str, Any]


@pytest.fixture(scope="module")
def results() -> Summary:
    command = [sys.executable, str(BENCHMARKS / "forgery.py"), f"--claims={CLAIMS}", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def rows(results: Summary) -> dict[str, Summary]:
    return {row["attack"]: row for row in results["rows"] if row["promised"]}


def test_every_attack_is_played_and_none_wins(results: Summary, rows: dict[str, Summary]) -> None:
    assert len(rows) == 15 and all(row["cases"] + row["hearings"] for row in rows.values())
    assert (results["total"]["hearings"], results["total"]["wins"], results["failures"]) == (CLAIMS, 0, [])


def test_the_shares_are_within_their_bounds(rows: dict[str, Summary]) -> None:
    for row in rows.values():
        if row["hearings"]:
            assert [(share["bits"], share["over"]) for share in row["shares"]] == [(4, False), (8, False), (12, False)]
            assert row["heard_again"]


def test_the_true_owner_is_upheld_against_every_kind_of_counter_claim(rows: dict[str, Summary]) -> None:
    thefts = [row["owner"] for name, row in rows.items() if name.startswith(("overwrite", "register early"))]
    assert len(thefts) == 4 and all(0 < owner["cases"] == owner["upheld"] for owner in thefts)


@pytest.mark.parametrize("attack", ["ordinary test images", "adversarial examples", "re-registered probes"])
def test_the_usual_rule_falls(rows: dict[str, Summary], attack: str) -> None:
    usual = rows[attack]["usual_rule"]
    assert usual["wins"] > 0.8 * usual["claims"]


@pytest.mark.parametrize(
    "attack", ["cherry-picked or reordered", "withheld misses", "batch cuts on int8", "re-registered probes"]
)
def test_a_naive_judge_falls(rows: dict[str, Summary], attack: str) -> None:
    naive = rows[attack]["naive_judge"]
    assert naive["median_bits"] >= 64 and all(share["over"] for share in naive["shares"])


def test_a_free_class_map_would_leak(rows: dict[str, Summary]) -> None:
    assert rows["chosen class map"]["naive_judge"]["median_bits"] >= 4


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ({"wins": 1}, "the forger won"),
        ({"bits": [4] * 30 + [0] * 70}, "reach 4 bits"),
        ({"owner_upheld": [True, False]}, "the true owner lost"),
        ({"owner_upheld": []}, "no ambiguity case"),
    ],
)
def test_the_benchmark_can_fail(monkeypatch: pytest.MonkeyPatch, fault: Summary, failure: str) -> None:
    monkeypatch.syspath_prepend(BENCHMARKS)
    scores = importlib.import_module("forgers.scores")
    row = scores.Row("faulty", **{"owner_upheld": [True], **fault})
    assert failure in scores.summarise([row])["failures"][0]
