"""A denoising autoencoder, which keeps what is usual in an input and loses the rest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from modeldeed_marks.training.images import ImageShape, as_images, as_inputs
from modeldeed_marks.training.learning import Effort, learn
from modeldeed_marks.training.logits import batches
from modeldeed_marks.training.running import device_of

EFFORT = Effort(3, 700)
NOISE = 0.2
MOST_DENSE_VALUES = 2048


class Autoencoder(nn.Module):
    mean: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, real: Tensor, image_shape: ImageShape | None) -> None:
        super().__init__()
        values = real[0].numel()
        spread = real.std(0) if image_shape is None else real.std()
        self.register_buffer("spread", torch.where(spread > 0, spread, 1))
        for name, statistic in (("mean", real.mean(0)), ("low", real.amin(0)), ("high", real.amax(0))):
            self.register_buffer(name, statistic)
        self._shape = image_shape if values > MOST_DENSE_VALUES else None
        if self._shape:
            channels = self._shape[0] * self._shape[3]
            inner = [nn.Conv2d(channels, 32, 5, 2, 2), nn.ReLU(), nn.Conv2d(32, 4 * channels, 3, 2, 1)]
            outer = [
                nn.ConvTranspose2d(4 * channels, 32, 4, 2, 1),
                nn.ReLU(),
                nn.ConvTranspose2d(32, channels, 4, 2, 1),
            ]
        else:
            code = max(1, min(96, values * 2 // 3))
            inner = [nn.Linear(values, 256), nn.ReLU(), nn.Linear(256, code)]
            outer = [nn.Linear(code, 256), nn.ReLU(), nn.Linear(256, values)]
        self.layers = nn.Sequential(*inner, *outer).to(real.dtype)

    @classmethod
    def trained(cls, real: Tensor, image_shape: ImageShape | None, beside: nn.Module) -> "Autoencoder":
        device = device_of(beside)
        model = cls(real, image_shape).to(device)

        def loss_of(rows: Tensor) -> Tensor:
            clean = real[rows].to(device)
            restored = model(clean + NOISE * model.spread * torch.randn_like(clean))
            return functional.mse_loss(restored / model.spread, clean / model.spread)

        learn(model, loss_of, len(real), epochs=EFFORT.on(len(real)), rate=3e-3)
        return model

    def forward(self, inputs: Tensor) -> Tensor:
        standard = (inputs - self.mean) / self.spread
        if self._shape:
            images = self.layers(as_images(standard, self._shape))[:, :, : self._shape[1], : self._shape[2]]
            return self.mean + self.spread * as_inputs(images, self._shape, inputs)
        restored: Tensor = self.layers(standard.flatten(1)).reshape(inputs.shape)
        return self.mean + self.spread * restored

    @torch.no_grad()
    def all(self, inputs: Tensor) -> Tensor:
        """Any number of inputs, restored and within the data's range, on the CPU."""
        return torch.cat([self(one.to(self.mean)).clamp(self.low, self.high).cpu() for one in batches(inputs)])

    def error(self, inputs: Tensor, restored: Tensor) -> Tensor:
        return ((inputs - restored) / self.spread.cpu()).square().flatten(1).mean(1).double()
