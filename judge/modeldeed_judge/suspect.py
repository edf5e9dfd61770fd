"""A model as a hearing runs it: a response depends on the frozen files and that one probe only."""

from contextlib import suppress
from pathlib import Path

import onnxruntime

from modeldeed_judge.record import Response, Setup
from modeldeed_marks.files import manifest_of, may_keep_state
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.onnx_suspect import OnnxSuspect
from modeldeed_marks.suspects.responses import FAILED, SuspectFailed
from modeldeed_protocol.errors import BadInput
from modeldeed_protocol.statements import Classification, Names

TRIES = 3


def set_up(path: Path, task: Classification, names: Names, *, must_run: bool = True) -> Setup:
    files, runtime = manifest_of(path), f"onnxruntime {onnxruntime.__version__}"
    try:
        calling = OnnxSuspect(path, task, names).calling
    except BadInput:
        if must_run:
            raise
        calling = None
    return Setup(files, calling, may_keep_state(path), runtime)


class FrozenSuspect:
    def __init__(self, path: Path, task: Classification, names: Names, setup: Setup | None = None) -> None:
        """Without a setup, the model is set up as an arbiter would do it."""
        if setup and manifest_of(path) != setup.files:
            raise BadInput(f"{path} is not the model that was frozen", "use the files that the case names")
        self.setup = setup or set_up(path, task, names)
        self._suspect = OnnxSuspect(path, task, names, self.setup.calling)

    def respond(self, probe: Array) -> Response:
        # In a batch, or after other probes, a response could hang on where a claimant chose to cut the run.
        for _ in range(TRIES):
            if self.setup.restarts:
                self._suspect.restart()
            with suppress(SuspectFailed):
                (predicted,) = self._suspect.classify(probe[None])
                return "none" if predicted is None else predicted
        return "failed"

    def classify(self, probes: Array) -> list[int | None]:
        """For a party who rehearses the hearing."""
        responses = map(self.respond, probes)
        return [one if isinstance(one, int) else FAILED if one == "failed" else None for one in responses]
