"""The parent's side of a child: asking it things, within limits, and trusting nothing that it says."""

import math
import os
import re
import signal
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from socket import socket
from typing import Any, TypeVar

import msgspec

from modeldeed_marks.errors import SuspectBroke
from modeldeed_marks.sandbox import wire
from modeldeed_marks.sandbox.starting import new_child
from modeldeed_protocol.errors import BadInput, ModeldeedError

T = TypeVar("T")

GIB = 2**30
SECONDS, DEFAULT_SECONDS = "MODELDEED_SUSPECT_SECONDS", 60
MEMORY, DEFAULT_GIB = "MODELDEED_SUSPECT_GIB", 4
START_SECONDS = 600

_OUT_OF_MEMORY = re.compile(r"bad_alloc|(?:failed|unable|cannot|can't) (?:to )?allocate|MemoryError", re.IGNORECASE)


class Declined(Exception):
    """The worker raised an error, whose text this is. The child is still there."""


class Child:
    """A process that can read `files` and nothing else of the user's. Limits grow with the size of those files."""

    def __init__(self, worker: str, files: Sequence[Path], title: str) -> None:
        size = sum(file.stat().st_size for file in files) / GIB
        self._title = title
        self._seconds = _setting(SECONDS, round(DEFAULT_SECONDS * (1 + size)))
        self._gib = _setting(MEMORY, round(DEFAULT_GIB * (1 + size), 1))
        self._line = line = new_child(worker)
        try:
            # It has touched no model yet, so this much can be believed.
            process = wire.receive(line, deadline=time.monotonic() + START_SECONDS)
            wire.send(line, ([str(file.absolute()) for file in files], int(self._gib * GIB)))
        except (EOFError, OSError) as error:
            line.close()
            raise ModeldeedError(
                "the process that runs models did not start", f"`python -c 'import {worker}'` may say why"
            ) from error
        self._end = weakref.finalize(self, _end, line, process, os.getpid())

    @property
    def is_alive(self) -> bool:
        return self._end.alive

    def ask(self, kind: type[T], method: str, *arguments: Any) -> T:
        try:
            self._line.settimeout(self._seconds)
            wire.send(self._line, (method, arguments, self._seconds))
            reply = wire.receive(self._line, deadline=time.monotonic() + self._seconds, limit=wire.MAX_REPLY_BYTES)
            problem, result = msgspec.convert(reply, tuple[str | None, Any])
            if problem is None:
                return msgspec.convert(result, kind)
            if _OUT_OF_MEMORY.search(problem):
                raise MemoryError
        except BaseException as error:
            self.close()
            if isinstance(error, Exception):
                raise self._broke(error) from error
            raise
        raise Declined(problem)

    def close(self) -> None:
        self._end()

    def _broke(self, error: Exception) -> SuspectBroke:
        if isinstance(error, TimeoutError):
            return SuspectBroke(
                f"{self._title} gave no answer in {self._seconds:g} s, and was stopped",
                f"if it is only slow, set {SECONDS} to more",
            )
        if isinstance(error, MemoryError):
            return SuspectBroke(
                f"{self._title} wants more than {self._gib:g} GiB of memory, or gives outputs of over"
                f" {wire.MAX_REPLY_BYTES // 2**20} MiB, and was stopped",
                f"if it is only large, set {MEMORY} to more",
            )
        return SuspectBroke(f"{self._title} crashed the runtime", "it is broken or hostile; fetch it again")


def _end(line: socket, process: int, parent: int) -> None:
    line.setblocking(False)
    try:
        # Once the line has closed at the far end, the number may be another process's.
        is_running = line.recv(1) != b""
    except OSError as error:
        is_running = isinstance(error, BlockingIOError)
    if is_running and os.getpid() == parent:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process, signal.SIGKILL)
    line.close()


def _setting(name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 < (value := float(os.environ.get(name) or default)) < math.inf:
            return min(value, 10**6)
    raise BadInput(f"{name} is not a positive number", "correct it, or unset it")
