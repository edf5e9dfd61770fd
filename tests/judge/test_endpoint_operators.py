"""What a respondent might do with an endpoint that is theirs to change, and that sees the probes."""

import numpy as np
import pytest
from msgspec.structs import replace

import modeldeed
from modeldeed import arbiter, dispute, notarising
from modeldeed.dispute import claiming, responding
from modeldeed_judge.record import manifest_of_endpoint
from modeldeed_marks.endpoints.conventions.open_inference import OpenInference
from modeldeed_protocol.errors import BadInput, Refused
from support.cases import decided, frozen, party
from support.endpoints import Reply, serve
from support.pictures import marked

ROW = (20,)
TWO_INPUTS = Reply(200, {"inputs": [{"name": name, "datatype": "FP32", "shape": [-1, *ROW]} for name in "ab"]})


@pytest.fixture
def thief(court):
    return party(court, "thief")


def invitation_to(court, server, **hearing):
    case = frozen(court, server.url, respondent="Thief Ltd", hearing=hearing or {"release": server.url})
    dispute.reveal(case)
    return case, arbiter.hear(case, home=court.arbiter).file


def cheat_past_the_client(monkeypatch):
    honest = responding._summons
    monkeypatch.setattr(responding, "_summons", lambda live: replace(honest(live), endpoint=None))


def test_a_timestamp_of_an_address_neither_clears_nor_attributes_it(court, claimant, thief, monkeypatch):
    with serve(lambda inputs: stolen(inputs)) as server:
        with monkeypatch.context() as patch:
            patch.setattr(notarising, "manifest_of_anything", lambda _: manifest_of_endpoint(server.url))
            modeldeed.timestamp(server.url, output="url.stamp", home=thief)
        stolen = marked(ROW, rows=0)
        with pytest.raises(BadInput, match="no timestamp shows which model"):
            dispute.open("mark", server.url, arbiter=court.key, signed_release="url.stamp")
        monkeypatch.setattr(claiming, "is_of_suspect", lambda *_: True)
        case = frozen(court, server.url, signed_release="url.stamp", hearing={"suspect": server.url})
        dispute.reveal(case)
        invitation = arbiter.hear(case, home=court.arbiter).file
    with pytest.raises(BadInput, match=r"no timestamp shows which model.*nothing was sent"):
        dispute.answer(invitation, timestamp="url.stamp", home=thief)
    cheat_past_the_client(monkeypatch)
    verdict = decided(court, case, respondent=thief, timestamp="url.stamp")
    audit = modeldeed.audit_case("verdict.case")
    assert (verdict.outcome, verdict.attribution, audit.follows) == ("upheld", "unattributed", True)
    assert sum("does not count: no timestamp shows" in note for note in audit.notes) == 2


def test_a_request_log_is_not_training_data(court, claimant, thief, monkeypatch):
    with serve(stolen := marked(ROW, rows=0)) as server:
        case, invitation = invitation_to(court, server)
    np.savez("log.npz", x=np.stack(server.inputs), y=stolen(server.inputs).argmax(1))
    with pytest.raises(BadInput, match=r"would not count.*nothing was sent"):
        dispute.answer(invitation, training_data="log.npz", home=thief)
    cheat_past_the_client(monkeypatch)
    assert decided(court, case, respondent=thief, training_data="log.npz").outcome == "upheld"
    audit = modeldeed.audit_case("verdict.case")
    assert audit.follows and "the training data does not count: an endpoint sees" in " ".join(audit.notes)


def two_inputs(replies, monkeypatch):
    replies["GET"] = TWO_INPUTS


def unforeseen_error(replies, monkeypatch):
    monkeypatch.setattr(OpenInference, "__init__", lambda *_: [][0])


def unwritable_name(replies, monkeypatch):
    replies["POST"] = Reply(200, {"outputs": [{"name": "\ud800", "datatype": "INT64", "shape": [1], "data": [0]}]})


@pytest.mark.parametrize("spoil", [two_inputs, unforeseen_error, unwritable_name])
@pytest.mark.parametrize("after_freeze", [False, True])
def test_no_reply_to_a_counter_claim_blocks_the_verdict(court, claimant, thief, monkeypatch, spoil, after_freeze):
    marked(ROW, name="thiefs", rows=0, home=thief)
    replies = {}
    with serve(marked(ROW, rows=0), shape=(-1, *ROW), before=lambda request: replies.get(request.method)) as server:
        case, invitation = invitation_to(court, server)
        dispute.answer(invitation, counter_claim="thiefs", home=thief)
        if after_freeze:
            assert arbiter.hear(case, home=court.arbiter).to_move == "respondent"
        spoil(replies, monkeypatch)
        verdict = decided(court, case, respondent=thief)
    assert verdict.ground == "counter-claim not shown" and modeldeed.audit_case("verdict.case").follows


@pytest.mark.parametrize("spoil", [two_inputs, unforeseen_error])
def test_before_service_such_a_reply_costs_the_claimant_nothing(court, claimant, monkeypatch, spoil):
    replies = {}
    with serve(marked(ROW, rows=0), shape=(-1, *ROW), before=lambda request: replies.get(request.method)) as server:
        case = frozen(court, server.url, hearing={"suspect": server.url})
        dispute.reveal(case)
        with monkeypatch.context() as patch, pytest.raises(Refused, match="no probe was sent"):
            spoil(replies, patch)
            arbiter.hear(case, home=court.arbiter)
        replies.clear()
        verdict = decided(court, case)
    assert verdict.outcome == "upheld" and verdict.matched == verdict.opened
