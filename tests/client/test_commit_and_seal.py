import stat

import numpy as np
import onnx
import pytest

import modeldeed
from modeldeed.committing import WeakerMarkWarning
from modeldeed.connection import Connection
from modeldeed.transport import RegistryUnavailable
from modeldeed_protocol.errors import BadInput, NotFound, Refused
from support.commands import snapshot
from support.models import innocent_model, lookup_function, lookup_model, random_probes, spoiled

PROBES = random_probes(200)


def test_commit_seal_export_and_load(make_mark, tmp_path):
    deed, path = make_mark()
    later = modeldeed.load("mark")
    assert (later.serial, later.stage, later.is_local) == (deed.serial, "sealed", True)
    assert np.array_equal(later.probes, random_probes(300)) and np.array_equal(later.labels, deed.labels)
    assert later.export(tmp_path / "out.onnx").read_bytes() == path.read_bytes()


def test_committing_the_same_probes_under_another_name_draws_new_answers():
    first, again, other = (modeldeed.commit(PROBES, 10, name) for name in ("one", "one", "two"))
    assert again.serial == first.serial and np.array_equal(again.labels, first.labels)
    assert (other.labels == first.labels).mean() < 0.3


@pytest.mark.parametrize("changes", [{"probes": PROBES[1:]}, {"classes": 9}, {"labels": [0, 1] * 100}])
def test_a_name_is_not_given_to_other_probes(changes):
    modeldeed.commit(PROBES, 10, "mark")
    with pytest.raises(Refused, match="other probes"):
        modeldeed.commit(**{"probes": PROBES, "classes": 10, "name": "mark"} | changes)


@pytest.mark.parametrize("names", [["cat", "dog", "owl"], [7, -1, 1]])
def test_classes_by_name(names, make_mark):
    deed, _ = make_mark(classes=names)
    assert set(deed.labels.tolist()) == set(names)
    assert modeldeed.check("mark", lookup_function(deed.probes, deed.labels)).present


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probes": PROBES[:40]}, "give at least 42"),
        ({"probes": np.vstack([PROBES, PROBES[7]])}, "probes 7 and 200 are the same"),
        ({"probes": np.vstack([PROBES, PROBES[0] * np.nan])}, "row 200"),
        ({"probes": [[1], [1, 2]]}, "one shape"),
        ({"probes": [["a"], ["b"]]}, "type"),
        ({"probes": PROBES[:0]}, "shape"),
        ({"classes": 1}, "2 to"),
        ({"classes": ["a", "a"]}, "differ"),
        ({"classes": 2.5}, "names"),
        ({"labels": [0] * 199}, "one label for each"),
        ({"labels": [10] * 200}, "label 0 is 10"),
        ({"examples": (PROBES[:, :3], [0] * 200)}, "examples"),
        ({"labels": [3] * 200}, "all of one class"),
        ({"examples": (PROBES, [3] * 200)}, "all of one class"),
        ({"probes": np.vstack([PROBES, np.zeros(12), -np.zeros(12)])}, "probes 200 and 201 are the same"),
        ({"probes": ["What is a cat?", "What is a dog?"]}, "prompts"),
        ({"name": "../escape"}, "cannot name"),
    ],
)
def test_bad_probes_are_refused_before_anything_is_registered(changes, message):
    with pytest.raises(modeldeed.ModeldeedError, match=message):
        modeldeed.commit(**{"probes": PROBES, "classes": 10, "name": "mark"} | changes)
    assert modeldeed.list_deeds() == {}


def test_owner_chosen_labels_are_never_more_than_indicative(tmp_path):
    labels = np.arange(200) % 10
    with pytest.warns(WeakerMarkWarning, match="weaker"):
        deed = modeldeed.commit(PROBES, 10, "mark", labels=labels)
    assert np.array_equal(deed.labels, labels)
    path = lookup_model(tmp_path / "marked.onnx", PROBES, spoiled(labels, 10))
    modeldeed.seal("mark", path)
    finding = modeldeed.check("mark", path)
    assert (finding.outcome, finding.present, finding.bits, finding.match_rate) == ("indicative", False, None, 0.9)
    assert modeldeed.check("mark", innocent_model(tmp_path / "innocent.onnx")).outcome == "not shown"


def test_only_a_marked_model_is_sealed_and_only_one(make_mark, tmp_path):
    deed, path = make_mark(seal=False)
    with pytest.raises(NotFound, match="not sealed"):
        deed.export(tmp_path / "out.onnx")
    with pytest.raises(Refused, match=r"is not in .*innocent"):
        modeldeed.seal("mark", innocent_model(tmp_path / "innocent.onnx"))
    assert modeldeed.seal("mark", path).summary() == modeldeed.seal("mark", path.rename("renamed.onnx")).summary()
    with pytest.raises(Refused, match="another model"):
        modeldeed.seal("mark", lookup_model(tmp_path / "second.onnx", deed.probes, spoiled(deed.labels, 50)))


def test_external_data_is_sealed_and_exported_with_the_graph(make_mark, tmp_path):
    deed, _ = make_mark(seal=False)
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    modeldeed.seal("mark", lookup_model(tmp_path / "split.onnx", deed.probes, deed.labels, **options))
    (tmp_path / "weights.bin").write_bytes(b"another model's")
    with pytest.raises(BadInput, match="holds something else"):
        deed.export(tmp_path / "out.onnx")
    (tmp_path / "release").mkdir()
    assert modeldeed.check("mark", deed.export(tmp_path / "release" / "out.onnx")).present


@pytest.mark.parametrize("location", ["../secret.bin", "/etc/hostname", "link.bin"])
def test_external_data_outside_the_models_folder_is_never_copied(make_mark, tmp_path, location):
    _, path = make_mark(seal=False)
    model = onnx.load(path)
    model.graph.initializer[0].external_data.add(key="location", value=location)
    (tmp_path / "inner").mkdir()
    (tmp_path / "secret.bin").write_bytes(b"secret")
    (tmp_path / "inner" / "link.bin").symlink_to(tmp_path / "secret.bin")
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(BadInput, match="outside its own folder"):
        modeldeed.seal("mark", tmp_path / "inner" / "model.onnx")


@pytest.mark.parametrize("logged", [False, True])
def test_commit_and_seal_resume_when_a_request_or_its_receipt_is_lost(monkeypatch, tmp_path, logged):
    submit, draws = Connection.submit, []

    def losing(*arguments):
        if logged:
            draws.append(submit(*arguments).receipt.index)
        raise RegistryUnavailable("lost")

    def cut_off(call, *arguments):
        with monkeypatch.context() as patch, pytest.raises(RegistryUnavailable):
            patch.setattr(Connection, "submit", losing)
            call(*arguments)
        return modeldeed.load("mark")

    begun = cut_off(modeldeed.commit, PROBES, 10, "mark")
    assert begun.stage == "committed"
    deed = modeldeed.commit(PROBES, 10, "mark")
    path = lookup_model(tmp_path / "marked.onnx", PROBES, deed.labels)
    assert cut_off(modeldeed.seal, "mark", path).stage == "drawn"
    sealed = modeldeed.seal("mark", path)
    assert (sealed.serial, sealed.stage, sealed._mark.sealed.place.index) == (begun.serial, "sealed", 1)


def test_everything_in_a_home_is_private(make_mark, home):
    deed, _ = make_mark(examples=(PROBES, np.arange(200) % 10))
    modeldeed.check("mark", lookup_function(deed.probes, deed.labels))
    assert {stat.S_IMODE(path.stat().st_mode) for path in [home.path, *home.path.rglob("*")]} == {0o600, 0o700}


def test_a_throwaway_ci_home_is_refused(monkeypatch, tmp_path):
    monkeypatch.delenv("MODELDEED_HOME")
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(Refused, match="MODELDEED_HOME"):
        modeldeed.commit(PROBES, 10, "mark")
    assert snapshot(tmp_path) == {}
