"""The evidence test: eight bettors stake on every reading matching its answer.

Against a suspect that does not depend on the draw, the mean of what they hold is a nonnegative martingale of mean 1.
By Ville's inequality and a union bound over the N starts, it ever reaches N * 2^b with chance at most 2^-b.
Whoever picks the best of T tests, from a list that does not depend on the draw, has to reach T times that.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction

STAKE_UNIT = 20
STAKES = (20, 18, 15, 10, 6, 4, 2, 1)
"""The share of their holdings that each bettor stakes, in twentieths."""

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
class Tally:
    """A run's results so far. The stakes are constant, so the counts alone fix what each bettor holds."""

    outcomes: int
    mark_size: int
    matched: int = 0
    missed: int = 0
    abstained: int = 0
    tries: int = 1
    """How many tests this one could have been picked from: ways of calling the suspect, times marks."""

    @classmethod
    def of(cls, results: Iterable[Result], outcomes: int, mark_size: int, tries: int = 1) -> "Tally":
        counts = Counter(results)
        return cls(outcomes, mark_size, counts[Result.MATCH], counts[Result.MISS], counts[Result.ABSTAIN], tries)

    @property
    def choices(self) -> int:
        """Every start of every try is charged."""
        return self.mark_size * self.tries

    @property
    def opened(self) -> int:
        return self.matched + self.missed + self.abstained

    def after(self, result: Result) -> "Tally":
        return Tally(
            self.outcomes,
            self.mark_size,
            self.matched + (result is Result.MATCH),
            self.missed + (result is Result.MISS),
            self.abstained + (result is Result.ABSTAIN),
            self.tries,
        )

    @property
    def wealth(self) -> Fraction:
        """E, the mean of what the bettors hold, exactly."""
        held = sum(win**self.matched * loss**self.missed for win, loss in _multipliers(self.outcomes))
        return Fraction(held, len(STAKES) * STAKE_UNIT ** (self.matched + self.missed))

    @property
    def bits(self) -> float:
        """log2(E / choices) in floating point, for reports. It never decides that a threshold was reached."""
        logs = [
            self.matched * math.log2(win / STAKE_UNIT) + self.missed * math.log2((loss or 1) / STAKE_UNIT)
            for win, loss in _multipliers(self.outcomes)
            if loss or not self.missed
        ]
        top = max(logs)
        return top + math.log2(sum(2 ** (log - top) for log in logs) / len(STAKES)) - math.log2(self.choices)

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


def weigh(results: Iterable[Result], *, outcomes: int, mark_size: int, threshold: int, tries: int = 1) -> Run:
    """Follow a run, drawing no result past the one that reaches the threshold."""
    tally = peak = Tally(outcomes, mark_size, tries=tries)
    peak_bits = peak.bits
    for result in results:
        tally = tally.after(result)
        if result is Result.MATCH and (bits := tally.bits) > min(peak_bits, threshold - _FLOAT_MARGIN):
            if tally.reaches(threshold):
                return Run(tally, tally)
            if bits > peak_bits:
                peak, peak_bits = tally, bits
    return Run(tally, peak)


def best_start(results: Sequence[Result], outcomes: int) -> int:
    """Where the stretch begins over which some bettor gains most. Every start is charged, so any may be used."""
    best = (0.0, 0)
    for win, loss in _multipliers(outcomes):
        gains = {
            Result.MATCH: math.log(win / STAKE_UNIT),
            Result.MISS: math.log(loss / STAKE_UNIT) if loss else -math.inf,
        }
        gain, start = 0.0, 0
        for index, result in enumerate(results):
            gain += gains.get(result, 0)
            if gain <= 0:
                gain, start = 0, index + 1
            elif gain > best[0]:
                best = gain, start
    return best[1]


def _multipliers(outcomes: int) -> list[tuple[int, int]]:
    return [(STAKE_UNIT + (outcomes - 1) * stake, STAKE_UNIT - stake) for stake in STAKES]


def fewest_probes(outcomes: int, threshold: int, mark_size: int = 0, tries: int = 1) -> int:
    """The shortest run that can reach the threshold, in a mark of at least its own length."""
    count = 1
    while not Tally(outcomes, max(mark_size, count), matched=count, tries=tries).reaches(threshold):
        count += 1
    return count
