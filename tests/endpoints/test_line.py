import base64
import gzip
import itertools
import logging
import ssl
import time
import traceback
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from modeldeed_marks.endpoints import Endpoint, InputsRejected, Unavailable, line
from modeldeed_protocol.errors import BadInput, ModeldeedError
from support.endpoints import Reply, description_of, listen, serve
from support.models import random_probes

INPUTS = random_probes(4)
TOKEN = "s3cret/t0ken+value"
NOON = "Sat, 02 Jan 2021 12:00:"


def after(*replies):
    """An endpoint that gives these replies before it works."""
    replies = iter(replies)
    return serve(lambda batch: batch, "json", before=lambda request: next(replies, None))


def ask(server, **options):
    return Endpoint(description_of(server), **options)(INPUTS)["output"]


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([Reply(429, headers={"Retry-After": "7"})], [7]),
        ([Reply(503, headers={"Retry-After": NOON + "40 GMT", "Date": NOON + "10 GMT"})], [30]),
        ([Reply(500, headers={"Retry-After": "2"})] * 4, [2] * 4),
        ([Reply(429, headers={"Retry-After": "soon"})], [0.25]),
        ([Reply(500), Reply(502), Reply(504), Reply(429)], [0.25, 0.5, 1, 2]),
    ],
)
def test_a_busy_endpoint_is_retried_when_it_asks_to_be(waits, replies, expected):
    with after(*replies) as server:
        assert np.array_equal(ask(server, budget=4), INPUTS)
    assert waits == expected


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        (Reply(503), "busy or down", 8),
        (Reply(429, headers={"Retry-After": "86400"}), "wait of 86400 s", 1),
        (Reply(401), "MODELDEED_ENDPOINT_TOKEN", 1),
        (Reply(404, {"error": {"message": "no such model"}}), r"404 \(no such model\)", 1),
        (Reply(307, headers={"Location": "/api/classify"}), "in a loop", 6),
        (None, "cannot be reached", 3),
    ],
)
def test_an_endpoint_that_stays_away_is_an_error(reply, message, requests):
    with listen(lambda request: reply) as server, pytest.raises(Unavailable, match=message):
        server.url = server.root
        ask(server)
    assert len(server.requests) == requests


def test_a_credential_may_allow_inference_and_no_look_up():
    with serve(lambda batch: batch, before=lambda request: Reply(401) if request.method == "GET" else None) as server:
        assert np.array_equal(Endpoint(server.url)(INPUTS)["scores"], INPUTS)
        with pytest.raises(Unavailable, match="refused access"):
            Endpoint(server.root)(INPUTS)


def test_the_rate_is_kept(waits):
    with after() as server:
        ask(server, batch=1, rate=2)
    assert waits == [0.5] * 3


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("elsewhere", ["another port", "another name"])
def test_nothing_follows_a_redirect_to_another_host(status, elsewhere):
    def redirect(request):
        target = other.url if elsewhere == "another port" else server.url.replace("127.0.0.1", "localhost")
        return Reply(status, headers={"Location": target})

    with serve(len) as other, serve(len, before=redirect) as server, pytest.raises(Unavailable):
        Endpoint(server.url, headers={"X-Key": TOKEN})(INPUTS)
    assert not other.requests and len(server.requests) == 2


def test_a_redirect_on_the_same_host_is_followed():
    with after(Reply(308, headers={"Location": "classify?moved"})) as server:
        assert np.array_equal(ask(server), INPUTS)
    assert server.requests[-1].query == "moved"


def test_no_cookie_carries_from_one_request_to_the_next():
    with after(Reply(429, headers={"Set-Cookie": "seen=1"})) as server:
        ask(server)
    assert "Cookie" not in server.requests[-1].headers


def test_a_proxy_from_the_environment_is_used_except_for_loopback(monkeypatch):
    with listen(lambda request: Reply(407)) as proxy, after() as server:
        monkeypatch.setenv("http_proxy", proxy.root)
        monkeypatch.setenv("no_proxy", "")
        ask(server)
        assert not proxy.requests
        monkeypatch.setattr(line, "_LOOPBACK", set())
        monkeypatch.delenv("NO_PROXY", raising=False)
        with pytest.raises(Unavailable, match="407"):
            ask(server)
    assert len(proxy.requests) == len(server.requests) == 1


def test_nothing_goes_to_a_server_whose_certificate_is_not_trusted(monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    Path("cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    Path("key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    with after() as server:
        server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], server_side=True), ("", 0))
        server.url = server.url.replace("http:", "https:")
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            ask(server)
        assert not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        assert np.array_equal(ask(server), INPUTS)


def test_an_endless_or_compressed_answer_is_not_read_whole():
    endless = lambda request: Reply(200, itertools.repeat(b" " * 2**16))  # noqa: E731
    with serve(len, "json", before=endless) as server, pytest.raises(InputsRejected, match="more than 16777216 bytes"):
        ask(server)
    bomb = Reply(200, gzip.compress(b" " * 2**25), {"Content-Encoding": "gzip"})
    with after(*[bomb] * 3) as server, pytest.raises(InputsRejected, match="not answer with JSON"):
        ask(server)


def test_an_answer_that_drips_is_cut_off(monkeypatch):
    def drip():
        while True:
            time.sleep(0.01)
            yield b" "

    monkeypatch.setattr(line, "CALL_SECONDS", 0.2)
    with serve(len, "json", before=lambda request: Reply(200, drip())) as server, pytest.raises(Unavailable):
        ask(server)


def credentials(way, server, monkeypatch):
    """An endpoint that is given the token in one of the ways, and how the token shows in a request."""
    description = description_of(server)
    monkeypatch.setenv("MODELDEED_ENDPOINT_TOKEN" if way == "environment" else "MODELDEED_ENDPOINT_KEY", TOKEN + "\n")
    escaped = TOKEN.replace("/", "%2F").replace("+", "%2B")
    description |= {
        "file": {"headers": {"X-Key": "${MODELDEED_ENDPOINT_KEY}"}},
        "body": {"request": description["request"] | {"key": "${MODELDEED_ENDPOINT_KEY}"}},
        "query": {"url": f"{server.url}?key={escaped}"},
        "login": {"url": server.url.replace("//", f"//me:{escaped}@")},
    }.get(way, {})
    shown = {"query": escaped, "login": base64.b64encode(f"me:{TOKEN}".encode()).decode()}.get(way, TOKEN)
    return Endpoint(description, headers={"Authorization": f"Token {TOKEN}"} if way == "option" else {}), shown


@pytest.mark.parametrize("way", ["environment", "option", "file", "body", "query", "login"])
@pytest.mark.parametrize("status", [200, 400, 401, 404])
def test_a_token_reaches_the_endpoint_and_nothing_else(way, status, monkeypatch, caplog):
    def echo(request):
        sent = f"{request.query} {request.headers['Authorization']} {request.headers['X-Key']} {request.body[-30:]}"
        assert shown in sent
        return Reply(status, {"error": sent, "results": [{"value": sent}]})

    caplog.set_level(logging.DEBUG)
    with serve(len, "json", before=echo) as server:
        endpoint, shown = credentials(way, server, monkeypatch)
        try:
            said = str(endpoint(INPUTS[:1]))
        except ModeldeedError:
            said = traceback.format_exc()
    assert ("[hidden]" in said) == (status != 401)
    everything = f"{said} {endpoint} {endpoint!r} {vars(endpoint)} {caplog.text}"
    assert "s3cret" not in everything and shown not in everything


def test_an_error_does_not_repeat_the_probe():
    echo = serve(len, "json", before=lambda request: Reply(400, request.body))
    with echo as server, pytest.raises(InputsRejected) as refusal:
        ask(server)
    assert str(INPUTS[0, 0].item())[:6] not in str(refusal.value)


def test_a_description_cannot_read_the_rest_of_the_environment(monkeypatch):
    monkeypatch.setenv("MODELDEED_PASSPHRASE", TOKEN)
    with after() as server, pytest.raises(BadInput, match=r"may not read \$MODELDEED_PASSPHRASE"):
        Endpoint(description_of(server) | {"headers": {"X-Key": "${MODELDEED_PASSPHRASE}"}})


@pytest.mark.parametrize("headers", [{"X-Key": f"{TOKEN}\r\nX-Other: 1"}, {f"Bearer {TOKEN}": "1"}, {"X-Key": ""}])
def test_a_malformed_header_is_refused_without_being_shown(headers):
    with after() as server, pytest.raises(BadInput, match="a header is") as refusal:
        ask(server, headers=headers)
    assert "s3cret" not in str(refusal.value) and not server.requests
