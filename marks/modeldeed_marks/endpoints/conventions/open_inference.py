"""The Open Inference Protocol's REST API, as KServe, Triton, MLServer and OpenVINO serve it."""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from modeldeed_marks.endpoints.conventions.base import Convention, Signature, open_sizes, parsed
from modeldeed_marks.endpoints.description import Description
from modeldeed_marks.endpoints.outputs import Named
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line

_DTYPES = {
    "BOOL": "bool",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_JSON_LENGTH = "inference-header-content-length"
_UNDECLARED_INPUT = "input-0"


class _Parameters(msgspec.Struct):
    binary_data_size: int | None = None


class _Tensor(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]
    data: Any = None
    parameters: _Parameters | None = None


class _Tensors(msgspec.Struct):
    inputs: list[_Tensor] | None = None
    outputs: list[_Tensor] | None = None


class OpenInference(Convention):
    def __init__(self, line: "Line", description: Description, path: str) -> None:
        model = path.rstrip("/").removesuffix("/infer")
        super().__init__(line, description, f"{model}/infer")
        metadata = parsed(line.look_up(model), _Tensors) or _Tensors()
        inputs = {tensor.name: tensor for tensor in metadata.inputs or ()}
        self._input = self.only_input(list(inputs)) or _UNDECLARED_INPUT
        self._has_half_output = any(tensor.datatype == "FP16" for tensor in metadata.outputs or ())
        if declared := inputs.get(self._input):
            if declared.datatype not in _DTYPES:
                raise BadInput(
                    f"{line.name} takes {line.quote(declared.datatype)}, not numbers",
                    "describe it in a file, with {{png}} in its `request` if it takes pictures",
                )
            self.signature = Signature(_DTYPES[declared.datatype], open_sizes(declared.shape) or None)

    def ask(self, inputs: Array) -> list[Any]:
        is_unbatched = self.signature.shape is not None and len(self.signature.shape) == inputs.ndim - 1
        shape = inputs.shape[1:] if is_unbatched else inputs.shape
        tensor: dict[str, Any] = {"name": self._input, "shape": shape, "datatype": _DATATYPES[inputs.dtype.name]}
        request: dict[str, Any] = {"inputs": [tensor]}
        # JSON cannot carry FP16, which needs the protocol's extension for binary tensors.
        if self._has_half_output or inputs.dtype == np.float16:
            request["parameters"] = {"binary_data_output": True}
            tensor["parameters"] = {"binary_data_size": inputs.nbytes}
            head = msgspec.json.encode(request)
            body = head + inputs.astype(inputs.dtype.newbyteorder("<")).tobytes()
            extra = {"content-type": "application/octet-stream", _JSON_LENGTH: str(len(head))}
            headers, content = self.line.post_raw(self.path, body, extra)
        else:
            tensor["data"] = inputs.ravel().tolist()
            headers, content = self.line.post_raw(self.path, request)
        length = parsed(headers.get(_JSON_LENGTH), int) or len(content)
        response = self.line.parse(content[:length])
        columns = self._columns(response, content[length:], len(inputs))
        if not columns:
            raise self.line.unreadable(f"an output with a row for each of {len(inputs)} inputs", response)
        return self.rows_in(Named(columns), len(inputs))

    def _columns(self, response: Any, binary: bytes, count: int) -> dict[str, list[Any]]:
        columns = {}
        for tensor in (parsed(response, _Tensors) or _Tensors()).outputs or ():
            size = tensor.parameters.binary_data_size if tensor.parameters else None
            try:
                values = np.array(tensor.data, object) if size is None else _unpacked(binary[:size], tensor.datatype)
                values = values.reshape(tensor.shape)
            except (ValueError, KeyError):
                raise self.line.unreadable("tensors that fit their shapes", response) from None
            binary = binary[size or 0 :]
            if values.size and (values.shape[:1] == (count,) or count == 1):
                columns[tensor.name] = values.reshape(count, -1).tolist()
        return columns


def _unpacked(content: bytes, datatype: str) -> Array:
    if datatype != "BYTES":
        return np.frombuffer(content, np.dtype(_DTYPES[datatype]).newbyteorder("<"))
    texts, start = [], 0
    while start < len(content):
        stop = start + 4 + int.from_bytes(content[start : start + 4], "little")
        texts.append(content[start + 4 : stop].decode(errors="replace"))
        start = stop
    return np.array(texts, object)
