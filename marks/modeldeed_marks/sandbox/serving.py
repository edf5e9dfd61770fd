"""The starter's program, and the child's: confine itself, then do as the parent asks."""

import gc
import importlib
import os
import signal
import socket
import sys
from types import ModuleType

from modeldeed_marks.sandbox import wire
from modeldeed_marks.sandbox.confining import confine, has_landlock

_DESCRIPTORS = 2**16


def main() -> None:
    parent = socket.socket(fileno=0)
    os.closerange(3, _DESCRIPTORS)
    os.chdir("/")
    # What is imported here stays for good, and collecting it would only slow the start and unshare its pages.
    gc.disable()
    worker = importlib.import_module(sys.argv[1])
    has_landlock()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(parent, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as line:
            if os.fork() == 0:
                try:
                    # With this line, a child could be handed the next model's.
                    parent.close()
                    _serve(line, worker)
                finally:
                    os._exit(0)
    os._exit(0)


def _serve(line: socket.socket, worker: ModuleType) -> None:
    os.setsid()
    wire.send(line, os.getpid())
    confine(*wire.receive(line))
    instance = worker.Worker()
    while True:
        method, arguments, seconds = wire.receive(line)
        # The parent kills a child that is late, unless the parent has been killed itself.
        signal.setitimer(signal.ITIMER_REAL, seconds + 1)
        try:
            wire.send(line, (None, getattr(instance, method)(*arguments)))
        except Exception as error:
            wire.send(line, (str(error)[:2000] or type(error).__name__, None))
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main()
