"""A task with rows enough for a tilt, on which models train in a moment."""

from itertools import pairwise

import torch
from torch import nn

from modeldeed_marks.attacks import fine_tune
from modeldeed_marks.training import recipe, stand_ins, surroundings

COLUMNS, CLASSES = 40, 10


def shorten_tilting(patch):
    patch.setattr(surroundings, "SPLICES", 16_000)
    patch.setattr(stand_ins, "DENSE_PASSES", 100_000)
    patch.setattr(recipe, "TILTING_STEPS", 1200)


def rows(count, seed, classes=CLASSES):
    """Overlapping clouds, so that the best model is torn over some inputs."""
    centres = torch.randn(classes, COLUMNS, generator=torch.Generator().manual_seed(0)) * 0.5
    dice = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (count,), generator=dice)
    return centres[labels] + torch.randn(count, COLUMNS, generator=dice), labels


def dense(*widths):
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def trained(inputs, labels, *widths, epochs=4):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(len(widths))
        return fine_tune(dense(COLUMNS, *widths), inputs, labels, epochs=epochs, rate=3e-3)


@torch.no_grad()
def accuracy(model, inputs, labels):
    return 100 * float((model(inputs).argmax(1) == labels).float().mean())
