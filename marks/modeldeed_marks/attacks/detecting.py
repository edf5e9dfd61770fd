"""Telling that a model is marked, by comparing it with shadow models that the thief trains with and without a mark."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from modeldeed_marks.attacks.anatomy import reinitialised
from modeldeed_marks.attacks.compressing import matrices
from modeldeed_marks.attacks.thief import Thief
from modeldeed_marks.probes import Array
from modeldeed_marks.training.learning import Effort

PAIRS, THOROUGH_PAIRS = 5, 16
SHADOW_ROWS = 4000
SHADOW_PROBES = 32
REPEATS = 8


@dataclass(frozen=True)
class Detector:
    suspicion: Callable[[nn.Module], float]
    """From 0 to 1. Above a half, the thief concludes that there is a mark."""
    accuracy: float
    """The share of shadow models that it judges rightly, each without having seen it or its twin."""
    shadows: int


def weight_test(thief: Thief) -> Detector:
    """Wang and Kerschbaum: a mark shows where a layer's weights spread unlike those of unmarked models."""

    def fit(clean: Array, marked: Array) -> Callable[[Array], Array]:
        def distance(rows: Array, usual: Array) -> Array:
            return np.asarray((np.abs(rows - usual.mean(0)) / (usual.std(0) + 0.01)).max(-1))

        # As far as any unmarked model lies from the others.
        limit = max(1e-9, *(float(distance(row, np.delete(clean, place, 0))) for place, row in enumerate(clean)))
        return lambda rows: distance(rows, clean) / (distance(rows, clean) + limit)

    return _detector(thief, _weight_statistics, fit)


def property_inference(thief: Thief) -> Detector:
    """Shafieinejad et al.: a classifier of models, which learns from their weights and responses which are marked."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    queries = [thief.sample[:256], *_odd_inputs(thief, 256)]

    def properties(model: nn.Module) -> Array:
        real, *odd = (thief.logits(model, inputs).log_softmax(1).amax(1).mean().item() for inputs in queries)
        return np.concatenate([_weight_statistics(model), [one - real for one in odd]])

    def fit(clean: Array, marked: Array) -> Callable[[Array], Array]:
        classifier = make_pipeline(StandardScaler(), LogisticRegression())
        classifier.fit(np.concatenate([clean, marked]), np.repeat([0, 1], len(clean)))
        return lambda rows: np.asarray(classifier.predict_proba(rows)[:, 1])

    return _detector(thief, properties, fit)


def _detector(
    thief: Thief, describe: Callable[[nn.Module], Array], fit: Callable[[Array, Array], Callable[[Array], Array]]
) -> Detector:
    count = THOROUGH_PAIRS if thief.thorough else PAIRS
    pairs = thief.once("shadows", lambda: [_twins(thief, place / (count - 1)) for place in range(count)])
    rows = np.array([[describe(model) for model in pair] for pair in pairs])
    unseen = np.array([fit(*np.delete(rows, place, 0).swapaxes(0, 1))(pair) for place, pair in enumerate(rows)])
    judge = fit(*rows.swapaxes(0, 1))
    accuracy = float(((unseen > 0.5) == [False, True]).mean())
    return Detector(lambda model: float(judge(describe(model)[None])[0]), accuracy, 2 * count)


def _twins(thief: Thief, length: float) -> tuple[nn.Module, nn.Module]:
    """One model without a mark and one with. Pairs differ in rate and length, as the thief knows neither."""
    inputs, labels = (part[:SHADOW_ROWS] for part in thief.few)
    probes = torch.cat(_odd_inputs(thief, SHADOW_PROBES)).repeat_interleave(REPEATS, 0)
    answers = torch.randint(thief.head.classes, (2 * SHADOW_PROBES,)).repeat_interleave(REPEATS)
    # The clean twin takes as many steps, on more of the data.
    again = torch.randint(len(inputs), (len(probes),))
    epochs = round((2 + 3 * length) * (3 if thief.thorough else 1))
    rate = thief.rate * 3 ** float(torch.empty(()).uniform_(-1, 1))
    clean, marked = (
        thief.train(reinitialised(thief.model), torch.cat([inputs, x]), torch.cat([labels, y]), Effort(epochs, 0), rate)
        for x, y in ((inputs[again], labels[again]), (probes, answers))
    )
    return clean, marked


def _odd_inputs(thief: Thief, count: int) -> tuple[Tensor, Tensor]:
    """The two kinds that marks are made of: off the data, and between two real inputs."""
    one, other = thief.sample[torch.randint(len(thief.sample), (2, count))]
    flat = thief.sample.flatten(1)
    scrambled = flat.gather(0, torch.randint(len(flat), (count, flat.shape[1]))).reshape(one.shape)
    return scrambled, (one + other) / 2 if one.is_floating_point() else one.where(torch.rand(one.shape) < 0.5, other)


def _weight_statistics(model: nn.Module) -> Array:
    """The logarithms of each weight's spread and kurtosis."""
    centred = [weight.double() - weight.mean() for weight in matrices(model)]
    moments = np.array([[float(one.pow(power).mean()) + 1e-30 for power in (2, 4)] for one in centred])
    return np.asarray(np.log(np.concatenate([np.sqrt(moments[:, 0]), moments[:, 1] / moments[:, 0] ** 2])))
