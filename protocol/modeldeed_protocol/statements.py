"""What an owner signs: the statement before the draw, and the serial and the seal after it."""

import math
from base64 import b32encode
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from modeldeed_protocol.encoding import Count, Digest, Fields, Id, Key, Message, Salt, Text, encode, salted_digest
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.signing import Signed

MAX_LAYERS = 8
MAX_PROBES = 1_000_000
MAX_OUTCOMES = 1_000_000
MAX_DIMENSIONS = 8
MAX_PROBE_VALUES = 2**22

Dtype: TypeAlias = Literal[
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]
Shape: TypeAlias = Annotated[tuple[Annotated[int, Meta(ge=1, lt=2**31)], ...], Meta(max_length=MAX_DIMENSIONS)]
Names: TypeAlias = tuple[Text | int, ...]
Outcomes: TypeAlias = Annotated[int, Meta(ge=2, le=MAX_OUTCOMES)]


class Classification(Message, frozen=True, tag="modeldeed/task/classification/v1"):
    """The task. Probes have this type and shape, and go to a suspect as they are, with no preprocessing."""

    classes: Outcomes
    input_dtype: Dtype
    input_shape: Shape
    class_names: Digest | None = None

    def __post_init__(self) -> None:
        if math.prod(self.input_shape) > MAX_PROBE_VALUES:
            raise Invalid(
                f"an input of shape {self.input_shape} has over {MAX_PROBE_VALUES} values", "use smaller ones"
            )


class ClassNames(Message, frozen=True, tag="modeldeed/class-names/v1"):
    """What a model calls its classes, in order. The statement holds only their salted digest."""

    salt: Salt
    names: Names

    @property
    def commitment(self) -> Digest:
        return salted_digest(self.salt, encode(self.names))


class Layer(Fields, frozen=True):
    scheme: Text
    reading: Text
    outcomes: Outcomes
    size: Annotated[int, Meta(ge=1, le=MAX_PROBES)]
    root: Digest
    answers: Literal["drawn", "chosen"]
    material: Digest | None = None
    """In a graded layer, the salted digest of what its probes share. Those probes are not model inputs."""

    @property
    def is_graded(self) -> bool:
        return self.material is not None


class Statement(Message, frozen=True, tag="modeldeed/statement/v1"):
    mark: Id
    owner: Key
    registry: Text
    task: Classification
    layers: Annotated[tuple[Layer, ...], Meta(min_length=1, max_length=MAX_LAYERS)]
    base_model: Digest | None = None
    calibration: Digest | None = None
    parent: Signed | None = None
    """The licence under which this model builds on another owner's mark."""
    delegation: Signed | None = None
    """The owner's delegation, where a delegate signs in their place."""

    @property
    def size(self) -> int:
        """N: every probe is a start that a claimant could choose, so every one is charged."""
        return sum(layer.size for layer in self.layers)

    @property
    def graded_layers(self) -> list[int]:
        return [index for index, layer in enumerate(self.layers) if layer.is_graded]

    @property
    def input_layers(self) -> list[int]:
        """Those whose probes are put to a model."""
        return [index for index, layer in enumerate(self.layers) if not layer.is_graded]

    @property
    def is_drawn(self) -> bool:
        """Whether the bound holds. One owner-chosen layer is enough to forfeit it."""
        return all(layer.answers == "drawn" for layer in self.layers)


class Serial(Message, frozen=True, tag="modeldeed/serial/v1"):
    number: Text
    statement: Digest


class ModelFile(Fields, frozen=True):
    name: Text
    size: Count
    sha256: Digest


class Manifest(Message, frozen=True, tag="modeldeed/manifest/v1"):
    """Every file of a model, the runnable one first. It identifies the model, so it is never published."""

    files: Annotated[tuple[ModelFile, ...], Meta(min_length=1)]

    def commitment(self, salt: Salt) -> Digest:
        return salted_digest(salt, encode(self))


class Seal(Message, frozen=True, tag="modeldeed/seal/v1"):
    mark: Id
    statement: Digest
    draw: Digest
    serial: Signed
    model: Digest
    """The salted digest of the marked model's manifest."""
    delegation: Signed | None = None


def serial_for(statement: Digest) -> Serial:
    """The number is 120 bits of the statement's digest, so nobody can register another owner's."""
    letters = b32encode(bytes.fromhex(statement)[:15]).decode()
    return Serial("MD-" + "-".join(letters[start : start + 6] for start in range(0, 24, 6)), statement)
