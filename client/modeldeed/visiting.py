"""An endpoint or a function for the length of one check: under a budget, and never asked the same thing twice."""

from collections.abc import Callable
from typing import Any

from modeldeed.home import Home
from modeldeed.journal import Journal
from modeldeed_marks.endpoints import Budget, Endpoint, Unavailable
from modeldeed_marks.endpoints.errors import ServerFault
from modeldeed_marks.probes import Array


class Visit:
    def __init__(self, suspect: Callable[[Array], Any], budget: int, home: Home) -> None:
        self._suspect, self.budget = suspect, Budget(budget)
        self.is_function = not isinstance(suspect, Endpoint)
        self.title = "the function" if self.is_function else str(suspect)
        self.journal = Journal(home, name_of(suspect))
        self.recalled = 0
        self.fault: Unavailable | None = None
        """A server's error on inputs of a kind that it had answered before, which may have hidden the mark."""
        self._answered: set[object] = set()

    @property
    def input_shape(self) -> object:
        suspect = self._suspect
        return suspect.signature.shape if isinstance(suspect, Endpoint) else getattr(suspect, "input_shape", None)

    @property
    def input_dtype(self) -> object:
        suspect = self._suspect
        return suspect.signature.dtype if isinstance(suspect, Endpoint) else getattr(suspect, "input_dtype", None)

    def __call__(self, inputs: Array) -> Any:
        suspect = self._suspect
        if not isinstance(suspect, Endpoint):
            # Nothing tells whether a function is the one that gave an earlier reply.
            self.budget.spend(len(inputs))
            return suspect(inputs)
        model, kind = suspect.fingerprint(), (inputs.dtype, inputs.shape[1:])
        if outputs := self.journal.recall(model, inputs):
            self.recalled += len(inputs)
        else:
            self.budget.spend(len(inputs))
            try:
                outputs = suspect(inputs)
            except ServerFault as fault:
                if kind in self._answered:
                    self.fault = Unavailable(fault.cause, "run it again to carry on")
                raise
            self.journal.keep(model, inputs, outputs)
        self._answered.add(kind)
        return outputs


def name_of(function: object) -> str:
    if isinstance(function, Endpoint):
        return function.address
    return str(getattr(function, "__qualname__", type(function).__qualname__))
