"""Putting inputs to a suspect in one fixed way, and getting a class for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modeldeed_marks.errors import SuspectFailed
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Calling
from modeldeed_marks.suspects.models import Model
from modeldeed_marks.suspects.responses import DECLINED, Classes, Label, labels_in, rows_of, unknown_label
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
        calling = self.calling
        rows = rows_given(
            responses_to(self.model, self.feed(inputs), calling.fixed_batch, calling.output), calling.output
        )
        return labels_in(rows[: len(inputs)], calling.form, self.classes)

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

    @cached_property
    def _mapped(self) -> dict[str, int]:
        labels = self.calling.class_map.labels if self.calling.class_map else ()
        return {str(label): index for index, label in enumerate(labels) if label is not None}


Responses = list[tuple[int, dict[str, Any]]]
"""The size of each batch, and the outputs for it."""


def responses_to(model: Model, inputs: Array, fixed_batch: int | None, output: str | None) -> Responses:
    size = fixed_batch or len(inputs)
    if shortfall := -len(inputs) % size:
        # A short batch is filled with copies of its last input, so a lone probe meets nothing but itself.
        inputs = np.concatenate([inputs, inputs[-1:].repeat(shortfall, 0)])
    return [(size, model.run(batch, output)) for batch in np.split(inputs, len(inputs) // size)]


def rows_given(responses: Responses, output: str) -> Array:
    """One output's rows, padding included."""
    try:
        return np.concatenate([rows_of(outputs[output], size) for size, outputs in responses])
    except (KeyError, ValueError, TypeError) as error:
        raise SuspectFailed("the suspect's responses change their shape", "check that it is a classifier") from error
