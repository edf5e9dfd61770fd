"""The evidence test: eight bettors stake on every reading matching its answer.

Against a suspect that does not depend on the draw, the mean of what they hold is a nonnegative martingale of mean 1.
By Ville's inequality and a union bound over the N starts, it ever reaches N * 2^b with chance at most 2^-b.
Whoever picks the best of T tests, from a list that does not depend on the draw, has to reach T times that.
A graded reading gives each probe stakes of its own. They do not depend on the draw, so the same bound holds.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from typing import TypeAlias

from modeldeed_protocol.errors import Invalid

STAKE_UNIT = 20
STAKES = (20, 18, 15, 10, 6, 4, 2, 1)
"""The share of their holdings that each bettor stakes, in twentieths."""
GRADED_UNIT = 1000

TRUSTED_THRESHOLD = 64
UNTRUSTED_THRESHOLD = 128

_FLOAT_MARGIN = 1e-6
"""Floats only skip the exact sum where it is short by this many bits, far beyond their rounding error."""


def threshold_for(*, registry_is_independent: bool) -> int:
    """Whoever controls the draw can buy b bits with 2^b tries, so such a draw needs more than anyone can buy."""
    return TRUSTED_THRESHOLD if registry_is_independent else UNTRUSTED_THRESHOLD


class Result(Enum):
    MATCH = "match"
    MISS = "miss"
    ABSTAIN = "abstain"


def compare(reading: int | None, answer: int) -> Result:
    if reading is None:
        return Result.ABSTAIN
    return Result.MATCH if reading == answer else Result.MISS


@dataclass(frozen=True, slots=True)
class Bet:
    """The result of a graded probe, with the share of their holdings that each bettor staked on it, in thousandths."""

    result: Result
    stakes: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.stakes) != len(STAKES) or min(self.stakes) < 0 or max(self.stakes) > GRADED_UNIT:
            raise Invalid(f"a graded probe has {len(STAKES)} stakes, each from 0 to {GRADED_UNIT}")


Play: TypeAlias = Result | Bet
"""What one probe adds to a run. A bare result is played at the constant stakes."""


def result_of(play: Play) -> Result:
    return play.result if isinstance(play, Bet) else play


@dataclass(frozen=True, slots=True)
class Tally:
    """A run's results so far. While the stakes are constant, the counts alone fix what each bettor holds."""

    outcomes: int
    mark_size: int
    matched: int = 0
    missed: int = 0
    abstained: int = 0
    tries: int = 1
    """How many tests this one could have been picked from: ways of calling the suspect, times marks."""
    held: tuple[int, ...] = field(default=(), repr=False)
    """In a graded run, what each bettor holds, times 1000 for each match and each miss."""

    @classmethod
    def of(cls, results: Iterable[Play], outcomes: int, mark_size: int, tries: int = 1) -> "Tally":
        return functools.reduce(cls.after, results, cls(outcomes, mark_size, tries=tries))

    @property
    def choices(self) -> int:
        """Every start of every try is charged."""
        return self.mark_size * self.tries

    @property
    def opened(self) -> int:
        return self.matched + self.missed + self.abstained

    def after(self, play: Play) -> "Tally":
        result, held = result_of(play), self.held
        if result is not Result.ABSTAIN and (held or isinstance(play, Bet)):
            held = tuple(map(operator.mul, held or self._held_at_constant_stakes(), _factors(play, self.outcomes)))
        return Tally(
            self.outcomes,
            self.mark_size,
            self.matched + (result is Result.MATCH),
            self.missed + (result is Result.MISS),
            self.abstained + (result is Result.ABSTAIN),
            self.tries,
            held,
        )

    def _held_at_constant_stakes(self) -> tuple[int, ...]:
        multipliers = zip(_factors(Result.MATCH, self.outcomes), _factors(Result.MISS, self.outcomes), strict=True)
        return tuple(win**self.matched * loss**self.missed for win, loss in multipliers)

    @property
    def wealth(self) -> Fraction:
        """E, the mean of what the bettors hold, exactly."""
        held = sum(self.held or self._held_at_constant_stakes())
        return Fraction(held, len(STAKES) * GRADED_UNIT ** (self.matched + self.missed))

    @property
    def bits(self) -> float:
        """log2(E / choices) in floating point, for reports. It never decides that a threshold was reached."""
        if self.held:
            total = _log2(sum(self.held)) - (self.matched + self.missed) * math.log2(GRADED_UNIT)
        else:
            logs = [
                self.matched * win + (self.missed and self.missed * loss)
                for win, loss in _constant_gains(self.outcomes)
            ]
            top = max(logs)
            total = top + math.log2(sum([2 ** (log - top) for log in logs]))
        return total - math.log2(len(STAKES)) - math.log2(self.choices)

    @property
    def whole_bits(self) -> int:
        """The bits rounded down, exactly, and never below 0."""
        return max((self.wealth // self.choices).bit_length() - 1, 0)

    def reaches(self, threshold: int) -> bool:
        return self.bits > threshold - _FLOAT_MARGIN and self.wealth >= self.choices * 2**threshold

    @property
    def is_indicative(self) -> bool:
        """For owner-chosen labels: at least halfway from chance to a perfect match. No bound stands behind it."""
        return self.opened > 0 and 2 * self.matched * self.outcomes >= self.opened * (self.outcomes + 1)


@dataclass(frozen=True, slots=True)
class Run:
    """How a run ended, and the prefix at which its evidence stood highest."""

    end: Tally
    peak: Tally


def weigh(results: Iterable[Play], *, outcomes: int, mark_size: int, threshold: int | None, tries: int = 1) -> Run:
    """Follow a run, drawing no result past the one that reaches the threshold. With None it is followed to its end."""
    tally = peak = Tally(outcomes, mark_size, tries=tries)
    peak_bits, near = peak.bits, math.inf if threshold is None else threshold - _FLOAT_MARGIN
    for play in results:
        tally = tally.after(play)
        if result_of(play) is Result.MATCH and (bits := tally.bits) > min(peak_bits, near):
            if threshold is not None and tally.reaches(threshold):
                return Run(tally, tally)
            if bits > peak_bits:
                peak, peak_bits = tally, bits
    return Run(tally, peak)


def best_start(results: Sequence[Play], outcomes: int) -> int:
    """Where the stretch begins over which some bettor gains most. Every start is charged, so any may be used."""
    best = (0.0, 0)
    constant = {result: _gains(result, outcomes) for result in Result}
    each = [_gains(play, outcomes) if isinstance(play, Bet) else constant[play] for play in results]
    for gains in zip(*each, strict=True):
        total, start = 0.0, 0
        for after, gain in enumerate(gains, 1):
            total += gain
            if total <= 0:
                total, start = 0, after
            elif total > best[0]:
                best = total, start
    return best[1]


def _factors(play: Play, outcomes: int) -> list[int]:
    """What a probe multiplies each bettor's holding by, in thousandths."""
    stakes = play.stakes if isinstance(play, Bet) else [stake * GRADED_UNIT // STAKE_UNIT for stake in STAKES]
    result = result_of(play)
    odds = outcomes - 1 if result is Result.MATCH else -1 if result is Result.MISS else 0
    return [GRADED_UNIT + odds * stake for stake in stakes]


def _gains(play: Play, outcomes: int) -> list[float]:
    return [math.log2(factor / GRADED_UNIT) if factor else -math.inf for factor in _factors(play, outcomes)]


@functools.lru_cache(maxsize=16)
def _constant_gains(outcomes: int) -> list[tuple[float, float]]:
    return list(zip(_gains(Result.MATCH, outcomes), _gains(Result.MISS, outcomes), strict=True))


def _log2(number: int) -> float:
    return math.log2(number) if number else -math.inf


def fewest_probes(outcomes: int, threshold: int, mark_size: int = 0, tries: int = 1) -> int:
    """The shortest run that can reach the threshold, in a mark of at least its own length."""
    count = 1
    while not Tally(outcomes, max(mark_size, count), matched=count, tries=tries).reaches(threshold):
        count += 1
    return count
