"""Turning what a suspect returns into classes. When in doubt this is an error, never a quiet misreading."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.encoding import Count, Fields
from modeldeed_protocol.errors import BadInput

FAILED = -1
"""Stands for the class of a probe on which the suspect did not run."""

Form: TypeAlias = Literal["scores", "label", "probability", "logit"]
"""One score for each class; a class; or, for two classes, one number that rises with the second."""


class Calling(Fields, frozen=True):
    """How a file is called and read. An arbiter freezes this."""

    input: str
    dtype: str
    fixed_batch: Count | None
    output: str
    form: Form


class SuspectFailed(BadInput):
    """The suspect did not run, or what it returned cannot be read."""


@dataclass(frozen=True)
class Classes:
    count: int
    names: tuple[str | int, ...] = ()

    def index_of(self, label: object) -> int | None:
        if isinstance(label, bytes):
            label = label.decode(errors="replace")
        return self._spellings.get(label) if isinstance(label, str | int | float) else None

    @cached_property
    def _spellings(self) -> dict[object, int]:
        """A bare number is a position, unless the classes are themselves numbers."""
        positions = () if any(isinstance(name, int) for name in self.names) else range(self.count)
        labels = [*enumerate(positions), *enumerate(self.names)]
        return {spelling: index for index, label in labels for spelling in (label, str(label))}


def form_of(response: Any, count: int, classes: Classes) -> Form:
    rows = rows_of(response, count)
    if rows.shape[1] == classes.count and rows.dtype.kind in "fiub":
        if rows.dtype.kind in "iu" and classes.count > 2 and (np.sort(rows) == np.arange(classes.count)).all():
            raise SuspectFailed("the suspect gives classes in order of rank", "make it give its scores or its label")
        return "scores"
    if rows.shape[1] != 1:
        raise SuspectFailed(
            f"the suspect gives {rows.shape[1]} values for each input, and the mark has {classes.count} classes",
            "check that it is a model for this mark's task",
        )
    if rows.dtype.kind != "f" or classes.count > 2:
        return "label"
    if classes.names and None not in map(classes.index_of, rows[:, 0].tolist()):
        return "label"
    return "logit" if _leaves_unit_range(rows) else "probability"


def predicted_classes(response: Any, count: int, form: Form, classes: Classes) -> list[int | None]:
    """NaN gives no class, and neither does the label -1, with which a service declines an input."""
    rows = rows_of(response, count)
    if rows.shape[1] != (classes.count if form == "scores" else 1):
        raise SuspectFailed("the suspect's responses change their shape", "check that it is a classifier")
    if form == "label":
        return [_class_labelled(label, classes) for label in rows[:, 0].tolist()]
    if form == "probability" and _leaves_unit_range(rows):
        raise SuspectFailed(
            "the suspect's single output may be a probability or a logit", "make it return a score for each class"
        )
    best = rows.argmax(1) if form == "scores" else rows[:, 0] > (0.5 if form == "probability" else 0)
    unreadable = np.asarray(np.isnan(rows).any(1))
    return [None if skip else int(index) for index, skip in zip(best, unreadable, strict=True)]


def performs_task(accuracy: float, classes: int) -> bool:
    """Clearly better than guessing. Tasks differ too much to ask for more."""
    return accuracy >= min(2 / classes, 0.6)


def rows_of(response: Any, count: int) -> Array:
    array = np.asarray(response)
    is_squeezed_row = count == 1 and array.ndim <= 1 and array.size > 0
    if not is_squeezed_row and (array.shape[:1] != (count,) or array.size == 0):
        raise SuspectFailed(
            f"the suspect answered {count} inputs with something of shape {array.shape}",
            "it must return one row for each input",
        )
    return array.reshape(count, -1)


def _leaves_unit_range(rows: Array) -> bool:
    # The margin allows for a sigmoid that was rounded or quantised.
    return bool((np.abs(rows - 0.5) > 0.51).any())


def _class_labelled(label: Any, classes: Classes) -> int | None:
    if (index := classes.index_of(label)) is not None:
        return index
    if label is None or label == -1 or label != label:
        return None
    raise SuspectFailed(
        f"the suspect answered {str(label)[:60]!r}, which is not one of the mark's {classes.count} classes",
        "check that it is a model for this mark's task",
    )
