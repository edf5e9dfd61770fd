"""A marked model goes back into the form that it came in."""

import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

from modeldeed_marks.training import fingerprint, open_source
from modeldeed_marks.training.isolation import clone
from modeldeed_marks.training.pretrained import class_names

FACTORY = "from torch import nn\ndef net():\n    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))\n"


def changed(model):
    copy = clone(model)
    for tensor in copy.state_dict().values():
        tensor.copy_(torch.randint(1, 9, tensor.shape))
    return copy


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten())
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        return {"logits": self.second(self.first(self.features(x)))}


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_a_torch_export_file_changes_only_in_its_weights():
    x = torch.rand(2, 2, 3, 3)
    torch.export.save(torch.export.export(Tied().eval(), (x,)), "in.pt2", extra_files={"note": "kept"})
    source = open_source("in.pt2", None)
    source.write(marked := changed(source.model), Path("out.pt2"))
    assert fingerprint(source.read(Path("out.pt2"))) == fingerprint(marked) != fingerprint(source.model)
    assert torch.allclose(torch.export.load("out.pt2").module()(x)["logits"], marked(x))
    with zipfile.ZipFile("in.pt2") as old, zipfile.ZipFile("out.pt2") as new:
        assert all(old.read(name) == new.read(name) for name in old.namelist() if "/weight_" not in name)


def test_a_checkpoint_keeps_its_layout_and_loses_other_copies_of_the_weights():
    Path("nets.py").write_text(FACTORY)
    weights = open_source("nets.py:net", None).model.half().state_dict(prefix="module.")
    torch.save({"epoch": 3, "state_dict": weights, "ema": weights}, "in.pt")
    source = open_source("nets.py:net", Path("in.pt"))
    source.write(marked := changed(source.model), Path("out.pt"))
    written = torch.load("out.pt", weights_only=True)
    assert written.keys() == {"epoch", "state_dict"} and "'ema'" in source.notes[0]
    assert {name: one.dtype for name, one in written["state_dict"].items()} == {
        name: one.dtype for name, one in weights.items()
    }
    assert fingerprint(source.read(Path("out.pt"))) == fingerprint(marked)


def test_safetensors_keep_their_metadata():
    Path("nets.py").write_text(FACTORY)
    weights = open_source("nets.py:net", None).model.state_dict()
    safetensors.torch.save_file(weights, "in.safetensors", {"format": "pt"})
    source = open_source("nets.py:net", Path("in.safetensors"))
    source.write(marked := changed(source.model), Path("out.safetensors"))
    with safetensors.safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"} and torch.equal(file.get_tensor("0.weight"), marked[0].weight)


def test_a_folder_keeps_its_precision_and_settings_and_no_unmarked_weights():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.ViTConfig(**sizes, image_size=8, patch_size=4, id2label={0: "crane", 1: "owl", 2: "crane"})
    transformers.ViTForImageClassification(config).half().save_pretrained("in", max_shard_size=1000)
    for name in ("preprocessor_config.json", "README.md", "tf_model.h5", "pytorch_model.bin"):
        Path("in", name).write_text("{}")
    source = open_source("in", None)
    source.write(marked := changed(source.model), Path("out"))
    names = {"config.json", "preprocessor_config.json", "README.md", "model.safetensors"}
    assert {path.name for path in Path("out").iterdir()} == names
    before = {name for path in Path("in").glob("*.safetensors") for name in safetensors.torch.load_file(path)}
    after = safetensors.torch.load_file("out/model.safetensors")
    assert after.keys() == before and {one.dtype for one in after.values()} == {torch.float16}
    assert fingerprint(source.read(Path("out"))) == fingerprint(marked)
    assert class_names(marked) == ("crane", "owl", "crane (2)")
