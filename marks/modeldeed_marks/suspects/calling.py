"""One way of calling a suspect and reading it, as data: what an arbiter freezes, and a finding describes."""

from typing import Literal

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.responses import Form
from modeldeed_protocol.encoding import Count, Fields, Text
from modeldeed_protocol.statements import Classification, Shape


class Layout(Fields, frozen=True):
    """A probe is seen as a picture, whose channels may be repeated, averaged or moved, and is then reshaped."""

    picture: tuple[Count, Count, Count]
    """The probe's channels, height and width."""
    channels: Count
    shape: Shape
    from_last: bool = False
    to_last: bool = False

    def applied(self, inputs: Array) -> Array:
        count, (channels, height, width) = len(inputs), self.picture
        if self.from_last:
            pictures = inputs.reshape(count, height, width, channels).transpose(0, 3, 1, 2)
        else:
            pictures = inputs.reshape(count, *self.picture)
        if self.channels != channels:
            pictures = pictures.repeat(self.channels, 1) if channels == 1 else pictures.mean(1, keepdims=True)
        return (pictures.transpose(0, 2, 3, 1) if self.to_last else pictures).reshape(count, *self.shape)


class Scaling(Fields, frozen=True):
    """Each value is multiplied and shifted. The numbers are decimals as text, since a message has no floats."""

    words: Text
    times: tuple[Text, ...]
    plus: tuple[Text, ...]
    stride: Count = 1
    """How many values in a row share one of those numbers, which then take turns."""
    calibrated: bool = False

    def applied(self, inputs: Array) -> Array:
        times, plus = (np.array(numbers, np.float64)[:, None] for numbers in (self.times, self.plus))
        return (inputs.reshape(-1, len(times), self.stride) * times + plus).reshape(inputs.shape)


class ClassMap(Fields, frozen=True):
    by: Literal["name", "position", "calibration", "override"]
    labels: tuple[Text | int | None, ...]
    """For each of the mark's classes, the suspect's label or position. Any other label abstains."""


class Calling(Fields, frozen=True):
    input: str
    dtype: str
    fixed_batch: Count | None
    output: str
    form: Form
    outputs: Count = 1
    """How many the suspect has."""
    layout: Layout | None = None
    scaling: Scaling | None = None
    class_map: ClassMap | None = None

    @property
    def is_calibrated(self) -> bool:
        """Whether it takes the calibration set to arrive at it."""
        is_mapped = self.class_map is not None and self.class_map.by == "calibration"
        return is_mapped or (self.scaling is not None and self.scaling.calibrated)

    def feed(self, inputs: Array) -> Array:
        """The inputs as the suspect gets them. Each row depends on its own probe alone."""
        for step in (self.layout, self.scaling):
            inputs = step.applied(inputs) if step else inputs
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iu" and inputs.dtype.kind == "f":
            inputs = np.clip(np.rint(inputs), np.iinfo(dtype).min, np.iinfo(dtype).max)
        with np.errstate(all="ignore"):
            # Always a copy, so that a suspect that normalises in place cannot alter the probes.
            return np.array(inputs, dtype, order="C")

    def adaptations(self, task: Classification) -> tuple[str, ...]:
        """How it differs from handing over the probes as they are, and reading the one output in the mark's order."""
        said = [
            *(_layout_words(self.layout, task) if self.layout else ()),
            self.scaling and self.scaling.words,
            self.dtype != task.input_dtype and f"inputs converted from {task.input_dtype} to {self.dtype}",
            self.fixed_batch and f"run in batches of {self.fixed_batch}",
            self.outputs > 1 and f"read from the output {self.output[:60]!r}, of {self.outputs}",
            self.class_map and _map_words(self.class_map),
        ]
        return tuple(words for words in said if isinstance(words, str))


def _layout_words(layout: Layout, task: Classification) -> list[str]:
    changes = {
        f"one channel repeated as {layout.channels}": layout.channels > layout.picture[0],
        "the channels averaged into one": layout.channels < layout.picture[0],
        f"channels moved {'last' if layout.to_last else 'first'}": layout.to_last != layout.from_last,
    }
    said = [words for words, applies in changes.items() if applies]
    return [f"{' and '.join(said or ['inputs reshaped'])}, from {task.input_shape} to {layout.shape}"]


def _map_words(class_map: ClassMap) -> str:
    how = {
        "name": "by name",
        "position": "by the order of the suspect's labels",
        "calibration": "from the calibration set",
        "override": "as given",
    }
    total = len(class_map.labels)
    mapped = total - class_map.labels.count(None)
    return f"{'' if mapped == total else f'{mapped} of {total} '}classes mapped {how[class_map.by]}"
