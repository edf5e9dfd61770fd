"""The calibration set in a case: how it travels, and that nothing about it is a free choice."""

import base64
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import modeldeed
from modeldeed import arbiter, dispute
from modeldeed.arbiter import freezing
from modeldeed.docket import working_on
from modeldeed.exhibits import _write
from modeldeed_judge import consistency
from modeldeed_judge.audit import replay
from modeldeed_judge.performance import right_if_held_out
from modeldeed_judge.record import CaseFile, Record
from modeldeed_marks.suspects import Known, fit_suspect, open_suspect
from modeldeed_marks.suspects.calling import ClassMap, Scaling
from modeldeed_protocol.cases import Party
from modeldeed_protocol.encoding import decode
from modeldeed_protocol.errors import BadInput, Invalid, Refused
from support.cases import decided, frozen, party, reveal_by_hand
from support.commands import refusal, run_json
from support.models import node
from support.pictures import Original, marked

ORDER = [3, 1, 4, 0, 5, 9, 2, 6, 8, 7]


def permuted(original, path="copy.onnx"):
    return original.save(path, after=[node("Gather", "scores order", "y", axis=1)], outputs=["y"], order=ORDER)


def record():
    return decode(msgspec.json.decode(Path("verdict.case").read_bytes(), type=CaseFile).record, Record)


def calibration_file():
    return modeldeed.load("mark")._mark.folder / "calibration.npz"


def test_it_goes_to_the_arbiter_by_consent_and_stays_out_of_the_relay_and_the_case_file(court, claimant):
    copy, as_arbiter = permuted(marked()), {"MODELDEED_HOME": court.arbiter.path}
    opened = run_json("dispute", "open", "mark", copy, "--arbiter", court.key)
    case = opened["case"]
    assert opened["to_move"] == "claimant" and "dispute exhibit" in opened["next_command"]
    assert arbiter.hear(case, home=court.arbiter).stage == "opened"
    assert "100 of your real inputs" in refusal("dispute", "exhibit", case)
    run_json(
        "arbiter", "hear", case, "--exhibit", run_json("dispute", "exhibit", case, "--share")["file"], **as_arbiter
    )
    assert decided(court, case).outcome == "upheld"
    row = np.load(calibration_file())["inputs"][0].tobytes()
    kept = [Path("verdict.case"), *Path().glob("*.exhibit"), *court.folder.rglob("*")]
    contents = [path.read_bytes() for path in kept if path.is_file()]
    assert not any(form in content for form in (row, base64.b64encode(row)[:64]) for content in contents)
    with working_on(None, case, Party.CLAIMANT) as live:
        assert len(live.case.filing.enclosures) == 2, "the claim and the suspect"
    modeldeed.audit_case("verdict.case", page="page.html")
    page = Path("page.html").read_text()
    assert "classes mapped from the calibration set" in page and "There were 28 ways" in page


def test_only_the_committed_set_is_taken(court, claimant):
    case = dispute.open("mark", permuted(marked()), arbiter=court.key).case
    arrays, salt = dict(np.load(calibration_file())), modeldeed.load("mark")._mark.record.calibration.salt
    np.savez("later.npz", inputs=arrays["inputs"], labels=arrays["labels"][::-1])
    with working_on(None, case, Party.CLAIMANT) as live:
        _write(live, bytes.fromhex(salt) + Path("later.npz").read_bytes(), Path("later.exhibit"), "calibration")
    with pytest.raises(BadInput, match="not the calibration set that the mark committed to"):
        arbiter.hear(case, exhibits=["later.exhibit"], home=court.arbiter)
    arbiter.hear(case, go_on=True, home=court.arbiter)
    assert decided(court, case).outcome == "not shown"


def test_handing_it_over_or_not_is_one_charged_list(court, claimant):
    marked()
    setups = []
    for calibrate in (False, True):
        assert decided(court, frozen(court, "mark.onnx", calibrate=calibrate)).outcome == "upheld"
        setups.append(record().plan.setup)
    assert [bool(setup.calibration_salt) for setup in setups] == [False, True]
    assert setups[0].tries == setups[1].tries == modeldeed.check("mark", "mark.onnx").tries


@pytest.mark.parametrize("seed", range(4))
def test_with_and_without_the_set_there_are_never_more_ways_than_are_charged(seed):
    """Noise gives every scaling a class map of its own, which is the longest that the list gets."""
    dice, classes = np.random.default_rng(seed), [2, 3, 10, 40][seed]
    marked(classes=classes, seal=False)
    task, weights = modeldeed.load("mark")._mark.statement.task, dice.normal(size=(2, 108, classes))
    examples = dice.normal(size=(30, *task.input_shape)).astype("f"), dice.integers(classes, size=30)
    model = open_suspect(lambda inputs: tuple(np.sin(inputs.reshape(len(inputs), -1) @ weights)))
    fits = [fit_suspect(model, Known(task, (), True, given)) for given in (None, lambda: examples, lambda: examples)]
    without, first, again = ([way.calling for way in fit.ways()] for fit in fits)
    assert first == again and len(without) < len({*without, *first}) <= fits[0].tries == fits[1].tries


def test_an_arbiter_who_charges_for_fewer_ways_than_they_froze_is_caught(court, claimant, monkeypatch):
    marked(rows=0)
    honest = freezing.set_up
    monkeypatch.setattr(freezing, "set_up", lambda *given: replace(honest(*given), tries=1))
    with pytest.raises(Invalid, match="than were charged for"):
        decided(court, frozen(court, "mark.onnx"))


def rig(monkeypatch, **changes):
    """The true map stands for one that a colluding arbiter took from the answers: the set would give another."""
    honest, chosen = freezing.set_up, ClassMap("calibration", tuple(np.argsort(ORDER).tolist()))

    def rigged(*given, **options):
        setup = honest(*given, **options)
        return replace(setup, **{"calling": replace(setup.calling, class_map=chosen), "others": (), **changes})

    monkeypatch.setattr(freezing, "set_up", rigged)


def innocent_case(court, rows=100, calibrate=True):
    original = marked(rows=rows)
    suspect = Original(original.shape, original.known, np.vstack([original.scores[:300, ORDER], original.scores[300:]]))
    case = frozen(court, suspect.save("copy.onnx"), calibrate=calibrate)
    reveal_by_hand(case, modeldeed.load("mark")._mark.layer(0).opening(0, 0, 40))
    return case


def test_a_class_map_that_an_arbiter_took_from_the_answers_passes_no_rerun(court, claimant, monkeypatch):
    rig(monkeypatch)
    assert decided(court, innocent_case(court)).outcome == "upheld"
    command = "audit", "case", "verdict.case", "--suspect", "copy.onnx"
    reason = run_json(*command, status=1)["reason"]
    assert "--calibration" in reason and f"trust arbiter {court.key}" in reason
    assert "not the suspect's" in run_json(*command, "--calibration", calibration_file(), status=1)["reason"]


def test_a_false_salt_does_not_talk_the_auditor_out_of_the_set(court, claimant, monkeypatch):
    rig(monkeypatch, calibration_salt="00" * 32)
    assert decided(court, innocent_case(court)).outcome == "upheld"
    assert not modeldeed.audit_case("verdict.case", suspect="copy.onnx").follows
    with pytest.raises(BadInput, match=r"does not open.*do not rely on this verdict"):
        modeldeed.audit_case("verdict.case", suspect="copy.onnx", calibration=calibration_file())


@pytest.mark.parametrize("rows", [0, 100])
@pytest.mark.parametrize(("salt", "why"), [(None, "has no salt"), ("00" * 32, "did not offer")])
def test_a_calibrated_way_needs_a_set_that_its_owner_offered(court, claimant, monkeypatch, rows, salt, why):
    rig(monkeypatch, calibration_salt=salt)
    with pytest.raises(Invalid, match=why):
        decided(court, innocent_case(court, rows, calibrate=False))


def test_a_scaling_that_is_said_to_be_calibrated_is_the_arbiters_word_too(court, claimant, monkeypatch):
    original, honest = marked(), freezing.set_up
    copy = original.save("copy.onnx", [node("Div", "x odd", "pictures")], odd=np.float32(-37))

    def rigged(*given):
        setup, chosen = honest(*given), Scaling("measured", ("-37",), ("0",), calibrated=True)
        return replace(setup, calling=replace(setup.calling, scaling=chosen, class_map=None), others=())

    monkeypatch.setattr(freezing, "set_up", rigged)
    assert decided(court, frozen(court, copy, calibrate=True)).outcome == "upheld"
    assert not modeldeed.audit_case("verdict.case", suspect=copy).follows


def test_a_failed_claim_is_the_word_of_an_arbiter_who_could_have_left_a_way_out(court, claimant, monkeypatch):
    copy, honest = permuted(marked()), freezing.set_up
    monkeypatch.setattr(freezing, "set_up", lambda *given: replace(honest(*given[:2]), calibration_salt=given[2].salt))
    assert decided(court, frozen(court, copy)).outcome == "not shown"
    assert "--calibration" in modeldeed.audit_case("verdict.case", suspect=copy).reason
    assert not modeldeed.audit_case("verdict.case", suspect=copy, calibration=calibration_file()).follows


def test_an_honest_calibrated_verdict_follows_with_the_set_or_with_trust_in_the_arbiter(court, claimant):
    decided(court, frozen(court, copy := permuted(marked())))
    audit = modeldeed.audit_case("verdict.case", suspect=copy, calibration=calibration_file())
    assert audit.follows and not audit.is_calibrated_on_word and "the class map or" not in " ".join(audit.notes)
    assert not modeldeed.audit_case("verdict.case", suspect=copy).follows
    claimant.trust("arbiter", court.key)
    audit = modeldeed.audit_case("verdict.case", suspect=copy)
    assert audit.follows and "the class map or the scaling" in " ".join(audit.notes)


def test_a_model_that_was_sealed_through_a_class_map_performs_its_task(court, claimant):
    thief, original = party(court, "thief"), marked(seal=False)
    modeldeed.seal("mark", Original(original.shape, original.known, np.roll(original.scores, 1, 1)).save("own.onnx"))
    theirs = marked(name="thiefs", rows=0, home=thief)
    known, scores = [original.known, theirs.known[:300]], [original.scores, theirs.scores[:300]]
    both = Original(original.shape, np.vstack(known), np.vstack(scores)).save("both.onnx")
    case = frozen(court, both, respondent="Thief Ltd")
    verdict = decided(court, case, respondent=thief, counter_claim="thiefs", suspect=both)
    shown = record().examination.claimant.calibration
    assert (verdict.ground, shown.correct, shown.correct_if_fitted, shown.total) == ("both marks present", 0, 100, 100)


def test_a_model_is_not_sealed_through_a_class_map_that_the_set_is_too_thin_to_bear_out(claimant):
    original = marked(rows=10, seal=False)
    rolled = Original(original.shape, original.known, np.roll(original.scores, 1, 1)).save("rolled.onnx")
    with pytest.raises(Refused, match="would lose an examination"):
        modeldeed.seal("mark", rolled)
    assert modeldeed.seal("mark", original.save("plain.onnx")).stage == "sealed"


@pytest.mark.parametrize(("classes", "rows"), [(2, 20), (10, 30), (10, 100), (100, 1000), (1000, 1000)])
def test_a_fitted_class_map_does_not_flatter_a_model_that_guesses(classes, rows):
    dice, truth = np.random.default_rng(0), (np.arange(rows) % classes).tolist()
    guesses = dice.integers(classes, size=(200, rows)).tolist()
    assert np.mean([right_if_held_out([*zip(given, truth, strict=True)]) for given in guesses]) / rows <= 1 / classes


def test_a_thief_who_shuffles_the_classes_before_sealing_still_loses_the_examination(court, claimant):
    thief, original = party(court, "thief"), marked()
    theirs = marked(name="thiefs", rows=0, home=thief, seal=False)
    known, scores = [original.known, theirs.known[:300]], [original.scores[:, ORDER], theirs.scores[:300]]
    both = Original(original.shape, np.vstack(known), np.vstack(scores)).save("both.onnx")
    modeldeed.seal("thiefs", both, home=thief)
    case = frozen(court, both, respondent="Thief Ltd")
    verdict = decided(court, case, respondent=thief, counter_claim="thiefs", suspect=both)
    audit = modeldeed.audit_case("verdict.case", suspect=both, calibration=calibration_file())
    assert verdict.ground == "claimant prevails" and audit.follows


def test_a_counter_claim_may_need_the_respondents_set(court, claimant, monkeypatch):
    owner = party(court, "owner")
    original, forged = marked(name="genuine", home=owner), marked(rows=0, seal=False)
    known, scores = [original.known, forged.known[:300]], [original.scores[:, ORDER], forged.scores[:300]]
    both = Original(original.shape, np.vstack(known), np.vstack(scores)).save("both.onnx")
    modeldeed.seal("mark", both)
    case = frozen(court, both, respondent="Owner Ltd")
    verdict = decided(court, case, respondent=owner, counter_claim="genuine", suspect=both)
    assert verdict.ground == "respondent prevails" and record().counter_plan.setup.calibration_salt
    theirs = modeldeed.load("genuine", home=owner)._mark.folder / "calibration.npz"
    for sets, follows in (([], False), ([theirs], True)):
        assert modeldeed.audit_case("verdict.case", suspect=both, calibration=sets).follows is follows
    # Each setup is held to its salt, and the counter-claim's to the plea.
    whole, case = record(), replay(msgspec.json.decode(Path("verdict.case").read_bytes(), type=CaseFile)).bench.case
    exhibit = whole.examination.claimant
    unsalted = replace(exhibit, for_other_mark=replace(exhibit.for_other_mark, calibration_salt=None))
    monkeypatch.setattr(consistency, "_require", lambda *_: None)
    for changes, why in (
        ({"plea": None}, "did not offer"),
        ({"examination": replace(whole.examination, claimant=unsalted)}, "has no salt"),
    ):
        with pytest.raises(Invalid, match=why):
            consistency.require_consistent(replace(whole, **changes), case)


def test_a_published_run_is_tried_in_each_way_but_cannot_use_the_set(claimant):
    original = marked(classes=100, rows=200)
    scaled = original.save("scaled.onnx", [node("Div", "x most", "pictures")], most=np.float32(255))
    dispute.publish("mark", scaled, output="public.run")
    finding = modeldeed.audit_run("public.run", scaled, home=modeldeed.Home("stranger"))
    assert finding.present and finding.notes == ("pixels rescaled from 0 to 1 to 0 to 255",)
    rolled = Original(original.shape, original.known, np.roll(original.scores, 1, 1)).save("rolled.onnx")
    with pytest.raises(modeldeed.ModeldeedError, match=r"only with your calibration set|only expose"):
        dispute.publish("mark", rolled, output="other.run")
