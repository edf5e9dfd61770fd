"""In a child: what an ONNX graph is made of."""

import runpy
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


def _model_message() -> Any:
    """The onnx package takes a second to import, and its messages alone a twentieth."""
    package = find_spec("onnx")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))["ModelProto"]


_ModelProto = _model_message()


class Worker:
    def read(self, path: str) -> tuple[list[str], bool]:
        """The files that it names, and whether it has a random or non-standard operator."""
        model = _ModelProto.FromString(Path(path).read_bytes())
        tensors = _parts(model, "TensorProto")
        names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        return sorted(names), any(map(_may_keep_state, _parts(model, "NodeProto")))


def _may_keep_state(node: Any) -> bool:
    is_random = node.op_type.startswith(_RANDOM_OPERATORS) or (node.op_type == "Dropout" and len(node.input) > 2)
    return is_random or node.domain not in _STANDARD_DOMAINS


def _parts(message: Any, kind: str) -> Iterator[Any]:
    """Every protobuf message of a kind, however deep in subgraphs, functions and attributes."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name != "TensorProto":
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if hasattr(value, "ListFields") else value:
                    yield from _parts(child, kind)
