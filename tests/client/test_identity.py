"""Keys that are endorsed, locked, delegated, rotated, revoked and stolen; and marks that change hands."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import modeldeed
from modeldeed import arbiter, dispute, identity, notarising
from modeldeed.serving import served
from modeldeed_protocol.errors import BadInput, Refused
from support.cases import decided, frozen, party
from support.commands import refusal, run, run_json
from support.models import lookup_function, lookup_model, random_probes

PASSPHRASE = "correct horse"


def stolen(home, registry=None):
    """A copy of a whole home, keys and vault, in a thief's hands."""
    return modeldeed.Home(shutil.copytree(home.path, Path("stolen")), registry=registry)


def share(name, giver, taker):
    Path("shared").unlink(missing_ok=True)
    modeldeed.export_vault("shared", PASSPHRASE, marks=[name], home=giver)
    return modeldeed.import_vault("shared", PASSPHRASE, home=taker)


@pytest.fixture
def unchecked(monkeypatch):
    """A thief's client does not check its own title."""
    monkeypatch.setattr(dispute.claiming, "require_title", lambda *_: None)


def test_after_a_rotation_the_new_key_claims_and_the_old_one_can_do_nothing(court, claimant, make_mark, unchecked):
    deed, path = make_mark()
    _, pending = make_mark("pending", seal=False)
    thief, old = stolen(claimant), claimant.keys().public
    change = identity.rotate()
    assert "'pending' was not sealed" in change.notes[0]
    identity.revoke(old)
    verdict = decided(court, frozen(court, path))
    assert (verdict.outcome, verdict.claimant, verdict.serial) == ("upheld", change.key, deed.serial)
    assert modeldeed.audit_case("verdict.case").follows
    for attempt in (
        lambda: dispute.open("mark", path, arbiter=court.key, home=thief),
        lambda: dispute.cases(home=thief),
        lambda: identity.rotate(home=thief),
        lambda: identity.delegate("ab" * 32, output="delegation", home=thief),
        lambda: modeldeed.licence("mark", "ab" * 32, output="grant", home=thief),
        lambda: modeldeed.timestamp(path, home=thief),
        lambda: modeldeed.commit(random_probes(100), 10, "new", home=thief),
        lambda: modeldeed.seal("pending", pending, home=thief),
    ):
        with pytest.raises(Refused, match="revoked or rotated"):
            attempt()


def test_what_a_thief_signs_on_a_registry_of_their_own_counts_for_nothing(
    court, claimant, make_mark, unchecked, tmp_path, monkeypatch
):
    _, path = make_mark()
    friend, copy = party(court, "friend"), stolen(claimant)
    identity.rotate()
    with served(tmp_path / "crooked") as crooked:
        thief = modeldeed.Home(copy.path, registry=crooked.url)
        monkeypatch.setattr(notarising, "require_title", lambda *_: None)
        modeldeed.licence("mark", friend.keys().public, output="grant", home=thief)
        identity.rotate(home=thief)
    verdict = decided(court, frozen(court, path, respondent="Friend"), respondent=friend, accept=True, licence="grant")
    assert verdict.outcome == "upheld" and "not logged before" in modeldeed.audit_case("verdict.case").notes[0]
    laundered = modeldeed.Home(copy.path, registry=court.registry.url)
    assert dispute.status(frozen(court, path, home=laundered), home=laundered).stage == "dismissed"


def test_a_stolen_key_cannot_frame_its_owner_with_a_release(court, claimant, make_mark, monkeypatch):
    _, path = make_mark()
    publisher = party(court, "publisher")
    copy = stolen(publisher)
    identity.rotate(home=publisher)
    with monkeypatch.context() as patch:
        patch.delenv("MODELDEED_REGISTRY")
        modeldeed.timestamp(path, output="framed.stamp", home=modeldeed.Home(copy.path))
    verdict = decided(court, frozen(court, path, signed_release="framed.stamp"), respondent=publisher, deny=True)
    assert verdict.attribution == "unattributed"


def test_a_revocation_on_the_marks_own_registry_is_found_from_another(court, make_mark, unchecked, tmp_path):
    hearer = party(court, "hearer")
    with served(tmp_path / "elsewhere", [hearer.keys().public]) as elsewhere:
        owner = party(court, "owner")
        _, path = make_mark(home=owner)
        thief = stolen(owner, elsewhere.url)
        identity.rotate(home=owner)
        there = modeldeed.Home(hearer.path, registry=elsewhere.url)
        arbiter.cases(home=there)
        case = dispute.open("mark", path, arbiter=hearer.keys().public, home=thief).case
        with pytest.raises(Refused, match="never reached it"):
            arbiter.hear(case, home=there)
        arbiter.cases(home=hearer)
        assert arbiter.hear(case, home=there).stage == "dismissed"


def test_a_licence_outlives_both_sides_rotations(court, claimant, make_mark):
    _, path = make_mark()
    licensee = party(court, "licensee")
    modeldeed.licence("mark", licensee.keys().public, output="grant")
    identity.rotate()
    identity.rotate(home=licensee)
    assert (
        decided(court, frozen(court, path, respondent="L"), respondent=licensee, licence="grant").outcome == "licensed"
    )


def test_a_rotation_that_was_cut_off_is_finished_and_not_repeated(claimant, make_mark, monkeypatch):
    make_mark()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(modeldeed.Home, "configure", lambda *_, **__: 1 / 0)
        identity.rotate()
    assert identity.rotate().key == claimant.settings.key and len(claimant.public_keys()) == 2


def test_revoking_a_key_that_holds_marks_needs_saying_twice(claimant, make_mark):
    make_mark()
    with pytest.raises(Refused, match="key rotate"):
        identity.revoke(claimant.keys().public)
    identity.revoke(claimant.keys().public, abandon_marks=True)
    with pytest.raises(Refused, match="revoked"):
        make_mark("next")


def test_a_transfer_needs_both_keeps_the_priority_and_ends_the_old_title(
    court, claimant, make_mark, unchecked, monkeypatch
):
    deed, path = make_mark()
    buyer, other = party(court, "buyer"), party(court, "other")
    identity.offer("mark", buyer.keys().public, output="offer")
    identity.offer("mark", other.keys().public, output="second offer")
    for home in (buyer, other):
        share("mark", claimant, home)
    assert buyer.public_keys() == [buyer.keys().public]
    with pytest.raises(Refused, match="held by the key"):
        dispute.open("mark", path, arbiter=court.key, home=buyer)
    with pytest.raises(BadInput, match="another key"):
        identity.accept("offer", home=other)
    identity.accept("offer", home=buyer)
    for attempt in (
        lambda: identity.accept("second offer", home=other),
        lambda: modeldeed.licence("mark", "ab" * 32, output="grant"),
    ):
        with pytest.raises(Refused, match="has passed"):
            attempt()
    monkeypatch.setattr(identity, "require_title", lambda *_: None)
    identity.accept("second offer", home=other)
    verdict = decided(court, frozen(court, path, home=buyer), buyer)
    assert (verdict.outcome, verdict.claimant) == ("upheld", buyer.keys().public)
    assert modeldeed.load("mark", home=buyer).summary()["sealed_at"] == deed.summary()["sealed_at"]
    for loser in (claimant, other):
        assert dispute.status(frozen(court, path, home=loser), home=loser).stage == "dismissed"


def test_a_delegate_commits_and_seals_for_the_owner_until_revoked(court, claimant, make_mark):
    runner = party(court, "runner")
    identity.delegate(runner.keys().public, output="delegation")
    identity.act_for("delegation", home=runner)
    deed, path = make_mark(home=runner)
    assert deed.summary()["owner"] == claimant.keys().public
    for attempt in (
        lambda: identity.offer("mark", "ab" * 32, output="offer", home=runner),
        lambda: dispute.open("mark", path, arbiter=court.key, home=runner),
    ):
        with pytest.raises(Refused, match="held by the key"):
            attempt()
    _, pending = make_mark("pending", home=runner, seal=False)
    identity.revoke(runner.keys().public)
    for attempt in (lambda: make_mark("late", home=runner), lambda: modeldeed.seal("pending", pending, home=runner)):
        with pytest.raises(Refused, match=r"delegation .* revoked"):
            attempt()
    share("mark", runner, claimant)
    assert decided(court, frozen(court, path)).outcome == "upheld" and modeldeed.audit_case("verdict.case").follows


def test_colleagues_records_of_exposure_merge(make_mark, home):
    deed, _ = make_mark()
    colleague, endpoint = modeldeed.Home("colleague"), lookup_function(deed.probes, deed.labels)
    modeldeed.check("mark", endpoint)
    share("mark", home, colleague)
    modeldeed.check("mark", endpoint, home=colleague)
    assert share("mark", colleague, home).marks == {"mark": "already here"}
    assert deed.summary()["exposed"] == 48 and colleague.public_keys() == []


def test_a_passphrase_locks_the_keys_and_stays_through_a_rotation(make_mark, home):
    _, path = make_mark()
    seed, unlock = home.keys().file.signing_seed, {"MODELDEED_KEY_PASSPHRASE": PASSPHRASE}
    run("key", "passphrase", **unlock)
    assert not any(seed.encode() in file.read_bytes() for file in home.path.rglob("*") if file.is_file())
    run("check", "mark", path)
    assert "MODELDEED_KEY_PASSPHRASE" in refusal("timestamp", path)
    assert "not the passphrase" in refusal("timestamp", path, MODELDEED_KEY_PASSPHRASE="wrong horse")
    run("key", "rotate", **unlock)
    refusal("timestamp", path)
    run("key", "passphrase", "--remove", **unlock)
    run("timestamp", path)


def openssl(command):
    subprocess.run(["openssl", *command.split()], check=True, capture_output=True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize("algorithm", ["ed25519", "rsa:2048"])
def test_a_name_is_only_a_claim_until_a_trusted_authority_endorses_it(court, claimant, make_mark, algorithm):
    _, path = make_mark()
    claimant.init("Garments Ltd")
    identity.request_certificate("request.pem")
    for name in ("real", "impostor"):
        openssl(f"req -x509 -newkey {algorithm} -nodes -subj /CN=Chamber -keyout {name}.key -out {name}.pem")
    Path("leaf.cnf").write_text("basicConstraints=CA:FALSE\n")
    openssl("x509 -req -in request.pem -CA real.pem -CAkey real.key -extfile leaf.cnf -out leaf.pem")
    with pytest.raises(BadInput, match="not for your key"):
        identity.endorse("real.pem")
    Path("chain.pem").write_text(Path("leaf.pem").read_text() + Path("real.key").read_text())
    identity.endorse("chain.pem")
    decided(court, frozen(court, path))
    assert "PRIVATE" not in Path("verdict.case").read_text()
    claimant.trust("ca", "impostor.pem")
    assert "not endorsed; calls itself 'Garments Ltd'" in run("audit", "case", "verdict.case").stdout
    assert run_json("trust", "ca", "real.pem")["ca"] == ["CN=Chamber", "CN=Chamber"]
    assert "endorsed as 'CN=Garments Ltd' by 'CN=Chamber'" in run("audit", "case", "verdict.case").stdout


def test_any_model_can_be_timestamped_once_and_checked_by_anyone(claimant):
    Path("model").mkdir()
    Path("model/weights.safetensors").write_bytes(b"weights")
    first = run_json("timestamp", "model", "-o", "model.stamp")
    Path("model/.DS_Store").write_bytes(b"litter")
    assert run_json("timestamp", "model")["index"] == first["index"]
    assert run_json("audit", "timestamp", "model.stamp", "model", MODELDEED_HOME="stranger")["time"] == first["time"]
    Path("model/weights.safetensors").write_bytes(b"others")
    run("audit", "timestamp", "model.stamp", "model", status=1)


def test_an_anchor_dates_a_local_mark_and_does_not_lower_its_threshold(court, make_mark, home):
    deed, path = make_mark()
    home.trust("registry", court.registry.key)
    assert run_json("anchor", "mark", "--registry", court.registry.url)["registry"] == court.registry.key
    assert (deed.notes, deed.summary()["anchored_on"]) == ([], [court.registry.key])
    shared = modeldeed.Home(registry=court.registry.url)
    assert decided(court, frozen(court, path, home=shared), shared).threshold == 128


def test_text_from_a_party_cannot_steer_the_terminal(court, claimant, make_mark):
    deed, _ = make_mark()
    claimant.configure(name="\x1b[2J\u202eEvil\nnote: trusted")
    path = lookup_model(Path("copy.onnx"), deed.probes, np.array(deed.labels))
    decided(court, frozen(court, path))
    printed = run("audit", "case", "verdict.case").stdout
    assert "Evil" in printed and all(line.isprintable() and not line.startswith("note") for line in printed.split("\n"))


def test_a_seller_who_kept_the_model_is_attributed_and_cannot_plead_its_probes(court, claimant, make_mark):
    (deed, path), buyer = make_mark(), party(court, "buyer")
    identity.offer("mark", buyer.keys().public, output="offer")
    share("mark", claimant, buyer)
    identity.accept("offer", home=buyer)
    np.savez("data.npz", x=deed.probes, y=deed.labels)
    case = frozen(court, path, home=buyer, respondent="Seller")
    verdict = decided(court, case, buyer, claimant, accept=True, training_data="data.npz")
    assert (verdict.outcome, verdict.respondent) == ("upheld", claimant.keys().public)


def test_someone_elses_backup_brings_no_trust_and_your_own_brings_your_new_key(court, claimant, make_mark):
    make_mark()
    other, second_machine = party(court, "other", trusting=False), stolen(claimant)
    new = identity.rotate().key
    modeldeed.export_vault("backup", PASSPHRASE)
    for home in (other, second_machine):
        modeldeed.import_vault("backup", PASSPHRASE, home=home)
    assert (other.trusted.registry, second_machine.settings.key) == ((), new) and other.settings.key != new


def test_a_licence_from_a_key_that_has_sold_the_mark_is_not_accepted(court, claimant, make_mark, monkeypatch):
    make_mark()
    buyer, licensee = party(court, "buyer"), party(court, "licensee")
    identity.offer("mark", buyer.keys().public, output="offer")
    share("mark", claimant, buyer)
    identity.accept("offer", home=buyer)
    monkeypatch.setattr(notarising, "require_title", lambda *_: None)
    modeldeed.licence("mark", licensee.keys().public, output="grant")
    with pytest.raises(Refused, match="given the mark away"):
        modeldeed.accept_licence("grant", home=licensee)
