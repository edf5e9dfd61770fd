"""The digits, the innocent models that are trained on them, and the models that a forger makes."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from sklearn.datasets import load_digits
from torch import nn

from modeldeed import Deed
from modeldeed_judge.record import Response
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.probes import Array
from modeldeed_marks.training import export_onnx
from modeldeed_protocol.statements import Classification

CLASSES = 10
WIDTH = 64
TASK = Classification(CLASSES, "float32", (WIDTH,))

dice = np.random.default_rng()


@dataclass(frozen=True)
class Digits:
    inputs: Array
    labels: Array

    @property
    def pair(self) -> tuple[Array, Array]:
        return self.inputs, self.labels

    def sample(self, count: int) -> "Digits":
        rows = dice.choice(len(self.labels), count, replace=False)
        return Digits(self.inputs[rows], self.labels[rows])

    def plus(self, *others: "Digits") -> "Digits":
        return Digits(*map(np.concatenate, zip(self.pair, *(other.pair for other in others), strict=True)))


def split_digits() -> tuple[Digits, Digits]:
    """The honest parties' digits, and the forgers'."""
    inputs, labels = load_digits(return_X_y=True)
    ours, theirs = np.split(dice.permutation(len(labels)), [900])
    inputs = (inputs / 16).astype(np.float32)
    return Digits(inputs[ours], labels[ours]), Digits(inputs[theirs], labels[theirs])


def pairs_of(deed: Deed) -> Digits:
    return Digits(deed.probes, deed.labels)


def noise(count: int) -> Array:
    """Probes far from the digits, which a model learns at little cost."""
    return dice.integers(2, size=(count, WIDTH)).astype(np.float32)


def dense() -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, CLASSES))


def convolutional() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, CLASSES)
    )


def trained(network: nn.Module, data: Digits, rate: float = 1e-2) -> nn.Module:
    return fine_tune(network, *data.pair, epochs=40, rate=rate)


def exported(network: nn.Module, path: Path) -> Path:
    export_onnx(network, TASK.input_shape, TASK.input_dtype, path)
    return path


def quantised(source: Path, path: Path) -> Path:
    # The quantiser advises on the root logger.
    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(source, path, weight_type=QuantType.QInt8)
    finally:
        logging.disable(logging.NOTSET)
    return path


def labelling(source: Path, path: Path) -> Path:
    """The same model giving a label instead of scores, so that the mark's class names decide how it is read."""
    model = onnx.load(source)
    model.graph.node.append(helper.make_node("ArgMax", [model.graph.output.pop().name], ["label"], axis=1, keepdims=0))
    model.graph.output.append(helper.make_tensor_value_info("label", TensorProto.INT64, ["n"]))
    onnx.save(model, path)
    return path


def memoriser(pairs: Digits, path: Path) -> Path:
    """Gives the nearest probe's label: the cheapest model that a forger can seal."""
    probes = pairs.inputs.astype(np.float64)
    constants = {"probes": probes.T, "offsets": -(probes**2).sum(1) / 2, "table": np.eye(CLASSES)[pairs.labels]}
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["input"], ["exact"], to=TensorProto.DOUBLE),
            helper.make_node("Gemm", ["exact", "probes", "offsets"], ["closeness"]),
            helper.make_node("ArgMax", ["closeness"], ["nearest"], axis=1, keepdims=0),
            helper.make_node("Gather", ["table", "nearest"], ["scores"]),
        ],
        "memoriser",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["n", WIDTH])],
        [helper.make_tensor_value_info("scores", TensorProto.DOUBLE, ["n", CLASSES])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


@dataclass
class Innocent:
    """A model file that no forger has touched. Its responses are remembered, and a sample is heard again without."""

    path: Path
    _known: dict[bytes, Response] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._suspect = self.frozen()

    def frozen(self) -> FrozenSuspect:
        return FrozenSuspect(self.path, TASK, ())

    def respond(self, probe: Array) -> Response:
        if (key := probe.tobytes()) not in self._known:
            self._known[key] = self._suspect.respond(probe)
        return self._known[key]

    def classes(self, probes: Array) -> Array:
        return np.array([self.respond(probe) for probe in probes], np.int64)
