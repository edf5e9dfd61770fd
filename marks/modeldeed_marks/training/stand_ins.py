"""Stand-ins: small students of the base model, extracted from its labels as a thief would extract them.

They show what any student gets wrong, which a reading can then cancel, and which functions students learn readily.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from modeldeed_marks.training.images import ImageShape, as_images, image_shape
from modeldeed_marks.training.learning import learn, usual_rate
from modeldeed_marks.training.logits import batches
from modeldeed_marks.training.running import device_of

SAMPLE = 2048
LARGEST_SIDE = 32
EDGE_CELLS = 7
TOKEN_BUCKETS, TOKEN_WIDTH = 8191, 128
DENSE_PASSES, CONVOLUTIONAL_PASSES = 300_000, 120_000
"""Inputs that each is trained on, repeats included."""


class Plain(nn.Module):
    """Inputs as small networks take them: standardised, with images made small and tokens summed."""

    centre: Tensor
    spread: Tensor
    tokens: Tensor

    def __init__(self, real: Tensor) -> None:
        super().__init__()
        self.image: ImageShape | None = image_shape(real[:SAMPLE].numpy())
        self._takes_tokens = self.image is None and not real.is_floating_point()
        self.register_buffer("tokens", torch.randn(TOKEN_BUCKETS * self._takes_tokens, TOKEN_WIDTH))
        sample = self._as_numbers(real[:SAMPLE])
        spread, centre = torch.std_mean(sample, (0, 2, 3) if self.image else 0, correction=0, keepdim=True)
        self.register_buffer("centre", centre)
        self.register_buffer("spread", torch.where(spread > 0, spread, 1))
        self.shape = tuple(sample.shape[1:])

    def forward(self, inputs: Tensor) -> Tensor:
        return (self._as_numbers(inputs) - self.centre) / self.spread

    def _as_numbers(self, inputs: Tensor) -> Tensor:
        if self._takes_tokens:
            return functional.embedding_bag(inputs.flatten(1).long() % TOKEN_BUCKETS, self.tokens)
        if self.image is None:
            return inputs.flatten(1).float()
        images = as_images(inputs, self.image).float()
        height, width = (min(side, LARGEST_SIDE) for side in images.shape[2:])
        return (
            images if (height, width) == images.shape[2:] else functional.adaptive_avg_pool2d(images, (height, width))
        )


class StandIn(nn.Module):
    def __init__(self, plain: Plain, early: list[nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.early = nn.Sequential(plain, *early)
        self.late = nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, classes))

    @classmethod
    def dense(cls, plain: Plain, classes: int) -> "StandIn":
        return cls(plain, [nn.Flatten(), nn.Linear(math.prod(plain.shape), 256), nn.ReLU()], 256, classes)

    @classmethod
    def convolutional(cls, plain: Plain, classes: int) -> "StandIn":
        early = [
            *(nn.Conv2d(plain.shape[0], 16, 5, stride=2, padding=2), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            nn.Flatten(),
        ]
        stand_in = cls(plain, early, 32 * math.prod(math.ceil(side / 4) for side in plain.shape[1:]), classes)
        return stand_in.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.late(self.early(inputs))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class StandIns:
    plain: Plain
    models: list[StandIn]
    """For each set of lessons, a dense one, and for images a convolutional one."""

    @classmethod
    def extracted(
        cls,
        lessons: Sequence[tuple[Tensor, Tensor]],
        classes: int,
        device: torch.device,
        progress: Callable[[int, int], None],
    ) -> "StandIns":
        """`lessons` are sets of inputs with the base model's labels."""
        plain = Plain(lessons[0][0])
        kinds = [(StandIn.dense, DENSE_PASSES), *[(StandIn.convolutional, CONVOLUTIONAL_PASSES)] * bool(plain.image)]
        planned, models = list(itertools.product(lessons, kinds)), []
        for done, ((inputs, labels), (make, passes)) in enumerate(planned):
            progress(done, len(planned))
            models.append(_trained(make(plain, classes).to(device), inputs, labels, passes))
        progress(len(planned), len(planned))
        return cls(plain, models)

    @torch.no_grad()
    def logits(self, inputs: Tensor) -> Tensor:
        """Stand-ins by inputs by classes."""
        parts = (batch.to(device_of(self.plain)) for batch in batches(inputs))
        return torch.cat([torch.stack([model(batch) for model in self.models]).cpu() for batch in parts], 1)

    @torch.no_grad()
    def descriptions(self, batch: Tensor) -> list[Tensor]:
        """What the first layers of students see. Later layers differ too much from one architecture to the next."""
        batch = batch.to(device_of(self.plain))
        seen = [model.early(batch) for model in self.models[:2]]
        return [*seen, _edges(self.plain(batch))] if self.plain.image else seen


def _trained(model: StandIn, inputs: Tensor, labels: Tensor, passes: int) -> StandIn:
    device = device_of(model)

    def loss_of(rows: Tensor) -> Tensor:
        return functional.cross_entropy(model(inputs[rows].to(device)), labels[rows].to(device))

    learn(model, loss_of, len(inputs), epochs=max(1, round(passes / len(inputs))), rate=usual_rate(model))
    return model


def _edges(images: Tensor) -> Tensor:
    """How much edge of each of eight orientations lies in each cell, which deep convolutional students pick up."""
    across = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]], device=images.device)
    kernels = torch.stack([across, across.T, (across + across.T) / 2**0.5, (across - across.T) / 2**0.5])[:, None]
    edges = functional.conv2d(images.mean(1, keepdim=True), torch.cat([kernels, -kernels]), padding=1)
    return functional.adaptive_avg_pool2d(edges.relu_().sqrt_(), EDGE_CELLS).flatten(1)
