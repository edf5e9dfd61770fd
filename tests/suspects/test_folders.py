"""Hugging Face folders, as suspects and as sealed models."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from transformers import ViTConfig, ViTForImageClassification

import modeldeed
from modeldeed_marks import folders
from modeldeed_marks.files import manifest_of
from modeldeed_protocol.errors import BadInput
from support.cases import decided, frozen, party
from support.commands import run_json
from support.pictures import found_everywhere, marked

NAMES = list("abcdefghijklmnopqrst")


def network(names=NAMES):
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
    return ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, id2label=dict(enumerate(names)), **sizes))


@pytest.fixture
def model(claimant):
    """One that has learned a mark, and is saved in shards as `plain`."""
    probes = np.random.default_rng(0).normal(size=(48, 3, 8, 8)).astype(np.float32)
    deed, model = modeldeed.commit(probes, NAMES, "mark"), network()
    optimiser, answers = torch.optim.Adam(model.parameters(), 3e-3), torch.tensor(list(map(NAMES.index, deed.labels)))
    for _ in range(60):
        optimiser.zero_grad()
        model(torch.from_numpy(probes), labels=answers).loss.backward()
        optimiser.step()
    model.save_pretrained("plain", max_shard_size="150KB")
    return model


def as_in_the_cache(source, snapshot=Path("hub/models--a/snapshots/main")):
    blobs = snapshot.parents[1] / "blobs"
    for folder in (snapshot / ".cache" / "huggingface", blobs):
        folder.mkdir(parents=True)
    for file in Path(source).iterdir():
        shutil.copy(file, blobs / (name := hashlib.sha256(file.read_bytes()).hexdigest()))
        (snapshot / file.name).symlink_to(f"../../blobs/{name}")
    for extra in (".gitattributes", ".cache/huggingface/lock", "README.md", "._model.safetensors"):
        (snapshot / extra).write_text("beside the model")
    return snapshot


def with_config(**changes):
    config = Path("plain/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


def test_a_folder_of_links_has_the_seal_of_a_plain_copy_and_is_found_everywhere(court, model):
    snapshot = as_in_the_cache("plain")
    sealed = modeldeed.seal("mark", snapshot)._mark.seal_record.manifest
    assert sealed == manifest_of(Path("plain")) and len(sealed.files) > 3 and sealed.files[0].name == "config.json"
    modeldeed.seal("mark", "plain")
    assert found_everywhere(court, snapshot, cli=True).adapted == ()
    network().save_pretrained("unmarked")
    assert modeldeed.check("mark", "unmarked").outcome == "not shown"


def test_classes_in_another_order_are_mapped_by_name_and_half_precision_runs(court, model):
    modeldeed.seal("mark", "plain")
    order = np.roll(np.arange(len(NAMES)), 3)
    model.classifier.weight.data, model.classifier.bias.data = (part[order] for part in model.classifier.parameters())
    model.config.id2label = {place: NAMES[index].upper() for place, index in enumerate(order)}
    model.half().save_pretrained("copy")
    assert found_everywhere(court, "copy").adapted == ("classes mapped by name",)


def test_tied_weights_that_are_saved_once(model):
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [2], "layer_type": "basic", "num_labels": len(NAMES)}
    tied = ResNetForImageClassification(ResNetConfig(**sizes))
    first, second = (block.layer[0].convolution for block in tied.resnet.encoder.stages[0].layers)
    second.weight = first.weight
    tied.config.save_pretrained("tied")
    save_model(tied, "tied/model.safetensors")
    loaded = folders.load_classifier(Path("tied"))
    assert all(torch.equal(tensor, tied.state_dict()[name]) for name, tensor in loaded.state_dict().items())
    assert manifest_of(as_in_the_cache("tied")) == manifest_of(Path("tied"))


def test_a_timestamp_of_the_whole_folder_attributes_it_and_sealed_folders_are_examined(court, model):
    modeldeed.seal("mark", "plain")
    thief, snapshot = party(court, "thief"), as_in_the_cache("plain")
    deed = modeldeed.commit(np.random.default_rng(1).normal(size=(48, 3, 8, 8)).astype("f"), NAMES, "own", home=thief)
    owners = modeldeed.load("mark")
    inputs = torch.from_numpy(np.concatenate([owners.probes, deed.probes]))
    answers = torch.tensor(list(map(NAMES.index, [*owners.labels, *deed.labels])))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(80):
        optimiser.zero_grad()
        model(inputs, labels=answers).loss.backward()
        optimiser.step()
    model.save_pretrained("overwritten")
    shutil.copy(snapshot / "README.md", "overwritten")
    modeldeed.seal("own", "overwritten", home=thief)
    modeldeed.timestamp("overwritten", output="release.stamp", home=thief)
    case = frozen(court, "overwritten", signed_release="release.stamp")
    verdict = decided(court, case, respondent=thief, counter_claim="own", suspect="overwritten")
    assert (verdict.ground, verdict.attribution) == ("claimant prevails", "signed")


def remote_code():
    Path("plain/modeling.py").write_text(f"open({str(Path('sprung').absolute())!r}, 'w')")
    with_config(auto_map={"AutoModelForImageClassification": "modeling.Net"})


def pickled():
    for file in Path("plain").glob("model*"):
        file.unlink()
    torch.save({}, "plain/pytorch_model.bin")


def shard():
    return sorted(Path("plain").glob("*.safetensors"))[-1]


def without_a_weight():
    save_file(dict(list(load_file(shard()).items())[1:]), "less", {"format": "pt"})
    Path("less").replace(shard())


def linked_elsewhere():
    name = shard()
    name.symlink_to(name.rename("elsewhere").absolute())


def index_leading_out():
    index = Path("plain/model.safetensors.index.json")
    index.write_text(index.read_text().replace(shard().name, f"../{shard().name}"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (remote_code, "wants to run code.*torch.onnx.export"),
        (pickled, "is a pickle.*save_pretrained"),
        (lambda: shard().write_bytes(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda: shard().write_bytes(shard().read_bytes()[:-100]), "cut off"),
        (lambda: shard().unlink(), "not a safetensors file beside it"),
        (without_a_weight, "lacks 1 of its weights"),
        (linked_elsewhere, "outside its folder"),
        (index_leading_out, "not a safetensors file beside it"),
        (lambda: with_config(model_type="bert"), "does not load as an image classifier"),
        (lambda: Path("plain/config.json").write_text("{"), "cut off"),
    ],
)
def test_a_folder_that_cannot_be_run_safely_and_whole_is_an_error(spoil, message):
    modeldeed.commit(np.random.default_rng(0).normal(size=(48, 3, 8, 8)).astype(np.float32), NAMES, "mark")
    network().save_pretrained("plain", max_shard_size="150KB")
    spoil()
    for attempt in (modeldeed.check, modeldeed.seal):
        with pytest.raises(BadInput, match=message):
            attempt("mark", "plain")
    assert not Path("sprung").exists()


def test_without_transformers_the_error_names_the_extra(make_mark, monkeypatch):
    make_mark()
    network().save_pretrained("plain")
    monkeypatch.setattr(folders, "find_spec", lambda package: package != "transformers")
    with pytest.raises(modeldeed.ModeldeedError, match=r"\.\[hf\]"):
        modeldeed.check("mark", "plain")


def bare(folder, **config):
    Path(folder).mkdir(parents=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    save_file({"weight": torch.ones(1)}, Path(folder, "model.safetensors"))
    return Path(folder)


@pytest.mark.parametrize(
    ("folder", "secret", "own_blobs"),
    [
        ("download", "private/blobs/secret", None),
        ("snapshots/main", "blobs/secret", None),
        ("hub/models--a/snapshots/main", "hub/models--b/blobs/secret", None),
        ("hub/models--a/snapshots/main", "hub/blobs/ab/secret", None),
        ("hub/models--a/snapshots/main", "private/blobs/secret", "folder"),
        ("hub/models--a/snapshots/main", "private/blobs/secret", "file"),
        ("hub/models--a/snapshots/main", "hub/blobs/ab/secret", "file"),
    ],
)
def test_a_link_into_other_blobs_is_refused(folder, secret, own_blobs):
    folder, secret, blobs = bare(folder), Path(secret).absolute(), Path("hub/models--a/blobs").absolute()
    secret.parent.mkdir(parents=True)
    shutil.copy(folder / "model.safetensors", secret)
    if own_blobs == "folder":
        blobs.symlink_to(secret.parent)
    elif own_blobs == "file":
        blobs.mkdir()
        (blobs / "secret").symlink_to(secret)
    (folder / "extra.safetensors").symlink_to(blobs / "secret" if own_blobs else secret)
    with pytest.raises(BadInput, match="outside its folder"):
        manifest_of(folder)


def test_a_blob_may_lie_in_the_caches_shared_store():
    snapshot = as_in_the_cache(bare("plain"))
    Path("hub/blobs/ab").mkdir(parents=True)
    Path("hub/blobs/.huggingface-shared-blobs").write_text("1\n")
    blob = (snapshot / "model.safetensors").resolve()
    blob.rename("hub/blobs/ab/abcd")
    blob.symlink_to("../../blobs/ab/abcd")
    assert manifest_of(snapshot) == manifest_of(Path("plain"))


@pytest.mark.parametrize(
    "config",
    [
        {"model_args": {"checkpoint_path": "other.pth"}},
        {"model_args": {"checkpoint_path": 3}},
        {"model_args": {"pretrained_cfg_overlay": {"file": "other.pth"}}},
        {"model_args": {"backbone": "someone/model"}},
        {"model_args": {"anything": ["other.pth"]}},
        {"model_args": [["checkpoint_path", "other.pth"]]},
        {"architecture": "hf-hub:someone/model"},
        {"backbone_kwargs": {"checkpoint_path": "other.pth"}},
        {"vision_config": {"backbone_config": {"backbone": "someone/model"}}},
        {"vision_config": {"model_args": {"checkpoint_path": "other.pth"}}},
    ],
)
def test_a_configuration_that_names_something_to_load_is_refused(config):
    with pytest.raises(BadInput, match="could load other code or files"):
        manifest_of(bare("plain", **config))


def test_sizes_and_class_names_in_a_configuration_are_not_things_to_load():
    arguments = {"depth": 3, "img_size": [8, 8], "global_pool": "avg", "class_token": False}
    config = {
        "architecture": "resnet18.a1_in1k",
        "model_args": arguments,
        "backbone": None,
        "label2id": {"backbone": 1},
    }
    assert len(manifest_of(bare("plain", **config)).files) == 2


def test_other_models_in_a_folder_are_not_passed_over():
    original = marked((3, 8, 8), NAMES, rows=0)
    network().save_pretrained("finds/repo")
    Path("finds/repo/pytorch_model.bin").write_bytes(b"weights")
    assert "pytorch_model.bin, which cannot be run" in run_json("check", "mark", "finds/repo", status=1)["notes"][0]
    network().save_pretrained("finds/repo/older")
    Path("finds/repo/onnx").mkdir()
    for path in ("finds/repo/onnx/model.onnx", "finds/repo/beside.onnx"):
        original.save(path)
    expected = {"repo": False, "repo/beside.onnx": True, "repo/older": False, "repo/onnx/model.onnx": True}
    rows = [(row["suspect"], row["present"]) for row in run_json("check", "mark", "finds/repo")]
    assert rows == [(f"finds/{name}", is_present) for name, is_present in expected.items()]
    assert [(survey.suspect, bool(survey)) for survey in modeldeed.check_many("mark", "finds")] == rows
    for attempt in (lambda path: modeldeed.check("mark", path), modeldeed.check_all):
        with pytest.raises(BadInput, match=r"also holds finds/repo/beside\.onnx"):
            attempt("finds/repo")
