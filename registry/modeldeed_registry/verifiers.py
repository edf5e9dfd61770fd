"""Checking many signatures on other cores. Threads cannot, since each signature would wait for the interpreter."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe

import msgspec

from modeldeed_protocol.signing import Signed

FEWEST = 64
"""Fewer are not worth the trip."""
PROCESSES = min(max((os.cpu_count() or 1) - 1, 1), 4)

_idle: list["_Verifier"] = []
_seats = threading.Semaphore(PROCESSES)
# Two processes on one line could take each other's answers.
os.register_at_fork(after_in_child=_idle.clear)


class _Genuine(Signed, frozen=True):
    def is_genuine(self) -> bool:
        return True


def checked_ahead(messages: Sequence[Signed]) -> Sequence[Signed]:
    """The same messages. Those found genuine open without another check, and any other is checked as usual."""
    if len(messages) < FEWEST:
        return messages
    with _seats:
        try:
            verifier = _idle.pop()
        except IndexError:
            verifier = _Verifier()
        try:
            found = verifier.check(messages)
        except (EOFError, OSError):
            return messages
        _idle.append(verifier)
    pairs = zip(messages, found, strict=True)
    return [_Genuine(one.message, one.signer, one.signature) if is_genuine else one for one, is_genuine in pairs]


class _Verifier:
    """A process that ends when its line closes."""

    def __init__(self) -> None:
        self._line, theirs = Pipe()
        with theirs:
            # In a group of its own, so that Ctrl-C reaches only its parent.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                process_group=0,
            )

    def check(self, messages: Sequence[Signed]) -> bytes:
        self._line.send_bytes(msgspec.json.encode(messages))
        return self._line.recv_bytes()


def _serve(line: Connection) -> None:
    while True:
        try:
            messages = msgspec.json.decode(line.recv_bytes(), type=list[Signed])
            line.send_bytes(bytes(signed.is_genuine() for signed in messages))
        except (EOFError, OSError):
            return


if __name__ == "__main__":
    _serve(Connection(sys.stdin.fileno()))
