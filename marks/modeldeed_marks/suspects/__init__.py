"""Putting inputs to a suspect, whatever form it takes, and getting a class for each."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from modeldeed_marks.endpoints import Endpoint, is_endpoint
from modeldeed_marks.errors import DoesNotFit, SuspectBroke, SuspectFailed
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Calling
from modeldeed_marks.suspects.fitting import Fit, Known, fit_suspect
from modeldeed_marks.suspects.models import FileModel, FunctionModel, Input, Model
from modeldeed_marks.suspects.orders import require_same_order
from modeldeed_marks.suspects.overrides import Override
from modeldeed_marks.suspects.ways import Way
from modeldeed_protocol.errors import BadInput

__all__ = [
    "Calling",
    "Classifier",
    "DoesNotFit",
    "Fit",
    "Known",
    "Model",
    "Override",
    "SuspectBroke",
    "SuspectFailed",
    "Way",
    "fit_suspect",
    "is_local",
    "is_module",
    "open_suspect",
    "require_same_order",
]

Classifier: TypeAlias = Callable[[Array], list[int | None]]
"""A class for each input, or None where the suspect gives none."""


def is_module(suspect: object) -> bool:
    # Whoever holds a Module has imported torch already, and nobody else should have to.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(suspect, torch.nn.Module)


def is_local(suspect: object) -> bool:
    """Whether probes put to it stay on this machine. A plain callable may send them anywhere."""
    return (isinstance(suspect, str | os.PathLike) and not is_endpoint(suspect)) or is_module(suspect)


def open_suspect(suspect: Any) -> Model:
    """An ONNX file, a Hugging Face folder, a Module, an endpoint, or a function on numpy arrays."""
    if is_endpoint(suspect):
        endpoint = suspect if isinstance(suspect, Endpoint) else Endpoint(suspect)
        return FunctionModel(endpoint, Input("", endpoint.signature.dtype, endpoint.signature.shape))
    if isinstance(suspect, str | os.PathLike):
        return FileModel(Path(suspect))
    if is_module(suspect):
        from modeldeed_marks.training.running import call_module

        return FunctionModel(lambda inputs: call_module(suspect, inputs), Input())
    if callable(suspect):
        shape, dtype = getattr(suspect, "input_shape", None), getattr(suspect, "input_dtype", None)
        return FunctionModel(
            suspect, Input("", dtype if isinstance(dtype, str) else None, shape if isinstance(shape, tuple) else None)
        )
    raise BadInput(
        f"a {type(suspect).__name__} is not a suspect",
        "pass a model's file or folder, a URL, a torch Module, or a function on numpy arrays such as `model.predict`",
    )
