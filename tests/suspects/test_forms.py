"""One marked model gives one finding in every form, and what cannot be read is an error."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import modeldeed
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_protocol.errors import BadInput
from support.models import lookup_function, lookup_model, node


def scores(labels, classes):
    return np.eye(classes, dtype=np.float32)[labels]


RESPONSES = {
    "logits": (10, lambda labels: scores(labels, 10) * 9 - 4),
    "log-probabilities": (10, lambda labels: np.log(scores(labels, 10) * 0.9 + 0.01)),
    "labels": (10, lambda labels: labels),
    "a column of labels": (10, lambda labels: labels[:, None].astype(np.float32)),
    "labels as text": (10, lambda labels: labels.astype(str).astype(object)),
    "one sigmoid": (2, lambda labels: (labels[:, None] * 0.3 + 0.35).astype(np.float32)),
    "one logit": (2, lambda labels: (labels * 3.3 - 3).astype(np.float32)),
}


@pytest.mark.parametrize("form", RESPONSES)
def test_responses_are_read_alike_from_files_and_functions(make_mark, tmp_path, form):
    classes, respond = RESPONSES[form]
    deed, path = make_mark(classes=classes, seal=False)
    responses = respond(deed.labels)
    as_file = lookup_model(tmp_path / "form.onnx", deed.probes, None, responses=responses)
    expected = modeldeed.check("mark", path)
    assert expected.present
    assert modeldeed.check("mark", lookup_function(deed.probes, responses), local=True) == expected
    assert modeldeed.check("mark", as_file) == expected


def test_nan_abstains_and_is_reported(make_mark):
    deed, _ = make_mark(seal=False)
    responses = scores(deed.labels, 10)
    responses[::2, 3] = np.nan
    finding = modeldeed.check("mark", lookup_function(deed.probes, responses), local=True)
    assert (finding.matched, finding.opened) == (42, 84) and "NaN" in finding.notes[0]


@pytest.mark.parametrize(
    ("suspect", "message"),
    [
        (lambda inputs: np.zeros((len(inputs), 7)), "7 values"),
        (lambda inputs: np.zeros((1, 10)), "one row for each"),
        (lambda inputs: np.full(len(inputs), 10), "not one of"),
        (lambda inputs: np.full(len(inputs), 0.5), "not one of"),
        (lambda inputs: np.full((len(inputs), 10), np.nan), "every probe"),
        (lambda inputs: {"scores": inputs}, "12 values"),
        (lambda inputs: None, "every probe|one row for each"),
        (lambda inputs: inputs @ np.zeros((5, 5)), "failed on float32 inputs"),
        (object(), "not a suspect"),
        ("missing.onnx", "no file"),
    ],
)
def test_what_cannot_be_read_is_an_error_and_never_not_shown(make_mark, suspect, message):
    make_mark(seal=False)
    with pytest.raises(BadInput, match=message):
        modeldeed.check("mark", suspect)


def altered(path, *nodes, outputs=("z",), **constants):
    model = onnx.load(path)
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    onnx.save(model, "altered.onnx")
    return Path("altered.onnx")


@pytest.mark.parametrize("last", [node("Identity", "row", "z"), node("Softmax", "row", "z", axis=1)])
def test_a_graph_that_squeezes_a_lone_input_still_answers_it(make_mark, last):
    deed, path = make_mark(seal=False)
    suspect = FrozenSuspect(altered(path, node("Squeeze", "y", "row"), last), deed._mark.statement.task, ())
    assert [suspect.respond(probe) for probe in deed.probes[:20]] == deed.labels[:20].tolist()


def test_a_flag_beside_the_scores_is_not_the_class_and_a_ranking_is_not_scores(make_mark):
    _, path = make_mark(classes=["a", "b", "c"], seal=False)
    flag = node("ReduceMax", "y axes", "top"), node("Less", "top half", "z")
    assert modeldeed.check("mark", altered(path, *flag, outputs="zy", axes=[1], half=np.float32(0.5))).present
    with pytest.raises(BadInput, match="order of rank"):
        modeldeed.check("mark", altered(path, node("TopK", "y k", "sorted z"), k=[3]))
