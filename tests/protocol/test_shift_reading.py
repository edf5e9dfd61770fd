"""A second verifier of the shift reading, which follows docs/protocol.md step by step."""

from dataclasses import replace

import numpy as np
import pytest

from support.tilts import small_material, tilted_logits


def softmax(table):
    weights = np.exp(table - table.max(1)[:, None])
    return weights / weights.sum(1)[:, None]


def soften(logits, sureness):
    below, low, high = np.maximum(logits - logits.max(1)[:, None], -1e30), -20, 20
    for _ in range(24):
        if softmax(2 ** (middle := (low + high) / 2) * below).max(1).mean() > sureness:
            high = middle
        else:
            low = middle
    return softmax(2**low * below)


def as_documented(material, scores):
    references = material.references.astype(float)
    base = softmax(references[0])
    sureness = base.max(1).mean()

    def views(logits):
        logs = np.log(np.maximum(plain := soften(logits, sureness), 0.001))
        return plain, soften(logits, (1 + sureness) / 2), base * (logs - (base * logs).sum(1)[:, None])

    def projection(view):
        arrays = material.axes[material.candidates], material.features, material.directions
        return np.einsum("ic,icx,if,jfx->j", view, *(array.astype(float) for array in arrays), optimize=True)

    read = np.array([row[classes] for row, classes in zip(scores, material.candidates, strict=True)], float)
    is_usable = np.isfinite(read.max(1))
    if {*read[is_usable].ravel()} <= {0, 1}:
        seen = np.where((is_usable & (read == 1).any(1))[:, None], read, base)
    else:
        if 0 <= read[is_usable].min() <= read[is_usable].max() <= 1:
            read = np.log(np.maximum(read, 1e-30))
        _, sharp, near = views(np.where(is_usable[:, None], read, references[0]))
        seen = sharp / 2 + near
    vectors, values, _ = np.linalg.svd(np.array([projection(view) for one in references for view in views(one)]).T)
    basis, projected = vectors[:, : (values > 1e-9 * values[0]).sum()], projection(seen)
    shifts = projected - basis @ basis.T @ projected
    sizes = abs(shifts) / np.sqrt((shifts**2).mean())
    stakes = np.floor(np.minimum(1000 * np.tanh(sizes[:, None] * [0.1, 0.2, 0.3, 0.45, 0.65, 1, 1.5, 2.5]), 999))
    return [int(shift > 0) if row.any() else None for shift, row in zip(shifts, stakes, strict=True)], stakes


@pytest.mark.parametrize("form", [lambda logits: logits, softmax, lambda logits: np.eye(10)[logits.argmax(1)]])
def test_the_documented_steps_give_the_same_grades(form):
    material, dice = small_material(size=64, carriers=300), np.random.default_rng(0)
    students = material.references + dice.normal(size=(2, *material.candidates.shape)).astype(np.float32)
    material = replace(material, references=np.concatenate([material.references, students]))
    scores = form(tilted_logits(material, dice.integers(2, size=64)))
    scores[::17] = np.nan
    (readings, stakes), grades = as_documented(material, scores), material.grades(scores)
    assert readings == [grade.reading for grade in grades]
    np.testing.assert_allclose([grade.stakes for grade in grades], stakes, atol=1)
