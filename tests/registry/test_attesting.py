"""A registry with witnesses and a timestamp authority, and the clients who demand them."""

import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from werkzeug.exceptions import ServiceUnavailable

import modeldeed
from modeldeed import connection
from modeldeed.connection import Connection, RegistryMisbehaved
from modeldeed.serving import running, served
from modeldeed.transport import RegistryUnavailable
from modeldeed_protocol.errors import BadInput, Invalid
from modeldeed_protocol.notes import Note
from modeldeed_protocol.proofs import EntryProof
from modeldeed_protocol.witnessing import CosignRequest
from modeldeed_registry import attesting, outside
from modeldeed_registry.attesting import Attester, Witness
from modeldeed_registry.log import Log
from modeldeed_registry.timestamps import Authority
from support import messages, timestamping
from support.commands import refusal, run, run_json
from support.hosting import app_of, hosted_witness, listening
from support.logs import checkpoint, grow, sql
from support.models import random_probes

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")


@pytest.fixture
def witnesses(log, tmp_path):
    with ExitStack() as stack:
        yield [stack.enter_context(hosted_witness(tmp_path / f"witness-{number}", log.key)) for number in range(3)]


@pytest.fixture
def url(log, folder, witnesses, home, monkeypatch):
    monkeypatch.setattr(connection, "WITNESS_SECONDS", 0)
    for witness in witnesses:
        home.trust("witness", str(witness.key))
    with listening(app_of(log, folder, witnesses)) as url:
        yield url


@needs_openssl
def test_real_servers_from_a_commit_to_a_proof_that_holds_offline(tmp_path, home):
    root = timestamping.make_authority(tmp_path / "tsa")
    with served(tmp_path / "registry") as first:
        pass
    with (
        running("witness", "--port=0", f"--data={tmp_path}/witness", "--name=w.test", f"--log={first.key}") as witness,
        timestamping.authority(tmp_path / "tsa") as tsa,
    ):
        run("trust", "tsa", root)
        assert run_json("trust", "witness", witness.key)["quorum"] == 1
        with served(
            tmp_path / "registry", options=["--witness", witness.key, witness.url, "--tsa", tsa, str(root)]
        ) as registry:
            modeldeed.commit(random_probes(100), 10, "mark", home=modeldeed.Home(registry=registry.url))
            deadline = time.monotonic() + 20
            while httpx.get(f"{registry.url}/v1/timestamp").is_error:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            audit = run_json("audit", "log", registry.url, "--against", witness.url)
            proof = httpx.get(f"{registry.url}/v1/proofs/0.tlog-proof").content
    assert audit["holds"] and audit["timestamp"] and [one["by"] for one in audit["witnesses"]] == ["w.test"]
    (tmp_path / "saved.txt").write_bytes(b"\xef\xbb\xbf" + proof.replace(b"\n", b" \r\n") + b"\r\n")
    offline = run_json("audit", "proof", "saved.txt")
    assert (offline["index"], offline["witnesses"], offline["timestamp"]) == (0, audit["witnesses"], audit["timestamp"])
    (tmp_path / "saved.txt").write_bytes(proof.replace(b"index 0", b"index 1"))
    run("audit", "proof", "saved.txt", status=1)
    parsed = EntryProof.parse(proof)
    (tmp_path / "text").write_text(Note.parse(parsed.receipt.checkpoint).text)
    (tmp_path / "reply").write_bytes(parsed.timestamp)
    assert b"OK" in timestamping.openssl(tmp_path, f"ts -verify -data text -in reply -CAfile {root}")


def test_a_receipt_counts_once_a_majority_has_cosigned_it(log, witnesses, url, home):
    (logged,) = grow(log, 1)
    with Connection(home, url) as registry:
        for asked in (0, 1):
            Attester(log, witnesses[:asked]).attest()
            with pytest.raises(RegistryUnavailable, match=f"has {asked} of the 2 cosignatures"):
                registry.verify(logged)
        Attester(log, witnesses[:2]).attest()
        registry.verify(logged)
        with pytest.raises(RegistryUnavailable, match="has 0 of the 2"):
            registry.submit("/v1/statements", messages.statement(log.key))
    home.require_quorum(3)
    with Connection(home, url) as registry, pytest.raises(RegistryUnavailable, match="has 2 of the 3"):
        registry.verify(logged)


def test_a_commit_that_waited_in_vain_keeps_its_draw_for_next_time(log, witnesses, url):
    home, probes = modeldeed.Home(registry=url), random_probes(100)
    with pytest.raises(RegistryUnavailable):
        modeldeed.commit(probes, 10, "mark", home=home)
    drawn = checkpoint(log)
    Attester(log, witnesses).attest()
    assert len(modeldeed.commit(probes, 10, "mark", home=home).labels) == 100 and checkpoint(log) == drawn


def test_a_history_that_the_witnesses_were_not_shown_is_refused_and_proved(tmp_path, home):
    with closing(Log(tmp_path / "public")) as log:
        grow(log, 2)
    shutil.copytree(tmp_path / "public", tmp_path / "private")
    public, private = Log(tmp_path / "public"), Log(tmp_path / "private")
    with hosted_witness(tmp_path / "witness", public.key) as witness:
        grow(public, 2)
        Attester(public, [witness]).attest()
    (logged,) = grow(private, 3)[:1]
    sql(private, "INSERT INTO cosigned VALUES (?, ?)", *sql(public, "SELECT * FROM cosigned")[0])
    home.trust("witness", str(witness.key))
    with (
        listening(app_of(private, tmp_path, [witness])) as url,
        Connection(home, url) as registry,
        pytest.raises(RegistryMisbehaved, match="forked") as raised,
    ):
        registry.verify(logged)
    assert modeldeed.audit_fork(raised.value.proof).holds


def test_a_restarted_or_second_server_picks_up_where_the_witnesses_are(log, open_log, witnesses, url, home):
    for server in (log, open_log(), log):
        grow(server, 3)
        Attester(server, witnesses).attest()
    assert len(modeldeed.audit_log(url, home=home).witnesses) == 3


@pytest.mark.parametrize(
    ("status", "body"),
    [("409 Conflict", b"99\n"), ("422 No", b""), ("200 OK", b"nonsense"), ("200 OK", b"x" * 10**6), ("302 Found", b"")],
    ids=range(5),
)
def test_a_witness_that_lies_stops_neither_the_log_nor_the_others(log, witnesses, url, home, status, body):
    with listening(lambda _, respond: (respond(status, []), [body])[1]) as liar:
        attester = Attester(log, [Witness(witnesses[0].key, liar), *witnesses[1:]])
        for _ in range(2):
            grow(log, 1)
            attester.attest()
    assert len(modeldeed.audit_log(url, home=home).witnesses) == 2


def test_a_quorum_once_reached_outlasts_a_witness(log, witnesses, url, home):
    (logged,) = grow(log, 1)
    Attester(log, witnesses).attest()
    with listening(ServiceUnavailable()) as down:
        for _ in range(3):
            grow(log, 1)
            Attester(log, [witnesses[0], *(Witness(one.key, down) for one in witnesses[1:])]).attest()
    with Connection(home, url) as registry:
        registry.verify(logged)
    with log.reading() as view:
        assert [one.size for one in view.cosigned()] == [4, 1]
        assert len(home.trusted.cosignatures(view.proof(0).receipt.checkpoint)) == 3


def test_a_stranger_who_takes_a_witness_further_does_not_starve_it(log, witnesses, url, home, monkeypatch):
    (logged,) = grow(log, 1)
    ask, turn = attesting.ask, threading.Lock()

    def overtaken(address, body=None):
        with turn:
            if body:
                grow(log, 1)
                ask(address, bytes(CosignRequest(0, [], checkpoint(log))))
        return ask(address, body)

    monkeypatch.setattr(attesting, "ask", overtaken)
    monkeypatch.setattr(attesting, "PATIENCE_SECONDS", 30)
    Attester(log, witnesses).attest()
    with Connection(home, url) as registry:
        assert len(registry.witnessed(logged.receipt.index + 1)) == 3


def test_a_witness_that_drips_its_answer_holds_up_nobody(log, witnesses, url, home, monkeypatch):
    def drip(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
            while connection.send(b"x"):
                time.sleep(0.1)

    monkeypatch.setattr(outside, "WAIT_SECONDS", 3)
    grow(log, 1)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        dripping = pool.submit(drip, listener)
        Attester(
            log, [Witness(witnesses[0].key, f"http://127.0.0.1:{listener.getsockname()[1]}"), *witnesses[1:]]
        ).attest()
        assert len(modeldeed.audit_log(url, home=home).witnesses) == 2
        dripping.result(20)


def test_a_quorum_that_cannot_be_met_is_refused(home, tmp_path):
    with hosted_witness(tmp_path / "witness") as witness:
        assert "cannot be met" in refusal("trust", "witness", witness.key, "--quorum=2")
    home.require_quorum(1)
    with pytest.raises(BadInput):
        home.trust("witness", str(witness.key), remove=True)
    assert run_json("trust", "witness", witness.key, "--remove", "--quorum=majority")["quorum"] == 0


@needs_openssl
def test_a_proof_carries_the_first_timestamp_after_its_entry(log, tmp_path, home, monkeypatch):
    monkeypatch.setattr(attesting, "TIMESTAMP_SECONDS", 0)
    root, stranger = (timestamping.make_authority(tmp_path / name) for name in ("tsa", "stranger"))
    with timestamping.authority(tmp_path / "tsa") as url:
        for _ in range(3):
            grow(log, 2)
            Attester(log, [], Authority(url, root.read_text())).attest()
    with log.reading() as view:
        (tmp_path / "proof").write_bytes(bytes(view.proof(2)))
    for trusted, note in ((None, "to check it"), (stranger, "does not verify")):
        if trusted:
            home.trust("tsa", trusted)
        audit = modeldeed.audit_proof("proof")
        assert audit.holds and audit.timestamp is None and note in audit.notes[0]
    home.trust("tsa", root)
    assert "first 4 entries" in modeldeed.audit_proof("proof").timestamp.by


@needs_openssl
def test_an_authoritys_reply_must_be_its_own_and_to_this_query(tmp_path):
    root, stranger = (timestamping.make_authority(tmp_path / name).read_text() for name in ("tsa", "stranger"))
    note, replies = checkpoint(Log(tmp_path / "log")), []
    with timestamping.authority(tmp_path / "tsa", lambda reply: (replies.append(reply), replies[0])[1]) as url:
        Authority(url, root).timestamp(note)
        for roots, cause in ((root, "Nonce"), (stranger, "certificate")):
            with pytest.raises(Invalid, match=cause):
                Authority(url, roots).timestamp(note)
