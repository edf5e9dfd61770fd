"""Readings: the committed rules that turn a suspect's class for a probe into one of K indexes, or abstain.

An arbiter must be able to run these for ever, so a published version never changes. None of them sees the answer.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from modeldeed_protocol.errors import Unsupported

LABEL = "label/v1"
PAIR = "pair/v1"

Reading: TypeAlias = Callable[[int, Sequence[int] | None], int | None]
"""Given the suspect's class and the probe's pair of classes, if it has one."""


def _read_label(predicted: int, pair: Sequence[int] | None) -> int | None:
    return predicted


def _read_pair(predicted: int, pair: Sequence[int] | None) -> int | None:
    return pair.index(predicted) if pair and predicted in pair else None


READINGS: dict[str, Reading] = {LABEL: _read_label, PAIR: _read_pair}


def reading_named(name: str) -> Reading:
    if name not in READINGS:
        raise Unsupported(f"this modeldeed does not know the reading {name!r}", "upgrade modeldeed")
    return READINGS[name]
