"""TensorFlow Serving's Predict API in row format, which is also KServe's V1 protocol."""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from modeldeed_marks.endpoints.conventions.base import Convention, Signature, open_sizes, parsed
from modeldeed_marks.endpoints.description import Description
from modeldeed_marks.endpoints.outputs import follow
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line

_DEFAULT_SIGNATURE = "serving_default"
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}


class _Dimension(msgspec.Struct):
    size: int = -1


class _Shape(msgspec.Struct):
    dim: list[_Dimension] = []


class _Tensor(msgspec.Struct):
    dtype: str = ""
    tensor_shape: _Shape | None = None


class _SignatureDef(msgspec.Struct):
    inputs: dict[str, _Tensor] = {}


class TensorFlowServing(Convention):
    answer = "predictions"

    def __init__(self, line: "Line", description: Description, path: str) -> None:
        model = path.rstrip("/").removesuffix(":predict")
        super().__init__(line, description, f"{model}:predict")
        signatures = {name: found for name, found in self._signatures(model).items() if found.inputs}
        self._signature_name = next(iter(signatures)) if len(signatures) == 1 else _DEFAULT_SIGNATURE
        inputs = signatures.get(self._signature_name, _SignatureDef()).inputs
        if declared := inputs.get(self.only_input(list(inputs)) or ""):
            element = declared.dtype.removeprefix("DT_").lower()
            if not (element in _FLOATS or (element in np.sctypeDict and np.dtype(element).kind in "biu")):
                raise BadInput(
                    f"{line.name} takes {line.quote(declared.dtype)}, not numbers",
                    'describe it in a file, with {"instances": [{"b64": "{{png}}"}]} as its `request` for pictures',
                )
            sizes = [dimension.size for dimension in (declared.tensor_shape or _Shape()).dim]
            self.signature = Signature(_FLOATS.get(element, element), open_sizes(sizes) or None)

    def ask(self, inputs: Array) -> list[Any]:
        name, rows = self.description.input, inputs.tolist()
        if self.signature.shape is not None and len(self.signature.shape) == inputs.ndim - 1:
            # Row format would add a batch dimension, which this model does not have.
            request: dict[str, Any] = {"inputs": {name: rows[0]} if name else rows[0]}
        else:
            request = {"instances": [{name: row} for row in rows] if name else rows}
        if self._signature_name != _DEFAULT_SIGNATURE:
            request["signature_name"] = self._signature_name
        response = self.line.post(self.path, request)
        if "inputs" in request and isinstance(response, dict) and "outputs" in response:
            response = {self.answer: [response["outputs"]]}
        return self.rows_in(response, len(inputs))

    def _signatures(self, model: str) -> dict[str, _SignatureDef]:
        try:
            found = follow(self.line.look_up(f"{model}/metadata"), ("metadata", "signature_def", "signature_def"))
        except LookupError:
            return {}
        return parsed(found, dict[str, _SignatureDef]) or {}
