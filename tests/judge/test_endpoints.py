"""A case about a served model, which the arbiter asks with their own requests."""

import json
from pathlib import Path

import numpy as np
import pytest

import modeldeed
from modeldeed import arbiter, dispute
from modeldeed_marks.endpoints import Unavailable
from modeldeed_protocol.errors import BadInput, Refused
from support.cases import decided, frozen, party
from support.commands import run_json
from support.endpoints import Reply, description_of, serve
from support.pictures import marked

ROW = (20,)
TOKEN = "s3cret-t0ken"


def probes_seen(server):
    probes = {probe.tobytes() for probe in modeldeed.load("mark").probes}
    return [row.tobytes() for row in server.inputs if row.tobytes() in probes]


def test_the_arbiter_asks_each_probe_once_alone_among_decoys_and_attributes_the_endpoint(court, claimant, monkeypatch):
    def login(request):
        return None if request.headers.get("Authorization") == f"Bearer {TOKEN}" else Reply(401, {"error": "who?"})

    thief, as_arbiter = party(court, "thief"), {"MODELDEED_HOME": court.arbiter.path}
    with serve(marked(ROW, rows=0), shape=(-1, *ROW), before=login) as server:
        claim = "--arbiter", court.key, "--respondent", "Thief Ltd"
        case = run_json("dispute", "open", "mark", f"{server.url}?key={TOKEN}", *claim)["case"]
        assert not server.requests
        with pytest.raises(BadInput, match="if you are content to query it"):
            arbiter.hear(case, home=court.arbiter)
        assert not server.requests, "an address in a claim is never visited unasked"
        monkeypatch.setenv("MODELDEED_ENDPOINT_TOKEN", "for-another-case")
        with pytest.raises(Unavailable, match=r"refused access.*describe it in a file"):
            arbiter.hear(case, release=server.url, home=court.arbiter)
        assert {request.headers.get("Authorization") for request in server.requests} == {None}
        monkeypatch.setenv("MODELDEED_ENDPOINT_THIEF", TOKEN)
        headers = {"Authorization": "Bearer ${MODELDEED_ENDPOINT_THIEF}"}
        Path("api.json").write_text(json.dumps({"url": server.url, "headers": headers}))
        run_json("arbiter", "hear", case, "--release", server.url, "--suspect", "api.json", **as_arbiter)
        dispute.reveal(case)
        invitation = arbiter.hear(case, home=court.arbiter).file
        assert server.url in dispute.status(invitation, home=thief).notes[1]
    verdict = decided(court, case, respondent=thief, deny=True)
    assert (verdict.outcome, verdict.attribution, verdict.respondent) == ("upheld", "fetched", server.url)
    seen = probes_seen(server)
    assert len(seen) == len(set(seen)) == verdict.opened == modeldeed.load("mark").summary()["exposed"]
    assert {len(batch) for batch in server.batches} == {1} and len(server.inputs) >= 2 * len(seen)
    audit = modeldeed.audit_case("verdict.case", page="page.html", public_page="public.html")
    assert audit.follows and "the suspect's responses" in audit.notes[-2] and "--suspect" not in audit.reason
    assert "The model that answered the arbiter" in Path("page.html").read_text()
    files = [Path("verdict.case"), *Path().glob("*.html"), *(court.folder / "registry").rglob("*")]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files if path.is_file())
    with pytest.raises(BadInput, match="is an endpoint"):
        modeldeed.audit_case("verdict.case", suspect="mark.onnx")


def test_a_described_endpoint_that_wants_other_inputs_is_unattributed_without_a_release(court, claimant):
    original = marked(rows=0)
    with serve(lambda inputs: original(inputs.transpose(0, 3, 1, 2) / 255), "json", shape=(-1, 6, 6, 3)) as server:
        Path("api.json").write_text(json.dumps(description_of(server) | {"headers": {"X-Key": TOKEN}}))
        verdict = decided(court, frozen(court, server.url, hearing={"suspect": "api.json"}))
    assert (verdict.outcome, verdict.attribution) == ("upheld", "unattributed")
    audit = modeldeed.audit_case("verdict.case", public_page="public.html")
    assert "channels moved last" in audit.notes[0] and server.url not in Path("public.html").read_text()
    assert TOKEN not in Path("verdict.case").read_text()


def test_another_address_than_the_claims_is_refused(court, claimant):
    with serve(original := marked(ROW, rows=0)) as named, serve(original) as other:
        case = dispute.open("mark", named.url, arbiter=court.key, respondent="Thief Ltd").case
        for given in ({"suspect": other.url}, {"suspect": named.url, "release": other.url}):
            with pytest.raises(BadInput, match="the claim is about"):
                arbiter.hear(case, home=court.arbiter, **given)
        assert not other.requests


def test_an_innocent_endpoint_sees_a_small_part_of_the_mark(court, claimant):
    with serve(marked(ROW, rows=0).without_mark()) as server:
        assert decided(court, frozen(court, server.url, hearing={"suspect": server.url})).outcome == "not shown"
    assert len(probes_seen(server)) == modeldeed.load("mark").summary()["exposed"] == 46


def test_a_probe_that_fails_is_retried_and_is_then_a_miss_for_good(court, claimant):
    original, failures = marked(ROW, rows=0), []
    first = modeldeed.load("mark").probes[0]

    def moody(inputs):
        if np.array_equal(inputs[0], first) and len(failures) < 3:
            failures.append(1)
            raise ValueError("not now")
        return original(inputs)

    with serve(moody, shape=(-1, *ROW)) as server:
        verdict = decided(court, frozen(court, server.url, hearing={"suspect": server.url}))
    assert (verdict.outcome, verdict.opened - verdict.matched, len(failures)) == ("upheld", 1, 3)
    assert "1 probes made the model fail" in modeldeed.audit_case("verdict.case").notes[0]


def test_an_endpoint_that_is_shut_to_the_arbiter_costs_no_probe(court, claimant):
    is_open = [True]
    with serve(marked(ROW, rows=0), before=lambda _: None if is_open else Reply(401, {"error": "expired"})) as server:
        case = frozen(court, server.url, hearing={"suspect": server.url})
        dispute.reveal(case)
        is_open.clear()
        with pytest.raises(Refused, match="no probe was sent"):
            arbiter.hear(case, home=court.arbiter)
        is_open.append(True)
        verdict = decided(court, case)
    assert verdict.outcome == "upheld" and verdict.matched == verdict.opened


def test_the_calibration_set_goes_to_an_endpoint_only_by_the_owners_consent(court, claimant):
    original = marked(ROW)
    real = {row.tobytes() for row in np.load(modeldeed.load("mark")._mark.folder / "calibration.npz")["inputs"]}
    with serve(lambda inputs: np.roll(original(inputs), 1, 1)) as server:
        hearing = {"suspect": server.url}
        assert decided(court, frozen(court, server.url, hearing=hearing)).outcome == "not shown"
        assert not real & {row.tobytes() for row in server.inputs}
        case = dispute.open("mark", server.url, arbiter=court.key, calibrate=True).case
        with pytest.raises(dispute.ConsentNeeded, match=f"100 of your real inputs.*{server.url} in .* queries"):
            dispute.exhibit(case)
        arbiter.hear(case, exhibits=[dispute.exhibit(case, share=True).file], home=court.arbiter, **hearing)
        assert decided(court, case).outcome == "upheld"


def test_the_respondent_is_told_which_model_at_their_address_was_asked(court, claimant, monkeypatch):
    thief, secrets = party(court, "thief"), [f"s3cret-{number}" for number in range(6)]
    monkeypatch.setenv("MODELDEED_ENDPOINT_USER", secrets[0])
    with serve(marked(ROW, rows=0), "json") as server:
        description = description_of(server) | {"url": f"{server.url}?v={secrets[1]}&{secrets[2]}"}
        description["headers"] = {"X-Key": secrets[3]}
        description["request"] |= {"model": "ft:<b>customer", "user": "${MODELDEED_ENDPOINT_USER}", "echo": secrets[3]}
        description["request"]["data"] |= {"api_key": secrets[4], "auth": {"word": secrets[5]}}
        Path("api.json").write_text(json.dumps(description))
        case = frozen(court, server.url, respondent="Host Ltd", hearing={"release": server.url, "suspect": "api.json"})
        dispute.reveal(case)
        summons = " ".join(dispute.status(arbiter.hear(case, home=court.arbiter).file, home=thief).notes)
    decided(court, case, respondent=thief, deny=True)
    audit = modeldeed.audit_case("verdict.case", page="page.html", public_page="public.html")
    assert audit.follows and audit.description in summons
    assert json.loads(audit.description) == {
        "answer": "results[*].value",
        "request": {
            "data": {"rows": "{{inputs}}", "api_key": "[hidden]", "auth": "[hidden]"},
            "model": "ft:<b>customer",
            "user": "${MODELDEED_ENDPOINT_USER}",
            "echo": "[hidden]",
        },
        "headers": ["x-key"],
        "query": ["v", "[hidden]"],
    }
    page, public, record = (Path(name).read_text() for name in ("page.html", "public.html", "verdict.case"))
    assert "ft:&lt;b&gt;customer" in page and "customer" not in public and "s3cret" not in page + record + summons
