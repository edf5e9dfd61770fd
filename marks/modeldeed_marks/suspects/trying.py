"""Finding out, with made-up inputs, in which shapes a suspect runs and which of its outputs could be its class."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from modeldeed_marks.errors import DoesNotFit, SuspectBroke, SuspectFailed, SuspectRaised
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Calling, ClassMap
from modeldeed_marks.suspects.layouts import Arrangement, arrangements
from modeldeed_marks.suspects.models import Input, Model, only_input
from modeldeed_marks.suspects.overrides import Override
from modeldeed_marks.suspects.responses import DECLINED, Classes, Label, form_of, keys_in, labels_in, unknown_label
from modeldeed_marks.suspects.ways import Responses, Way
from modeldeed_protocol.statements import Classification

MAX_OUTPUTS = 256
MAX_FIXED_BATCH = 4096
MAX_BATCH_VALUES = 2**28

_USUAL_BATCHES = (None, 1, 8)
_USUAL_DTYPES = ("float32", "float64", "float16", "uint8")
_GENTLE = (1, 1, 1)
_WIDE = (1, -1, 10, 100) * 4
"""Loud enough that a logit leaves the range of a probability."""


@dataclass(frozen=True)
class Output:
    calling: Calling
    maps: tuple[ClassMap | None, ...]
    """How its labels may stand for the mark's classes. None is the mark's own order and names."""
    rows: Array
    labels: list[Label | None]


@dataclass(frozen=True)
class Trials:
    model: Model
    task: Classification
    classes: Classes
    override: Override

    def run(self) -> list[tuple[Arrangement, list[Output]]]:
        """The first arrangement that runs and any that it could be mistaken for, each with its possible outputs."""
        given = only_input(self.model)
        possible, batches = self._possible(given)
        problems: dict[Arrangement, SuspectFailed] = {}
        for batch, dtype in itertools.product(batches, self._dtypes(given)):
            found: list[tuple[Arrangement, list[Output]]] = []
            for arrangement in possible:
                # One that ran and could not be read would only be misread in smaller batches.
                is_spent = _ran(problems.get(arrangement))
                if not is_spent and (not found or arrangement.is_rival_of(found[0][0])):
                    calling = Calling(given.name, dtype, batch, "", "scores", layout=arrangement.layout)
                    try:
                        found.append((arrangement, self._outputs(calling)))
                    except SuspectBroke:
                        raise
                    except SuspectFailed as problem:
                        if _ran(problem) or arrangement not in problems:
                            problems[arrangement] = problem
            if found:
                return found
            if _ran(problems[possible[0]]):
                break
        telling = max(problems.values(), key=_ran)
        raise DoesNotFit(telling.cause, telling.hint) from telling

    def _possible(self, given: Input) -> tuple[list[Arrangement], tuple[int | None, ...]]:
        task, title = self.task, self.model.title
        batch, shape = (given.shape[0], given.shape[1:]) if given.shape else (None, None)
        found = arrangements(task.input_shape, shape)
        # A picture's three channels, with no batch, could pass for a batch of three grey ones.
        if (not found or given.shape == task.input_shape) and (whole := arrangements(task.input_shape, given.shape)):
            found, batch = whole, 1
        dtype = given.dtype or task.input_dtype
        takes_pixels = dtype == "uint8" or (np.dtype(dtype).kind in "iu" and any(one.channels for one in found))
        if not found or not (np.can_cast(task.input_dtype, dtype, "same_kind") or takes_pixels):
            raise DoesNotFit(
                f"{title} takes {dtype} inputs of shape {shape},"
                f" and the mark's probes are {task.input_dtype} of shape {task.input_shape}",
                "check that it is a model for this mark's task, and export it to take those",
            )
        if batch and not (0 < batch <= MAX_FIXED_BATCH and batch * math.prod(task.input_shape) <= MAX_BATCH_VALUES):
            raise DoesNotFit(f"{title} takes only batches of {batch}", "export it with a smaller or a free batch size")
        if not (allowed := list(filter(self.override.allows, found))):
            raise DoesNotFit(f"{title} does not take {self.override.layout} inputs", "leave the layout out")
        return allowed, (batch,) if batch else _USUAL_BATCHES

    def _dtypes(self, given: Input) -> list[str]:
        return [given.dtype] if given.dtype else list(dict.fromkeys([self.task.input_dtype, *_USUAL_DTYPES]))

    def _outputs(self, calling: Calling) -> list[Output]:
        outputs = self._outputs_for(_GENTLE, calling)
        if len(outputs) > 1 or outputs[0].calling.form == "probability":
            # A service may refuse such values.
            with suppress(SuspectRaised):
                outputs = self._outputs_for(_WIDE, calling)
        if calling.fixed_batch is None:
            try:
                for output in outputs:
                    self._way(output.calling).labels(self._inputs((1,)))
            except SuspectBroke:
                raise
            except SuspectFailed:
                # A hearing sends one probe at a time, and some graphs drop a batch dimension of 1 halfway through.
                return self._outputs(replace(calling, fixed_batch=2))
        # A decoy can agree with the real output on these public inputs, so one that repeats another only goes later.
        firsts = {self._prediction(one): one.calling for one in reversed(outputs)}.values()
        return sorted(outputs, key=lambda one: (not one.maps, one.calling not in firsts))

    def _outputs_for(self, scales: tuple[int, ...], calling: Calling) -> list[Output]:
        responses = Responses(self.model, self.classes, calling.feed(self._inputs(scales)), calling.fixed_batch, None)
        names, outputs = responses.names, []
        problems = [SuspectFailed(f"{self.model.title} returns nothing", "have it return its scores or its label")]
        for name in self.override.outputs_among(names):
            try:
                outputs.append(self._output(replace(calling, output=name, outputs=len(names)), responses))
            except SuspectFailed as problem:
                problems.append(problem)
        if not outputs:
            raise problems[min(1, len(problems) - 1)]
        if len(outputs) > MAX_OUTPUTS:
            raise SuspectFailed(
                f"{self.model.title} has more than {MAX_OUTPUTS} outputs that could be its class",
                "name one with --adapt output=NAME",
            )
        if self.classes.count > 2:
            # A flag beside the scores is not the class.
            outputs = [one for one in outputs if one.rows.dtype != bool or one.rows.shape[1] > 1] or outputs
        # A label says which class is meant even where the scores come in another order than the mark's names.
        return sorted(outputs, key=lambda one: (not one.maps, one.calling.form != "label"))

    def _output(self, calling: Calling, responses: Responses) -> Output:
        rows, classes = responses.rows(calling.output), self.classes
        calling = replace(calling, form=form_of(rows, classes))
        labels = labels_in(rows, calling.form, classes)
        maps: list[ClassMap | None] = [None]
        if self.override.classes is not None:
            maps = [self.override.class_map(classes, calling.form)]
        elif calling.form != "label":
            maps = [*self._by_name(), None]
        elif any(classes.index_meant(one) is None for one in {*labels, *keys_in(rows, classes)} - {None, DECLINED}):
            keys = keys_in(rows, classes)
            maps = [ClassMap("position", tuple(keys))] if len(keys) == classes.count else []
        return Output(calling, tuple(maps), rows, labels)

    def _by_name(self) -> list[ClassMap]:
        """A copy's names for its scores may have been shuffled without them, so the plain order is tried too."""
        order = list(map(self.classes.index_meant, self.model.declared.class_names))
        plain = list(range(self.classes.count))
        if order == plain or len(order) != len(plain) or {*order} != {*plain}:
            return []
        return [ClassMap("name", tuple(np.argsort(np.array(order)).tolist()))]

    def _prediction(self, output: Output) -> tuple[Label | None, ...]:
        """The same for one prediction in two forms."""
        way = self._way(replace(output.calling, class_map=output.maps[0] if output.maps else None))
        try:
            return tuple(map(way.class_of, output.labels))
        except SuspectFailed:
            return tuple(output.labels)

    def _way(self, calling: Calling) -> Way:
        return Way(self.model, calling, self.task, self.classes)

    def _inputs(self, scales: tuple[int, ...]) -> Array:
        """Fixed noise: between 0 and 1 at a scale of 1, as any service takes it, and otherwise of both signs."""
        task = self.task
        waves = np.sin(np.arange(len(scales) * math.prod(task.input_shape)) ** 2.0).reshape(-1, *task.input_shape)
        trial: Array = np.stack(
            [abs(wave) if scale == 1 else wave * scale for wave, scale in zip(waves, scales, strict=True)]
        )
        if not task.input_dtype.startswith("float"):
            trial = np.clip(trial * 255, 0, 255) if task.input_dtype == "uint8" else trial > 0.5
        return trial.astype(task.input_dtype)


def _ran(problem: SuspectFailed | None) -> bool:
    return problem is not None and not isinstance(problem, SuspectRaised)


def require_readable(outputs: list[Output], classes: Classes) -> None:
    """Without a calibration set, labels that are not the mark's cannot be read."""
    if not any(output.maps for output in outputs):
        unknown = (one for one in (*outputs[0].labels, *keys_in(outputs[0].rows, classes)) if one is not None)
        problem = unknown_label(next(one for one in unknown if classes.index_meant(one) is None), classes)
        raise DoesNotFit(problem.cause, problem.hint)
