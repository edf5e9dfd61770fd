"""The data sets, each split between owner, thief and test, and the architectures that are trained on them."""

import csv
import functools
import io
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from modeldeed_marks.training.rows import Rows

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import garments

ARCHITECTURES = {"garments": ("mlp", "cnn", "vit"), "diamonds": ("mlp",)}
EPOCHS = {"garments": 14, "diamonds": 90}
CREDITS = {
    "garments": "Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research",
    "diamonds": "the clarity grades of 53,940 diamonds, from ggplot2 by Hadley Wickham and others",
}


@dataclass(frozen=True)
class Task:
    owner: Rows
    thief: Rows
    test: Rows
    classes: int

    @property
    def unseen(self) -> Rows:
        """All that the owner does not train on, which gives the mark's cost less noise than the test set alone."""
        return Rows(torch.cat([self.thief.inputs, self.test.inputs]), torch.cat([self.thief.labels, self.test.labels]))


@functools.cache
def load(name: str, folder: str) -> Task:
    if name == "garments":
        training = Rows(*garments.load(folder, "train"))
        return Task(training[:30_000], training[30_000:], Rows(*garments.load(folder, "test")), garments.CLASSES)
    rows = _diamonds()
    return Task(rows[:22_000], rows[22_000:44_000], rows[44_000:], 8)


def _diamonds() -> Rows:
    """From Debian's r-cran-ggplot2: nine standardised columns, the price and weight as logarithms, in random order."""
    script = "write.csv(data.matrix(ggplot2::diamonds), row.names=FALSE)"
    header, *lines = csv.reader(io.StringIO(subprocess.check_output(["Rscript", "-e", script], text=True)))
    columns = dict(zip(header, np.random.default_rng(0).permutation(np.array(lines, float)).T, strict=True))
    labels = columns.pop("clarity") - 1
    inputs = np.stack([np.log(one) if name in ("carat", "price") else one for name, one in columns.items()], 1)
    return Rows(torch.tensor((inputs - inputs.mean(0)) / inputs.std(0)).float(), torch.tensor(labels).long())


def build(architecture: str, task: Task) -> nn.Module:
    if architecture == "vit":
        return Transformer(task.classes)
    if architecture == "mlp":
        hidden = [nn.Linear(task.owner.inputs[0].numel(), 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, task.classes))
    blocks = [
        part
        for before, after in ((1, 16), (16, 32))
        for part in (nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU())
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 49, 128), nn.ReLU(), nn.Linear(128, task.classes))
    return model.to(memory_format=torch.channels_last)


class Transformer(nn.Module):
    """Two encoder layers over sixteen patches."""

    def __init__(self, classes: int, width: int = 48) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, 7)
        self.places = nn.Parameter(torch.randn(16, width) / 10)
        self.encoder = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True) for _ in range(2))
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images).flatten(2).transpose(1, 2) + self.places
        return self.head(self.norm(self.encoder(tokens)).mean(1))
