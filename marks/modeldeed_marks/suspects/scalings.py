"""The fixed list of ways in which a suspect's pixels may be scaled or normalised otherwise than the mark's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calling import Scaling
from modeldeed_marks.suspects.layouts import Arrangement


@dataclass(frozen=True)
class Space:
    """Pixels of 0 to 1, less a mean and over a deviation."""

    name: str
    mean: Sequence[float]
    deviation: Sequence[float]


UNIT = Space("0 to 1", (0,), (1,))
BYTES = Space("0 to 255", (0,), (1 / 255,))
SIGNED_BYTES = Space("-128 to 127", (128 / 255,), (1 / 255,))
SYMMETRIC = Space("-1 to 1", (0.5,), (0.5,))
USUAL = {
    1: Space("MNIST's normalisation", (0.1307,), (0.3081,)),
    3: Space("ImageNet's normalisation", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
STANDARDISED = Space("mean 0 and deviation 1", (0,), (1,))

_PLAIN = (UNIT, BYTES, SIGNED_BYTES)


def fixed_scalings(
    arrangement: Arrangement, own_dtype: str, dtype: str, declared: Space | None = None
) -> list[Scaling | None]:
    """The likeliest first. None leaves the values alone. `declared` is the suspect's own normalisation."""
    own_channels, channels = arrangement.channels or (0, 0)
    if not channels and {own_dtype, dtype} & {"uint8"} and own_dtype != dtype:
        sources, targets = [UNIT, BYTES], [BYTES, UNIT]
    elif not channels:
        return [None]
    else:
        sources = [UNIT, BYTES, *([USUAL[own_channels]] if own_channels in USUAL and own_channels <= channels else [])]
        sources.append(SYMMETRIC)
        targets = [UNIT, BYTES, *([USUAL[channels]] if channels in USUAL else []), SYMMETRIC]
        if declared and len(declared.mean) == len(declared.deviation) == channels and min(declared.deviation) > 0:
            targets.insert(0, declared)
    if np.dtype(own_dtype).kind != "f":
        sources = [UNIT if own_dtype == "bool" else SIGNED_BYTES if own_dtype == "int8" else BYTES]
    if np.dtype(dtype).kind != "f":
        targets = [SIGNED_BYTES if dtype == "int8" else BYTES]
    if dtype == own_dtype and np.dtype(dtype).kind != "f":
        return [None]
    # A model's weights want one normalisation, so a copy can move it but cannot swap it for another.
    pairs = [(one, other) for one in sources for other in targets if one in _PLAIN or other in _PLAIN]
    found: dict[object, Scaling | None] = {} if pairs[0] == (UNIT, BYTES) else {(("1",), ("0",)): None}
    for source, target in pairs:
        words = f"pixels rescaled from {source.name} to {target.name}"
        scaling = _between(words, source.mean, source.deviation, target, arrangement.stride)
        is_same = (scaling.times, scaling.plus) == (("1",), ("0",))
        found.setdefault((scaling.times, scaling.plus), None if is_same else scaling)
    return list(found.values())


def measured_targets(arrangement: Arrangement, dtype: str) -> list[Space]:
    """What a calibration set can bring pictures to, whatever the owner's own normalisation was."""
    if not arrangement.channels:
        return []
    return [STANDARDISED, UNIT, BYTES] if np.dtype(dtype).kind == "f" else [SIGNED_BYTES if dtype == "int8" else BYTES]


def measured_scaling(target: Space, arrangement: Arrangement, examples: Array) -> Scaling:
    assert arrangement.channels
    arranged = arrangement.layout.applied(examples) if arrangement.layout else examples
    values, over = arranged.reshape(-1, arrangement.channels[1], arrangement.stride), (0, 2)
    if target is STANDARDISED:
        low, span = values.mean(over, np.float64), values.std(over, np.float64)
    else:
        low = values.min(over).astype(np.float64)
        span = values.max(over) - low
    span = np.where(span > 0, span, 1)
    words = f"pixels rescaled to {target.name}, as measured on the calibration set"
    return _between(words, -low / span, 1 / span, target, arrangement.stride, calibrated=True)


def nudged(scaling: Scaling | None, values: Array) -> list[Scaling]:
    """Near a scaling that gave these values: more and less contrast, gain and brightness. They are in no list."""
    centre, spread = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    steps = [(factor, (1 - factor) * about) for factor in (2, 0.5) for about in (centre, 0)]
    steps += [(1, spread), (1, -spread)]
    own = scaling or Scaling("", ("1",), ("0",))
    times, plus = (np.array(part, float) for part in (own.times, own.plus))
    return [scaling_of("nudged", times * factor, plus * factor + shift, own.stride) for factor, shift in steps]


def is_near(one: Scaling, other: Scaling | None) -> bool:
    times, plus = (np.array(part, float) for part in (one.times, one.plus))
    near = (np.array(part, float) for part in ((other.times, other.plus) if other else (1, 0)))
    return all(
        np.allclose(ours, theirs, rtol=0.01, atol=0.001) for ours, theirs in zip((times, plus), near, strict=True)
    )


def scaling_of(words: str, times: Any, plus: Any, stride: int, *, calibrated: bool = False) -> Scaling:
    numbers = [[f"{value + 0.0:.8g}" for value in part] for part in np.broadcast_arrays(times, np.round(plus, 10))]
    if all(len(set(part)) == 1 for part in numbers):
        numbers, stride = [part[:1] for part in numbers], 1
    return Scaling(words, tuple(numbers[0]), tuple(numbers[1]), stride, calibrated)


def _between(words: str, mean: Any, deviation: Any, target: Space, stride: int, *, calibrated: bool = False) -> Scaling:
    times, plus = np.divide(deviation, target.deviation), np.subtract(mean, target.mean) / np.array(target.deviation)
    return scaling_of(words, times, plus, stride, calibrated=calibrated)
