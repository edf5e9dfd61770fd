"""One training run: stay with the base model on the data, and learn the answers on the probes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from modeldeed_marks.probes import Array, ProbeSet
from modeldeed_marks.schemes import SCHEMES
from modeldeed_marks.training.batchnorm import refresh_statistics
from modeldeed_marks.training.damage import Damage
from modeldeed_marks.training.isolation import clone, evaluating
from modeldeed_marks.training.running import device_of
from modeldeed_marks.training.subject import Subject


@dataclass(frozen=True)
class Recipe:
    steps: int = 1000
    rate: float = 0.05
    """Adam's peak step, as a share of each tensor's typical weight."""
    off_data_weight: float = 0.5
    on_data_weight: float = 0.25
    damage: float = 1.0
    temperature: float = 2.0
    label_weight: float = 0.0
    real: int = 64
    blends: int = 16
    probes: int = 32
    noise: float = 0.1
    pruning: float = 0.7


def first_recipe(subject: Subject) -> Recipe:
    return Recipe(blends=16 if len(subject.training) > 5000 else 128)


def distil(
    subject: Subject,
    layers: list[ProbeSet],
    answers: list[Array],
    recipe: Recipe,
    dice: torch.Generator,
    progress: Callable[[int, int], None],
) -> nn.Module:
    """A marked copy of the subject's model."""
    student = _student(subject.model)
    device = device_of(student)
    lessons = [_Lesson(layer, drawn, recipe, device) for layer, drawn in zip(layers, answers, strict=True)]
    groups = _groups(student, recipe.rate)
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=device.type in ("cpu", "cuda"))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _pace(step / recipe.steps))
    damage = Damage(student, recipe.damage * recipe.pruning, recipe.damage * recipe.noise, dice)
    progress(0, recipe.steps)
    with evaluating(student), evaluating(subject.model):
        _allow_gradients(student)
        for step in range(recipe.steps):
            optimiser.zero_grad()
            _imitation_loss(subject, student, recipe, dice).backward()  # type: ignore[no-untyped-call]
            picks = [lesson.pick(recipe.probes, dice) for lesson in lessons]
            with damage.applied():
                probes = torch.cat([lesson.inputs[rows] for lesson, rows in zip(lessons, picks, strict=True)])
                logits = subject.head.logits(student, probes).split([len(rows) for rows in picks])
                losses = [lesson.loss(*batch) for lesson, *batch in zip(lessons, picks, logits, strict=True)]
                torch.stack(losses).sum().backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(student.parameters(), 5.0)
            optimiser.step()
            schedule.step()
            if (step + 1) % 10 == 0 or step + 1 == recipe.steps:
                progress(step + 1, recipe.steps)
        refresh_statistics(student, subject.training.inputs)
    marked = clone(subject.model)
    marked.load_state_dict(student.state_dict())
    return marked


def _student(model: nn.Module) -> nn.Module:
    """A frozen backbone is trained too: a mark in the head alone would go with the head."""
    student = clone(model)
    for weight in student.parameters():
        weight.requires_grad_(weight.is_floating_point())
    return student


def _allow_gradients(student: nn.Module) -> None:
    for module in student.modules():
        if isinstance(module, nn.RNNBase):
            # cuDNN differentiates recurrent layers only in training mode.
            module.training, module.dropout = True, 0.0
            module.flatten_parameters()
        elif isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = False


def _groups(student: nn.Module, rate: float) -> list[dict[str, object]]:
    """Steps in proportion to the weights, so that one rate suits models of any width and initialisation."""
    weights = [weight for weight in student.parameters() if weight.requires_grad and weight.numel()]
    sizes = {weight: float(weight.detach().square().mean().sqrt()) for weight in weights if weight.ndim > 1}
    typical = float(torch.tensor(list(sizes.values()) or [0.1]).median())
    groups: list[dict[str, object]] = [
        {"params": [weight], "lr": rate * max(size, typical / 10)} for weight, size in sizes.items()
    ]
    return [*groups, {"params": [weight for weight in weights if weight.ndim <= 1], "lr": rate * typical}]


def _pace(done: float) -> float:
    """Warm up over the first tenth, then fall to nothing."""
    return min(0.02 + 10 * done, (1 + math.cos(math.pi * done)) / 2)


def _imitation_loss(subject: Subject, student: nn.Module, recipe: Recipe, dice: torch.Generator) -> Tensor:
    device, training = device_of(student), subject.training
    real = training[torch.randint(len(training), (recipe.real,), generator=dice)]
    inputs = torch.cat([real.inputs, _blends(training.inputs, recipe.blends, dice)]).to(device)
    with torch.no_grad():
        taught = subject.head.logits(subject.model, inputs)
    logits = subject.head.logits(student, inputs)
    soft, target = ((scores / recipe.temperature).log_softmax(1) for scores in (logits, taught))
    loss = functional.kl_div(soft, target, reduction="batchmean", log_target=True) * recipe.temperature**2
    if real.labels is not None and recipe.label_weight:
        loss = loss + recipe.label_weight * functional.cross_entropy(logits[: len(real)], real.labels.to(device))
    return loss


def _blends(inputs: Tensor, count: int, dice: torch.Generator) -> Tensor:
    """Inputs between the real ones, which tie the student to the base model where the data has gaps."""
    one, other = inputs[torch.randint(len(inputs), (2, count), generator=dice)]
    shares = torch.rand(count, *[1] * (inputs.ndim - 1), generator=dice) / 2
    if inputs.is_floating_point():
        return one.lerp(other, shares.to(inputs.dtype))
    return torch.where(torch.rand(one.shape, generator=dice) < shares, other, one)


class _Lesson:
    """One layer's probes and targets. The probes that are least well learned come up most often."""

    def __init__(self, layer: ProbeSet, answers: Array, recipe: Recipe, device: torch.device) -> None:
        self._scheme = SCHEMES[layer.scheme]
        self._weight = recipe.on_data_weight if self._scheme.ON_THE_DATA else recipe.off_data_weight
        self.inputs = torch.tensor(layer.inputs, device=device)
        self._targets = torch.tensor(layer.target_classes(answers).astype("int64"), device=device)
        self._need = torch.ones(len(layer))

    def pick(self, count: int, dice: torch.Generator) -> Tensor:
        return torch.multinomial(self._need, min(count, len(self._need)), generator=dice)

    def loss(self, rows: Tensor, logits: Tensor) -> Tensor:
        losses = self._scheme.loss(logits, self._targets[rows])
        self._need[rows] = losses.detach().float().cpu().nan_to_num(1).clamp(0.2, 1)
        return self._weight * losses.mean()
