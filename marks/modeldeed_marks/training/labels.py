"""From the labels that data comes with to positions among the model's scores."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput
from modeldeed_protocol.statements import Names

BY_POSITION = "give each label as the index of its class among the model's scores, from 0"
BY_NAME = "list the classes' names in the order of the model's scores, with --classes, or give no labels"
VOTERS = 100


def class_indexes(labels: Array, name: str, classes: Sequence[str | int]) -> Array:
    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind in "fiub":
        numbers = _numbers(labels, name)
        if not any(isinstance(one, int) for one in classes):
            return numbers
        labels = numbers[:, None]
    elif labels.dtype.kind not in "US" or labels.shape[1] > 1:
        raise BadInput(f"the labels in {name} are neither numbers nor names", BY_POSITION)
    names, rows = np.unique(labels[:, 0].astype(str), return_inverse=True)
    found = _by_name(names.tolist(), classes)
    if None not in found:
        return np.array(found, np.int64)[rows]
    if not any(isinstance(one, int) for one in classes) and _are_numbers(names):
        return names.astype(np.int64)[rows]
    fault = "is not one of the model's classes" if classes else "cannot be placed among the model's scores"
    raise BadInput(f"the label {names[found.index(None)].item()!r:.60} in {name} {fault}", BY_NAME)


def infer_names(labels: Array, known: Sequence[str | int], count: int, scores: Callable[[Array], Array]) -> Names:
    """Where the labels are one unknown name for each class, the order that best agrees with the model's scores.

    `scores` gives the model's log-probabilities for some rows.
    """
    if labels.dtype.kind not in "US" or labels.size != len(labels):
        return ()
    names, rows = np.unique(labels.ravel().astype(str), return_inverse=True)
    if len(names) != count or _are_numbers(names) or _by_name(names.tolist(), known) != [None] * count:
        return ()
    from scipy.optimize import linear_sum_assignment  # type: ignore[import-untyped]

    means = np.stack([scores(np.flatnonzero(rows == place)[:VOTERS]).mean(0) for place in range(count)])
    return tuple(names[linear_sum_assignment(means.T, maximize=True)[1]].tolist())


def _are_numbers(names: Array) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", name) for name in names)


def _numbers(labels: Array, name: str) -> Array:
    if labels.shape[1] > 1:
        if (labels < 0).any() or not np.allclose(labels.sum(axis=1), 1, atol=1e-3):
            raise BadInput(f"the labels in {name} have {labels.shape[1]} columns and are not one-hot", BY_POSITION)
        return np.asarray(labels.argmax(axis=1), np.int64)
    if labels.dtype.kind == "f" and not (np.isfinite(labels).all() and (labels == labels.round()).all()):
        raise BadInput(f"the labels in {name} are not whole numbers", BY_POSITION)
    return labels[:, 0].astype(np.int64)


def _by_name(names: list[str], classes: Sequence[str | int]) -> list[int | None]:
    """A folder called `sea_lion` is the class "Sea lion", and `tench` is "tench, Tinca tinca", if no other is."""

    def loose(text: str) -> str:
        return " ".join(re.split(r"[\s_-]+", text.strip().casefold()))

    exact = {str(one): index for index, one in enumerate(classes)}
    alike: dict[str, set[int]] = {}
    for text, index in exact.items():
        for synonym in (text, *text.split(",")):
            alike.setdefault(loose(synonym), set()).add(index)
    only = {text: min(indexes) for text, indexes in alike.items() if len(indexes) == 1}
    return [exact.get(one, only.get(loose(one))) for one in names]
