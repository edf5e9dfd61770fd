"""Photographs for an ImageNet model, without ImageNet: cut-out objects pasted at random on crops of landscapes.

The objects are Debian's `tuxpaint-stamps-default`, and the landscapes are its `mate-backgrounds`. An object whose
caption or file name is the name of one of the model's classes has that label. Those objects make the validation set,
and the others make the unlabelled training set, so no object is in both.
"""

import random
import re
from collections.abc import Mapping
from pathlib import Path

from PIL import Image, ImageOps

OBJECTS = Path("/usr/share/tuxpaint/stamps")
LANDSCAPES = Path("/usr/share/backgrounds/mate/nature")
SIDE = 256


def write(folder: Path, classes: Mapping[int, str], training: int, views: int) -> None:
    """Fill `folder`/train with images, and `folder`/validation with a subfolder for each class."""
    dice = random.Random(0)
    landscapes = [ImageOps.contain(Image.open(path), (1024, 1024)) for path in sorted(LANDSCAPES.glob("*.jpg"))]
    paths = [path for path in sorted(OBJECTS.rglob("*.png")) if not re.search("symbols|cartoon|mirror", str(path))]
    if not landscapes or not paths:
        raise SystemExit("install the Debian packages tuxpaint-stamps-default and mate-backgrounds")
    labels = {path: _label(path, classes) for path in paths}
    unlabelled = [path for path in paths if labels[path] is None]
    wanted = [(folder / "train", unlabelled[index % len(unlabelled)]) for index in range(training)]
    wanted += [(folder / "validation" / str(labels[path]), path) for path in paths if labels[path] is not None] * views
    for index, (target, path) in enumerate(wanted):
        target.mkdir(parents=True, exist_ok=True)
        _scene(Image.open(path).convert("RGBA"), dice.choice(landscapes), dice).save(
            target / f"{index}.jpg", quality=92
        )


def _label(path: Path, classes: Mapping[int, str]) -> int | None:
    caption = path.with_suffix(".txt").read_text().partition("\n")[0] if path.with_suffix(".txt").exists() else ""
    for name in (re.sub(r"^(an?|some|the) |[.!]$", "", caption.lower()), re.sub(r"[\d_-]+", " ", path.stem).strip()):
        found = [index for index, names in classes.items() if name in names.lower().split(", ")]
        if len(found) == 1:
            return found[0]
    return None


def _scene(cut_out: Image.Image, landscape: Image.Image, dice: random.Random) -> Image.Image:
    side = dice.randint(SIDE // 2, min(landscape.size))
    left, top = (dice.randint(0, extent - side) for extent in landscape.size)
    scene = landscape.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
    cut_out = ImageOps.mirror(cut_out) if dice.random() < 0.5 else cut_out
    size = round(SIDE * dice.uniform(0.7, 1))
    cut_out = ImageOps.contain(cut_out, (size, size)).rotate(dice.uniform(-15, 15), Image.Resampling.BICUBIC)
    scene.paste(cut_out, tuple(dice.randint(0, SIDE - extent) for extent in cut_out.size), cut_out)
    return scene
