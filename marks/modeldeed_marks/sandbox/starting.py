"""Starting children. One starter for each kind of worker imports its runtime once, and forks a child for each model.

A starter never sees a model, a probe, or anything of this process but its import path.
"""

import os
import socket
import sys
import threading
from pathlib import Path

_INHERITED = (
    "PATH",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONDONTWRITEBYTECODE",
    "OMP_NUM_THREADS",
    "TMPDIR",
)
_SETTINGS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "PYTHONUTF8": "1",
}

_starters: dict[str, socket.socket] = {}
_lock = threading.Lock()


def new_child(worker: str) -> socket.socket:
    """The line to a fresh process that has imported the module `worker`."""
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            socket.send_fds(starter_for(worker), [b"\0"], [theirs.fileno()])
        except OSError:
            _starters.pop(worker, None)
            socket.send_fds(starter_for(worker), [b"\0"], [theirs.fileno()])
    return ours


def starter_for(worker: str) -> socket.socket:
    """It ends when this process does, and its line closes."""
    with _lock:
        if worker not in _starters:
            ours, theirs = socket.socketpair()
            with theirs:
                streams = [
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    *((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)),
                ]
                command = [sys.executable, "-P", "-m", "modeldeed_marks.sandbox.serving", worker]
                os.posix_spawn(sys.executable, command, _environment(), file_actions=streams, setpgroup=0)
            _starters[worker] = ours
        return _starters[worker]


def _environment() -> dict[str, str]:
    """No token or passphrase. The working folder, which may be a suspect's, is not on the import path."""
    path = [str(entry) for entry in map(Path.resolve, map(Path, sys.path)) if entry != Path.cwd()]
    path.append(str(Path(__file__).parents[2]))
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**inherited, **_SETTINGS, "PYTHONPATH": os.pathsep.join(path)}
