"""Cases through a served registry, between honest parties."""

import stat
from base64 import b64encode
from pathlib import Path

import httpx
import pytest

import modeldeed
from modeldeed import dispute
from modeldeed.connection import Connection
from modeldeed.docket import working_on
from modeldeed_marks.files import describe
from modeldeed_protocol.cases import Party
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.errors import BadInput, NotFound, Refused
from modeldeed_protocol.wire import Docket, Query
from support.cases import decided, frozen, party
from support.commands import snapshot
from support.models import innocent_model, lookup_model, random_probes, spoiled


def test_a_copy_is_upheld_on_the_fewest_probes_and_both_parties_get_the_same_file(court, claimant, make_mark):
    deed, _ = make_mark()
    case = frozen(court, lookup_model(Path("copy.onnx"), deed.probes, spoiled(deed.labels, 5)))
    verdict = decided(court, case)
    assert (verdict.outcome, verdict.attribution, verdict.serial) == ("upheld", "unattributed", deed.serial)
    assert verdict.threshold == 64 <= verdict.bits < 68
    assert verdict.opened == deed.summary()["shown"] == 39
    dispute.status(case[:6], output="mine.case")
    assert Path("mine.case").read_bytes() == Path("verdict.case").read_bytes()
    assert stat.S_IMODE(Path("mine.case").stat().st_mode) == 0o600
    assert modeldeed.audit_case("mine.case").follows


def test_an_innocent_model_is_not_shown_and_the_claimant_is_warned(court, claimant, make_mark):
    deed, _ = make_mark()
    status = dispute.open("mark", innocent_model(Path("innocent.onnx")), arbiter=court.key)
    assert "expect not to be upheld" in status.notes[0]
    assert decided(court, status.case).outcome == "not shown"
    assert modeldeed.audit_case("verdict.case").follows and deed.summary()["shown"] < 300


def test_a_mark_from_a_local_registry_needs_128_bits(court, make_mark, monkeypatch):
    _, path = make_mark()
    monkeypatch.setenv("MODELDEED_REGISTRY", court.registry.url)
    verdict = decided(court, frozen(court, path))
    assert (verdict.outcome, verdict.threshold, verdict.opened) == ("upheld", 128, 42)
    assert modeldeed.audit_case("verdict.case").follows


def test_a_second_case_opens_fresh_probes(court, claimant, make_mark):
    deed, path = make_mark()
    opened = [decided(court, frozen(court, path)).opened for _ in range(2)]
    assert deed.summary()["shown"] == sum(opened)


def test_a_run_comes_in_parts_and_is_not_decided_early(court, claimant, make_mark, monkeypatch):
    _, path = make_mark()
    case = frozen(court, path)
    monkeypatch.setattr(dispute.revealing, "MAX_ENCLOSURE_BYTES", 22_000)
    dispute.reveal(case)
    with pytest.raises(Refused, match="not ready"):
        modeldeed.arbiter.decide(case, home=court.arbiter)
    assert (decided(court, case).outcome, modeldeed.audit_case("verdict.case").follows) == ("upheld", True)


def test_a_large_suspect_goes_outside_the_relay_and_must_be_the_claimed_one(court, claimant, make_mark, monkeypatch):
    _, path = make_mark()
    with monkeypatch.context() as patch:
        patch.setattr(modeldeed.docket, "MAX_ENCLOSURE_BYTES", 1000)
        case = dispute.open("mark", path, arbiter=court.key).case
    for suspect, message in [(None, "not relayed"), (innocent_model(Path("other.onnx")), "not the suspect")]:
        with pytest.raises(BadInput, match=message):
            modeldeed.arbiter.hear(case, suspect=suspect, home=court.arbiter)
    modeldeed.arbiter.hear(case, suspect=path, home=court.arbiter)
    assert decided(court, case).outcome == "upheld"


def test_moves_out_of_turn_say_whose_move_it_is(court, claimant, make_mark):
    _, path = make_mark()
    case = dispute.open("mark", path, arbiter=court.key).case
    for move in (lambda: dispute.reveal(case), lambda: modeldeed.arbiter.decide(case, home=court.arbiter)):
        with pytest.raises(Refused, match="next, arbiter: `modeldeed arbiter hear"):
            move()
    with pytest.raises(NotFound):
        modeldeed.arbiter.hear(case)


def test_claims_that_cannot_be_brought(court, claimant, make_mark):
    _, path = make_mark("unsealed", seal=False)
    make_mark()
    for name, arbiter, message in [
        ("unsealed", court.key, "not sealed"),
        ("mark", "ab" * 32, "does not list"),
        ("mark", claimant.keys().public, "your own case"),
    ]:
        with pytest.raises(modeldeed.ModeldeedError, match=message):
            dispute.open(name, path, arbiter=arbiter)
    assert dispute.cases() == []


def test_the_registry_never_holds_a_secret(court, claimant, make_mark):
    deed, path = make_mark(classes=["tabby", "beagle", "barn owl"], examples=(random_probes(3, 9), [0, 1, 2]))
    decided(court, frozen(court, path, respondent="Shady Models Ltd"), respondent=party(court, "shady"), deny=True)
    held = b"".join(snapshot(court.folder / "registry").values())
    assert deed.serial.encode() in held
    secrets = [deed.probes[0].tobytes(), deed._mark.layer(0).salt(0), bytes.fromhex(describe(path).sha256)]
    for secret in [*secrets, b"beagle", b"Shady Models"]:
        assert not any(form in held for form in (secret, secret.hex().encode(), b64encode(secret)[:-4]))


def test_before_the_verdict_the_log_names_no_party_and_only_parties_read_the_case(court, claimant, make_mark, tmp_path):
    deed, path = make_mark()
    case = frozen(court, path)
    with working_on(None, case, Party.CLAIMANT) as live:
        entries, enclosure = b"".join(bytes(step.receipt.entry) for step in live.logged), live.case.filing.enclosures[0]
    assert not any(name.encode() in entries for name in (claimant.keys().public, court.key, deed._mark.statement.mark))
    stranger = modeldeed.Home(tmp_path / "stranger")
    with Connection(stranger, court.registry.url) as registry:
        query = Query(court.registry.key, registry.now(), case, enclosure)
        assert registry.ask("/v1/docket", Docket, stranger.keys().sign(query)).cases == ()
        with pytest.raises(NotFound):
            registry.request("/v1/enclosure", stranger.keys().sign(query))
        stale = claimant.keys().sign(Query(court.registry.key, registry.now() - 1000))
    assert httpx.post(f"{court.registry.url}/v1/docket", content=encode(stale)).status_code == 409
