"""Splices: each is part one real input and part a near neighbour of it.

A trained model has memorised its data, and is sure of all of it. On splices it is as unsure as on new inputs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from modeldeed_marks.training.logits import batches
from modeldeed_marks.training.stand_ins import Plain

NEIGHBOURS = 32
MOST_ROWS = 30_000
LIKENESS_WIDTH = 48
PATCHES = 3


class Splicer:
    def __init__(self, real: Tensor) -> None:
        self._real = real[:MOST_ROWS]
        plain = Plain(self._real)
        self._image = plain.image
        rows = torch.cat([plain(batch).flatten(1) for batch in batches(self._real)])
        places = rows @ torch.pca_lowrank(rows[:4096], q=min(LIKENESS_WIDTH, *rows.shape))[2]
        count, lengths = min(NEIGHBOURS + 1, len(places)), places.square().sum(1)
        distances = (lengths.addmm(part, places.T, alpha=-2) for part in torch.split(places, 512))
        nearest = torch.cat([part.topk(count, largest=False).indices for part in distances])
        # Each input is nearest to itself.
        self._neighbours = nearest[:, 1:] if count > 1 else nearest

    def splices(self, count: int, dice: torch.Generator) -> Tensor:
        """Every value is one of the two inputs' own, so it stays in range, on the grid and in the vocabulary."""
        rows = torch.randint(len(self._real), (count,), generator=dice)
        others = self._neighbours[rows, torch.randint(self._neighbours.shape[1], (count,), generator=dice)]
        splices = self._real[rows]
        for part, other in zip(torch.split(splices, 1024), torch.split(others, 1024), strict=True):
            torch.where(self._masks(len(part), dice), self._real[other], part, out=part)
        return splices

    def _masks(self, count: int, dice: torch.Generator) -> Tensor:
        shape = count, *self._real.shape[1:]
        if self._image is None:
            return torch.rand(shape, generator=dice) < 0.5
        # Whole patches keep the textures, which a blend would wash out.
        field = torch.randn(count, 1, PATCHES, PATCHES, generator=dice)
        masks = functional.interpolate(field, self._image[1:3], mode="bilinear") > 0
        return masks[..., None].expand(count, *self._image).reshape(shape)
