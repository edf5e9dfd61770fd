"""A copy that takes its inputs in another shape, type or scale is found alike by every route."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import modeldeed
from modeldeed_marks.suspects import Override
from modeldeed_protocol.errors import BadInput
from support.cases import decided, frozen
from support.commands import refusal, run_json
from support.models import node
from support.pictures import MEAN, STD, Original, found_everywhere, marked

AS_FLOAT = node("Cast", "x", "real", to=TensorProto.FLOAT)
COLOUR, GREY = (3, 6, 6), (1, 8, 8)


def moved(*order):
    return [node("Transpose", "x", "pictures", perm=order)]


def rescaled(times, plus=0):
    """A graph that turns its input back into the original's."""
    before = [AS_FLOAT, node("Mul", "real times", "scaled"), node("Add", "scaled plus", "pictures")]
    return {"before": before, "times": np.float32(times), "plus": np.float32(plus)}


ONE_OF_THREE = {"before": [node("Gather", "x last", "pictures", axis=1)], "last": 2, "takes": (3, 8, 8)}
FROM_FLAT = [node("Reshape", "x square", "last"), node("Transpose", "last", "pictures", perm=(0, 3, 1, 2))]
FORMS = {
    "a batch of 1": (COLOUR, {"batch": 1}, "batches of 1"),
    "a batch of 8": (COLOUR, {"batch": 8}, "batches of 8"),
    "a batch of 1 that is not declared": (
        COLOUR,
        {"before": [node("Reshape", "x one", "pictures")], "one": [1, 108]},
        "batches of 1",
    ),
    "no batch": (COLOUR, {"before": [node("Unsqueeze", "x axis", "pictures")], "axis": [0], "batch": None}, "of 1"),
    "channels last": (COLOUR, {"before": moved(0, 3, 1, 2), "takes": (6, 6, 3)}, "channels moved last"),
    "channels last, of any size": (COLOUR, {"before": moved(0, 3, 1, 2), "takes": "hwc"}, "channels moved last"),
    "channels first": ((6, 6, 3), {"before": moved(0, 2, 3, 1), "takes": (3, 6, 6)}, "channels moved first"),
    "flat": (GREY, {"takes": (64,)}, "reshaped"),
    "square": ((64,), {"takes": (8, 8, 1)}, "reshaped"),
    "flat with channels last": (COLOUR, {"before": FROM_FLAT, "square": [-1, 6, 6, 3], "takes": (108,)}, "moved last"),
    "square with channels last": ((108,), {"takes": (6, 6, 3)}, "reshaped"),
    "three channels for one": (GREY, ONE_OF_THREE, "repeated as 3"),
    "a row with an extra axis": ((20,), {"takes": (1, 20)}, "reshaped"),
    "float16": (COLOUR, {"dtype": "float16"}, "to float16"),
    "float64": (COLOUR, {"dtype": "float64"}, "to float64"),
    "uint8": (COLOUR, {"dtype": "uint8", **rescaled(1 / 255)}, "to 0 to 255"),
    "uint8, not a picture": ((20,), {"dtype": "uint8", **rescaled(1 / 255)}, "to 0 to 255"),
    "0 to 255": (GREY, rescaled(1 / 255), "to 0 to 255"),
    "-1 to 1": (GREY, rescaled(0.5, 0.5), "to -1 to 1"),
    "normalisation moved out": (COLOUR, rescaled(STD, MEAN), "to ImageNet's"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_that_takes_other_inputs(court, claimant, form):
    shape, changes, words = FORMS[form]
    finding = found_everywhere(
        court, marked(shape, rows=0).save("copy.onnx", **changes), cli=form in ("uint8", "channels last")
    )
    assert words in ", ".join(finding.adapted)


def test_several_differences_at_once_with_a_calibration_set(court, claimant):
    before = [AS_FLOAT, node("Div", "real most", "unit"), node("Transpose", "unit", "pictures", perm=(0, 3, 1, 2))]
    copy = marked().save("copy.onnx", before, takes=(6, 6, 3), dtype="uint8", batch=8, most=np.float32(255))
    assert len(found_everywhere(court, copy, cli=True).adapted) == 4


@pytest.mark.parametrize(
    ("space", "changes", "words"),
    [
        (
            lambda pixels: (pixels - MEAN) / STD,
            rescaled(1 / STD, -MEAN / STD),
            "from ImageNet's normalisation to 0 to 1",
        ),
        (lambda pixels: np.uint8(np.rint(pixels * 255)), rescaled(255), "from 0 to 255 to 0 to 1"),
    ],
)
def test_preprocessing_moved_across_the_input(court, claimant, space, changes, words):
    copy = marked(rows=0, space=space).save("copy.onnx", **changes)
    assert words in found_everywhere(court, copy).adapted[0]


def test_a_normalisation_in_no_list_is_measured_on_the_calibration_set(court, claimant):
    mean, std = np.float32([0.9, 0.1, 0.4]).reshape(3, 1, 1), np.float32([0.05, 0.6, 0.01]).reshape(3, 1, 1)
    copy = marked(space=lambda pixels: (pixels - mean) / std).save("copy.onnx", **rescaled(1 / std, -mean / std))
    assert "as measured on the calibration set" in found_everywhere(court, copy).adapted[0]


def test_the_list_is_charged_whichever_way_wins():
    original = marked(rows=0)
    plain, other = (
        modeldeed.check("mark", path) for path in ("mark.onnx", original.save("a.onnx", **rescaled(1 / 255)))
    )
    told = modeldeed.check("mark", "mark.onnx", adapt={"scale": 1})
    assert (plain.adapted, plain.tries, told.tries) == ((), 11, 1) and (other.bits, other.tries) == (plain.bits, 11)
    gained = (plain.opened - told.opened) * math.log2(10)
    assert plain.bits == pytest.approx(told.bits + gained - math.log2(11), abs=0.01)


@pytest.mark.parametrize("rows", [0, 100])
def test_an_unmarked_model_is_not_shown_in_any_form(court, claimant, rows):
    innocent = marked(rows=rows).without_mark().save("innocent.onnx", **rescaled(1 / 255))
    assert modeldeed.check("mark", innocent).outcome == run_json("check", "mark", innocent, status=1)["outcome"]
    assert decided(court, frozen(court, innocent)).outcome == "not shown"
    assert modeldeed.audit_case("verdict.case", suspect=innocent).follows


def test_what_cannot_be_worked_out_is_an_error_until_the_owner_says(court, claimant):
    mean, std = np.arange(20, dtype=np.float32) * 9, np.linspace(0.01, 50, 20, dtype=np.float32)
    copy = marked((20,)).save("copy.onnx", **rescaled(std, mean))
    assert "calibration set" in refusal("check", "mark", copy)
    assert "wants other inputs" in modeldeed.dispute.open("mark", copy, arbiter=court.key).notes[1]
    settings = [f"--adapt={name}={','.join(map(str, values))}" for name, values in (("mean", mean), ("std", std))]
    assert run_json("check", "mark", copy, *settings)["adapted"] == ["values rescaled as given"]


def test_functions_are_fitted_as_files_are():
    original = marked(rows=0)

    def fussy(inputs):
        if inputs.dtype != np.uint8 or inputs.shape != (8, 6, 6, 3):
            raise TypeError("no")
        return original(inputs.transpose(0, 3, 1, 2) / 255)

    def silent(inputs):
        return original(inputs.reshape(-1, 6, 6, 3).transpose(0, 3, 1, 2))

    assert len(modeldeed.check("mark", fussy, local=True).adapted) == 4
    assert modeldeed.check("mark", silent, local=True).present
    assert modeldeed.check("mark", silent, local=True, adapt={"layout": "channels-last"}).tries == 11


@pytest.mark.parametrize(
    ("changes", "message"), [({"takes": (3, 7, 7)}, r"shape \(3, 7, 7\)"), ({"batch": 10**6}, "only batches of")]
)
def test_inputs_that_cannot_be_made_are_an_error(changes, message):
    before = [node("Reshape", "x rows", "pictures")]
    with pytest.raises(BadInput, match=message):
        modeldeed.check("mark", marked(rows=0).save("copy.onnx", before, rows=[-1, 108], **changes))


@pytest.mark.parametrize(
    "settings", [["scale"], ["scale=x"], ["std=0"], ["mean=nan"], ["size=3"], ["layout=up"], ["scale=1", "scale=2"]]
)
def test_an_override_that_makes_no_sense_is_refused(settings):
    with pytest.raises(BadInput):
        Override.parse(settings)


@pytest.mark.parametrize("adapt", [{"mean": [1, 2]}, {"output": "nope"}, {"classes": [1, 0]}, {"classes": "ab"}])
def test_an_override_that_does_not_suit_the_suspect_is_refused(adapt):
    marked(rows=0)
    with pytest.raises(BadInput):
        modeldeed.check("mark", "mark.onnx", adapt=adapt)


def test_a_case_opens_few_probes_even_where_a_wrong_scale_would_win_with_more(court, claimant):
    original = marked((1, 8, 8), rows=0)
    probes = original.known[:300]
    # Two probes in three keep their answers when they are not rescaled.
    kept = np.arange(300) % 3 > 0
    known = np.vstack([original.known, probes[kept] / 2 + 0.5])
    tolerant = Original(original.shape, known, np.vstack([original.scores, original.scores[:300][kept]]))
    verdict = decided(court, frozen(court, tolerant.save("copy.onnx", **rescaled(0.5, 0.5))))
    assert verdict.outcome == "upheld" and verdict.matched == verdict.opened == 24


def test_a_copy_that_half_does_the_task_under_a_class_map_is_in_doubt():
    original, dice = marked((20,)), np.random.default_rng(0)

    def muddled(inputs):
        classes = (original.without_mark()(inputs).argmax(1) + 1) % 10
        return np.where(dice.random(len(inputs)) < 0.35, classes, dice.integers(10, size=len(inputs)))

    with pytest.raises(BadInput, match="wants other inputs"):
        modeldeed.check("mark", muddled, local=True)
