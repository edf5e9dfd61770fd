"""Putting inputs to a suspect, whatever form it takes, and getting a class for each."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.responses import Classes, Form, SuspectFailed, form_of, predicted_classes
from modeldeed_protocol.errors import BadInput, ModeldeedError
from modeldeed_protocol.statements import Classification, Names

Classifier: TypeAlias = Callable[[Array], list[int | None]]
"""A class for each input, or None where the suspect gives none."""


def is_module(suspect: object) -> bool:
    # Whoever holds a Module has imported torch already, and nobody else should have to.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(suspect, torch.nn.Module)


def is_local(suspect: object) -> bool:
    """Whether probes put to it stay on this machine. A plain callable may send them anywhere."""
    return isinstance(suspect, str | os.PathLike) or is_module(suspect)


def classifier_for(suspect: Any, task: Classification, names: Names) -> Classifier:
    classes = Classes(task.classes, names)
    if isinstance(suspect, str | os.PathLike):
        from modeldeed_marks.suspects.onnx_suspect import OnnxSuspect

        if str(suspect).lower().startswith(("http://", "https://")):
            raise BadInput("a URL cannot be checked directly", "in Python, pass `check` a function that calls it")
        return OnnxSuspect(Path(suspect), task, names).classify
    if is_module(suspect):
        from modeldeed_marks.training import run_module

        return _FunctionSuspect(lambda inputs: run_module(suspect, inputs), classes).classify
    if callable(suspect):
        return _FunctionSuspect(suspect, classes).classify
    raise BadInput(
        f"a {type(suspect).__name__} is not a suspect",
        "pass an ONNX file, a torch Module, or a function on numpy arrays such as `model.predict`",
    )


class _FunctionSuspect:
    def __init__(self, function: Callable[[Array], Any], classes: Classes) -> None:
        self._function, self._classes = function, classes
        self._form: Form | None = None

    def classify(self, inputs: Array) -> list[int | None]:
        try:
            # A copy, so that a suspect that normalises in place cannot alter the probes.
            response = self._function(inputs.copy())
            if hasattr(response, "detach"):
                response = response.detach().cpu()
            self._form = self._form or form_of(response, len(inputs), self._classes)
        except ModeldeedError:
            raise
        except Exception as error:
            raise SuspectFailed(
                f"the suspect failed on {inputs.dtype} inputs of shape {inputs.shape} ({str(error)[:200]})",
                "give it the inputs that the marked model takes",
            ) from error
        return predicted_classes(response, len(inputs), self._form, self._classes)
