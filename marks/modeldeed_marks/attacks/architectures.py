"""The thief's own networks, which are of other families than any that a mark is rehearsed against."""

import math

import torch
from torch import Tensor, nn

from modeldeed_marks.attacks.thief import OwnModel, Thief
from modeldeed_marks.training.images import ImageShape, as_images
from modeldeed_marks.training.running import device_of

WIDTH = 128


def other_architecture(thief: Thief) -> nn.Module:
    real, classes = thief.inputs, thief.head.classes
    if thief.image_shape:
        model: nn.Module = DeepConvolutional(thief.sample, thief.image_shape, classes)
    elif thief.takes_tokens:
        model = TokenConvolutional(int(real.max()) + 1, classes)
    else:
        model = GatedResidual(real, classes)
    return model.to(device_of(thief.model))


class DeepConvolutional(OwnModel):
    """Four convolutions with BatchNorm, and more for large images."""

    def __init__(self, real: Tensor, shape: ImageShape, classes: int) -> None:
        super().__init__()
        self._shape, self._spread = shape, float(real.float().std()) or 1.0
        halvings = max(0, math.ceil(math.log2(max(shape[1:3]) / 8)))
        plan = [(16, 1 + (halvings > 0)), (24, 1), (32, 1 + (halvings > 1)), *[(48, 2)] * (halvings - 2)]
        parts: list[nn.Module] = []
        channels, sides = shape[0] * shape[3], [math.ceil(side / 2**halvings) for side in shape[1:3]]
        for width, stride in plan:
            parts += [nn.Conv2d(channels, width, 3, stride, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        pool = nn.MaxPool2d((min(2, sides[0]), min(2, sides[1])))
        parts += [nn.Conv2d(channels, 48, 3, padding=1), pool, nn.BatchNorm2d(48), nn.ReLU(), nn.Flatten()]
        parts += [nn.Linear(48 * math.prod(max(1, side // 2) for side in sides), WIDTH), nn.ReLU()]
        self.layers = nn.Sequential(*parts, nn.Linear(WIDTH, classes))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.layers(as_images(inputs, self._shape).float() / self._spread)
        return logits


class GatedResidual(OwnModel):
    """Residual blocks of gated linear units, on standardised columns."""

    mean: Tensor
    spread: Tensor

    def __init__(self, real: Tensor, classes: int) -> None:
        super().__init__()
        spread, mean = torch.std_mean(real.flatten(1).float(), 0)
        self.register_buffer("mean", mean)
        self.register_buffer("spread", torch.where(spread > 0, spread, 1))
        self.first = nn.Linear(len(mean), WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(3)
        )
        self.last = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, classes))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first((inputs.flatten(1).float() - self.mean) / self.spread)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        logits: Tensor = self.last(hidden)
        return logits


class TokenConvolutional(OwnModel):
    """Convolutions over embeddings, pooled over the sequence. Ids that the thief never saw share one embedding."""

    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary + 1, WIDTH // 2)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.convolution = nn.Sequential(nn.Conv1d(WIDTH // 2, WIDTH, 3, padding=1), nn.BatchNorm1d(WIDTH), nn.ReLU())
        self.last = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, classes))

    def forward(self, inputs: Tensor) -> Tensor:
        ids = inputs.flatten(1).long().clamp(0, self.embedding.num_embeddings - 1)
        hidden = self.convolution(self.embedding(ids).transpose(1, 2))
        logits: Tensor = self.last(torch.cat([hidden.amax(2), hidden.mean(2)], 1))
        return logits
