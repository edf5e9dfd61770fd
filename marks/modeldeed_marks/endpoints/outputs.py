"""From an endpoint's JSON, a row for each input, to what a local model returns: named arrays."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

Outputs: TypeAlias = dict[str, Array | list[dict[str, float]]]
"""Each output has a row for each input: numbers, a label, or a map from labels to scores."""

UNNAMED = "output"
MAX_OUTPUTS = 64

_STEP = re.compile(r"""\[\s*(?:"([^"]*)"|'([^']*)'|(-?[0-9]+|\*))\s*\]|\.?([^.\[\]]+)""")
_CLASS_KEY = re.compile(r"(?i)(predicted_?|top_?)?(class(es)?|labels?|predictions?|index)(_?(ids?|index|name))?")
_SCORE_KEY = re.compile(r"(?i)scores?|prob|proba|probability|confidence")


class Named(dict[str, Any]):
    """A row whose keys are known to name outputs, and not classes."""


def steps_of(path: str) -> list[str]:
    """A path such as `results[*].label`, `$.choices.0.text` or `["odd.name"]`."""
    text = path.strip().removeprefix("$")
    if _STEP.sub("", text).strip("."):
        raise BadInput(f"{path[:80]!r} is not a path to the answer", "write it like results[*].label")
    return [step[step.lastindex or 0] for step in _STEP.finditer(text)]


def follow(value: Any, steps: Sequence[str]) -> Any:
    """Raises LookupError where the path leads nowhere."""
    for place, step in enumerate(steps):
        if isinstance(value, list) and step == "*":
            return [follow(item, steps[place + 1 :]) for item in value]
        if isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", step):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value[step]
        else:
            raise LookupError(step)
    return value


def split_rows(value: Any, count: int) -> list[Any] | None:
    """A list of rows, or named columns of them. None if that is not a row for each input."""
    if isinstance(value, list) and len(value) == count:
        return value
    if isinstance(value, dict):
        columns = {name: rows for name, rows in value.items() if isinstance(rows, list) and len(rows) == count}
        if columns:
            return [Named(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # Servers drop a batch dimension of 1.
    return [value] if count == 1 and value not in ([], {}) else None


def outputs_of(rows: Sequence[Any], redact: Callable[[str], str], name: str = "") -> Outputs:
    """Parts that are neither numbers nor text of one shape, such as lists of varying length, are left out."""
    rows = [_plain(row) for row in rows]
    given = [row for row in rows if row is not None]
    if not (given and all(isinstance(row, dict) for row in given)):
        array = _array_of(rows, redact)
        return {} if array is None else {name or UNNAMED: array}
    if all(map(_is_scores, given)):
        declined = dict.fromkeys(given[0])
        maps = [{redact(label): _number(score) for label, score in (row or declined).items()} for row in rows]
        return {name or UNNAMED: maps}
    outputs: Outputs = {}
    for key in list(dict.fromkeys(key for row in given for key in row))[:MAX_OUTPUTS]:
        column = [row and row.get(key) for row in rows]
        outputs |= outputs_of(column, redact, f"{name}.{redact(key)}" if name else redact(key))
    return outputs


def _plain(row: Any) -> Any:
    """A ranking, as [{"label": "cat", "score": 0.9}, ...] or [["cat", 0.9], ...], is a map from labels to scores."""
    while isinstance(row, list) and len(row) == 1 and isinstance(row[0], list | dict):
        row = row[0]
    if not (isinstance(row, list) and row):
        return row
    pairs = [_label_and_score(item) if isinstance(item, dict) else item for item in row]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        return row
    pairs = [pair if isinstance(pair[0], str) else pair[::-1] for pair in pairs]
    is_ranking = all(isinstance(label, str) and _is_number(score) for label, score in pairs)
    return _Scores(pairs) if is_ranking else row


def _label_and_score(item: dict[str, Any]) -> list[Any]:
    labels = [str(value) for key, value in item.items() if _CLASS_KEY.fullmatch(key)]
    scores = [value for key, value in item.items() if _SCORE_KEY.fullmatch(key)]
    return [labels[0], scores[0]] if labels and scores else list(item.values())


class _Scores(dict[str, Any]):
    """A row whose keys are known to name classes."""


def _is_scores(row: dict[str, Any]) -> bool:
    if isinstance(row, Named | _Scores):
        return isinstance(row, _Scores)
    # {"class": 3, "confidence": 0.9} is all numbers too.
    names_a_class = any(_CLASS_KEY.fullmatch(key) or _SCORE_KEY.fullmatch(key) for key in row)
    return len(row) > 1 and not names_a_class and all(score is None or _is_number(score) for score in row.values())


def _array_of(rows: Sequence[Any], redact: Callable[[str], str]) -> Array | None:
    """Text stays in objects, because numpy would give every string the room of the longest."""
    try:
        given = np.array([row for row in rows if row is not None] or [None], object)
        cells = np.full((len(rows), *given.shape[1:]), None, object)
        cells[[row is not None for row in rows]] = given
        kinds = set(map(type, cells.ravel()))
        if kinds & {list, dict} or not cells.size:
            return None
        if str in kinds:
            cleaned = [redact(cell) if isinstance(cell, str) else cell for cell in cells.ravel()]
            return np.array(cleaned, object).reshape(cells.shape)
        if kinds <= {int, type(None)} and int in kinds and cells[0:1].size == 1:
            return np.where(np.equal(cells, np.array(None)), -1, cells).astype(np.int64)
        # Strict JSON has no NaN, and writes null for it.
        return cells.astype(bool if kinds == {bool} else np.int64 if kinds == {int} else np.float64)
    except (ValueError, OverflowError):
        return None


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _number(value: Any) -> float:
    return float("nan") if value is None else float(value)
