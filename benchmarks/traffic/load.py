"""A load generator that takes little of the processor that it shares with the server."""

import re
import selectors
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Answers:
    bodies: list[bytes]
    """In the order of the requests."""
    latencies: list[float]
    seconds: float

    @property
    def per_second(self) -> float:
        return len(self.bodies) / self.seconds


def post(path: str, body: bytes) -> bytes:
    head = (
        f"POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode()


def send(url: str, requests: Iterable[bytes], connections: int) -> Answers:
    """Each connection sends its next request once its last is answered. Any error status stops the run."""
    address, waiting = urlsplit(url), enumerate(requests)
    answers: dict[int, tuple[bytes, float]] = {}
    selector, started = selectors.DefaultSelector(), time.perf_counter()

    def ask(connection: socket.socket, state: list) -> None:
        number, request = next(waiting, (None, b""))
        if number is None:
            selector.unregister(connection)
            connection.close()
        else:
            state[:] = number, time.perf_counter(), b""
            connection.sendall(request)

    for _ in range(connections):
        connection = socket.create_connection((address.hostname, address.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask(connection, selector.register(connection, selectors.EVENT_READ, []).data)
    while selector.get_map():
        for key, _ in selector.select():
            if not (received := key.fileobj.recv(2**18)):
                raise ConnectionError("the server hung up")
            key.data[2] += received
            head, blank, body = key.data[2].partition(b"\r\n\r\n")
            length = _LENGTH.search(head)
            if blank and len(body) == (int(length[1]) if length else 0):
                if head[9:10] not in b"23":
                    raise RuntimeError(key.data[2].decode())
                answers[key.data[0]] = body, time.perf_counter() - key.data[1]
                ask(key.fileobj, key.data)
    seconds, ordered = time.perf_counter() - started, [answers[number] for number in range(len(answers))]
    return Answers([body for body, _ in ordered], [latency for _, latency in ordered], seconds)
