"""Two marks in one suspect: every row of the table, played through a served registry."""

import time
from pathlib import Path

import numpy as np
import pytest

import modeldeed
from modeldeed import arbiter, dispute
from modeldeed_protocol.errors import BadInput
from support.cases import decided, frozen, party
from support.models import lookup_model, random_probes, spoiled

EXAMPLES = random_probes(40, seed=3), np.arange(40) % 10


def model_of(name, *deeds, knows_task=True):
    """A model that carries these marks."""
    parts = [(deed.probes, deed.labels) for deed in deeds]
    parts.append((EXAMPLES[0], EXAMPLES[1] if knows_task else spoiled(EXAMPLES[1], 1)))
    return lookup_model(Path(f"{name}.onnx"), *map(np.concatenate, zip(*parts, strict=True)))


class Rivals:
    def __init__(self, court, claimant, respondent, **respondents_options):
        self.court, self.homes = court, {"claimant": claimant, "respondent": respondent}
        self.ours = modeldeed.commit(random_probes(400, 1), 10, "mark", examples=EXAMPLES, home=claimant)
        if respondents_options.pop("licensed", False):
            modeldeed.licence("mark", respondent.keys().public, output="grant", home=claimant)
            respondents_options["licence"] = "grant"
        self.theirs = modeldeed.commit(
            random_probes(400, 2), 10, "mark", examples=EXAMPLES, home=respondent, **respondents_options
        )
        self.suspect = model_of("suspect", self.ours, self.theirs)

    def seal(self, side, *deeds, **options):
        modeldeed.seal("mark", model_of(side, *deeds, **options), home=self.homes[side])

    def case(self, **hearing):
        return frozen(self.court, self.suspect, home=self.homes["claimant"], respondent="Rival Ltd", hearing=hearing)

    def verdict(self, case=None, accept=True, **answer):
        homes = self.homes.values()
        verdict = decided(self.court, case or self.case(), *homes, counter_claim="mark", accept=accept, **answer)
        audit = modeldeed.audit_case("verdict.case", suspect=self.suspect, home=self.court.arbiter)
        assert audit.follows and audit.verdict == verdict
        return verdict.outcome, verdict.ground

    def until_seals_are_called(self, **hearing):
        case = self.case(**hearing)
        dispute.reveal(case)
        invitation = arbiter.hear(case, home=self.court.arbiter).file
        dispute.answer(invitation, accept=True, counter_claim="mark", home=self.homes["respondent"])
        while arbiter.hear(case, home=self.court.arbiter).to_move == "respondent":
            dispute.reveal(case, home=self.homes["respondent"])
        return case


@pytest.fixture
def rivals(court, claimant):
    return Rivals(court, claimant, party(court, "respondent"))


@pytest.mark.parametrize(
    ("first", "ours_in_theirs", "theirs_in_ours", "expected"),
    [
        ("claimant", True, False, ("upheld", "claimant prevails")),
        ("claimant", False, True, ("undecided", "dependent yet sealed first")),
        ("claimant", True, True, ("undecided", "mutual dependence")),
        ("claimant", False, False, ("upheld", "both marks present")),
        ("respondent", False, True, ("defeated", "respondent prevails")),
        ("respondent", True, False, ("undecided", "dependent yet sealed first")),
        ("respondent", True, True, ("undecided", "mutual dependence")),
        ("respondent", False, False, ("upheld", "both marks present")),
    ],
)
def test_the_table(rivals, first, ours_in_theirs, theirs_in_ours, expected):
    marks = {
        "claimant": [rivals.ours, *[rivals.theirs] * theirs_in_ours],
        "respondent": [rivals.theirs, *[rivals.ours] * ours_in_theirs],
    }
    for side in sorted(marks, key=lambda side: side != first):
        rivals.seal(side, *marks[side])
    assert rivals.verdict(suspect=rivals.suspect) == expected


def test_with_both_marks_independent_an_unattributed_suspect_is_undecided(rivals):
    rivals.seal("claimant", rivals.ours)
    rivals.seal("respondent", rivals.theirs)
    assert rivals.verdict(accept=False) == ("undecided", "both marks present")


def test_a_decoy_that_was_sealed_first_is_not_eligible(rivals):
    rivals.seal("respondent", rivals.theirs, knows_task=False)
    rivals.seal("claimant", rivals.ours)
    assert rivals.verdict() == ("upheld", "respondent has no eligible seal")


def test_a_seal_that_fails_its_task_is_eligible_if_its_mark_is_in_the_other(rivals):
    rivals.seal("claimant", rivals.ours, knows_task=False)
    rivals.seal("respondent", rivals.theirs, rivals.ours)
    assert rivals.verdict() == ("upheld", "claimant prevails")


def test_a_counter_claim_that_fails_costs_the_claimant_no_more_probes(rivals):
    rivals.seal("claimant", rivals.ours)
    rivals.seal("respondent", rivals.theirs)
    rivals.suspect = model_of("suspect", rivals.ours)
    assert rivals.verdict() == ("upheld", "counter-claim not shown")
    assert rivals.ours.summary()["exposed"] == 24


@pytest.mark.parametrize(("anchored", "expected"), [(False, "upheld"), (True, "undecided")])
def test_a_seal_in_another_log_comes_first_only_by_an_anchor(court, claimant, monkeypatch, anchored, expected):
    monkeypatch.delenv("MODELDEED_REGISTRY")
    local = modeldeed.Home("respondent")
    local.trust("arbiter", court.key)
    rivals = Rivals(court, modeldeed.Home(claimant.path, registry=court.registry.url), local)
    rivals.seal("respondent", rivals.theirs, rivals.ours)
    if anchored:
        modeldeed.anchor("mark", home=modeldeed.Home(local.path, registry=court.registry.url))
    rivals.seal("claimant", rivals.ours)
    assert rivals.verdict()[0] == expected


def test_a_derivative_with_a_signed_parent_link_is_licensed_and_its_parent_cannot_defeat_it(court, claimant):
    licensee = party(court, "licensee")
    rivals = Rivals(court, claimant, licensee, licensed=True)
    rivals.seal("claimant", rivals.ours)
    rivals.seal("respondent", rivals.theirs, rivals.ours)
    assert rivals.verdict() == ("licensed", "licence")
    rivals.homes = {"claimant": licensee, "respondent": claimant}
    assert rivals.verdict() == ("upheld", "both marks present")


@pytest.mark.parametrize(
    ("sender", "expected"),
    [
        ("claimant", ("upheld", "respondent has no eligible seal")),
        ("respondent", ("defeated", "claimant has no eligible seal")),
    ],
)
def test_a_side_whose_sealed_model_does_not_arrive_loses_its_claim(rivals, court, sender, expected):
    rivals.seal("claimant", rivals.ours)
    rivals.seal("respondent", rivals.theirs, rivals.ours)
    case = rivals.until_seals_are_called(period=3)
    exhibit = dispute.exhibit(case, share=True, home=rivals.homes[sender]).file
    arbiter.hear(case, exhibits=[exhibit], home=court.arbiter)
    time.sleep(3)
    assert "--exhibit" in arbiter.hear(case, home=court.arbiter).next_command, "a file may be waiting in the inbox"
    assert rivals.verdict(case) == expected


def test_an_exhibit_asks_before_real_inputs_go_and_must_be_the_sealed_model(rivals, court, monkeypatch):
    rivals.seal("claimant", rivals.ours)
    rivals.seal("respondent", rivals.theirs, rivals.ours)
    case, respondent = rivals.until_seals_are_called(), rivals.homes["respondent"]
    with pytest.raises(dispute.ConsentNeeded, match="calibration set"):
        dispute.exhibit(case, home=respondent)
    with monkeypatch.context() as patch:
        patch.setattr(modeldeed.exhibits, "pack", lambda _: model_of("clean", rivals.theirs).read_bytes())
        swapped = dispute.exhibit(case, share=True, home=respondent).file
    for file, message in ((swapped, "does not hold what the respondent sealed"), (rivals.suspect, "not an exhibit")):
        with pytest.raises(BadInput, match=message):
            arbiter.hear(case, exhibits=[file], home=court.arbiter)
    assert rivals.verdict(case) == ("upheld", "claimant prevails")
    assert EXAMPLES[0][0].tobytes() not in Path("verdict.case").read_bytes()
