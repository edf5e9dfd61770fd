"""A Hugging Face folder and a folder of images in, and a marked folder out."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_digits

import modeldeed
from modeldeed.cli import modeldeed as cli
from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.training import fingerprint, load_model, subject
from modeldeed_protocol.errors import BadInput
from support.commands import snapshot

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def command(line):
    """In this process, which has imported transformers already."""
    return CliRunner().invoke(cli, line.split(), catch_exceptions=False)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder, (pixels, labels) = tmp_path_factory.mktemp("release"), load_digits(return_X_y=True)
    images = [Image.fromarray((15 * row).reshape(8, 8).astype(np.uint8)) for row in pixels]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / "images" / NAMES[label]).mkdir(parents=True, exist_ok=True)
        image.save(folder / "images" / NAMES[label] / f"{index}.png")
    processor = transformers.ViTImageProcessorPil(size=12, image_mean=[0.3] * 3, image_std=[0.4] * 3)
    inputs = processor([image.convert("RGB") for image in images], return_tensors="np")["pixel_values"]
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=32, hidden_sizes=[128], depths=[1], layer_type="basic", id2label=dict(enumerate(NAMES))
    )
    model = fine_tune(transformers.ResNetForImageClassification(config), inputs, labels, epochs=4, rate=1e-2)
    for part in (model, processor):
        part.save_pretrained(folder / "model")
    return folder


@pytest.fixture
def steered(monkeypatch):
    """The small model is marked as a large one would be."""
    monkeypatch.setattr(subject, "LARGE_WEIGHTS", 0)


def test_a_folder_comes_back_as_a_marked_folder_and_its_seal_is_on_onnx(release, steered):
    line = f"protect {release}/model --data {release}/images --name digits --max-cost 2 -o marked"
    assert "ONNX export" in command(line).stderr
    deed = modeldeed.load("digits")
    assert (deed.cost.measure, deed.probes.shape[1:], deed.blended) == ("accuracy", (3, 12, 12), 0)
    assert deed.probes.min() == pytest.approx(-0.3 / 0.4) and set(deed.labels) == set(NAMES)
    for suspect in ("marked", deed.export("sealed.onnx")):
        assert modeldeed.check("digits", suspect).reaches_threshold
    assert modeldeed.check("digits", load_model(str(release / "model"), None)).outcome == "not shown"
    assert transformers.AutoImageProcessor.from_pretrained("marked").size["height"] == 12

    before = snapshot(Path("marked"))
    command(line)
    assert snapshot(Path("marked")) == before
    with pytest.raises(BadInput, match="holds other files"):
        command(line.replace("-o marked", f"-o {release}/model"))


def test_python_takes_a_transformers_model_and_finds_its_preprocessing(release, steered):
    model = transformers.AutoModelForImageClassification.from_pretrained(release / "model")
    before = fingerprint(model)
    deed = modeldeed.protect(model, release / "images", "digits", max_cost=2)
    assert type(deed.model) is type(model) and fingerprint(model) == before
    assert deed.probes.min() == pytest.approx(-0.3 / 0.4)
    assert modeldeed.check("digits", deed.model).reaches_threshold


@pytest.mark.parametrize(
    ("output", "message"), [("out.pt", "name a folder"), ("{}/model", "holds other files"), ("no/out", "cannot write")]
)
def test_an_output_that_cannot_be_written_is_refused_before_anything_is_registered(release, output, message):
    with pytest.raises(BadInput, match=message):
        command(f"protect {release}/model --data {release}/images --name digits -o {output.format(release)}")
    assert modeldeed.list_deeds() == {}


def test_without_transformers_the_error_names_the_extra(release, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(modeldeed.ModeldeedError, match="`hf` extra"):
        command(f"protect {release}/model --data {release}/images --name digits -o out")


def test_a_sealed_folder_is_exported_as_a_folder(release):
    model = load_model(str(release / "model"), None)
    mark = modeldeed.commit(np.random.default_rng(0).normal(size=(60, 3, 12, 12)).astype(np.float32), 10, "own")
    fine_tune(model, mark.probes, mark.labels, epochs=60, rate=1e-2).save_pretrained("trained")
    exported = modeldeed.seal("own", "trained").export("again")
    assert {path.name: content for path, content in snapshot(exported).items()} == {
        path.name: content for path, content in snapshot(Path("trained")).items()
    }
