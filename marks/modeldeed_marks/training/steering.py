"""Teaching a large model its probes with no training on real inputs, by moving its weights only where they have slack.

Distillation pulls such a model back to its base with every step, and needs far more data and time to do so than an
owner has to spare.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from modeldeed_marks.training.distilling import allow_gradients
from modeldeed_marks.training.isolation import evaluating
from modeldeed_marks.training.logits import Head, batches
from modeldeed_marks.training.pruning import Rehearsal
from modeldeed_marks.training.running import device_of
from modeldeed_marks.training.slack import Slack

PROBES_PER_STEP = 16
MOST_PASSES = 16
STRIDE = 10.0
"""The most of a probe's gap, in logits, that one step sets out to close. The model is not linear any farther."""
LEARNED = 0.5
"""A probe is learned once it is this share of the way from a tie to the margin."""


def steer(
    student: nn.Module,
    head: Head,
    slack: dict[str, Slack],
    probes: Tensor,
    targets: Tensor,
    *,
    margin: float,
    pruning: float,
    dice: torch.Generator,
    progress: Callable[[int, int], None],
) -> None:
    """Move the weights until each probe's target leads all other classes together by about `margin` logits."""
    weights = {name: weight for name, weight in student.named_parameters() if name in slack}
    rehearsal, device = Rehearsal(student, pruning, dice), device_of(student)
    with evaluating(student):
        allow_gradients(student)
        for done in range(MOST_PASSES):
            progress(done, MOST_PASSES)
            worst = 0.0
            for rows in torch.randperm(len(probes), generator=dice).tensor_split(-(-len(probes) // PROBES_PER_STEP)):
                student.zero_grad()
                gaps = []
                with rehearsal.pruned():
                    parts = batches(probes[rows])
                    for batch, wanted in zip(parts, torch.split(targets[rows], len(parts[0])), strict=True):
                        gap = _gaps(head.logits(student, batch.to(device)), wanted.to(device), margin)
                        gaps.append(gap.detach().clamp_max(STRIDE))
                        (gap * gaps[-1]).sum().backward()  # type: ignore[no-untyped-call]
                worst = max(worst, float(torch.cat(gaps).max()))
                _step(weights, slack, float(torch.cat(gaps).square().sum()) / 2)
            if worst <= (1 - LEARNED) * margin:
                break
    student.zero_grad()
    progress(MOST_PASSES, MOST_PASSES)


def _gaps(logits: Tensor, targets: Tensor, margin: float) -> Tensor:
    others = logits.scatter(1, targets[:, None], -math.inf).logsumexp(1)
    return (others + margin - logits.gather(1, targets[:, None])[:, 0]).clamp_min(0)


@torch.no_grad()
def _step(weights: dict[str, nn.Parameter], slack: dict[str, Slack], loss: float) -> None:
    """Polyak's step, which would halve the gaps if the model were linear. So there is no rate to tune."""
    gradients = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
    directions = {name: slack[name].direction(gradient) for name, gradient in gradients.items()}
    slope = math.fsum(float((gradients[name] * direction).sum()) for name, direction in directions.items())
    if slope > 0:
        for name, direction in directions.items():
            weights[name].sub_(direction, alpha=loss / slope)
