"""The graded reading of a tilt: the sign of a suspect's mean shift along each direction, and what to stake on it.

It sees the suspect's scores on the carriers and the material that was committed before the draw, and never an answer.
An arbiter must be able to run it for ever, so a published version never changes.
"""

import io
import zipfile
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.statements import Classification

SHIFT = "shift/v1"
SLOPES = (0.1, 0.2, 0.3, 0.45, 0.65, 1.0, 1.5, 2.5)
MAX_CARRIERS = 2**15


class Grade(NamedTuple):
    reading: int | None
    """0 for a shift against the direction, 1 for one along it, and None to abstain."""
    stakes: tuple[int, ...]
    """The share of their holdings that each of the eight bettors stakes, in thousandths."""


@dataclass(frozen=True, eq=False)
class Material:
    """What all the probes of a tilt share. Probe j is direction j."""

    carriers: Array
    """Ordinary inputs, as the model takes them."""
    features: Array
    """Carriers by features."""
    directions: Array
    """Probes by features by classes."""
    references: Array
    """Models that were made before the draw, by carriers by classes: their probabilities."""

    def __len__(self) -> int:
        return len(self.directions)

    @property
    def expected(self) -> Array:
        """The base model's class for each carrier. Carriers are hard inputs: a good model agrees on most, not all."""
        return np.asarray(self.references[0].argmax(1))

    def packed(self) -> bytes:
        """The same material always gives the same bytes."""
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **{field.name: getattr(self, field.name) for field in fields(self)})
        return packed.getvalue()

    @classmethod
    def unpacked(cls, content: bytes, task: Classification, size: int) -> "Material":
        """Raises Invalid, since an owner can commit to anything."""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(item.file_size for item in archive.infolist()) > len(content):
                    raise Invalid("it is compressed")
            material = cls(**np.load(io.BytesIO(content), allow_pickle=False))
            material._require_fit(task, size)
        except Exception as error:
            raise Invalid("the tilt's shared material cannot be used") from error
        return material

    def _require_fit(self, task: Classification, size: int) -> None:
        count, width = self.features.shape
        if not (
            0 < count <= MAX_CARRIERS
            and (self.carriers.shape, self.carriers.dtype.name) == ((count, *task.input_shape), task.input_dtype)
            and self.directions.shape == (size, width, task.classes)
            and self.references.shape[1:] == (count, task.classes)
        ):
            raise Invalid("its arrays do not go together")

    def grades(self, scores: Array) -> list[Grade]:
        """One for each probe. It never raises.

        `scores` has a row for each carrier and a column for each of the mark's classes: logits, probabilities, or a
        lone 1 for a label. A row with NaN stands for a carrier that got no usable response.
        """
        scores = np.asarray(scores, np.float64)
        with np.errstate(all="ignore"):
            is_probability = np.nanmin(scores, initial=0) >= 0 and np.nanmax(scores, initial=0) <= 1
            seen = scores if is_probability else np.exp(scores - scores.max(1, keepdims=True))
            moved = np.nan_to_num(seen / seen.sum(1, keepdims=True) - self.references.mean(0), posinf=0, neginf=0)
            shifts = np.tensordot(self.directions, self.features.T @ moved, 2)
            sizes = np.nan_to_num(np.abs(shifts) / np.sqrt(np.mean(shifts**2)), posinf=0)
        stakes = np.minimum(1000 * np.tanh(np.outer(sizes, SLOPES)), 999).astype(int).tolist()
        return [
            Grade(int(shift > 0) if any(row) else None, tuple(row)) for shift, row in zip(shifts, stakes, strict=True)
        ]
