"""MLflow's scoring server, which Databricks serves too."""

from typing import Any

from modeldeed_marks.endpoints.conventions.base import Convention
from modeldeed_marks.probes import Array


class MLflow(Convention):
    answer = "predictions"

    def ask(self, inputs: Array) -> list[Any]:
        name, columns = self.description.input, self.description.columns
        if columns:
            request: Any = {"dataframe_split": {"columns": columns, "data": inputs.reshape(len(inputs), -1).tolist()}}
        else:
            request = {"inputs": {name: inputs.tolist()} if name else inputs.tolist()}
        response = self.line.post(self.path, request)
        # Before version 2, the predictions came bare.
        return self.rows_in({self.answer: response} if isinstance(response, list) else response, len(inputs))
