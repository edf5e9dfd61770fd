"""MLflow's scoring server, which Databricks serves too."""

import ast
import re
from typing import TYPE_CHECKING, Any, get_args

from modeldeed_marks.endpoints.conventions.base import Convention, Signature, open_sizes
from modeldeed_marks.endpoints.description import Description
from modeldeed_marks.probes import Array
from modeldeed_protocol.statements import Dtype

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line

_NAME = r"""(?<=[ \[])('(?:[^'\\]|\\.){0,200}'|"(?:[^"\\]|\\.){0,200}"): """
_COLUMN = re.compile(_NAME + r"\w{1,20} \((?:required|optional)\)")
_TENSOR = re.compile(rf"(?:{_NAME})?Tensor\('(\w{{1,20}})', \(((?:-?[0-9]{{1,9}}(?:, ?)?){{1,9}}+)\)\)")
_MAX_SCHEMA_LENGTH = 2**18


class MLflow(Convention):
    answer = "predictions"

    def __init__(self, line: "Line", description: Description, path: str) -> None:
        super().__init__(line, description, path)
        schema = self._schema()
        tensors = {_unquoted(name): (dtype, sizes) for name, dtype, sizes in _TENSOR.findall(schema)}
        self._input = self.only_input(list(tensors))
        self._columns = description.columns or tuple(map(_unquoted, _COLUMN.findall(schema)))
        if self._columns:
            self.signature = Signature(shape=(None, len(self._columns)))
        elif (self._input or "") in tensors:
            dtype, sizes = tensors[self._input or ""]
            shape = open_sizes([int(size) for size in re.findall("-?[0-9]+", sizes)])
            self.signature = Signature(dtype if dtype in get_args(Dtype) else None, shape)

    def ask(self, inputs: Array) -> list[Any]:
        request: dict[str, Any]
        if self._columns:
            request = {"dataframe_split": {"columns": self._columns, "data": inputs.reshape(len(inputs), -1).tolist()}}
        else:
            request = {"inputs": {self._input: inputs.tolist()} if self._input else inputs.tolist()}
        response = self.line.post(self.path, request)
        # Before version 2, the predictions came bare.
        return self.rows_in({self.answer: response} if isinstance(response, list) else response, len(inputs))

    def _schema(self) -> str:
        """The server has no metadata, but spells out its model's signature when it refuses an empty batch."""
        refusal = self.line.look_up(self.path, b'{"inputs": []}', status=400)
        message = str(refusal.get("message")) if isinstance(refusal, dict) else ""
        return message.partition(" with schema '")[2].partition("'. Error:")[0][:_MAX_SCHEMA_LENGTH]


def _unquoted(name: str) -> str:
    try:
        return str(ast.literal_eval(name))
    except (SyntaxError, ValueError):
        return name
