"""The suspect as a hearing runs it: a response depends on the frozen files and that one probe only."""

from contextlib import suppress
from pathlib import Path

import onnxruntime

from modeldeed_judge.record import Plan, Response
from modeldeed_marks.files import manifest_of, may_keep_state
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.onnx_suspect import OnnxSuspect
from modeldeed_marks.suspects.responses import SuspectFailed
from modeldeed_protocol.encoding import Salt
from modeldeed_protocol.errors import Damaged
from modeldeed_protocol.statements import Classification, Names

TRIES = 3


def plan_for(path: Path, task: Classification, names: Names, salt: Salt) -> Plan:
    manifest, calling = manifest_of(path), OnnxSuspect(path, task, names).calling
    return Plan(salt, manifest, calling, may_keep_state(path), f"onnxruntime {onnxruntime.__version__}")


class FrozenSuspect:
    def __init__(self, path: Path, task: Classification, names: Names, plan: Plan) -> None:
        if manifest_of(path) != plan.suspect:
            raise Damaged(f"{path} is no longer the suspect that was frozen", "put the original files back")
        self._suspect, self._restarts = OnnxSuspect(path, task, names, plan.calling), plan.restarts

    def respond(self, probe: Array) -> Response:
        # In a batch, or after other probes, a response could hang on where a claimant chose to cut the run.
        for _ in range(TRIES):
            if self._restarts:
                self._suspect.restart()
            with suppress(SuspectFailed):
                (predicted,) = self._suspect.classify(probe[None])
                return "none" if predicted is None else predicted
        return "failed"
