"""Any JSON API, from a request's template and the path to the answer."""

from typing import TYPE_CHECKING, Any

from modeldeed_marks.endpoints.conventions.base import Convention
from modeldeed_marks.endpoints.description import Description
from modeldeed_marks.endpoints.templates import BATCH, fill, require_places
from modeldeed_marks.probes import Array

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line


class Described(Convention):
    def __init__(self, line: "Line", description: Description, path: str) -> None:
        super().__init__(line, description, path)
        self._places = require_places(description.request)
        self.takes_batches = self._places == {BATCH}

    def ask(self, inputs: Array) -> list[Any]:
        response = self.line.post(self.path, fill(self.description.request, inputs))
        return self.rows_in(response, len(inputs)) if BATCH in self._places else [self.answer_in(response)]
