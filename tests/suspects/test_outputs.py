"""A copy that gives its classes in another form, place, order or language is found alike by every route."""

import numpy as np
import pytest

import modeldeed
from modeldeed_protocol.errors import BadInput
from support.cases import decided, frozen
from support.commands import refusal, run_json
from support.models import node
from support.pictures import found_everywhere, marked

ROW = (20,)
ANIMALS = ["owl", "cat", "fox", "dog", "ant"]
FOREIGN = ["Eule", "Katze", "Fuchs", "Hund", "Ameise"]
BEST = node("ArgMax", "scores", "best", axis=1, keepdims=0)
SOFTMAX = node("Softmax", "scores", "probabilities")
MARGIN = node("MatMul", "scores difference", "margin")


def labelled(names):
    return {"after": [BEST, node("Gather", "names best", "label")], "names": np.array(names), "outputs": ["label"]}


def shuffled(order):
    return {"after": [node("Gather", "scores order", "y", axis=1)], "order": order, "outputs": ["y"]}


def as_scikit_learn(names, outputs=("label", "maps")):
    """Its classes are sorted, and it gives a label and a list of maps."""
    order, kind = np.argsort(names), "strings" if isinstance(names[0], str) else "int64s"
    after = [
        *labelled(names)["after"],
        SOFTMAX,
        node("Gather", "probabilities order", "sorted", axis=1),
        node("ZipMap", "sorted", "maps", domain="ai.onnx.ml", **{f"classlabels_{kind}": sorted(names)}),
    ]
    return {"after": after, "names": np.array(names), "order": order, "outputs": outputs}


DIFFERENCE = {"difference": np.float32([[-1], [1]])}
FORMS = {
    "probabilities": (10, {"after": [SOFTMAX], "outputs": ["probabilities"]}),
    "log-probabilities": (10, {"after": [node("LogSoftmax", "scores", "y")], "outputs": ["y"]}),
    "a label": (10, {"after": [BEST], "outputs": ["best"]}),
    "one sigmoid": (2, {"after": [MARGIN, node("Sigmoid", "margin", "y")], "outputs": ["y"], **DIFFERENCE}),
    "one logit": (2, {"after": [MARGIN], "outputs": ["margin"], **DIFFERENCE}),
    "features first": (10, {"after": [SOFTMAX, BEST], "outputs": ["closeness", "probabilities", "best", "scores"]}),
    "a decoy of the same width first": (10, {"after": [node("Neg", "scores", "y")], "outputs": ["y", "scores"]}),
    "string labels": (ANIMALS, labelled(ANIMALS)),
    "labels in capitals": (ANIMALS, labelled([name.upper() for name in ANIMALS])),
    "transformers' labels": (5, labelled([f"LABEL_{index}" for index in range(5)])),
    "scikit-learn": (ANIMALS, as_scikit_learn(ANIMALS)),
    "scikit-learn, maps alone": (ANIMALS, as_scikit_learn(ANIMALS, ["maps"])),
    "scikit-learn, numbers": (5, as_scikit_learn([0, 1, 2, 3, 4])),
    "scikit-learn, names that the mark lacks": (5, as_scikit_learn(sorted(ANIMALS))),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_that_gives_other_outputs(court, claimant, form):
    classes, changes = FORMS[form]
    finding = found_everywhere(
        court, marked(ROW, classes, rows=0).save("copy.onnx", **changes), cli=form == "scikit-learn"
    )
    assert (len(changes["outputs"]) > 1) == any("read from the output" in words for words in finding.adapted)


def test_outputs_that_disagree_are_each_tried_and_charged():
    copy = marked(ROW, rows=0).save("copy.onnx", **FORMS["a decoy of the same width first"][1])
    assert modeldeed.check("mark", copy).tries == 2
    assert [modeldeed.check("mark", copy, adapt={"output": name}).present for name in ("scores", 1)] == [True, True]


@pytest.mark.parametrize(
    ("classes", "changes"),
    [
        (10, shuffled([3, 1, 4, 0, 5, 9, 2, 6, 8, 7])),
        (2, shuffled([1, 0])),
        (ANIMALS, labelled(FOREIGN)),
        (ANIMALS, labelled(ANIMALS[::-1])),
        (5, labelled([1, 2, 3, 4, 5])),
        (ANIMALS, as_scikit_learn(FOREIGN)),
    ],
    ids=["permuted", "swapped", "renamed", "names swapped", "counted from 1", "renamed and sorted"],
)
def test_classes_are_mapped_from_the_calibration_set(court, claimant, classes, changes):
    finding = found_everywhere(court, marked(ROW, classes).save("copy.onnx", **changes), cli=classes == 10)
    assert "classes mapped from the calibration set" in finding.adapted


def test_two_swapped_classes_are_mapped_and_a_case_does_without_real_data(court, claimant):
    copy = marked().save("copy.onnx", **shuffled([1, 0, *range(2, 10)]))
    finding = modeldeed.check("mark", copy)
    assert finding.matched == finding.opened and finding.adapted == ("classes mapped from the calibration set",)
    assert modeldeed.dispute.open("mark", copy, arbiter=court.key).to_move == "arbiter"


def test_thin_calibration_maps_the_classes_that_it_reaches_and_the_rest_abstain(court, claimant):
    original = marked(ROW, 200, rows=50)
    copy = original.save("copy.onnx", **shuffled(np.roll(np.arange(200), 7)))
    finding = modeldeed.check("mark", copy)
    assert finding.present and finding.adapted == ("50 of 200 classes mapped from the calibration set",)
    assert decided(court, frozen(court, copy)).bits == int(finding.bits)
    assert modeldeed.check("mark", "mark.onnx").adapted == ()


def test_with_no_calibration_set_another_order_is_an_error_and_not_a_finding():
    order = [3, 1, 4, 0, 2]
    original = marked(ROW, ANIMALS, rows=0)
    permuted, renamed = original.save("a.onnx", **shuffled(order)), original.save("b.onnx", **labelled(FOREIGN))
    assert "another order" in refusal("check", "mark", permuted)
    assert "not one of the mark's" in refusal("check", "mark", renamed)
    assert modeldeed.check("mark", permuted, adapt={"classes": np.argsort(order)}).present
    assert run_json("check", "mark", renamed, "--adapt", f"classes={','.join(FOREIGN)}")["present"]


def test_a_mark_is_sealed_in_a_model_that_has_to_be_adapted():
    original = marked(ROW, seal=False)
    assert modeldeed.seal("mark", original.save("copy.onnx", **shuffled(np.roll(np.arange(10), 1)))).stage == "sealed"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda scores: (scores[:, :3], scores),
        lambda scores: [scores.argmax(1), scores[:, :3], scores],
        lambda scores: {"loss": None, "inner": {"logits": scores, "count": 3}},
        lambda scores: scores.tolist(),
        lambda scores: list(scores),
        lambda scores: [dict(zip(ANIMALS, row, strict=True)) for row in scores],
        lambda scores: [{ANIMALS[row.argmax()]: 0.9} for row in scores],
        lambda scores: tuple(ANIMALS[best] for best in scores.argmax(1)),
    ],
)
def test_whatever_a_function_wraps_its_answers_in(wrap):
    original = marked(ROW, ANIMALS, rows=0)
    finding = modeldeed.check("mark", lambda inputs: wrap(original(inputs)), local=True)
    assert finding.present and finding.matched == finding.opened


def test_nan_abstains_and_is_reported_in_a_hearing_too(court, claimant):
    original = marked(ROW, rows=0)
    original.scores[::2, 3] = np.nan
    finding = modeldeed.check("mark", copy := original.save("copy.onnx"))
    verdict = decided(court, frozen(court, copy))
    assert (verdict.opened, verdict.matched) == (finding.opened, finding.matched) == (46, 23)
    assert "NaN" in finding.notes[0] and "23 probes got NaN" in modeldeed.audit_case("verdict.case").notes[0]


def test_the_wrong_number_of_rows_is_an_error_in_a_case_too(court, claimant):
    after = [node("Concat", "scores scores", "y", axis=0)]
    copy = marked(ROW, rows=0).save("copy.onnx", after=after, outputs=["y"])
    assert "one row for each" in refusal("check", "mark", copy)
    with pytest.raises(BadInput, match="one row for each"):
        frozen(court, copy)
