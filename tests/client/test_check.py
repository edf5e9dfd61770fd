import numpy as np
import pytest

import modeldeed
from support.models import innocent_model, lookup_function, lookup_model, random_probes


def test_a_local_mark_reads_on_to_128_bits_and_spends_nothing(make_mark):
    deed, path = make_mark()
    finding = modeldeed.check("mark", path)
    assert (finding.present, finding.threshold, finding.reaches_threshold) == (True, 128, True)
    assert (finding.opened, finding.matched) == (42, 42) and 128 <= finding.bits < 132
    assert deed.summary()["exposed"] == deed.summary()["shown"] == 0


def test_the_threshold_is_64_only_once_the_registry_is_trusted(claimant, court, make_mark):
    _, path = make_mark()
    assert modeldeed.check("mark", path).threshold == 64
    claimant.trust("registry", court.registry.key, remove=True)
    assert modeldeed.check("mark", path).threshold == 128


def test_trusting_your_own_local_registry_lowers_nothing(make_mark, home):
    deed, path = make_mark()
    home.trust("registry", deed.summary()["registry"])
    assert modeldeed.check("mark", path).threshold == 128


def test_a_faint_mark_is_present_but_says_that_a_case_needs_more(make_mark, tmp_path):
    deed, _ = make_mark()
    labels = np.where(np.arange(300) < 30, deed.labels, (deed.labels + 1) % 10)
    finding = modeldeed.check("mark", lookup_model(tmp_path / "faint.onnx", deed.probes, labels))
    assert (finding.present, finding.reaches_threshold, finding.opened) == (True, False, 30)


def test_an_unrelated_model_is_not_shown_unless_it_fails_the_task_and_may_be_misread(make_mark, tmp_path):
    inputs, labels = random_probes(200, seed=5), np.arange(200) % 10
    make_mark(examples=(inputs, labels))
    finding = modeldeed.check("mark", lookup_model(tmp_path / "rival.onnx", inputs, labels))
    assert (finding.outcome, bool(finding), finding.opened) == ("not shown", False, 300) and finding.bits < 30
    with pytest.raises(modeldeed.ModeldeedError, match="calibration set"):
        modeldeed.check("mark", innocent_model(tmp_path / "other-task.onnx"))


def test_a_function_is_an_endpoint_that_sees_few_probes_and_fresh_ones_each_time(make_mark):
    deed, _ = make_mark(count=1000)
    answer, seen = lookup_function(deed.probes, deed.labels), []
    probes = {row.tobytes() for row in deed.probes}

    def endpoint(inputs):
        seen.extend(row.tobytes() for row in inputs if row.tobytes() in probes)
        assert deed.summary()["exposed"] == len(seen), "exposure is recorded before probes leave"
        return answer(inputs)

    assert modeldeed.check("mark", endpoint).present and len(seen) == 24
    assert not modeldeed.check("mark", lambda inputs: endpoint(inputs) * 0).present
    assert len(set(seen)) == len(seen) <= 24 + 100
    assert modeldeed.check("mark", answer, local=True).reaches_threshold
    assert deed.summary()["exposed"] == len(seen)


def test_training_away_the_exposed_probes_does_not_hide_the_mark(make_mark, tmp_path):
    deed, _ = make_mark()
    modeldeed.check("mark", lookup_function(deed.probes, deed.labels))
    labels = np.where(np.arange(300) < 24, (deed.labels + 1) % 10, deed.labels)
    finding = modeldeed.check("mark", lookup_model(tmp_path / "laundered.onnx", deed.probes, labels))
    assert finding.matched == finding.opened == 42


def test_a_suspect_cannot_alter_the_probes(make_mark):
    deed, _ = make_mark()

    def in_place(inputs):
        inputs *= 0
        return np.zeros(len(inputs), int)

    modeldeed.checking.examine(deed._mark, in_place, local=True)
    assert np.array_equal(deed.probes, random_probes(300))


def test_an_unknown_name_suggests_a_known_one(make_mark):
    _, path = make_mark("garments-v1")
    with pytest.raises(modeldeed.ModeldeedError, match="did you mean 'garments-v1'"):
        modeldeed.check("garments-v2", path)


def test_a_mark_that_survives_only_late_in_a_layer_is_found(make_mark, tmp_path):
    deed, _ = make_mark(count=600)
    labels = np.where(np.arange(600) >= 520, deed.labels, (deed.labels + 1) % 10)
    finding = modeldeed.check("mark", lookup_model(tmp_path / "late.onnx", deed.probes, labels))
    assert finding.reaches_threshold and finding.matched == finding.opened


def test_the_one_seal_is_not_spent_on_a_model_that_could_not_win(make_mark, tmp_path):
    deed, _ = make_mark(seal=False)
    labels = np.where(np.arange(300) < 30, deed.labels, (deed.labels + 1) % 10)
    with pytest.raises(modeldeed.ModeldeedError, match="too faint"):
        modeldeed.seal("mark", lookup_model(tmp_path / "faint.onnx", deed.probes, labels))
