"""The theorem: against any fixed model, a claimant who picks the best start and stop reaches b bits w.p. <= 2^-b."""

import functools
import itertools
import math
import random
from fractions import Fraction

import pytest

from modeldeed_protocol.answers import answer_key
from modeldeed_protocol.evidence import Result, Tally, compare, fewest_probes, weigh


@functools.cache
def evidence(outcomes, size, matched, missed):
    return Tally(outcomes, size, matched, missed).wealth / size


def best_evidence(results, outcomes, size):
    """E / N at the best of all starts and stops, exactly."""
    counts = set()
    for start in range(len(results)):
        matched = missed = 0
        for result in results[start:]:
            matched, missed = matched + (result is Result.MATCH), missed + (result is Result.MISS)
            counts.add((matched, missed))
    return max(evidence(outcomes, size, *count) for count in counts)


def every_draw(outcomes, readings):
    for answers in itertools.product(range(outcomes), repeat=len(readings)):
        yield list(map(compare, readings, answers))


SMALL_MARKS = [
    (2, [0] * 13),
    (2, [0, 1, None, 1, 1, 0, None, 0, 1, 1, 0, 0]),
    (3, [0, 1, 2, 2, 1, 0, 1, 1]),
    (4, [3, None, 0, 1, 2, 2, 0]),
    (10, [7, 7, 3, 9]),
]


@pytest.mark.parametrize(("outcomes", "readings"), SMALL_MARKS)
def test_the_bound_holds_over_every_draw_at_every_level(outcomes, readings):
    best = sorted(
        (best_evidence(results, outcomes, len(readings)) for results in every_draw(outcomes, readings)), reverse=True
    )
    assert best[0] > 2
    # Not only at whole bits: the share of draws that reach any level x is at most 1/x.
    for rank, level in enumerate(best, 1):
        assert Fraction(rank, len(best)) <= 1 / level


@pytest.mark.parametrize(("outcomes", "readings"), SMALL_MARKS)
def test_the_mean_wealth_over_every_draw_is_exactly_one(outcomes, readings):
    tallies = [functools.reduce(Tally.after, results, Tally(outcomes, 1)) for results in every_draw(outcomes, readings)]
    assert sum(tally.wealth for tally in tallies) == len(tallies)


@pytest.mark.parametrize(("outcomes", "readings"), SMALL_MARKS[1:3])
def test_weigh_stops_exactly_where_exact_arithmetic_first_gets_there(outcomes, readings):
    size = len(readings)
    for results in every_draw(outcomes, readings):
        prefixes = list(itertools.accumulate(results, Tally.after, initial=Tally(outcomes, size)))
        first = next((tally for tally in prefixes if evidence(outcomes, size, tally.matched, tally.missed) >= 2), None)
        run = weigh(results, outcomes=outcomes, mark_size=size, threshold=1)
        assert run.end == (first or prefixes[-1])
        assert run.end.reaches(1) == (first is not None)


@pytest.mark.parametrize("outcomes", [2, 10])
def test_the_bound_holds_in_simulation_and_would_not_without_the_charge_for_starts(outcomes):
    """Real draws and real answers, for a claimant with two layers who even chose the salts."""
    dice, claims, size = random.Random(outcomes), 1500, 24
    readings = [dice.randrange(outcomes) for _ in range(size)]
    best = []
    for _ in range(claims):
        draw = dice.randbytes(32).hex()
        keys = [answer_key("00" * 32, draw, layer, outcomes) for layer in (0, 1)]
        layers = [[compare(read, key(index, bytes(32))) for index, read in enumerate(readings)] for key in keys]
        best.append(max(best_evidence(results, outcomes, 2 * size) for results in layers))
    for bits in (0, 1, 2, 4, 6):
        assert sum(level >= 2**bits for level in best) <= claims / 2**bits
    assert sum(level >= 2 for level in best) > 0
    assert sum(level * 2 * size >= 2**4 for level in best) > claims / 2**4


def test_the_threshold_is_decided_exactly_where_floats_cannot_tell():
    wealth = Tally(2, 1, matched=200, missed=20).wealth
    assert wealth > 2**60
    at_the_edge = math.floor(wealth / 2)
    enough, short = (Tally(2, size, matched=200, missed=20) for size in (at_the_edge, at_the_edge + 1))
    assert enough.bits == pytest.approx(short.bits, abs=1e-12)
    assert enough.reaches(1) and not short.reaches(1)


def test_the_best_of_several_tries_keeps_the_bound_only_if_they_are_charged():
    """Each try shifts every reading by one, so some try always matches the first answer."""
    outcomes, draws = 10, list(itertools.product(range(10), repeat=2))

    def wins(answers, tries):
        runs = ([compare(shift, answer) for answer in answers] for shift in range(outcomes))
        return any(
            weigh(results, outcomes=outcomes, mark_size=1, threshold=1, tries=tries).end.reaches(1) for results in runs
        )

    assert 0 < sum(wins(answers, outcomes) for answers in draws) <= len(draws) / 2
    assert sum(wins(answers, 1) for answers in draws) > len(draws) / 2


def test_tries_are_charged_exactly():
    most = math.floor(Tally(2, 1, matched=200, missed=20).wealth / 6)
    enough, short = (Tally(2, 3, matched=200, missed=20, tries=tries) for tries in (most, most + 1))
    assert (enough.reaches(1), enough.whole_bits, short.reaches(1), short.whole_bits) == (True, 1, False, 0)
    assert enough.bits == pytest.approx(1)
    assert fewest_probes(2, 64, 1024, tries=8) == fewest_probes(2, 67, 1024)


@pytest.mark.parametrize(("outcomes", "needed"), [(2, 77), (10, 24), (1000, 8)])
def test_probes_needed_for_64_bits_when_all_match(outcomes, needed):
    assert fewest_probes(outcomes, 64, 1024) == needed


def test_no_result_is_drawn_past_the_threshold():
    matches = iter([Result.MATCH] * 100)
    assert weigh(matches, outcomes=10, mark_size=1024, threshold=64).end.opened == 24
    assert len(list(matches)) == 76


def test_answers_are_uniform_and_depend_on_every_input():
    fixed = {"statement": "00" * 32, "draw": "00" * 32, "layer": 0, "outcomes": 3}

    def answers(salt=bytes(32), **changes):
        return [answer_key(**fixed | changes)(index, salt) for index in range(3000)]

    plain = answers()
    assert all(900 < plain.count(answer) < 1100 for answer in range(3))
    for other in (answers(b"\1" * 32), answers(statement="01" * 32), answers(draw="01" * 32), answers(layer=1)):
        assert 900 < sum(one == two for one, two in zip(plain, other, strict=True)) < 1100


def test_answers_have_no_modulo_bias_even_where_it_would_be_large():
    outcomes = 3 * 2**254
    answer = answer_key("00" * 32, "00" * 32, 0, outcomes)
    assert 900 < sum(answer(index, bytes(32)) < outcomes // 3 for index in range(3000)) < 1100
