"""Attribution, service, and each answer that a respondent can give."""

import functools
import http.server
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import modeldeed
from modeldeed import arbiter, dispute
from modeldeed.connection import Connection
from modeldeed.holding import kept_notices
from modeldeed_judge.audit import TOLERATED_BITS
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.files import manifest_of
from modeldeed_protocol.errors import BadInput, NotFound, Refused
from support.cases import decided, frozen, party
from support.models import innocent_model, lookup_model, random_probes, spoiled


@pytest.fixture
def thief(court):
    return party(court, "thief")


@pytest.fixture
def website(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def audited(verdict):
    assert modeldeed.audit_case("verdict.case").verdict == verdict and modeldeed.audit_case("verdict.case").follows
    return verdict.outcome, verdict.attribution


def notes():
    return " ".join(modeldeed.audit_case("verdict.case").notes)


def served(court, case):
    dispute.reveal(case)
    return arbiter.hear(case, home=court.arbiter)


def test_a_respondent_who_accepts_loses_gets_the_file_and_the_run_is_exposed(court, claimant, thief, make_mark):
    deed, path = make_mark()
    case = frozen(court, path, respondent="Thief Ltd")
    verdict = decided(court, case, respondent=thief, accept=True, remark="Sorry.")
    assert audited(verdict) == ("upheld", "signed") and verdict.respondent == thief.keys().public
    dispute.status(case, output="theirs.case", home=thief)
    assert Path("theirs.case").read_bytes() == Path("verdict.case").read_bytes()
    assert (deed.summary()["exposed"], deed.summary()["cases_left"]) == (verdict.opened, 6)


def test_marking_someone_elses_model_and_naming_them_is_against_nobody(court, claimant, thief, make_mark):
    _, path = make_mark()
    modeldeed.timestamp(path, output="own.stamp")
    case = frozen(court, path, respondent="Innocent Ltd", signed_release="own.stamp")
    verdict = decided(court, case, respondent=thief, deny=True)
    assert audited(verdict) == ("upheld", "unattributed") and verdict.respondent is None
    with pytest.raises(NotFound, match="only if the verdict is against them"):
        dispute.status(case, output="theirs.case", home=thief)
    with pytest.raises(Refused, match="no first verdict against"):
        dispute.rehear(case, arbiter=court.second_key, home=thief)


def test_a_signed_release_attributes_and_a_denial_overrides_nothing(court, claimant, thief, make_mark):
    _, path = make_mark()
    modeldeed.timestamp(path, output="release.stamp", home=thief)
    verdict = decided(court, frozen(court, path, signed_release="release.stamp"), respondent=thief, deny=True)
    assert audited(verdict) == ("upheld", "signed") and "overrides nothing" in notes()
    with pytest.raises(BadInput, match="other files"):
        dispute.open("mark", innocent_model(Path("other.onnx")), arbiter=court.key, signed_release="release.stamp")


def test_a_release_that_the_arbiter_fetches_attributes_only_if_it_is_the_suspect(
    court, claimant, thief, make_mark, website
):
    _, path = make_mark()
    case = dispute.open("mark", path, arbiter=court.key, respondent="Thief Ltd").case
    innocent_model(Path("other.onnx"))
    for name, message in [
        ("other.onnx", "not the suspect"),
        ("missing", "could not be fetched"),
        ("a?token=1", "token"),
    ]:
        with pytest.raises(BadInput, match=message):
            arbiter.hear(case, release=f"{website}/{name}", home=court.arbiter)
    arbiter.hear(case, release=f"{website}/mark.onnx", home=court.arbiter)
    verdict = decided(court, case, respondent=thief, deny=True)
    assert audited(verdict) == ("upheld", "fetched") and verdict.respondent == f"{website}/mark.onnx"


def test_nobody_is_served_unless_the_mark_is_found(court, claimant, make_mark):
    make_mark()
    verdict = decided(court, frozen(court, innocent_model(Path("innocent.onnx")), respondent="Innocent Ltd"))
    assert audited(verdict) == ("not shown", "unattributed") and not list(Path().glob("*.invitation"))


def test_the_invitation_needs_no_earlier_key_and_says_what_is_claimed(court, claimant, make_mark, monkeypatch):
    deed, path = make_mark()
    invitation = served(court, frozen(court, path, respondent="Thief Ltd")).file
    monkeypatch.delenv("MODELDEED_REGISTRY")
    newcomer = modeldeed.Home("newcomer")
    status = dispute.status(invitation, home=newcomer)
    assert (status.to_move, status.role) == ("respondent", "respondent") and deed.serial in status.notes[0]
    with pytest.raises(BadInput, match="says nothing"):
        dispute.answer(status.case, home=newcomer)
    assert dispute.answer(status.case, deny=True, home=newcomer).to_move == "arbiter"
    with pytest.raises(Refused):
        dispute.answer(status.case, accept=True, home=newcomer)
    assert [one.case for one in dispute.cases(home=newcomer)] == [status.case]


def test_silence_is_neither_evidence_nor_attribution(court, claimant, make_mark):
    _, path = make_mark()
    case = frozen(court, path, respondent="Thief Ltd", hearing={"period": 2})
    served(court, case)
    time.sleep(2)
    assert dispute.status(case).to_move == "arbiter"
    assert audited(decided(court, case)) == ("upheld", "unattributed") and "did not answer" in notes()


def test_a_claimant_who_never_reveals_loses_by_default(court, claimant, make_mark):
    _, path = make_mark()
    case = frozen(court, path, hearing={"period": 1})
    time.sleep(1)
    verdict = decided(court, case)
    assert audited(verdict) == ("not shown", "unattributed") and verdict.opened == 0


def test_a_withdrawn_case_is_over(court, claimant, thief, make_mark):
    _, path = make_mark()
    case = frozen(court, path, respondent="Thief Ltd")
    invitation = served(court, case).file
    assert dispute.withdraw(case).stage == "withdrawn"
    for move in (
        lambda: dispute.answer(invitation, deny=True, home=thief),
        lambda: arbiter.decide(case, home=court.arbiter),
    ):
        with pytest.raises(Refused, match="it is over"):
            move()


def test_a_timestamp_after_the_draw_or_in_another_log_overrides_nothing(court, claimant, thief, make_mark, monkeypatch):
    _, path = make_mark()
    modeldeed.timestamp(path, output="late.stamp", home=thief)
    with monkeypatch.context() as patch:
        patch.delenv("MODELDEED_REGISTRY")
        modeldeed.timestamp(path, output="local.stamp", home=modeldeed.Home(thief.path))
    for stamp, remark in (("late.stamp", "after the draw"), ("local.stamp", "one trusted log")):
        verdict = decided(court, frozen(court, path, respondent="Thief Ltd"), respondent=thief, timestamp=stamp)
        assert audited(verdict) == ("upheld", "signed") and remark in notes()


def test_a_timestamp_from_before_the_draw_clears_the_suspect(court, claimant, thief, make_mark, monkeypatch):
    """Only a rigged draw can match such a model, so the test rigs what the model is seen to answer."""
    old = innocent_model(Path("old.onnx"))
    modeldeed.timestamp(old, output="old.stamp", home=thief)
    deed, _ = make_mark()
    monkeypatch.setattr(FrozenSuspect, "respond", lambda _, probe: int(deed.labels[(deed.probes @ probe).argmax()]))
    verdict = decided(court, frozen(court, old, respondent="Old Ltd"), respondent=thief, timestamp="old.stamp")
    assert audited(verdict) == ("cleared", "signed")


def test_a_licence_is_reported_as_one_and_only_for_its_holder(court, claimant, thief, make_mark):
    _, path = make_mark()
    licensee = party(court, "licensee")
    modeldeed.licence("mark", licensee.keys().public, output="grant")
    assert (
        audited(decided(court, frozen(court, path, respondent="L"), respondent=licensee, licence="grant"))[0]
        == "licensed"
    )
    with pytest.raises(BadInput, match="another key"):
        decided(court, frozen(court, path, respondent="T"), respondent=thief, licence="grant")
    modeldeed.timestamp(path, output="release.stamp", home=thief)
    verdict = decided(court, frozen(court, path, signed_release="release.stamp"), respondent=licensee, licence="grant")
    assert audited(verdict) == ("upheld", "signed") and verdict.respondent == thief.keys().public


def test_a_licence_for_another_mark_does_not_count(court, claimant, thief, make_mark):
    (_, path), _ = make_mark(), make_mark("other")
    modeldeed.licence("other", thief.keys().public, output="grant")
    verdict = decided(court, frozen(court, path, respondent="T"), respondent=thief, licence="grant", accept=True)
    assert audited(verdict) == ("upheld", "signed") and "not a licence for this mark" in notes()


@pytest.mark.parametrize(
    ("rows", "labels", "outcome"),
    [
        (slice(None), lambda labels: labels, "undecided"),
        (slice(0, None, 2), lambda labels: labels, "upheld"),
        (slice(None), lambda labels: spoiled(labels, 1), "upheld"),
    ],
    ids=["poisoned", "half poisoned", "other labels"],
)
def test_probes_in_the_training_data(court, claimant, thief, make_mark, rows, labels, outcome):
    deed, path = make_mark()
    inputs = np.vstack([deed.probes[rows], random_probes(50, seed=7)]).astype(float)
    np.savez("data.npz", x=inputs, y=np.concatenate([labels(deed.labels)[rows], np.zeros(50, int)]))
    case = frozen(court, path, respondent="Victim Ltd")
    with pytest.raises(Refused, match="yet to answer"):
        dispute.reveal(case, public="public.run")
    assert audited(decided(court, case, respondent=thief, accept=True, training_data="data.npz"))[0] == outcome


def test_a_lying_arbiter_is_caught_by_a_rerun_and_by_the_one_rehearing(court, claimant, thief, make_mark, monkeypatch):
    deed, _ = make_mark()
    path = innocent_model(Path("innocent.onnx"))
    with monkeypatch.context() as patch:
        patch.setattr(FrozenSuspect, "respond", lambda _, probe: int(deed.labels[(deed.probes @ probe).argmax()]))
        case = frozen(court, path, respondent="Innocent Ltd")
        assert audited(decided(court, case, respondent=thief, accept=True)) == ("upheld", "signed")
    audit = modeldeed.audit_case("verdict.case", suspect=path)
    assert not audit.follows and "not the suspect's" in audit.reason

    assert dispute.rehear(case, arbiter=court.second_key, home=thief).to_move == "claimant"
    again = dispute.rehear(case).case
    assert dispute.rehear(case).case == again
    assert audited(decided(SimpleNamespace(arbiter=court.second_arbiter), again))[0] == "not shown"
    assert f"rehearing of case {case}" in notes() and modeldeed.audit_case("verdict.case", suspect=path).follows
    with pytest.raises(BadInput, match="not the suspect of this case"):
        modeldeed.audit_case("verdict.case", suspect="mark.onnx")


def test_an_unlisted_arbiter_has_a_say_only_over_the_one_who_agreed(court, claimant, thief, make_mark):
    _, path = make_mark()
    chosen = party(court, "chosen arbiter")
    private = SimpleNamespace(arbiter=chosen, key=chosen.keys().public)
    arbiter.cases(home=chosen)
    dispute.agree(arbiter=private.key, claimant=claimant.keys().public, output="agreement", home=thief)
    for respondent, attribution in ((thief, "signed"), (party(court, "bystander"), "unattributed")):
        verdict = decided(private, frozen(private, path, agreement="agreement"), respondent=respondent, accept=True)
        assert audited(verdict) == ("upheld", attribution)


def test_a_respondent_is_not_timed_by_an_untrusted_registry(court, claimant, make_mark):
    _, path = make_mark()
    case = dispute.open("mark", path, arbiter=court.second_key, respondent="Thief Ltd").case
    court.second_arbiter.trust("registry", court.registry.key, remove=True)
    try:
        with pytest.raises(Refused, match="trust registry"):
            arbiter.hear(case, home=court.second_arbiter)
    finally:
        court.second_arbiter.trust("registry", court.registry.key)


def test_owner_chosen_pairs_are_heard_and_never_upheld(court, claimant, make_mark):
    with pytest.warns(UserWarning):
        _, path = make_mark(labels=np.arange(300) % 10)
    verdict = decided(court, frozen(court, path, respondent="Anyone"))
    assert audited(verdict) == ("indicative", "unattributed") and (verdict.bits, verdict.matched) == (None, 32)
    assert decided(court, frozen(court, innocent_model(Path("innocent.onnx")))).outcome == "not shown"


def test_a_published_run_is_checked_by_anyone_and_holds_no_other_probe(claimant, make_mark):
    deed, path = make_mark()
    assert dispute.publish("mark", path, output="public.run") == deed.summary()["exposed"] == 42
    stranger = modeldeed.Home("stranger")
    finding = modeldeed.audit_run("public.run", path, home=stranger)
    assert (finding.present, finding.threshold, finding.serial, finding.notes) == (True, 128, deed.serial, ())
    other = lookup_model(Path("other.onnx"), deed.probes, spoiled(deed.labels, 1))
    assert not modeldeed.audit_run("public.run", other, home=stranger)
    with pytest.raises(Refused, match="only expose"):
        dispute.publish("mark", other, output="other.run")


def test_external_data_that_could_be_anybodys_file_is_not_relayed(court, claimant, make_mark):
    deed, _ = make_mark()
    for location, is_relayed in (("copy.onnx.data", True), ("accounts.xlsx", False)):
        options = {"save_as_external_data": True, "location": location, "size_threshold": 0}
        status = dispute.open(
            "mark", lookup_model(Path("copy.onnx"), deed.probes, deed.labels, **options), arbiter=court.key
        )
        assert any(location in note for note in status.notes) != is_relayed
        if is_relayed:
            assert decided(court, status.case).outcome == "upheld"


def test_a_run_that_is_revealed_in_public_can_be_checked_by_anyone(court, claimant, make_mark):
    deed, path = make_mark()
    case = frozen(court, path)
    dispute.reveal(case, public="public.run")
    assert decided(court, case).opened == modeldeed.audit_run("public.run", path).opened == deed.summary()["exposed"]


def test_an_arbiter_cannot_buy_bits_with_rare_lies_in_a_long_run(court, claimant, make_mark, monkeypatch):
    deed, _ = make_mark(count=2000, classes=1000)
    path, honest = innocent_model(Path("innocent.onnx"), classes=1000), FrozenSuspect.respond

    def one_lie_in_fifty(model, probe):
        index = (deed.probes @ probe).argmax()
        return honest(model, probe) if index % 50 else int(deed.labels[index])

    with monkeypatch.context() as patch:
        patch.setattr(FrozenSuspect, "respond", one_lie_in_fifty)
        assert decided(court, frozen(court, path)).outcome == "upheld"
    assert not modeldeed.audit_case("verdict.case", suspect=path).follows


def test_an_arbiter_cannot_fail_a_true_claim_by_lying_once_it_is_nearly_there(court, claimant, make_mark, monkeypatch):
    (deed, path), honest = make_mark(), FrozenSuspect.respond

    def true_for_a_while(model, probe):
        return honest(model, probe) if (deed.probes @ probe).argmax() < 21 else "none"

    dispute.reveal(case := frozen(court, path))
    with monkeypatch.context() as patch:
        patch.setattr(FrozenSuspect, "respond", true_for_a_while)
        verdict = decided(court, case)
    assert verdict.outcome == "not shown" and verdict.threshold - TOLERATED_BITS < verdict.bits
    assert not modeldeed.audit_case("verdict.case", suspect=path).follows


def test_a_rerun_allows_for_one_response_that_another_machine_tips(court, claimant, make_mark, monkeypatch):
    deed, path = make_mark()
    decided(court, frozen(court, path))
    monkeypatch.setattr(
        FrozenSuspect, "respond", lambda _, probe: int(spoiled(deed.labels, 300)[(deed.probes @ probe).argmax()])
    )
    audit = modeldeed.audit_case("verdict.case", suspect=path)
    assert audit.follows and "this machine gets" in audit.notes[-1]


def test_a_rehearing_does_not_take_back_an_admission(court, claimant, thief, make_mark):
    _, path = make_mark()
    case, key = frozen(court, path, respondent="Thief Ltd"), thief.keys().public
    decided(court, case, respondent=thief, accept=True)
    dispute.rehear(case, arbiter=court.second_key, home=thief)
    modeldeed.identity.rotate(home=thief)
    verdict = decided(
        SimpleNamespace(arbiter=court.second_arbiter), dispute.rehear(case).case, respondent=thief, deny=True
    )
    assert audited(verdict) == ("upheld", "signed") and verdict.respondent == key


def test_rotating_after_service_does_not_shed_a_signed_release(court, claimant, thief, make_mark, monkeypatch):
    _, path = make_mark()
    with monkeypatch.context() as patch:
        patch.delenv("MODELDEED_REGISTRY")
        modeldeed.timestamp(path, output="release.stamp", home=modeldeed.Home(thief.path))
    case = frozen(court, path, signed_release="release.stamp")
    served(court, case)
    modeldeed.identity.rotate(home=thief)
    assert audited(decided(court, case, respondent=modeldeed.Home(thief.path), deny=True)) == ("upheld", "signed")


def test_an_owner_cannot_disown_an_accepted_licence_by_rotating(court, make_mark):
    (_, path), licensee = make_mark(), party(court, "licensee")
    modeldeed.licence("mark", licensee.keys().public, output="grant")
    modeldeed.accept_licence("grant", home=licensee)
    modeldeed.identity.rotate()
    owner = modeldeed.Home(registry=court.registry.url)
    verdict = decided(court, frozen(court, path, home=owner, respondent="L"), owner, licensee, licence="grant")
    assert verdict.outcome == "licensed"


def test_a_forgers_own_arbiter_gets_no_secret_from_the_respondent(court, claimant, thief, make_mark):
    (_, path), owner, puppet = make_mark(), party(court, "true owner"), party(court, "puppet")
    make_mark("theirs", home=owner)
    private = SimpleNamespace(arbiter=puppet, key=puppet.keys().public)
    arbiter.cases(home=puppet)
    dispute.agree(arbiter=private.key, claimant=claimant.keys().public, output="agreement", home=thief)
    with pytest.raises(Refused, match="vouches for"):
        decided(private, frozen(private, path, agreement="agreement"), respondent=owner, counter_claim="theirs")


def test_an_arbiter_cannot_get_one_model_accepted_in_place_of_another(court, claimant, thief, make_mark, monkeypatch):
    _, path = make_mark()
    own, summons = innocent_model(Path("own.onnx")), arbiter.presiding.Summons
    monkeypatch.setattr(arbiter.presiding, "Summons", lambda **true: summons(**true | {"suspect": manifest_of(own)}))
    verdict = decided(court, frozen(court, path, respondent="Victim"), respondent=thief, accept=True, suspect=own)
    assert audited(verdict) == ("upheld", "unattributed") and "summoned about other files" in notes()


def test_carrying_a_revocation_without_its_rotation_undoes_nothing(court, claimant, make_mark, monkeypatch):
    _, path = make_mark()
    old = modeldeed.Home("licensee").init()
    modeldeed.licence("mark", old, output="grant")
    with monkeypatch.context() as patch:
        patch.delenv("MODELDEED_REGISTRY")
        licensee = modeldeed.Home("licensee")
    modeldeed.identity.rotate(home=licensee)
    modeldeed.identity.revoke(old, home=licensee)
    with Connection(claimant, court.registry.url) as registry:
        registry.publish(kept_notices(licensee)[-1])
    verdict = decided(court, frozen(court, path, respondent="L"), respondent=licensee, accept=True, licence="grant")
    assert audited(verdict) == ("licensed", "signed")
