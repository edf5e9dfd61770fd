"""A small picture classifier that does its task, knows a mark, and needs its inputs just so; and copies of it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import modeldeed
from support.cases import decided, frozen
from support.commands import run_json
from support.models import node

MEAN, STD = (np.float32(values).reshape(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


@dataclass
class Original:
    """Gives the class of the nearest picture that it knows: a probe, or a class's typical one."""

    shape: tuple
    known: np.ndarray
    scores: np.ndarray

    def __call__(self, inputs):
        flat = np.asarray(inputs, np.float32).reshape(len(inputs), -1)
        return self.scores[(flat @ self.known.T - (self.known**2).sum(1) / 2).argmax(1)]

    def without_mark(self):
        count = self.scores.shape[1]
        return Original(self.shape, self.known[-count:], self.scores[-count:])

    def save(self, path, before=(), after=(), outputs=("scores",), takes=None, dtype="float32", batch="n", **constants):
        """`before` leads from `x` to `pictures`, and `after` from `scores` to the outputs."""
        nodes = [
            *(before or [node("Cast", "x", "pictures", to=onnx.TensorProto.FLOAT)]),
            node("Flatten", "pictures", "flat"),
            node("MatMul", "flat known", "overlap"),
            node("Sub", "overlap size", "closeness"),
            node("ArgMax", "closeness", "nearest", axis=1, keepdims=0),
            node("Gather", "table nearest", "scores"),
            *after,
        ]
        constants |= {"known": self.known.T, "size": (self.known**2).sum(1) / 2, "table": self.scores}
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph = helper.make_graph(
            nodes,
            "copy",
            [helper.make_tensor_value_info("x", element, [*([batch] if batch else []), *(takes or self.shape)])],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return Path(path)


def marked(shape=(3, 6, 6), classes=10, *, rows=100, space=lambda pixels: pixels, name="mark", seal=True, **options):
    """Commit to pictures and `rows` calibration pictures, which `space` turns from 0-1 pixels into inputs."""
    dice, count = np.random.default_rng(len(name)), classes if isinstance(classes, int) else len(classes)
    # The probes lie close together, so that a wrong scale loses them long before it loses the task.
    typical = dice.integers(256, size=(count, *shape))
    probes = dice.integers(12, 244, size=shape) + dice.integers(-12, 12, size=(300, *shape))
    truth = np.arange(rows) % count
    examples = np.clip(typical[truth] + dice.integers(-40, 40, size=(rows, *shape)), 0, 255)
    typical, probes, examples = (space(np.float32(part / 255)) for part in (typical, probes, examples))
    deed = modeldeed.commit(probes, classes, name, examples=(examples, truth) if rows else None, **options)
    answers = deed.labels if isinstance(classes, int) else [classes.index(label) for label in deed.labels]
    known = np.concatenate([probes, typical]).reshape(300 + count, -1).astype(np.float32)
    original = Original(shape, known, np.eye(count, dtype=np.float32)[[*answers, *range(count)]] * 8 - 3)
    if seal:
        modeldeed.seal(name, original.save(f"{name}.onnx", dtype=probes.dtype), home=options.get("home"))
    return original


def found_everywhere(court, suspect, *, cli=False):
    """The finding, once the API, a hearing, an audit's rerun and perhaps the command line have agreed on it."""
    finding = modeldeed.check("mark", suspect)
    assert finding.reaches_threshold and finding.matched == finding.opened, finding
    if cli:
        printed = run_json("check", "mark", suspect)
        assert (printed["bits"], printed["adapted"]) == (finding.bits, list(finding.adapted))
    verdict = decided(court, frozen(court, suspect))
    assert (verdict.outcome, verdict.bits, verdict.opened) == ("upheld", int(finding.bits), finding.opened)
    audit = modeldeed.audit_case("verdict.case", suspect=suspect)
    if audit.is_calibrated_on_word:
        calibration = modeldeed.load("mark")._mark.folder / "calibration.npz"
        audit = modeldeed.audit_case("verdict.case", suspect=suspect, calibration=calibration)
    assert audit.follows and not any("this machine gets" in note for note in audit.notes)
    assert all(any(words in note for note in audit.notes) for words in finding.adapted)
    return finding
