"""Claimants who know the answers and try to use that, and case files that have been altered."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import modeldeed
from modeldeed import dispute
from modeldeed.arbiter.recording import bench_for
from modeldeed.docket import working_on
from modeldeed.holding import holding_of
from modeldeed_judge.record import CaseFile, Record, Trial
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_protocol.cases import Party
from modeldeed_protocol.encoding import decode, digest, encode
from modeldeed_protocol.errors import BadInput, Unsupported
from modeldeed_protocol.statements import Classification, ClassNames
from modeldeed_protocol.steps import Verdict
from support.cases import decided, frozen, reveal_by_hand
from support.models import WIDTH, innocent_model, node, random_probes, save_graph


@pytest.fixture
def forger(court, claimant, make_mark):
    """A case against an innocent model, the whole layer's opening, and which probes happen to match."""
    deed, _ = make_mark(count=600)
    path, task = innocent_model(Path("innocent.onnx")), deed._mark.statement.task
    suspect = FrozenSuspect(path, task, ())
    responses = np.array([suspect.respond(probe) for probe in deed.probes])
    lucky = responses == deed.labels
    assert lucky.sum() > 24, "enough to win, if they could be shown alone"
    return frozen(court, path), deed._mark.layer(0).opening(0, 0, 600), lucky


def test_withheld_misses_count_as_misses(court, forger):
    case, opening, lucky = forger
    reveal_by_hand(
        case, replace(opening, probes=tuple(p if keep else None for p, keep in zip(opening.probes, lucky, strict=True)))
    )
    verdict = decided(court, case)
    assert (verdict.outcome, verdict.opened, verdict.matched) == ("not shown", 600, lucky.sum())
    assert f"{600 - lucky.sum()} probes were withheld" in modeldeed.audit_case("verdict.case").notes[0]


def test_cherry_picked_probes_are_out_of_place(court, forger):
    case, opening, lucky = forger
    picked = tuple(opening.probes[index] for index in np.flatnonzero(lucky))
    reveal_by_hand(case, replace(opening, start=600 - len(picked), probes=picked[::-1]))
    verdict = decided(court, case)
    assert verdict.outcome == "not shown" and verdict.matched <= 1


def test_a_part_that_skips_ahead_ends_the_run(court, forger):
    case, opening, lucky = forger
    for index in np.flatnonzero(lucky)[[0, 2]].tolist():
        reveal_by_hand(case, replace(opening, start=index, probes=(opening.probes[index],)), last=False)
        modeldeed.arbiter.hear(case, home=court.arbiter)
    verdict = decided(court, case)
    assert (verdict.outcome, verdict.opened) == ("not shown", 1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda opening: {"opening": b"rubbish"},
        lambda opening: {"opening": replace(opening, layer=7)},
        lambda opening: {"opening": replace(opening, start=1)},
        lambda opening: {"opening": replace(opening, probes=())},
        lambda opening: {"opening": opening, "signed_for": b"something else"},
    ],
)
def test_an_unusable_reveal_loses_the_case_and_the_audit_agrees(court, forger, spoil):
    case, opening, _ = forger
    reveal_by_hand(case, **spoil(opening), last=False)
    verdict = decided(court, case)
    assert (verdict.outcome, verdict.opened) == ("not shown", 0) and modeldeed.audit_case("verdict.case").follows


def dismissal(court, path):
    status = dispute.status(frozen(court, path))
    assert (status.stage, status.verdict) == ("dismissed", None)
    return status.notes[0]


@pytest.fixture
def claims_with(monkeypatch):
    """Has the claimant's client send another holding than their own, unchecked."""

    def patch(holding):
        monkeypatch.setattr(dispute.claiming, "holding_of", lambda _: holding)
        monkeypatch.setattr(dispute.claiming, "require_title", lambda *_: None)

    return patch


def test_class_names_cannot_be_chosen_after_the_draw(court, claimant, make_mark, claims_with):
    deed, path = make_mark(classes=["a", "b", "c"])
    holding = holding_of(deed._mark)
    claims_with(replace(holding, class_names=ClassNames(holding.class_names.salt, ("b", "c", "a"))))
    assert "class names" in dismissal(court, path)


def test_nobody_claims_with_another_owners_receipts(court, claimant, make_mark, claims_with, tmp_path):
    theirs, path = make_mark(home=modeldeed.Home(tmp_path / "true owner"))
    make_mark()
    claims_with(holding_of(theirs._mark))
    assert "does not own" in dismissal(court, path)


def test_a_claimant_cannot_block_the_verdict_with_a_key_that_cannot_be_encrypted_to(court, claimant, make_mark):
    _, path = make_mark()
    claimant.keys().encryption_key = "00" * 32
    assert (
        "not usable"
        in modeldeed.arbiter.hear(
            dispute.open("mark", path, arbiter=court.key, home=claimant).case, home=court.arbiter
        ).notes[0]
    )


def test_a_registry_that_drops_steps_from_a_case_is_refused(court, forger):
    case, opening, _ = forger
    reveal_by_hand(case, replace(opening, probes=opening.probes[:5]), last=False)
    modeldeed.arbiter.hear(case, home=court.arbiter)
    with closing(sqlite3.connect(court.folder / "registry" / "log.sqlite")) as database, database:
        last_two = "SELECT position FROM steps WHERE case_id = ?1 ORDER BY position DESC LIMIT 2"
        database.execute(f"DELETE FROM steps WHERE case_id = ?1 AND position IN ({last_two})", (case,))
    with pytest.raises(modeldeed.ModeldeedError, match="dropped steps"):
        modeldeed.arbiter.hear(case, home=court.arbiter)


@pytest.mark.parametrize(
    "middle",
    [
        [node("RandomUniformLike", "scores", "noise", seed=5.0), node("Add", "scores noise", "y")],
        [node("RandomUniformLike", "scores", "noise"), node("Add", "scores noise", "y")],
        [node("Dropout", "scores half yes", "y")],
        [node("Softmax", "scores", "y", axis=0)],
    ],
    ids=["seeded noise", "noise", "dropout left on", "depends on the batch"],
)
def test_in_a_hearing_a_response_does_not_depend_on_what_came_before(middle):
    constants = {"weights": np.eye(WIDTH, 10, dtype=np.float32), "half": np.float32(0.5), "yes": True}
    path = save_graph(Path("moody.onnx"), [node("MatMul", "x weights", "scores"), *middle], constants)
    task, probes = Classification(10, "float32", (WIDTH,)), random_probes(40)
    suspect = FrozenSuspect(path, task, ())
    forwards = [suspect.respond(probe) for probe in probes]
    assert [suspect.respond(probe) for probe in probes[::-2]] == forwards[::-2]


def test_a_probe_that_makes_the_suspect_fail_is_a_miss(court, claimant, make_mark, monkeypatch):
    _, path = make_mark()
    case = frozen(court, path)
    dispute.reveal(case)
    monkeypatch.setattr(FrozenSuspect, "respond", lambda *_: "failed")
    verdict = decided(court, case)
    assert (verdict.outcome, verdict.matched) == ("not shown", 0)
    assert verdict.opened == 8, "a model that hangs cannot stall the case"
    assert "made the model fail" in modeldeed.audit_case("verdict.case").notes[0]


def test_an_audit_takes_the_threshold_from_the_auditors_own_trust(court, claimant, make_mark, tmp_path):
    _, path = make_mark()
    decided(court, frozen(court, path))
    auditor = modeldeed.Home(tmp_path / "auditor")
    audit = modeldeed.audit_case("verdict.case", home=auditor)
    assert (audit.follows, audit.threshold, auditor.path.exists()) == (False, 128, False)
    auditor.trust("registry", court.registry.key)
    audit = modeldeed.audit_case("verdict.case", home=auditor)
    assert audit.follows and [key.trusted for key in audit.keys] == [True, True, False]
    assert "an arbiter you have not trusted" in audit.reason


def test_an_arbiter_who_signs_another_verdict_than_the_evidence_gives_is_caught(court, claimant, make_mark):
    make_mark()
    case = frozen(court, innocent_model(Path("innocent.onnx")))
    dispute.reveal(case)
    with working_on(court.arbiter, case, Party.ARBITER) as live:
        bench = bench_for(live)
        lie, record = replace(bench.ruling, outcome="upheld", ground="evidence", bits=70), bench.complete_record()
        live.take(Verdict, decision=lie, record=digest(encode(record)))
    Path("lie.case").write_bytes(encode(CaseFile(msgspec.Raw(encode(record)), live.logged[-1])))
    assert "does not follow" in modeldeed.audit_case("lie.case").reason


def test_no_change_to_a_case_file_is_accepted_but_saving_it_again_is_no_change(court, claimant, make_mark):
    _, path = make_mark()
    decided(court, frozen(court, path))
    content, altered = Path("verdict.case").read_bytes(), Path("altered.case")
    altered.write_text(
        json.dumps(json.loads(content, object_pairs_hook=lambda pairs: dict(pairs[::-1])), indent=2),
        "utf-8-sig",
        newline="\r\n",
    )
    assert modeldeed.audit_case(altered).follows
    assert len(decode(decode(content, CaseFile).record, Record).responses[Trial.CLAIM]) == 23
    dice, verdict_starts = random.Random(0), content.rindex(b'"verdict":')
    for place in dice.sample(range(len(content)), 300) + dice.sample(range(verdict_starts, len(content)), 300):
        altered.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            assert not modeldeed.audit_case(altered).follows, content[place - 40 : place + 40]
        except (BadInput, Unsupported) as error:
            assert "case file" in str(error) or "does not read" in str(error)
