"""Fashion-MNIST and a small CNN for it. Debian's `dataset-fashion-mnist` holds the four files."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

SIDE = 28
CLASSES = 10


def load(folder: str | Path, part: str) -> tuple[Tensor, Tensor]:
    """The images, scaled to [0, 1], and the labels of one part: "train" or "t10k" (also called "test")."""
    stem = "t10k" if part == "test" else part
    pixels = _read_idx(Path(folder) / f"{stem}-images-idx3-ubyte")
    labels = _read_idx(Path(folder) / f"{stem}-labels-idx1-ubyte")
    return pixels.unsqueeze(1) / 255, labels.long()


def _read_idx(path: Path) -> Tensor:
    content = path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))


def cnn() -> nn.Module:
    """Two convolutions and two dense layers: about 400,000 weights."""
    model = nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (SIDE // 4) ** 2, 256),
        nn.ReLU(),
        nn.Linear(256, CLASSES),
    )
    # Pooling is several times faster on a CPU in this layout.
    return model.to(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> float:
    """The share of inputs, from 0 to 1, that the model labels correctly."""
    guesses = torch.cat([model(batch).argmax(1) for batch in x.split(500)])
    return (guesses == y).float().mean().item()
