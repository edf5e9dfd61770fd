"""A layer's probes as arrays: what a scheme makes and the vault keeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from modeldeed_protocol.commitments import Probe
from modeldeed_protocol.statements import Dtype

if TYPE_CHECKING:
    from modeldeed_marks.graded import Material

Array: TypeAlias = NDArray[Any]

Progress: TypeAlias = Callable[[str, int, int], None]
"""Told what is being done, how much of it is finished, and how much there is."""


@dataclass(frozen=True)
class ProbeSet:
    scheme: str
    """The scheme's name and version, such as "triggers/v1"."""
    reading: str
    """The reading's name and version: "label/v1", "pair/v1" or "shift/v1"."""
    outcomes: int
    inputs: Array
    """A row for each probe. In a graded layer the rows are placeholders, which no model takes."""
    pairs: Array | None = None
    """For the pair reading: each probe's two classes, in order."""
    labels: Array | None = None
    """Owner-chosen answers, committed with the probes. None where the draw fixes the answers."""
    reveals_data: bool = False
    """Whether the probes are the owner's real inputs or blends of them, which go to nobody unasked."""
    material: "Material | None" = None
    """What the probes of a graded layer share."""

    @classmethod
    def graded(cls, scheme: str, material: "Material") -> "ProbeSet":
        """Probe j is direction j of the material, so its leaf holds only its index, its salt and one zero byte."""
        from modeldeed_marks.graded import SHIFT

        return cls(scheme, SHIFT, 2, np.zeros((len(material), 1), np.uint8), material=material)

    def __len__(self) -> int:
        return len(self.inputs)

    def committed(self, start: int = 0, stop: int | None = None) -> Iterator[Probe]:
        """A run of the probes, in the form that their leaves hash."""
        dtype, shape = cast(Dtype, self.inputs.dtype.name), self.inputs.shape[1:]
        inputs = self.inputs[start:stop].astype(_little_endian(dtype), copy=False)
        for index, row in enumerate(inputs, start):
            pair = None if self.pairs is None else tuple(self.pairs[index].tolist())
            yield Probe(dtype, shape, row.tobytes(), pair, None if self.labels is None else int(self.labels[index]))

    def target_classes(self, answers: Array) -> Array:
        """The class that a marked model gives for each probe."""
        return answers if self.pairs is None else self.pairs[np.arange(len(self)), answers]


def as_array(values: Any) -> Array:
    """An array from a tensor on any device, a list of tensors, a data frame or whatever NumPy takes."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return np.stack([as_array(value) for value in values])
    array = np.asarray(values)
    # A frame whose columns differ in type comes as objects.
    return np.array(array.tolist()) if array.dtype == object else array


def input_of(probe: Probe) -> Array:
    return np.frombuffer(probe.data, _little_endian(probe.dtype)).reshape(probe.shape).astype(probe.dtype)


def _little_endian(dtype: Dtype) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder("<")
