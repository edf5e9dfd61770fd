"""The owner's word on how to call a suspect, for what cannot be worked out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import ClassMap, Scaling
from modeldeed_marks.suspects.layouts import Arrangement
from modeldeed_marks.suspects.responses import Classes, Form, Label
from modeldeed_marks.suspects.scalings import scaling_of
from modeldeed_protocol.errors import BadInput

LAYOUTS = ("channels-first", "channels-last")


@dataclass(frozen=True)
class Override:
    """The suspect gets `(probe * scale - mean) / std`. Whatever is left unset is still worked out."""

    layout: Literal["channels-first", "channels-last"] | None = None
    scale: float | Sequence[float] | None = None
    mean: float | Sequence[float] | None = None
    """One number, or one for each channel or column. So are `scale` and `std`."""
    std: float | Sequence[float] | None = None
    output: str | int | None = None
    """Its name, or its position."""
    classes: Sequence[Label] | None = None
    """For each of the mark's classes in order, the suspect's label for it or its position among the scores."""

    def __post_init__(self) -> None:
        if self.layout not in (None, *LAYOUTS):
            raise BadInput(f"{self.layout!r:.40} is not a layout", f"give {' or '.join(LAYOUTS)}")
        for name in ("scale", "mean", "std"):
            self._numbers(name)
        if isinstance(self.classes, str) or not isinstance(self.classes, Iterable | None):
            raise BadInput("`classes` is not a list", "give the suspect's label for each of the mark's classes")

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) is not None for field in fields(self))

    @classmethod
    def of(cls, given: "Override | Mapping[str, Any] | None") -> "Override":
        if isinstance(given, Override):
            return given
        known = [field.name for field in fields(cls)]
        if not isinstance(given, Mapping | None):
            raise BadInput(
                f"a {type(given).__name__} does not say what to adapt", 'give a dict, such as {"scale": 255}'
            )
        if unknown := [key for key in given or {} if key not in known]:
            raise BadInput(f"{unknown[0]!r:.40} cannot be adapted", f"give one of {', '.join(known)}")
        return cls(**given or {})

    @classmethod
    def parse(cls, settings: Iterable[str]) -> "Override":
        """From `KEY=VALUE`, with commas in a list."""
        given: dict[str, Any] = {}
        for key, equals, value in (setting.partition("=") for setting in settings):
            if not (equals and value.strip()) or key.strip() in given:
                raise BadInput(f"{key!r:.40} needs one value", "give each once as KEY=VALUE, such as scale=255")
            is_list = key.strip() not in ("layout", "output")
            given[key.strip()] = [part.strip() for part in value.split(",")] if is_list else value.strip()
        return cls.of(given)

    @property
    def sets_scaling(self) -> bool:
        return not (self.scale is None and self.mean is None and self.std is None)

    def allows(self, arrangement: Arrangement) -> bool:
        if self.layout is None:
            return True
        is_last = self.layout == "channels-last"
        if arrangement.channels and arrangement.channels[1] == 1:
            return len(arrangement.shape) != 3 or arrangement.shape[-1 if is_last else 0] == 1
        return arrangement.channels is not None and arrangement.is_last == is_last

    def scaling(self, arrangement: Arrangement) -> Scaling | None:
        scale, mean, std = numbers = [self._numbers(name) for name in ("scale", "mean", "std")]
        strides = {arrangement.shape[-1] if arrangement.shape else 1: 1, math.prod(arrangement.shape): 1}
        if arrangement.channels:
            strides[arrangement.channels[1]] = arrangement.stride
        lengths = {len(part) for part in numbers} - {1}
        if len(lengths) > 1 or lengths - {*strides}:
            raise BadInput(
                f"scale, mean and std have {len(scale)}, {len(mean)} and {len(std)} numbers,"
                f" and the suspect takes inputs of shape {arrangement.shape}",
                "give one number, or one for each channel or column",
            )
        scaling = scaling_of(
            "values rescaled as given", scale / std, -mean / std, strides.get(max(lengths, default=1), 1)
        )
        return None if (scaling.times, scaling.plus) == (("1",), ("0",)) else scaling

    def outputs_among(self, names: list[str]) -> list[str]:
        wanted = str(self.output)
        if self.output is None or wanted in names:
            return [name for name in names if self.output is None or name == wanted]
        if wanted not in map(str, range(len(names))):
            raise BadInput(f"the suspect has no output {wanted!r:.60}", f"give one of {', '.join(names)[:200]}")
        return [names[int(wanted)]]

    def class_map(self, classes: Classes, form: Form) -> ClassMap:
        labels = [str(label) for label in (() if self.classes is None else self.classes)]
        if len(labels) != classes.count or len(set(labels)) != classes.count:
            raise BadInput(
                f"`classes` has {len(set(labels))} different labels, and the mark has {classes.count} classes",
                "give the suspect's label for each, in the mark's order",
            )
        if form != "label" and {*labels} != {*map(str, range(classes.count))}:
            raise BadInput("the suspect gives scores, not labels", f"give their positions, 0 to {classes.count - 1}")
        return ClassMap("override", tuple(labels))

    def _numbers(self, name: str) -> Array:
        given = getattr(self, name)
        try:
            numbers = np.array(float(name != "mean") if given is None else given, np.float64).ravel()
        except (ValueError, TypeError):
            numbers = np.empty(0)
        if not (numbers.size and np.isfinite(numbers).all() and (name == "mean" or numbers.all())):
            raise BadInput(f"{name} cannot be {given!r:.60}", "give finite numbers, and no scale or std of 0")
        return numbers
