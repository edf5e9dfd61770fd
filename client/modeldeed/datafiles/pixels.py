"""From an image, however it was saved, to a model's input."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from modeldeed_marks.probes import Array, as_array
from modeldeed_protocol.errors import BadInput
from modeldeed_protocol.statements import MAX_PROBE_VALUES

if TYPE_CHECKING:
    from PIL.Image import Image

Preprocess: TypeAlias = Callable[["Image"], Any]
"""Given an upright RGB image, it returns one input. A transformers image processor is one."""

CHANNEL_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class Pixels:
    """The preprocessing where a model brings none: resize, scale to 0-1, subtract `mean` and divide by `std`."""

    shape: tuple[int, ...] | None = None
    """(channels, height, width), (height, width, channels) or (height, width). By default, the images decide."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @classmethod
    def like(cls, shape: tuple[int, ...] | None) -> "Pixels":
        """For inputs of that shape, if an image can have it."""
        try:
            return cls(shape)
        except BadInput:
            return cls()

    def __post_init__(self) -> None:
        if self.shape is None:
            return
        channels = self._layout()[0]
        if channels not in CHANNEL_MODES or min(self.shape) < 1 or np.prod(self.shape, dtype=float) > MAX_PROBE_VALUES:
            raise BadInput(
                f"images cannot be given the shape {self.shape}",
                f"give 1 or 3 channels, a height and a width, such as 3,224,224, of up to {MAX_PROBE_VALUES} values",
            )
        is_usable = np.isfinite([*self.mean, *self.std]).all() and all(self.std)
        if not is_usable or not {len(self.mean), len(self.std)} <= {1, channels}:
            raise BadInput(
                f"images of shape {self.shape} cannot take the mean {self.mean} and the std {self.std}",
                "give one number, or one for each channel, and no std of 0",
            )

    def __call__(self, image: "Image") -> Array:
        from PIL.Image import Resampling

        channels, height, width, is_first = self._layout()
        resized = image.convert(CHANNEL_MODES[channels]).resize((width, height), Resampling.BILINEAR)
        pixels = np.asarray(resized, np.float32).reshape(height, width, channels) / 255
        pixels = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return (pixels.transpose(2, 0, 1) if is_first else pixels).reshape(self.shape)

    def _layout(self) -> tuple[int, int, int, bool]:
        """Channels, height, width, and whether the channels come first."""
        match self.shape:
            case (height, width):
                return 1, height, width, True
            case (channels, height, width) if channels in CHANNEL_MODES:
                return channels, height, width, True
            case (height, width, channels):
                return channels, height, width, False
        return 0, 0, 0, True


def is_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def plain(image: "Image") -> "Image":
    """Upright, in 8-bit RGB. Transparency is dropped, as the usual training loaders drop it."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow would clip 16 bits to 8, which leaves the image white.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    return (image.convert("RGBA") if image.mode in ("P", "PA") else image).convert("RGB")


def input_from(image: "Image", preprocess: Preprocess) -> Array:
    made = preprocess(image)
    return as_array(made["pixel_values"][0] if hasattr(made, "keys") else made)
