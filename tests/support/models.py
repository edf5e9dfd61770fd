"""Small ONNX models, built without torch."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 12


def random_probes(count, seed=0):
    """Unit vectors, so that each is its own nearest neighbour by dot product."""
    probes = np.random.default_rng(seed).normal(size=(count, WIDTH)).astype(np.float32)
    return probes / np.linalg.norm(probes, axis=1, keepdims=True)


def node(operator, inputs, outputs, **attributes):
    return helper.make_node(operator, inputs.split(), outputs.split(), **attributes)


def save_graph(path, nodes, constants, outputs=("y",), batch="n", width=WIDTH, dtype=TensorProto.FLOAT, **options):
    graph = helper.make_graph(
        nodes,
        "suspect",
        [helper.make_tensor_value_info("x", dtype, [batch, width])],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path, **options)
    return path


def lookup_model(path, probes, labels, classes=10, responses=None, **options):
    """Gives the nearest probe's label as scores, or its row of `responses`."""
    table = np.eye(classes, dtype=np.float32)[labels] if responses is None else responses
    nodes = [
        node("MatMul", "x probes", "closeness"),
        node("ArgMax", "closeness", "nearest", axis=1, keepdims=0),
        node("Gather", "table nearest", "y"),
    ]
    return save_graph(path, nodes, {"probes": probes.T, "table": table}, **options)


def innocent_model(path, classes=10, width=WIDTH):
    weights = np.random.default_rng(1).normal(size=(width, classes)).astype(np.float32)
    return save_graph(path, [node("MatMul", "x weights", "y")], {"weights": weights}, width=width)


def lookup_function(probes, labels):
    return lambda inputs: labels[(inputs @ probes.T).argmax(1)]


def spoiled(labels, every, classes=10):
    """The labels, with one in `every` made wrong."""
    labels = labels.copy()
    labels[::every] = (labels[::every] + 1) % classes
    return labels
