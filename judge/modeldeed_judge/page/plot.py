"""The geometry of a run's plot, in percent of its frame, so that it stretches while its text keeps one size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from modeldeed_judge.hearing import Hearing
from modeldeed_protocol.evidence import Result, Tally, result_of

MAX_DOTS = 64
MAX_COLUMNS = 400

_MAX_INTERVALS = 5
_HEADROOM = 0.13
"""Of the values' span, left above a threshold for its label."""


@dataclass(frozen=True)
class Plot:
    line: list[tuple[float, float]]
    dots: list[tuple[float, float, Result]]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, int]]
    threshold: float | None = None
    auditors_threshold: float | None = None
    """Only where it is higher than the arbiter's."""
    luck: float | None = None
    """For owner-chosen labels: the height at which blind guessing would end."""


@dataclass(frozen=True)
class _Axis:
    start: float
    end: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 2)

    @property
    def ticks(self) -> list[tuple[float, int]]:
        low, high = sorted((self.start, self.end))
        least = max((high - low) / _MAX_INTERVALS, 1)
        power = 10 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        return [(self.at(value), value) for value in range(math.ceil(low / step) * step, math.floor(high) + 1, step)]


def plot_of(hearing: Hearing, auditors_threshold: int | None = None) -> Plot:
    """The hearing must have at least one result."""
    end = hearing.run.end
    tallies = accumulate(hearing.results, Tally.after, initial=Tally(end.outcomes, end.mark_size, tries=end.tries))
    values = [tally.bits if hearing.is_drawn else tally.matched for tally in tallies]
    # Bettors who staked everything on a miss hold nothing, and are drawn at the bottom.
    bottom = min(filter(math.isfinite, values))
    values = [max(value, bottom) for value in values]
    highest_threshold = max(hearing.threshold, auditors_threshold or 0)
    low, high = min(*values, 0), max(*values, highest_threshold) if hearing.is_drawn else end.opened
    x, y = _Axis(0, end.opened), _Axis(high + _HEADROOM * (high - low), low)
    dotted = hearing.results if end.opened <= MAX_DOTS else ()
    return Plot(
        line=[(x.at(index), y.at(values[index])) for index in _outline(values)],
        dots=[(x.at(index), y.at(values[index]), result_of(play)) for index, play in enumerate(dotted, 1)],
        x_ticks=x.ticks,
        y_ticks=y.ticks,
        threshold=y.at(hearing.threshold) if hearing.is_drawn else None,
        auditors_threshold=(
            y.at(highest_threshold) if hearing.is_drawn and highest_threshold > hearing.threshold else None
        ),
        luck=None if hearing.is_drawn else y.at(end.opened / end.outcomes),
    )


def _outline(values: Sequence[float]) -> list[int]:
    """The ends, and each column's lowest and highest point, so that thinning a long run never hides its peak."""
    width, kept = math.ceil(len(values) / MAX_COLUMNS), {0, len(values) - 1}
    for start in range(0, len(values), width):
        column = range(start, min(start + width, len(values)))
        kept |= {min(column, key=values.__getitem__), max(column, key=values.__getitem__)}
    return sorted(kept)
