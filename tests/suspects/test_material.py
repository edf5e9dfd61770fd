"""Whatever an owner committed to as shared material, reading it takes little memory."""

import io
import tracemalloc
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from modeldeed_marks import graded
from modeldeed_marks.graded import Material
from modeldeed_marks.suspects import Calling
from modeldeed_marks.suspects.carrying import Carrying, gradings
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.statements import Classification


def slight(carriers=4, classes=2, size=4, width=1):
    shapes = (1, carriers, 1), (carriers, width), (classes, 1), (size, width, 1)
    numbers = (np.ones(shape, np.float32) for shape in shapes)
    return Material(np.zeros((carriers, 1), np.uint8), np.zeros((carriers, 1), np.int32), *numbers)


def unpacked(material, content=None):
    task = Classification(len(material.axes), "uint8", (1,))
    return Material.unpacked(content or material.packed(), task, len(material))


@contextmanager
def within(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def repacked(material, **more):
    """Each of `more` is a further file, or takes the place of one: its content, compression and stated size."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(material.packed())) as source, zipfile.ZipFile(packed, "w") as archive:
        files = {item.filename: (source.read(item), zipfile.ZIP_STORED, item.file_size) for item in source.infolist()}
        for name, (content, compression, size) in (files | more).items():
            archive.writestr(name, content, compression)
            archive.getinfo(name).file_size = size
    return packed.getvalue()


def test_a_bomb_that_understates_its_size_is_never_unpacked():
    assert len(unpacked(slight(), repacked(slight()))) == 4
    bomb = repacked(slight(), **{"axes.npy": (bytes(2**24), zipfile.ZIP_BZIP2, 100)})
    with within(4), pytest.raises(Invalid):
        unpacked(slight(), bomb)


def test_no_array_can_be_given_twice():
    np.save(other := io.BytesIO(), -slight().axes)
    with pytest.raises(Invalid):
        unpacked(slight(), repacked(slight(), axes=(other.getvalue(), zipfile.ZIP_STORED, other.tell())))


@pytest.mark.parametrize(
    "sizes", [{"size": 2**12 + 1}, {"width": 0}, {"classes": 2**15 + 1}, {"classes": 2**15, "carriers": 2**13 + 1}]
)
def test_a_small_file_cannot_ask_for_a_vast_reading(sizes):
    assert len(unpacked(slight(carriers=2**13, classes=2**15, size=2**12))) == 2**12
    with pytest.raises(Invalid):
        unpacked(slight(**sizes))


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(graded, "MAX_BYTES", len(slight().packed()) - 1, raising=False)
    with pytest.raises(Invalid):
        unpacked(slight())


@pytest.mark.parametrize("value", [np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal, 0])
def test_extreme_numbers_still_give_stakes(value):
    dice, shapes = np.random.default_rng(0), {"references": (2, 9, 2), "features": (9, 3), "directions": (40, 3, 1)}
    numbers = {name: dice.choice(np.float32([-value, value]), shape) for name, shape in shapes.items()}
    axes, candidates = np.float32([[value], [-value]]), np.tile(np.int32([0, 1]), (9, 1))
    material = unpacked(replace(slight(9), axes=axes, candidates=candidates, **numbers))
    grades = material.grades(dice.choice([1e308, -1e308, np.inf, -np.inf, np.nan, 0.5], (9, 2)))
    assert len(grades) == 40 and all(0 <= stake < 1000 for grade in grades for stake in grade.stakes)


def test_scores_of_classes_that_are_not_read_are_not_kept():
    def scores_of(batch):
        return np.eye(1, 4096).repeat(len(batch), 0)

    way = Carrying(slight(carriers=2048, classes=4096), Calling("", "uint8", None, "0", "label"), scores_of)
    with within(16):
        assert len(list(gradings([way]))) == 1
