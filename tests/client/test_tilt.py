"""A mark with a graded layer, in the vault and in the owner's own check."""

import numpy as np
import pytest

import modeldeed
from modeldeed.vault import Vault, material_file
from modeldeed_marks.endpoints import BudgetSpent
from modeldeed_marks.suspects import SuspectFailed
from modeldeed_marks.suspects.carrying import SAMPLE
from modeldeed_protocol.errors import Damaged, Invalid
from support.commands import run_json
from support.endpoints import serve
from support.models import WIDTH
from support.tilts import TILT, Table, small_material, tilted_mark, unusable

SHAPE = (-1, WIDTH)


@pytest.fixture
def tilted():
    return tilted_mark()


def carriers_in(rows, tilted):
    carriers = {row.tobytes() for row in tilted.material.carriers}
    return sum(row.tobytes() in carriers for row in rows)


def watched(model):
    def function(inputs):
        function.seen.extend(inputs)
        return model(inputs)

    function.seen = []
    return function


def test_a_copy_that_holds_only_the_tilt_is_found_and_an_innocent_model_is_not(tilted):
    for suspect in (tilted.student.onnx("student"), tilted.student.onnx("fixed", batch=24)):
        finding = modeldeed.check("mark", suspect)
        assert (finding.present, finding.reaches_threshold, finding.scheme) == (True, True, "tilt/v1")
    assert run_json("check", "--all", "student.onnx")["scheme"] == "tilt/v1"
    innocent = modeldeed.check("mark", tilted.innocent.onnx("innocent"))
    assert (innocent.outcome, innocent.notes) == ("not shown", ()) and innocent.bits < 20
    assert modeldeed.load("mark").summary()["exposed"] == 0


def test_a_module_and_a_function_that_gives_only_labels_are_found(tilted):
    import torch

    class Student(torch.nn.Module):
        def forward(self, inputs):
            return torch.from_numpy(tilted.student(inputs.numpy())).softmax(1)

    assert modeldeed.check("mark", Student()).scheme == "tilt/v1"
    finding = modeldeed.check("mark", lambda inputs: tilted.student(inputs).argmax(1), local=True)
    assert finding.present and finding.scheme == "tilt/v1"


def test_a_hugging_face_folder_is_found():
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    tilted = tilted_mark(seal=False, carriers=300, shape=(3, 8, 8))
    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=64, hidden_sizes=[512], depths=[1], num_labels=10)
    model = ResNetForImageClassification(config).eval().requires_grad_(False)
    # There are more features than carriers, so the last layer can be solved for.
    features = model.resnet(torch.from_numpy(tilted.student.inputs)).pooler_output.flatten(1).numpy()
    model.classifier[1].weight.copy_(torch.from_numpy(np.linalg.lstsq(features, tilted.student.logits)[0].T))
    model.classifier[1].bias.zero_()
    model.save_pretrained("student")
    finding = modeldeed.check("mark", "student")
    assert finding.present and finding.scheme == "tilt/v1"


def test_a_single_logit_is_read():
    tilted = tilted_mark(classes=2)
    assert modeldeed.check("mark", lambda inputs: np.diff(tilted.student(inputs)), local=True).scheme == "tilt/v1"


def test_shuffled_classes_are_mapped_from_the_calibration_set_or_else_doubted(tilted):
    calibrated = tilted_mark("calibrated", calibrated=True, seed=1)
    plain, mapped = (Table(one.student.inputs, np.roll(one.student.logits, 3, 1)) for one in (tilted, calibrated))
    finding = modeldeed.check("calibrated", mapped, local=True)
    assert finding.present and finding.adapted == ("classes mapped from the calibration set",)
    with pytest.raises(SuspectFailed, match="carriers, but in another order"):
        modeldeed.check("mark", plain, local=True)
    assert modeldeed.check("mark", plain, local=True, adapt={"classes": np.roll(range(10), -3).tolist()})


def test_a_model_of_another_task_gets_only_the_first_carriers_and_a_note(tilted):
    rarest = np.bincount(tilted.material.expected[:SAMPLE]).argmin()
    suspect = watched(lambda inputs: np.full(len(inputs), rarest))
    finding = modeldeed.check("mark", suspect, local=True)
    assert not finding and "it does another task" in finding.notes[0] and carriers_in(suspect.seen, tilted) == SAMPLE


def test_a_suspect_that_fails_on_the_carriers_is_an_error(tilted):
    def refusing(inputs):
        assert not carriers_in(inputs, tilted)
        return tilted.student(inputs)

    with pytest.raises(SuspectFailed, match="the suspect failed"):
        modeldeed.check("mark", refusing, local=True)


def test_a_filter_that_declines_every_trigger_does_not_hide_the_tilt(tilted):
    def filtered(inputs):
        is_odd = (inputs @ tilted.triggers.inputs.T).max(1, keepdims=True).round(4) == 1
        return np.where(is_odd, np.nan, tilted.student(inputs))

    assert modeldeed.check("mark", filtered, local=True).present
    with pytest.raises(SuspectFailed, match=r"no class for every probe.*--share-carriers"):
        modeldeed.check("mark", filtered)
    assert modeldeed.check("mark", filtered, share_carriers=True).present


@pytest.mark.parametrize("share", [False, True, "calibration", lambda question: True])
def test_no_earlier_consent_sends_a_carrier(tilted, share):
    finding = modeldeed.check("mark", suspect := watched(tilted.student), share=share)
    assert not finding and not carriers_in(suspect.seen, tilted)
    assert "2000 splices of your real inputs, its carriers, in 2000 queries" in finding.notes[0]
    assert "allow it with --share-carriers" in finding.notes[0]


def test_consent_is_sought_only_once_the_probes_have_shown_nothing(tilted):
    asked = []
    assert modeldeed.check("mark", tilted.triggers + tilted.student, share_carriers=asked.append) and not asked
    assert not modeldeed.check("mark", tilted.student, share_carriers=asked.append) and len(asked) == 1


def test_an_endpoint_gets_the_carriers_with_consent_and_within_the_budget(tilted):
    with serve(tilted.student, shape=SHAPE) as server:
        assert "--share-carriers" in run_json("check", "mark", server.url, status=1)["notes"][0]
        with pytest.raises(BudgetSpent, match=r"run it again with --budget 2\d\d\d"):
            modeldeed.check("mark", server.url, share_carriers=True, budget=2000)
        assert not carriers_in(server.inputs, tilted)
        finding = run_json("check", "mark", server.url, "--share-carriers", "--batch", 64)
    assert finding["scheme"] == "tilt/v1" and finding["present"] and carriers_in(server.inputs, tilted) == 2000
    assert not [span for span in tilted.mark.spent() if span.layer == TILT]


def test_a_budget_that_covers_one_way_is_enough_for_an_answer(tilted):
    def both(inputs):
        return {"label": tilted.innocent(inputs).argmax(1), "scores": tilted.innocent(inputs)}

    finding = modeldeed.check("mark", both, share_carriers=True, budget=3000)
    assert not finding and "a higher --budget" in finding.notes[0] and finding.queries <= 3000


def test_every_marks_probes_go_before_any_carrier(tilted):
    newer = tilted_mark("newer", seed=1)
    survey = modeldeed.check_all(suspect := watched(tilted.triggers), share_carriers=True)
    assert survey.newest == "mark" and not carriers_in(suspect.seen, newer)
    assert "no carriers were sent" in survey.findings[0].notes[-1]
    survey = modeldeed.check_all(suspect := watched(newer.student), share_carriers=True)
    assert survey.newest == "newer" and not carriers_in(suspect.seen, tilted)
    assert survey.finding.queries > 2000 and survey.finding.tries == 2


def test_only_a_reading_of_the_tilt_needs_the_material_and_a_backup_mends_it(tilted, home):
    modeldeed.export_vault("backup", "correct horse")
    path, deed = tilted.mark.folder / material_file(TILT), modeldeed.load("mark")
    path.write_bytes(small_material(seed=5).packed())
    assert deed.summary()["layers"][TILT] == {"scheme": "tilt/v1", "probes": 256}
    assert (len(deed.probes), len(deed.labels), deed.blended) == (300, 300, 0)
    assert modeldeed.check("mark", tilted.triggers.onnx("copy")).scheme == "triggers/v1"
    with pytest.raises(Damaged, match=r"material-1\.npz is damaged"):
        modeldeed.check("mark", tilted.student.onnx("student"))
    assert modeldeed.import_vault("backup", "correct horse").marks == {"mark": "restored"}
    assert modeldeed.check("mark", "student.onnx").present
    assert Vault(home).open("mark").layer(TILT).probes.material.packed() == tilted.material.packed()


def test_material_that_no_arbiter_could_use_is_never_committed_to(home):
    with pytest.raises(Invalid, match="cannot be used"):
        tilted_mark(material=unusable(small_material()))
    assert not Vault(home).names()
