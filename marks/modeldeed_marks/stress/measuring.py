"""How much of a mark a suspect still shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from modeldeed_marks.attacks.thief import Scorer
from modeldeed_marks.probes import Array, ProbeSet
from modeldeed_marks.weighing import Strongest, strongest_run
from modeldeed_protocol.evidence import TRUSTED_THRESHOLD, fewest_probes

EXPOSED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Mark:
    name: str
    layers: Sequence[ProbeSet]
    answers: Sequence[Array]
    tries: int
    """What a check of a suspect like the marked model is charged."""

    @property
    def size(self) -> int:
        return sum(map(len, self.layers))

    @property
    def exposed(self) -> list[Tensor]:
        """From each layer that has inputs, as long a run as a case or a check of an endpoint would show."""
        return [torch.tensor(layer.inputs[:count]) for layer in self.layers if (count := self._exposed_in(layer))]

    def runs(self, score: Scorer, *, without_exposed: bool = False) -> list[Strongest]:
        def scores_of(void: int, inputs: Array) -> Array:
            scores = score(torch.tensor(inputs)).numpy().copy()
            scores[:void] = np.nan  # These abstain.
            return scores

        voids = [self._exposed_in(layer) if without_exposed else 0 for layer in self.layers]
        return [
            strongest_run(layer, answers, partial(scores_of, void), mark_size=self.size, tries=self.tries)
            for layer, answers, void in zip(self.layers, self.answers, voids, strict=True)
        ]

    def _exposed_in(self, layer: ProbeSet) -> int:
        if layer.material is not None:
            return 0
        room = 2 * fewest_probes(layer.outcomes, TRUSTED_THRESHOLD, self.size, self.tries)
        return min(len(layer), max(int(EXPOSED_SHARE * len(layer)), room))
