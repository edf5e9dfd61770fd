"""The theorem for graded runs: it holds whatever the stakes, so long as they do not depend on the draw."""

import itertools
import math
import random
from fractions import Fraction

import pytest

from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.evidence import STAKES, Bet, Result, Tally, best_start, compare, weigh

SIZE = 9
DICE = random.Random(0)
STAKINGS = {
    "everything, always": [(1000,) * 8] * SIZE,
    "all but everything": [(999,) * 8] * SIZE,
    "boldly, then not at all": [(1000,) * 8] * 6 + [(0,) * 8] * 3,
    "a bettor for each start": [tuple(1000 * (index >= bettor) for bettor in range(8)) for index in range(SIZE)],
    "ever more": [(1000 - 2 ** (SIZE - index),) * 8 for index in range(SIZE)],
    "at random": [tuple(DICE.choice([0, 1, 500, 900, 999, 1000]) for _ in range(8)) for _ in range(SIZE)],
}
READINGS = [0, 1, 1, None, 0, 1, 0, 0, 1]


def every_draw(stakes):
    for answers in itertools.product(range(2), repeat=SIZE):
        yield list(map(Bet, map(compare, READINGS, answers), stakes))


def prefixes(bets):
    return list(itertools.accumulate(bets, Tally.after, initial=Tally(2, SIZE)))


@pytest.mark.parametrize("staking", STAKINGS)
def test_the_bound_holds_over_every_draw_start_and_stop_at_every_level(staking):
    draws = list(every_draw(STAKINGS[staking]))
    best = [max(tally.wealth for start in range(SIZE) for tally in prefixes(bets[start:])) / SIZE for bets in draws]
    assert max(best) > 1
    for rank, level in enumerate(sorted(best, reverse=True), 1):
        assert Fraction(rank, len(best)) <= 1 / level
    assert sum(Tally.of(bets, 2, 1).wealth for bets in draws) == len(draws)


@pytest.mark.parametrize("staking", STAKINGS)
def test_weigh_stops_exactly_where_exact_arithmetic_first_gets_there(staking):
    for bets in every_draw(STAKINGS[staking]):
        tallies = prefixes(bets)
        first = next((tally for tally in tallies if tally.wealth >= 2 * SIZE), None)
        assert weigh(bets, outcomes=2, mark_size=SIZE, threshold=1).end == (first or tallies[-1])
        peak = weigh(bets, outcomes=2, mark_size=SIZE, threshold=None).peak
        assert peak.bits == pytest.approx(math.log2(max(tally.wealth for tally in tallies) / SIZE))


def test_a_graded_threshold_is_decided_exactly():
    bets = [Bet(Result.MATCH, (1, 100, 250, 333, 500, 750, 901, 999))] * 200
    edge = math.floor(Tally.of(bets, 2, 1).wealth / 2**64)
    enough, short = (Tally.of(bets, 2, size) for size in (edge, edge + 1))
    assert enough.bits == short.bits and enough.reaches(64) and not short.reaches(64)


def test_bets_at_the_constant_stakes_are_a_plain_run():
    results = [Result.MISS, Result.MISS, Result.MATCH, Result.ABSTAIN, *[Result.MATCH] * 9, Result.MISS]
    bets = [Bet(result, tuple(50 * stake for stake in STAKES)) for result in results]
    for mixed in (bets, results[:5] + bets[5:], bets[:5] + results[5:]):
        assert Tally.of(mixed, 3, 20).wealth == Tally.of(results, 3, 20).wealth
        assert best_start(mixed, 3) == 2


@pytest.mark.parametrize("stakes", [(1001,) * 8, (-1,) * 8, (500,) * 7, (500,) * 9])
def test_stakes_that_could_make_a_holding_negative_or_add_a_bettor_are_refused(stakes):
    with pytest.raises(Invalid):
        Bet(Result.MISS, stakes)
