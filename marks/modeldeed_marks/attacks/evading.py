"""Leaving the model as it is, and serving it so that probes do not get their answers."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from modeldeed_marks.attacks.anatomy import last_features
from modeldeed_marks.attacks.autoencoding import Autoencoder
from modeldeed_marks.attacks.thief import Inapplicable, Scorer, Thief
from modeldeed_marks.training.images import ImageShape, as_images, as_inputs
from modeldeed_marks.training.logits import batches

CALIBRATION_ROWS = 3000
MOST_FEATURES = 1024
JPEG_BLOCK = 16
JPEG_SIDE = 65_000


def filter_outliers(thief: Thief, share: float) -> Scorer:
    """Hitaj and Mancini: give a random class for whatever looks stranger than all but that share of real inputs."""
    oddity, score = thief.once("oddity", lambda: _Oddity(thief)), thief.scorer(thief.model)
    is_odd = _beyond(thief.once("usual oddity", lambda: oddity(_calibration(thief))), share)

    def filtered(inputs: Tensor) -> Tensor:
        guesses = functional.one_hot(torch.randint(thief.head.classes, (len(inputs),)), thief.head.classes)
        return torch.where(is_odd(oddity(inputs))[:, None], guesses.double(), score(inputs))

    return filtered


def modify_queries(thief: Thief, share: float) -> Scorer:
    """Namba and Sakuma: where an autoencoder changes an input or its scores unusually much, answer for its output."""
    restore, score = _autoencoder(thief), thief.scorer(thief.model)

    def examined(inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        restored = restore.all(inputs)
        before, after = score(inputs), score(restored)
        middle = (before + after) / 2
        divergence = (
            torch.special.entr(middle).sum(1) - (torch.special.entr(before) + torch.special.entr(after)).sum(1) / 2
        )
        return before, after, torch.stack([restore.error(inputs, restored), divergence], 1)

    is_odd = _beyond(thief.once("usual changes", lambda: examined(_calibration(thief))[2]), share)

    def modified(inputs: Tensor) -> Tensor:
        before, after, signs = examined(inputs)
        return torch.where(is_odd(signs)[:, None], after, before)

    return modified


def compress_images(thief: Thief, quality: int) -> Scorer:
    """A round trip through JPEG."""
    real = as_images(thief.sample, _image_shape(thief)).float()
    low = real.amin((0, 2, 3), keepdim=True)
    span = (real.amax((0, 2, 3), keepdim=True) - low).clamp_min(1e-12)

    def change(images: Tensor) -> Tensor:
        pixels = ((images - low) / span * 255).round().clamp(0, 255)
        planes = pixels if pixels.shape[1] == 3 else pixels.flatten(0, 1)[:, None]
        sheets = torch.split(planes, max(1, JPEG_SIDE // (planes.shape[2] + JPEG_BLOCK)))
        return torch.cat([_jpeg(sheet, quality) for sheet in sheets]).reshape(pixels.shape) / 255 * span + low

    return _on_images(thief, change)


def resize(thief: Thief, scale: float) -> Scorer:
    """Shrink each image, and enlarge it again."""
    sides = _image_shape(thief)[1:3]
    smaller = [max(1, round(side * scale)) for side in sides]

    def change(images: Tensor) -> Tensor:
        shrunk = functional.interpolate(images, smaller, mode="bicubic", antialias=True)
        return functional.interpolate(shrunk, sides, mode="bicubic").clamp(images.min(), images.max())

    return _on_images(thief, change)


def clip(thief: Thief, share: float) -> Scorer:
    """Hold each pixel or column within the range of the thief's data, less that share at either end."""
    if thief.takes_tokens:
        raise Inapplicable("token ids have no range to clip to")
    ordered = thief.once("ordered", lambda: _calibration(thief).sort(0).values)
    cut, score = int(share * len(ordered)), thief.scorer(thief.model)
    return lambda inputs: score(inputs.clamp(ordered[cut], ordered[-1 - cut]))


def add_noise(thief: Thief, spread: float) -> Scorer:
    """Gaussian noise on the logits."""

    def noisy(inputs: Tensor) -> Tensor:
        logits = thief.logits(thief.model, inputs).double()
        return (logits + spread * torch.randn_like(logits)).softmax(1)

    return noisy


def vote(thief: Thief, first: nn.Module, second: nn.Module) -> Scorer:
    """Only the majority's label comes out. Where all three differ, an independent model decides."""

    def voted(inputs: Tensor) -> Tensor:
        stolen, one, other = (thief.logits(model, inputs).argmax(1) for model in (thief.model, first, second))
        return functional.one_hot(torch.where(stolen == other, other, one), thief.head.classes).double()

    return voted


class _Oddity:
    """Two signs for each input: how far its features are from every class's, and how unlike real inputs it is."""

    def __init__(self, thief: Thief) -> None:
        self._thief = thief
        real = thief.inputs[: max(len(thief.inputs) // 2, len(thief.inputs) - CALIBRATION_ROWS)][: 2 * CALIBRATION_ROWS]
        features = self._features(real)
        classes, places = torch.unique(thief.stolen_logits[: len(real)].argmax(1), return_inverse=True)
        means = torch.stack([features[places == place].mean(0) for place in range(len(classes))])
        values, vectors = torch.linalg.eigh((features - means[places]).T.cov().reshape(features.shape[1], -1))
        self._whiten = vectors / (values.clamp_min(0) + 1e-3 * values.mean() + 1e-12).sqrt()
        self._means = means @ self._whiten
        self._counts = real.long().clamp_min(0).flatten().bincount() if thief.takes_tokens else None

    def __call__(self, inputs: Tensor) -> Tensor:
        distance = torch.cdist(self._features(inputs) @ self._whiten, self._means).amin(1)
        if self._counts is not None:
            counts = functional.pad(self._counts, (0, 1))[inputs.long().clamp(0, len(self._counts))]
            unlikeness = -(counts + 1.0).log().flatten(1).mean(1).double()
        elif inputs.is_floating_point():
            restore = _autoencoder(self._thief)
            unlikeness = restore.error(inputs, restore.all(inputs))
        else:
            unlikeness = distance
        return torch.stack([distance, unlikeness], 1)

    def _features(self, inputs: Tensor) -> Tensor:
        features = last_features(self._thief.model, inputs)
        features = self._thief.logits(self._thief.model, inputs) if features is None else features
        return features[:, :MOST_FEATURES].double()


def _beyond(usual: Tensor, share: float) -> Callable[[Tensor], Tensor]:
    """A test of rows of signs, which that share of the usual rows fails, by one sign or another."""
    ordered = usual.T.sort(1).values.contiguous()

    def rank(signs: Tensor) -> Tensor:
        return torch.searchsorted(ordered, signs.T.contiguous()).amax(0)

    cut = rank(usual).double().quantile(1 - share) if share < 1 else -1
    return lambda signs: rank(signs) > cut


def _calibration(thief: Thief) -> Tensor:
    """The last rows, on which no detector is fitted."""
    return thief.inputs[-min(CALIBRATION_ROWS, len(thief.inputs) // 2) :]


def _autoencoder(thief: Thief) -> Autoencoder:
    if not thief.inputs.is_floating_point():
        raise Inapplicable("an autoencoder cannot restore whole-number inputs such as token ids")
    real = thief.inputs[: -len(_calibration(thief))]
    return thief.once("autoencoder", lambda: Autoencoder.trained(real, thief.image_shape, thief.model))


def _image_shape(thief: Thief) -> ImageShape:
    if thief.image_shape is None:
        raise Inapplicable("the inputs are not images")
    return thief.image_shape


def _on_images(thief: Thief, change: Callable[[Tensor], Tensor]) -> Scorer:
    shape, score = _image_shape(thief), thief.scorer(thief.model)

    def changed(batch: Tensor) -> Tensor:
        return as_inputs(change(as_images(batch, shape).float()), shape, batch)

    return lambda inputs: torch.cat([score(changed(batch)) for batch in batches(inputs)])


def _jpeg(pixels: Tensor, quality: int) -> Tensor:
    """Many images in one file, each padded to whole blocks as it would be alone."""
    _, channels, height, width = pixels.shape
    padded = functional.pad(pixels, (0, -width % JPEG_BLOCK, 0, -height % JPEG_BLOCK), mode="replicate").movedim(1, 3)
    file = io.BytesIO()
    Image.fromarray(padded.flatten(0, 1).squeeze(2).byte().numpy()).save(file, "JPEG", quality=quality)
    decoded = torch.tensor(np.asarray(Image.open(file))).reshape(*padded.shape[:3], channels)
    return decoded.movedim(3, 1)[:, :, :height, :width].float()
