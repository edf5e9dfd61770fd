"""Running an ONNX file. How to call it is worked out from the task and the file, before any probe is seen."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from msgspec.structs import replace

from modeldeed_marks.files import not_onnx, require_file
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.responses import (
    Calling,
    Classes,
    SuspectFailed,
    form_of,
    predicted_classes,
    rows_of,
)
from modeldeed_protocol.statements import Classification, Names

CALL_SECONDS = 60
MAX_FIXED_BATCH = 4096

_DTYPES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4
_TRIAL_SCALES = (1, 1, 10, 100) * 4


class OnnxSuspect:
    def __init__(self, path: Path, task: Classification, names: Names, calling: Calling | None = None) -> None:
        self._path, self._task, self._classes = require_file(path), task, Classes(task.classes, names)
        self.restart()
        self.calling = calling or self._work_out_calling()

    def restart(self) -> None:
        """Forget everything that earlier calls may have left behind."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.load_model_format", "ONNX")
        onnxruntime.set_seed(1)
        try:
            self._session = onnxruntime.InferenceSession(
                self._path, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise not_onnx(self._path, error) from error

    def classify(self, inputs: Array) -> list[int | None]:
        return self._classify(inputs, self.calling)

    def _classify(self, inputs: Array, calling: Calling) -> list[int | None]:
        return predicted_classes(self._run(inputs, calling), len(inputs), calling.form, self._classes)

    def _work_out_calling(self) -> Calling:
        trial = self._trial_inputs()
        calling = self._work_out_output(*self._work_out_input(), trial)
        try:
            self._classify(trial[:1], calling)
        except SuspectFailed:
            # A hearing sends one probe at a time, and some graphs drop a batch dimension of 1 halfway through.
            calling = replace(calling, fixed_batch=2)
            self._classify(trial[:1], calling)
        return calling

    def _work_out_output(self, name: str, dtype: str, fixed_batch: int | None, trial: Array) -> Calling:
        readable: dict[Calling, list[int | None]] = {}
        problem = SuspectFailed(f"{self._path} has no tensor output", "export it with its scores or its label")
        outputs = [output for output in self._session.get_outputs() if output.type.startswith("tensor(")]
        # A flag beside the scores is not the class.
        for output in [output for output in outputs if output.type != "tensor(bool)"] or outputs:
            calling = Calling(name, dtype, fixed_batch, output.name, "scores")
            rows = self._run(trial, calling, strict=len(outputs) == 1)
            try:
                calling = replace(calling, form=form_of(rows, len(trial), self._classes))
                readable[calling] = predicted_classes(rows, len(trial), calling.form, self._classes)
            except SuspectFailed as unreadable:
                problem = unreadable
        if not readable:
            raise problem
        # A label says which class is meant even where the scores come in another order than the mark's names.
        chosen = min(readable, key=lambda calling: calling.form != "label")
        for calling, classes in readable.items():
            pairs = set(zip(classes, readable[chosen], strict=True))
            renames = calling.form != chosen.form and self._classes.names
            is_one_to_one = len(pairs) == len(set(classes)) == len(set(readable[chosen]))
            if not (is_one_to_one if renames else classes == readable[chosen]):
                raise SuspectFailed(
                    f"{self._path} has several outputs that could be its class, and they disagree",
                    "export it with its scores or its label alone",
                )
        return chosen

    def _work_out_input(self) -> tuple[str, str, int | None]:
        task, inputs = self._task, self._session.get_inputs()
        if len(inputs) != 1:
            raise SuspectFailed(f"{self._path} takes {len(inputs)} inputs", "export it with the probes' one input")
        (given,) = inputs
        element = given.type.removeprefix("tensor(").removesuffix(")")
        dtype = _DTYPES.get(element, element)
        batch, *shape = given.shape or [None, *task.input_shape]
        fits = len(shape) == len(task.input_shape) and all(
            not isinstance(size, int) or size == wanted for size, wanted in zip(shape, task.input_shape, strict=True)
        )
        if not fits or dtype not in np.sctypeDict or not np.can_cast(task.input_dtype, dtype, "same_kind"):
            raise SuspectFailed(
                f"{self._path} takes {dtype} inputs of shape {tuple(shape)},"
                f" and the mark's probes are {task.input_dtype} of shape {task.input_shape}",
                "check that it is a model for this mark's task, and export it to take those",
            )
        fixed_batch = batch if isinstance(batch, int) and batch > 0 else None
        if fixed_batch and fixed_batch > MAX_FIXED_BATCH:
            raise SuspectFailed(f"{self._path} takes batches of {batch}", f"export it with at most {MAX_FIXED_BATCH}")
        return given.name, dtype, fixed_batch

    def _trial_inputs(self) -> Array:
        """Fixed inputs, wide enough that a logit leaves the range of a probability."""
        task = self._task
        waves = np.sin(np.arange(len(_TRIAL_SCALES) * np.prod(task.input_shape)) ** 2.0).reshape(-1, *task.input_shape)
        trial = np.stack([wave * scale for wave, scale in zip(waves, _TRIAL_SCALES, strict=True)])
        return (trial if task.input_dtype.startswith("float") else trial > 0).astype(task.input_dtype)

    def _run(self, inputs: Array, calling: Calling, *, strict: bool = True) -> Array:
        """One row for each input. An output without one is an error, or if not `strict` has no rows."""
        size = calling.fixed_batch or len(inputs)
        # A short batch is filled with copies of its last input, so a lone probe meets nothing but itself.
        padded = inputs[np.minimum(np.arange(len(inputs) + -len(inputs) % size), len(inputs) - 1)].astype(calling.dtype)
        responses = [
            self._call(calling.output, {calling.input: batch}) for batch in np.split(padded, len(padded) // size)
        ]
        try:
            return np.concatenate([rows_of(response, size) for response in responses])[: len(inputs)]
        except SuspectFailed:
            if strict:
                raise
            return np.empty(0)

    def _call(self, output: str, feed: dict[str, Array]) -> Any:
        options = onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        deadline = threading.Timer(CALL_SECONDS, setattr, (options, "terminate", True))
        deadline.daemon = True
        deadline.start()
        try:
            return self._session.run([output], feed, options)[0]
        except Exception as error:
            cause = f"no answer in {CALL_SECONDS} s" if options.terminate else str(error)[:200]
            raise SuspectFailed(
                f"{self._path} failed to run ({cause})", "check that it takes the inputs that the marked model takes"
            ) from error
        finally:
            deadline.cancel()
