"""What an unfinished check has to remember, so that running it again exposes no more probes and repeats no query."""

import json
import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np

from modeldeed import stored
from modeldeed.home import Home
from modeldeed.vault import StoredMark
from modeldeed_marks.endpoints.outputs import Outputs
from modeldeed_marks.probes import Array
from modeldeed_protocol.encoding import Count, Message, Salt, digest, frame
from modeldeed_protocol.errors import Damaged
from modeldeed_registry import durable

REPLY_SECONDS = 7 * 86_400
"""An older reply may be another model's."""
MAX_REPLY_BYTES = 2**22

_REPLY = "modeldeed/check/reply/v1"


class Plan(Message, frozen=True, tag="modeldeed/check/plan/v1"):
    starts: tuple[Count, ...]
    """Where the run starts in each layer."""
    seed: Salt
    """Fixes the decoys and their places. New ones around the same probes would show which the probes are."""


class Journal:
    def __init__(self, home: Home, address: str) -> None:
        self._home, self._id = home, digest(address.encode(errors="replace"))[:32]
        self._folder = home.path / "checks" / self._id
        self._plans: set[Path] = set()
        self.was_begun = (self._folder / "replies").exists()

    def lock(self) -> AbstractContextManager[None]:
        return self._home.lock(f"check-{self._id}")

    def plan(self, mark: StoredMark, starts: Sequence[int]) -> Plan:
        """The unfinished check's plan, or else a new one with these starts."""
        self._plans.add(path := self._folder / f"{mark.statement.mark}.json")
        try:
            plan = stored.read_if_present(path, Plan)
        except Damaged as error:
            raise Damaged(error.cause, "delete it, and the check starts again on fresh probes") from error
        if not plan:
            stored.write(path, plan := Plan(tuple(starts), stored.new_salt()))
        return plan

    def recall(self, model: str, inputs: Array) -> Outputs | None:
        path = self._reply_path(model, inputs)
        with suppress(OSError, ValueError, LookupError, TypeError):
            reply = json.loads(path.read_bytes())
            if reply["type"] == _REPLY and time.time() - reply["time"] < REPLY_SECONDS:
                return {name: np.array(rows, dtype) if dtype else rows for name, dtype, rows in reply["outputs"]}
        return None

    def keep(self, model: str, inputs: Array, outputs: Outputs) -> None:
        listed = [
            (name, None, rows) if isinstance(rows, list) else (name, rows.dtype.name, rows.tolist())
            for name, rows in outputs.items()
        ]
        content = json.dumps({"type": _REPLY, "time": int(time.time()), "outputs": listed}).encode()
        if len(content) <= MAX_REPLY_BYTES:
            durable.make_private_folder(self._folder / "replies")
            durable.write(self._reply_path(model, inputs), content)

    def forget_replies(self) -> None:
        shutil.rmtree(self._folder / "replies", ignore_errors=True)

    def finish(self) -> None:
        """The next check of these marks takes fresh probes."""
        with self.lock():
            for path in self._plans:
                path.unlink(missing_ok=True)
            with suppress(OSError):
                self._folder.rmdir()

    def _reply_path(self, model: str, inputs: Array) -> Path:
        question = frame(f"{model} {inputs.dtype} {inputs.shape}".encode(), inputs.tobytes())
        return self._folder / "replies" / f"{digest(question)}.json"
