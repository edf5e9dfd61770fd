"""What every convention does: put a batch in a request, and find a row for each input in the response."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from modeldeed_marks.endpoints.description import Description
from modeldeed_marks.endpoints.outputs import follow, split_rows, steps_of
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line

T = TypeVar("T")


@dataclass(frozen=True)
class Signature:
    """What an endpoint says that it takes. None stands for what it leaves open."""

    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    """With the batch dimension first, where the model has one."""


class Convention(ABC):
    answer = ""
    """The path to the rows in a response."""
    takes_batches = True
    signature = Signature()

    def __init__(self, line: "Line", description: Description, path: str) -> None:
        self.line, self.description, self.path = line, description, path

    @abstractmethod
    def ask(self, inputs: Array) -> list[Any]:
        """A row of JSON for each input."""

    def rows_in(self, response: Any, count: int) -> list[Any]:
        if (rows := split_rows(self.answer_in(response), count)) is None:
            raise self.line.unreadable(f"a row for each of {count} inputs", response)
        return rows

    def answer_in(self, response: Any) -> Any:
        path = self.answer if self.description.answer is None else self.description.answer
        try:
            return follow(response, steps_of(path))
        except LookupError:
            raise self.line.unreadable(f"anything at `{path[:80]}`", response) from None

    def only_input(self, names: Sequence[str]) -> str | None:
        if len(names) > 1 and self.description.input not in names:
            raise BadInput(
                f"{self.line.name} takes several inputs ({self.line.quote(', '.join(names))})",
                "describe it in a file, with a `request` that gives each of them",
            )
        return self.description.input or next(iter(names), None)


def parsed(value: Any, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return None


def open_sizes(sizes: Sequence[int]) -> tuple[int | None, ...]:
    return tuple(size if size > 0 else None for size in sizes)
