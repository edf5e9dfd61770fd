"""The fixed list of shapes in which a suspect may take a mark's inputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from modeldeed_marks.suspects.calling import Layout

SMALLEST_SIDE = 4

Declared = tuple[int | None, ...]


@dataclass(frozen=True)
class Arrangement:
    layout: Layout | None
    """None where the inputs go as they are."""
    shape: tuple[int, ...]
    channels: tuple[int, int] | None = None
    """The mark's and the suspect's, if the inputs may be pictures."""
    is_last: bool = False

    @property
    def stride(self) -> int:
        """How many values in a row belong to one channel."""
        return 1 if self.is_last or not self.channels else math.prod(self.shape) // self.channels[1]

    def fits(self, declared: Declared | None) -> bool:
        return declared is None or (
            len(declared) == len(self.shape)
            and all(size in (None, own) for size, own in zip(declared, self.shape, strict=True))
        )

    def is_rival_of(self, other: "Arrangement") -> bool:
        """Whether a suspect could take both without complaint, and mean only one."""
        is_alike = self.channels == other.channels and len(self.shape) == len(other.shape)
        return (
            is_alike
            and self.channels is not None
            and self.channels[1] > 1
            and (len(self.shape) > 1 or bool(other.layout))
        )


def arrangements(shape: tuple[int, ...], declared: Declared | None) -> list[Arrangement]:
    """Those that the suspect does not rule out, the mark's own first."""
    found = list(_of_pictures(shape)) or [Arrangement(None, shape)]
    size = math.prod(shape)
    if declared is not None and None not in declared and not any(one.fits(declared) for one in found):
        # Such as a row of 12 taken as (1, 12). Anything but adding or dropping sizes of 1 would be a guess.
        target = tuple(length for length in declared if length)
        if _squeezed(target) in (_squeezed(shape), (size,)) or _squeezed(shape) == (size,) == (math.prod(target),):
            found.append(Arrangement(Layout((1, 1, size), 1, target), target))
    return [one for one in found if one.fits(declared)]


def _of_pictures(shape: tuple[int, ...]) -> Iterator[Arrangement]:
    seen = set()
    for picture, from_last in _pixel_grids(shape):
        own, height, width = picture
        for channels in (own, *{1: (3,), 3: (1,)}.get(own, ())):
            shapes = [(channels, height, width), (height, width, channels), (channels * height * width,)]
            targets = [(one, last) for one in shapes for last in (from_last, not from_last)]
            targets = [(one, last) for one, last in targets if len(one) == 1 or one == shapes[last]]
            if channels == 1:
                targets = [(one, from_last) for one in (*shapes, (height, width))]
            for target, to_last in sorted(targets, key=lambda pair: (pair[0] != shape, pair[1] != from_last)):
                moves = channels > 1 and own > 1 and to_last != from_last
                key = (target, channels, to_last if moves or channels > own else None, own > channels and from_last)
                if key not in seen:
                    seen.add(key)
                    is_own = target == shape and channels == own and not moves
                    layout = None if is_own else Layout(picture, channels, target, from_last, to_last)
                    yield Arrangement(layout, target, (own, channels), to_last)


def _pixel_grids(shape: tuple[int, ...]) -> list[tuple[tuple[int, int, int], bool]]:
    """Each picture that an input of this shape may be, and whether its channels come last."""
    found: list[tuple[tuple[int, int, int], bool]] = []
    match shape:
        case (first, middle, last) if min(first, last) <= 4:
            found = [((first, middle, last), False)] if first <= last else [((last, first, middle), True)]
        case (height, width):
            found = [((1, height, width), False)]
        case (size,) if math.isqrt(size) ** 2 == size:
            found = [((1, math.isqrt(size), math.isqrt(size)), False)]
        case (size,) if 3 * (side := math.isqrt(size // 3)) ** 2 == size:
            found = [((3, side, side), False), ((3, side, side), True)]
    return [(picture, is_last) for picture, is_last in found if min(picture[1:]) >= SMALLEST_SIDE]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
