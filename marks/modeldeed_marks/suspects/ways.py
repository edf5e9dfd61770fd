"""Putting inputs to a suspect in one fixed way, and getting a class or scores for each."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modeldeed_marks.errors import SuspectBroke, SuspectFailed
from modeldeed_marks.probes import Array
from modeldeed_marks.sandbox.wire import MAX_REPLY_BYTES, size_of
from modeldeed_marks.suspects.calling import Calling
from modeldeed_marks.suspects.models import Model
from modeldeed_marks.suspects.responses import (
    DECLINED,
    Classes,
    Label,
    labels_in,
    rows_of,
    scores_by_label,
    scores_by_position,
    unknown_label,
    wrong_width,
)
from modeldeed_protocol.statements import Classification


@dataclass(frozen=True)
class Way:
    model: Model
    calling: Calling
    task: Classification
    classes: Classes

    @property
    def adapted(self) -> tuple[str, ...]:
        return self.calling.adaptations(self.task)

    def feed(self, inputs: Array) -> Array:
        try:
            return self.calling.feed(inputs)
        except (ValueError, TypeError) as error:
            # A case file's calling is the arbiter's word.
            raise SuspectFailed("the recorded way of calling the suspect does not suit the mark's inputs") from error

    def classify(self, inputs: Array) -> list[int | None]:
        return [self.class_of(label) for label in self.labels(inputs)]

    def labels(self, inputs: Array) -> list[Label | None]:
        """What the suspect calls each input, before any class map."""
        return labels_in(self._rows(inputs), self.calling.form, self.classes)

    def scores(self, inputs: Array) -> Array:
        """A column for each of the mark's classes: the suspect's own scores, or else a lone 1. NaN for no class."""
        rows, calling = self._rows(inputs), self.calling
        given = [self._class_if_any(label) for label in labels_in(rows, calling.form, self.classes)]
        scores: Array
        if calling.form != "label" and (positions := self._positions):
            scores = scores_by_position(rows, calling.form)[:, positions]
        elif all(index is None or isinstance(row, Mapping) for index, row in zip(given, rows[:, 0], strict=True)):
            scores = self._scores_in([row if isinstance(row, Mapping) else {} for row in rows[:, 0]])
        else:
            scores = np.zeros((len(rows), self.classes.count))
            scores[np.arange(len(rows)), [index or 0 for index in given]] = 1
        scores[[index is None for index in given]] = np.nan
        return scores

    def class_of(self, label: Label | None) -> int | None:
        if label is None:
            return None
        if self.calling.class_map:
            index = self._mapped.get(str(label))
            is_partial = self.calling.class_map.by == "calibration"
        else:
            index = self.classes.index_meant(label) if self.calling.form == "label" else int(label)
            is_partial = False
        if index is None and not is_partial and label != DECLINED:
            raise unknown_label(label, self.classes)
        return index

    def _rows(self, inputs: Array) -> Array:
        calling = self.calling
        responses = Responses(self.model, self.classes, self.feed(inputs), calling.fixed_batch, calling.output)
        return responses.rows(calling.output)[: len(inputs)]

    def _class_if_any(self, label: Label | None) -> int | None:
        with suppress(SuspectFailed):
            return self.class_of(label)
        return None

    def _scores_in(self, maps: list[Mapping[Any, Any]]) -> Array:
        """A service may list only its best few classes, and the others then get the least score there is."""
        scores = np.full((len(maps), self.classes.count), -np.inf)
        for row, listed in zip(scores, maps, strict=True):
            for label, score in scores_by_label(listed, self.classes).items():
                if (index := self._class_if_any(label)) is not None:
                    row[index] = score
        given = scores[np.isfinite(scores)]
        return scores.clip(0) if ((given >= 0) & (given <= 1)).all() else scores

    @cached_property
    def _positions(self) -> list[int] | None:
        """Where each of the mark's classes is among the scores, if a class map leaves none out."""
        count = self.classes.count
        places = {self._class_if_any(position): position for position in range(count)}
        return [places[index] for index in range(count)] if {*places} == {*range(count)} else None

    @cached_property
    def _mapped(self) -> dict[str, int]:
        labels = self.calling.class_map.labels if self.calling.class_map else ()
        return {str(label): index for index, label in enumerate(labels) if label is not None}


class Responses:
    """One output for some inputs, or with None all of them. Only what could be a class is kept."""

    def __init__(
        self, model: Model, classes: Classes, inputs: Array, fixed_batch: int | None, output: str | None
    ) -> None:
        self._classes, self._bytes = classes, 0
        self._kept: dict[str, list[Array]] = {}
        self._problems: dict[str, SuspectFailed] = {}
        size = fixed_batch or len(inputs)
        if shortfall := -len(inputs) % size:
            # A short batch is filled with copies of its last input, so a lone probe meets nothing but itself.
            inputs = np.concatenate([inputs, inputs[-1:].repeat(shortfall, 0)])
        self._batches = len(inputs) // size
        for batch in np.split(inputs, self._batches):
            for name, response in model.run(batch, output).items():
                if output in (None, name):
                    self._keep(name, response, size)
                if self._bytes > MAX_REPLY_BYTES:
                    raise SuspectBroke(
                        f"{model.title} gives outputs of over {MAX_REPLY_BYTES // 2**20} MiB, and was stopped",
                        "export it with only its scores or its label",
                    )

    @property
    def names(self) -> list[str]:
        return list(self._kept)

    def rows(self, output: str) -> Array:
        """Padding included."""
        if output in self._problems:
            raise self._problems[output]
        if len(parts := self._kept.get(output, [])) == self._batches:
            with suppress(ValueError, TypeError):
                return np.concatenate(parts)
        raise SuspectFailed("the suspect's responses change their shape", "check that it is a classifier")

    def _keep(self, name: str, response: Any, count: int) -> None:
        parts = self._kept.setdefault(name, [])
        self._bytes += size_of(name)
        try:
            rows = rows_of(response, count)
            if rows.shape[1] > self._classes.count:
                raise wrong_width(rows.shape[1], self._classes)
        except SuspectFailed as problem:
            # A fresh one, because a traceback would keep the response alive.
            self._problems.setdefault(name, SuspectFailed(problem.cause, problem.hint))
            return
        # A view would keep the whole reply alive.
        parts.append(rows.copy())
        self._bytes += size_of(rows)
