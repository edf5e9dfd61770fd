"""Each key's and each address's share."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest
from msgspec.structs import replace
from nacl.signing import SigningKey
from werkzeug.test import Client

from modeldeed import transport
from modeldeed.connection import Connection
from modeldeed.docket import cases_on
from modeldeed.serving import served
from modeldeed_protocol.cases import Party
from modeldeed_protocol.encoding import decode, digest, encode
from modeldeed_protocol.notices import Revocation
from modeldeed_protocol.signing import public_key, sign
from modeldeed_protocol.steps import Open
from modeldeed_protocol.wire import MAX_BATCH_MESSAGES, Batch, BatchResults, Posting
from modeldeed_registry import limits, relay, verifiers
from modeldeed_registry.app import create_app
from modeldeed_registry.limits import DAY_SECONDS, Limits
from modeldeed_registry.marks import Drawing
from modeldeed_registry.sequencer import Sequencer
from modeldeed_registry.server import Settings, public_app
from support import messages
from support.hosting import first_steps, listening
from support.logs import drawn, size, sql
from support.messages import ARBITER, OWNER, STRANGER


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(limits, "monotonic", lambda: now[0])
    return now


def client_of(log, proxies=0, **chosen):
    app = public_app(
        log, Settings(None, None, arbiters=[public_key(ARBITER)], limits=Limits(**chosen), proxies=proxies)
    )

    def ask(path, body=None, address="192.0.2.1", **headers):
        sent = {"method": "POST", "data": encode(body)} if body else {}
        return Client(app).open(path, environ_base={"REMOTE_ADDR": address}, headers=headers, **sent)

    return ask


def filing(log, key, size):
    enclosure = bytes(size)
    step = replace(first_steps(log.key)[0].step.open(Open), enclosures=(digest(enclosure),))
    return Posting(sign(step, key), (enclosure,))


def test_an_address_gets_a_burst_and_then_its_rate_and_others_are_untouched(log, clock):
    ask = client_of(log, address_rate=2)
    served_at_once = [ask("/health").status_code for _ in range(30)].count(200)
    refused = ask("/v1/statements", messages.statement(log.key))
    assert 0 < served_at_once <= 21 and size(log) == 0
    assert (refused.status_code, refused.content_type) == (429, "application/problem+json")
    assert ask("/health", address="192.0.2.2").status_code == 200 and ask("/alive").status_code == 204
    clock[0] += int(refused.headers["Retry-After"])
    assert ask("/health").status_code == 200


@pytest.mark.parametrize(
    ("proxies", "sender", "is_held"),
    [
        (0, lambda number: {"address": f"2001:db8::{number}"}, True),
        (0, lambda number: {"address": f"2001:db8:0:{number}::"}, False),
        (0, lambda number: {"address": f"::ffff:192.0.2.{number}"}, False),
        (0, lambda number: {"X-Forwarded-For": f"192.0.2.{number}"}, True),
        (1, lambda number: {"X-Forwarded-For": f"192.0.2.{number}, 198.51.100.1"}, True),
        (1, lambda number: {"X-Forwarded-For": f"198.51.100.1, 192.0.2.{number}"}, False),
    ],
)
def test_an_address_cannot_be_chosen_by_its_holder(log, clock, proxies, sender, is_held):
    ask = client_of(log, proxies, address_rate=1)
    assert (429 in [ask("/health", **sender(number)).status_code for number in range(15)]) == is_held


def test_a_key_has_a_rate_that_nobody_else_can_spend_and_can_always_revoke_itself(log, clock):
    ask, first = client_of(log, key_rate=1), messages.statement(log.key)
    forged = replace(messages.statement(log.key), signature=first.signature)
    assert [ask("/v1/statements", signed).status_code for signed in [first, forged] * 20] == [200, 400] * 20
    statuses = [ask("/v1/statements", messages.statement(log.key), f"192.0.2.{n}").status_code for n in range(12)]
    assert statuses == [200] * 10 + [429] * 2
    assert ask("/v1/statements", messages.statement(log.key, key=STRANGER, owner=STRANGER)).status_code == 200
    assert ask("/v1/notices", sign(Revocation(public_key(OWNER)), OWNER)).status_code == 200


def test_storage_is_shared_between_servers_outlasts_a_restart_and_renews_each_day(open_log):
    now = [20_000 * DAY_SECONDS + 100]

    def post(key, address):
        log = open_log(clock=lambda: now[0])
        return client_of(log, key_storage=3, address_storage=8)("/v1/steps", filing(log, key, 600_000), address)

    assert [post(OWNER, f"192.0.2.{number}").status_code for number in (1, 2)] == [200, 429]
    answers = [post(SigningKey.generate(), "192.0.2.1") for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert "address" in answers[2].json["detail"] and int(answers[2].headers["Retry-After"]) == DAY_SECONDS - 99
    now[0] += DAY_SECONDS
    assert post(OWNER, "192.0.2.1").status_code == 200
    kept = sql(open_log(), "SELECT spender FROM usage")
    assert len(kept) == 2 and b"192" not in b"".join(spender for (spender,) in kept)


def test_millions_of_tiny_values_are_refused_before_they_are_parsed(log):
    posting = Posting(first_steps(log.key)[0].step, (b"",) * 100_000)
    assert client_of(log)("/v1/steps", posting).status_code == 413


def test_whoever_writes_a_group_does_not_pay_for_the_others(log):
    class Costly(Drawing):
        def admit(self, ledger):
            until = time.thread_time() + 0.2
            while time.thread_time() < until:
                pass

    def paid(kind):
        started = limits.effort.seconds()
        sequencer.submit(kind(messages.statement(log.key)))
        return limits.effort.seconds() - started

    sequencer, asked = Sequencer(log), []
    with ThreadPoolExecutor(3) as pool:
        with log.store.writing():
            for kind in (Drawing, Drawing, Costly):
                asked.append(pool.submit(paid, kind))
                while sequencer.waiting < len(asked):
                    time.sleep(0.01)
        *honest, costly = (one.result() for one in asked)
    assert max(honest) < 0.2 < costly


def test_a_long_docket_comes_in_pages(log, home, monkeypatch):
    monkeypatch.setattr(relay, "DOCKET_STEPS", 2)
    arbiter, filings = home.init(), [first_steps(log.key)[0] for _ in range(5)]
    for posting in filings:
        step = sign(replace(posting.step.open(Open), arbiter=arbiter), OWNER)
        Sequencer(log).submit(relay.Stepping(replace(posting, step=step), [arbiter]))
    with listening(create_app(log)) as url, Connection(home, url) as registry:
        assert [live.case.id for live in cases_on(registry, Party.ARBITER)] == [
            one.step.open(Open).case for one in filings
        ]


def test_a_batch_gives_each_message_its_own_answer_in_order(log):
    ask, mark, statement = client_of(log), drawn(log), messages.statement(log.key)
    forged, revocation = replace(statement, signature="00" * 64), sign(Revocation(public_key(OWNER)), OWNER)
    sent = (statement, forged, messages.seal(mark), statement, revocation, messages.statement(log.key))
    results = decode(ask("/v1/batch", Batch(sent)).data, BatchResults).results
    found = [
        one.problem.status if one.problem else one.receipt.verify(log.key, signed).index
        for one, signed in zip(results, sent, strict=True)
    ]
    assert found == [1, 400, 2, 1, 3, 409]
    assert ask("/v1/batch", Batch((statement,) * (MAX_BATCH_MESSAGES + 1))).status_code == 413


@pytest.mark.parametrize("is_killed", [False, True])
def test_signatures_that_another_process_checks_are_still_checked(log, is_killed):
    sent = [messages.statement(log.key) for _ in range(verifiers.FEWEST + 6)]
    forged = {0: replace(sent[0], signature=sent[1].signature), 40: replace(sent[40], message=sent[41].message)}
    sent = [forged.get(number, signed) for number, signed in enumerate(sent)]
    assert [signed.is_genuine() for signed in verifiers.checked_ahead(sent)].count(False) == 2 and verifiers._idle
    for verifier in verifiers._idle if is_killed else ():
        verifier._process.kill()
    results = decode(client_of(log)("/v1/batch", Batch(tuple(sent))).data, BatchResults).results
    assert {number for number, result in enumerate(results) if result.problem} == set(forged)
    assert results[1].receipt.verify(log.key, sent[1]).entry.signed == sent[1]


def test_a_client_waits_out_a_real_servers_rate_limit(home, tmp_path, monkeypatch):
    waits, sleep = [], transport.time.sleep
    with (
        served(tmp_path / "registry", options=["--key-rate=1"]) as registry,
        Connection(home, registry.url) as connection,
    ):
        monkeypatch.setattr(transport.time, "sleep", lambda seconds: (waits.append(seconds), sleep(seconds)))
        logged = []
        while not waits:
            logged.append(connection.submit("/v1/statements", messages.statement(registry.key)))
    assert len(logged) > 10 and logged[-1].receipt.index == len(logged) - 1


def test_slow_large_uploads_hold_few_seats_and_an_oversized_one_is_refused_unread(tmp_path):
    with served(tmp_path / "registry") as registry, ExitStack() as stack:

        def begin(length):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(registry.url).port)))
            connection.sendall(b"POST /v1/steps HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n{" % length)
            return connection

        assert begin(2**40).recv(12) == b"HTTP/1.1 413"
        uploads = [begin(2**25) for _ in range(3)]
        (answered,), _, _ = select.select(uploads, [], [], 20)
        assert answered.recv(12) == b"HTTP/1.1 429"
        assert httpx.post(f"{registry.url}/v1/statements", content=encode(messages.statement(registry.key))).is_success
