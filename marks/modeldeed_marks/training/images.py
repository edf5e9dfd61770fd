"""Telling images from other inputs, whatever their layout."""

import math
from typing import TypeAlias

import numpy as np
from torch import Tensor

from modeldeed_marks.probes import Array

ImageShape: TypeAlias = tuple[int, int, int, int]
"""Channels before, height, width and channels after. One count of channels is 1."""


def image_shape(real: Array) -> ImageShape | None:
    shape = real.shape[1:]
    if real.dtype.kind != "f" and real.dtype != np.uint8:
        return None
    if len(shape) >= 3:
        if shape[-1] <= 4 < shape[0]:
            return 1, math.prod(shape[:-2]), shape[-2], shape[-1]
        return shape[0], math.prod(shape[1:-1]), shape[-1], 1
    # Without a channel axis, pixels show by sharing one 8-bit scale, which most of them span.
    height, width = shape if len(shape) == 2 else (math.isqrt(shape[0]),) * 2
    spans = np.ptp(real, axis=0)
    on_one_scale = len(np.unique(real)) <= 256 and np.median(spans) >= 0.9 * np.ptp(real)
    return (1, height, width, 1) if on_one_scale and height * width == real[0].size and height >= 6 else None


def as_images(inputs: Tensor, shape: ImageShape) -> Tensor:
    """Rows by channels by height by width."""
    return inputs.reshape(-1, *shape).movedim(4, 2).flatten(1, 2)


def as_inputs(images: Tensor, shape: ImageShape, like: Tensor) -> Tensor:
    before, height, width, after = shape
    inputs = images.reshape(-1, before, after, height, width).movedim(2, 4).reshape(like.shape).contiguous()
    return (inputs if like.is_floating_point() else inputs.round().clamp(0, 255)).to(like.dtype)
