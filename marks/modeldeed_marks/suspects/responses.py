"""Turning what a suspect returns into labels. When in doubt this is an error, never a quiet misreading."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from modeldeed_marks.errors import SuspectFailed as SuspectFailed
from modeldeed_marks.probes import Array
from modeldeed_protocol.encoding import MAX_TEXT_LENGTH

FAILED = -1
"""Stands for the class of a probe on which the suspect did not run."""

DECLINED = -1
"""The label with which a service declines an input."""

Form: TypeAlias = Literal["scores", "label", "probability", "logit"]
"""One score for each class; a class; or, for two classes, one number that rises with the second."""

Label: TypeAlias = str | int
"""What a suspect calls a class: its own word or number for it, or a position among its scores."""


@dataclass(frozen=True)
class Classes:
    count: int
    names: tuple[str | int, ...] = ()

    def index_of(self, label: object) -> int | None:
        if isinstance(label, bytes):
            label = label.decode(errors="replace")
        return self._spellings.get(label) if isinstance(label, str | int | float) else None

    def index_meant(self, label: Label | None) -> int | None:
        """Also in another case or spacing, or as transformers' LABEL_3."""
        index = self.index_of(label)
        return self._loose_spellings.get(_loosely(label)) if index is None and isinstance(label, str) else index

    @cached_property
    def _spellings(self) -> dict[object, int]:
        """A bare number is a position, unless the classes are themselves numbers."""
        positions = () if any(isinstance(name, int) for name in self.names) else range(self.count)
        labels = [*enumerate(positions), *enumerate(self.names)]
        return {spelling: index for index, label in labels for spelling in (label, str(label))}

    @cached_property
    def _loose_spellings(self) -> dict[str, int]:
        names = {_loosely(str(name)): index for index, name in enumerate(self.names)}
        return {f"label {index}": index for index in range(self.count)} | (names if len(names) == self.count else {})


def outputs_in(response: Any, count: int) -> dict[str, Any]:
    """A response's outputs by name or position, however they are wrapped."""
    if hasattr(response, "detach"):
        tensor = response.detach().cpu()
        return {"0": (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()}
    if isinstance(response, Mapping):
        parts = dict(response)
    elif (isinstance(response, tuple) and not all(map(np.isscalar, response))) or _is_list_of_outputs(response, count):
        parts = dict(enumerate(response))
    elif hasattr(response, "__dict__") and not hasattr(response, "__array__"):
        parts = vars(response)
    else:
        return {"0": response}
    outputs: dict[str, Any] = {}
    for name, part in parts.items():
        inner = {} if part is None else outputs_in(part, count)
        outputs |= {f"{name}.{key}" if len(inner) > 1 else str(name): value for key, value in inner.items()}
    return outputs


def rows_of(response: Any, count: int) -> Array:
    """One row for each input. A map from labels to scores stays whole, as its row's one value."""
    try:
        array = np.asarray(response)
    except (ValueError, TypeError) as error:
        raise SuspectFailed("the suspect's rows differ in length", "it must return one row for each input") from error
    is_squeezed_row = count == 1 and array.ndim <= 1 and array.size > 0
    if not is_squeezed_row and (array.shape[:1] != (count,) or array.size == 0):
        raise SuspectFailed(
            f"the suspect answered {count} inputs with something of shape {array.shape}",
            "it must return one row for each input",
        )
    return array.reshape(count, -1)


def form_of(rows: Array, classes: Classes) -> Form:
    if rows.shape[1] == classes.count and rows.dtype.kind in "fiub":
        if rows.dtype.kind in "iu" and classes.count > 2 and (np.sort(rows) == np.arange(classes.count)).all():
            raise SuspectFailed("the suspect gives classes in order of rank", "make it give its scores or its label")
        return "scores"
    if rows.shape[1] != 1:
        raise wrong_width(rows.shape[1], classes)
    if rows.dtype.kind != "f" or classes.count > 2:
        return "label"
    if classes.names and None not in map(classes.index_of, rows[:, 0].tolist()):
        return "label"
    return "logit" if _leaves_unit_range(rows) else "probability"


def labels_in(rows: Array, form: Form, classes: Classes) -> list[Label | None]:
    """NaN gives none."""
    if rows.shape[1] != (classes.count if form == "scores" else 1) or (
        form != "label" and rows.dtype.kind not in "fiub"
    ):
        raise SuspectFailed("the suspect's responses change their shape", "check that it is a classifier")
    if form == "label":
        return [_label(value, classes) for value in rows[:, 0].tolist()]
    if form == "probability" and _leaves_unit_range(rows):
        raise SuspectFailed(
            "the suspect's single output may be a probability or a logit", "make it return a score for each class"
        )
    best = rows.argmax(1) if form == "scores" else rows[:, 0] > (0.5 if form == "probability" else 0)
    unreadable = np.asarray(np.isnan(rows).any(1))
    return [None if skip else int(index) for index, skip in zip(best, unreadable, strict=True)]


def scores_by_position(rows: Array, form: Form) -> Array:
    """A column for each of the suspect's own positions. One number becomes two probabilities."""
    scores = rows.astype(np.float64)
    if form == "scores":
        return scores
    second = scores.clip(0, 1) if form == "probability" else (1 + np.tanh(scores / 2)) / 2
    return np.concatenate([1 - second, second], 1)


def scores_by_label(row: Mapping[Any, Any], classes: Classes) -> dict[Label | None, float]:
    return {_label(key, classes): float(score) for key, score in row.items()}


def keys_in(rows: Array, classes: Classes) -> list[Label | None]:
    """If the rows are maps, their labels, in the order that scikit-learn gives its classes."""
    keys = {_label(key, classes) for row in rows[:, 0] if isinstance(row, Mapping) for key in row}
    return sorted(keys, key=lambda key: (isinstance(key, str), key or 0) if key != "" else (True, ""))


def unknown_label(label: object, classes: Classes) -> SuspectFailed:
    return SuspectFailed(
        f"the suspect answered {str(label)[:60]!r}, which is not one of the mark's {classes.count} classes",
        "if it is a model for this task, list its labels in the mark's order with --adapt classes=A,B,...",
    )


def wrong_width(width: int, classes: Classes) -> SuspectFailed:
    return SuspectFailed(
        f"the suspect gives {width} values for each input, and the mark has {classes.count} classes",
        "check that it is a model for this mark's task",
    )


def performs_task(accuracy: float, classes: int) -> bool:
    """Clearly better than guessing. Tasks differ too much to ask for more."""
    return accuracy >= min(2 / classes, 0.6)


def _is_list_of_outputs(response: Any, count: int) -> bool:
    """As onnxruntime and Keras return several, where a plain list would hold a row for each input."""
    if not (isinstance(response, list) and any(hasattr(part, "ndim") for part in response)):
        return False
    shapes = [(len(part), 0) if isinstance(part, list) else getattr(part, "shape", ()) for part in response]
    has_rows = all(tuple(shape[:1]) == (count,) for shape in shapes)
    return has_rows and (len(response) != count or any(len(shape) > 1 for shape in shapes))


def _leaves_unit_range(rows: Array) -> bool:
    # The margin allows for a sigmoid that was rounded or quantised.
    return bool((np.abs(rows - 0.5) > 0.51).any())


def _label(value: Any, classes: Classes) -> Label | None:
    if isinstance(value, Mapping):
        try:
            scores = np.array(list(value.values()), float).reshape(len(value))
        except (ValueError, TypeError) as error:
            raise unknown_label(value, classes) from error
        value = None if not value or np.isnan(scores).any() else list(value)[scores.argmax()]
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return str(value[:MAX_TEXT_LENGTH])
    with suppress(TypeError, ValueError, OverflowError):
        if value is None or value != value:
            return None
        if value == int(value) and abs(value) < 2**53:
            return int(value)
    raise unknown_label(value, classes)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
