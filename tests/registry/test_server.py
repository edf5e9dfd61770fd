"""The registry as a real process."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from modeldeed.connection import Connection
from modeldeed.serving import served
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.registration import verify_draw
from support import messages
from support.commands import refusal


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_concurrent_receipts_survive_a_kill(home, tmp_path):
    def draw(signed):
        with Connection(home, registry.url) as connection:
            return verify_draw(connection.submit("/v1/statements", signed))

    with served(tmp_path / "registry") as registry, ThreadPoolExecutor(6) as pool:
        statements, port = [messages.statement(registry.key) for _ in range(18)], urlsplit(registry.url).port
        before = list(pool.map(draw, statements))
        assert sorted(mark.place.index for mark in before) == list(range(18))
        registry.process.kill()
    deadline = time.monotonic() + 20
    while is_listening(port):
        assert time.monotonic() < deadline, "a worker outlived its server"
        time.sleep(0.05)
    with served(tmp_path / "registry", port=port) as registry:
        assert list(map(draw, statements)) == before


def test_the_checkpoint_is_served_as_a_note(court):
    response = httpx.get(f"{court.registry.url}/checkpoint")
    assert response.headers["content-type"] == "text/plain; charset=utf-8"
    assert len(Checkpoint.open(response.text, LogKey.parse(court.registry.key)).root) == 32


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/statements", b"{", 400),
        ("/v1/statements", b'{"message":' + b"[" * 20_000, 413),
        ("/v1/statements", b" " * 40_000, 413),
        ("/v1/statements", [b" " * 20_000] * 2, 413),
        ("/v1/statements", encode(messages.statement("another")), 409),
        ("/v1/seals", encode(messages.statement("another")), 400),
        ("/v1/steps", b"{}", 400),
        ("/v1/nowhere", b"{}", 404),
    ],
    ids=range(8),
)
def test_bad_requests_get_problem_documents(court, path, body, status):
    response = httpx.post(court.registry.url + path, content=body)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status and response.json()["detail"]


def test_a_port_in_use_is_refused(court):
    assert "cannot listen" in refusal("serve", "--port", urlsplit(court.registry.url).port)
