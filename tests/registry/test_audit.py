"""Auditing a log: an honest one, and ones that sign properly and lie."""

import shutil
from contextlib import closing

import httpx
import pytest
from msgspec.structs import replace

import modeldeed
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.errors import BadInput, Damaged
from modeldeed_protocol.notices import Revocation
from modeldeed_protocol.receipts import DrawEntry, PublicEntry, StepEntry
from modeldeed_protocol.signing import public_key, sign
from modeldeed_protocol.steps import Contest
from modeldeed_registry.app import create_app
from modeldeed_registry.log import Log
from modeldeed_registry.store import open_store
from support import messages
from support.commands import run, run_json
from support.hosting import listening
from support.logs import checkpoint, drawn, grow, submit
from support.messages import OWNER, STRANGER

LATER, DRAW = 2**40, "00" * 32


class Front:
    """One address, which records what is asked, and can put any log or any lie behind it."""

    def __init__(self, log):
        self.log, self.paths, self.alter = log, [], lambda path, content: content

    def __call__(self, environ, start_response):
        self.paths.append(path := environ["PATH_INFO"])
        response = create_app(self.log).test_client().get(path)
        start_response(response.status, [])
        return [self.alter(path, response.data)]


@pytest.fixture
def front(folder):
    with closing(Log(folder)) as log, listening(front := Front(log)) as front.url:
        yield front


def test_the_whole_log_and_then_only_what_is_new(front):
    seen = []
    for count in (0, 300, 0, 1, 300):
        grow(front.log, count)
        front.paths.clear()
        audit = modeldeed.audit_log(front.url)
        assert audit.holds and audit.verified == count
        seen.append([path.removeprefix("/tile/entries/") for path in front.paths if "entries" in path])
    assert seen == [[], ["000", "001.p/44"], [], ["001.p/45"], ["001", "002.p/89"]]
    assert run_json("audit", "log", front.url, "--afresh")["verified"] == 601


def test_a_log_with_every_kind_of_entry_holds(court, claimant, make_mark):
    _, path = make_mark()
    modeldeed.timestamp(path)
    case = modeldeed.dispute.open("mark", path, arbiter=court.key).case
    modeldeed.arbiter.hear(case, suspect=path, home=court.arbiter)
    modeldeed.dispute.reveal(case)
    modeldeed.arbiter.decide(case, home=court.arbiter)
    modeldeed.identity.rotate()
    assert modeldeed.audit_log(court.registry.url).holds


BREACHES = {
    "repeats entry 0": lambda log, mark, signed: DrawEntry(LATER, signed, DRAW),
    "is taken": lambda log, mark, signed: DrawEntry(LATER, messages.statement(log.key, mark.statement.mark), DRAW),
    "another registry": lambda log, mark, signed: DrawEntry(LATER, messages.statement("elsewhere"), DRAW),
    "does not verify": lambda log, mark, signed: DrawEntry(LATER, replace(signed, signature="00" * 64), DRAW),
    "without a draw": lambda log, mark, signed: PublicEntry(LATER, messages.statement(log.key)),
    "already sealed": lambda log, mark, signed: PublicEntry(LATER, messages.seal(mark)),
    "neither by the mark's owner": lambda log, mark, signed: PublicEntry(LATER, messages.seal(mark, STRANGER)),
    "revoked": lambda log, mark, signed: DrawEntry(
        LATER, messages.statement(log.key, key=STRANGER, owner=STRANGER), DRAW
    ),
    "out of order": lambda log, mark, signed: PublicEntry(
        LATER, sign(Contest(case="00" * 16, salt=DRAW, previous=DRAW, arbiter=DRAW), OWNER)
    ),
    "time is before": lambda log, mark, signed: StepEntry(1, "00" * 16, DRAW),
    "malformed": lambda log, mark, signed: {"type": "something else"},
}


@pytest.mark.parametrize("breach", BREACHES)
@pytest.mark.parametrize("audited_before", [False, True])
def test_an_entry_that_breaks_a_rule_is_named_every_time(front, breach, audited_before):
    log, signed = front.log, messages.statement(front.log.key, key=OWNER)
    mark = drawn(log, signed)
    submit(log, messages.seal(mark))
    submit(log, sign(Revocation(public_key(STRANGER)), STRANGER))
    assert not audited_before or modeldeed.audit_log(front.url).holds
    log.extend(lambda ledger: ledger.append(encode(BREACHES[breach](log, mark, signed)), ()))
    for _ in range(2):
        audit = modeldeed.audit_log(front.url)
        assert not audit.holds and audit.reason.startswith("entry 3 ") and breach in audit.reason


def test_one_false_signature_among_hundreds_is_found(front):
    grow(front.log, 400)
    forged = replace(messages.statement(front.log.key), signature="00" * 64)
    front.log.extend(lambda ledger: ledger.append(encode(DrawEntry(ledger.time, forged, DRAW)), ()))
    grow(front.log, 900)
    assert modeldeed.audit_log(front.url).reason.startswith("entry 400 should not be in the log: the signature")


@pytest.mark.parametrize(
    "path", ["/tile/0/000", "/tile/0/001.p/4", "/tile/1/000.p/1", "/tile/entries/000", "/tile/entries/001.p/4"]
)
@pytest.mark.parametrize("spoil", [lambda true: true[:-1], lambda true: true[:9] + bytes([true[9] ^ 1]) + true[10:]])
def test_a_wrong_tile_or_bundle_fails_the_audit_and_spoils_no_later_one(front, path, spoil):
    grow(front.log, 260)
    front.alter = lambda asked, content: spoil(content) if asked == path else content
    assert not modeldeed.audit_log(front.url).holds
    front.alter = lambda asked, content: content
    assert modeldeed.audit_log(front.url).verified == 260


@pytest.mark.parametrize("grown", [2, 300])
def test_a_checkpoint_from_someone_else_exposes_a_fork_to_anyone(front, folder, tmp_path, grown):
    grow(front.log, 3)
    (tmp_path / "earlier").write_text(checkpoint(front.log))
    front.log.close()
    with closing(Log(shutil.copytree(folder, tmp_path / "twin"))) as twin, closing(Log(folder)) as front.log:
        grow(twin, 2)
        grow(front.log, grown)
        (tmp_path / "theirs").write_text(checkpoint(twin))
        run("audit", "log", front.url, "--against", "earlier")
        proof = run_json("audit", "log", front.url, "--against", "theirs", status=1)["proof"]
    shown = run_json("audit", "fork", proof, MODELDEED_HOME=tmp_path / "anyone")
    assert shown["registry"] == str(twin.key) and f"5 entries, and one of {3 + grown}" in shown["reason"]


def test_what_the_log_did_not_sign_is_not_held_against_it(front, tmp_path):
    (tmp_path / "theirs").write_text(checkpoint(Log(tmp_path / "other")))
    with pytest.raises(BadInput, match="no checkpoint of this log"):
        modeldeed.audit_log(front.url, against=["theirs"])


def test_the_auditors_own_damage_is_not_held_against_the_log(front, home):
    grow(front.log, 3)
    modeldeed.audit_log(front.url)
    with closing(open_store(next(home.path.glob("audits/*")))) as store, store.writing() as tables:
        tables.session.run("UPDATE tiles SET hashes = zeroblob(96)")
    with pytest.raises(Damaged, match="--afresh"):
        modeldeed.audit_log(front.url)


def test_tiles_are_served_as_c2sp_says(log):
    grow(log, 257)
    with listening(create_app(log)) as url, httpx.Client(base_url=url) as client:
        for path, length in (
            ("0/000", 8192),
            ("0/000.p/7", 224),
            ("0/001.p/1", 32),
            ("1/000.p/1", 32),
            ("entries/000", 0),
        ):
            response = client.get(f"/tile/{path}")
            assert (
                response.headers["content-type"] == "application/octet-stream"
                and "immutable" in response.headers["cache-control"]
            )
            assert len(response.content) == length or not length
        for path in (
            "0/001",
            "0/001.p/2",
            "1/000",
            "2/000.p/1",
            "64/000",
            "00/000",
            "0/0",
            "entries/001",
            "entries/x000/000",
        ):
            response = client.get(f"/tile/{path}")
            assert (response.status_code, response.headers["cache-control"]) == (404, "no-store"), path
