import json
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import pytest
import rfc8785

from modeldeed_protocol.answers import answer_key
from modeldeed_protocol.commitments import OpenedProbe, verify_probe
from modeldeed_protocol.encoding import decode, digest, salted_digest
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.evidence import Bet, Result, Tally
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.registration import verify_draw, verify_seal
from vectors.generate import VECTORS

FILES = {name: json.loads((Path(__file__).parents[1] / "vectors" / name).read_text()) for name in VECTORS}
MARK = FILES["mark.json"]


def parsed(value, kind):
    return decode(rfc8785.dumps(value), kind)


def expected(case):
    return nullcontext() if case["valid"] else pytest.raises(Invalid)


@pytest.mark.parametrize("name", VECTORS)
def test_the_files_are_what_the_independent_implementation_gives(name):
    assert FILES[name] == VECTORS[name]()


@pytest.mark.parametrize("case", FILES["evidence.json"])
def test_evidence(case):
    tally = Tally(case["outcomes"], case["size"], *map(case["results"].count, "mx-"))
    assert tally.wealth == Fraction(case["wealth"])
    assert tally.whole_bits == case["whole_bits"] == max(int(tally.bits // 1), 0)
    assert tally.reaches(64) == (case["whole_bits"] >= 64)


@pytest.mark.parametrize("case", FILES["graded.json"]["runs"])
def test_graded_evidence(case):
    results = map(dict(zip("mx-", Result, strict=True)).get, case["results"])
    bets = [Bet(result, tuple(map(int, row.split()))) for result, row in zip(results, case["stakes"], strict=True)]
    tally = Tally.of(bets, 2, case["size"], case["tries"])
    assert tally.wealth == Fraction(case["wealth"])
    assert tally.whole_bits == case["whole_bits"] == max(int(tally.bits // 1), 0)
    assert tally.reaches(64) == (case["whole_bits"] >= 64)


def test_the_digest_of_shared_material():
    vector = FILES["graded.json"]
    assert salted_digest(vector["salt"], bytes.fromhex(digest(b"material"))) == vector["material"]


@pytest.mark.parametrize("case", MARK["registrations"], ids=lambda case: case["name"])
def test_registrations(case):
    with expected(case):
        drawn = verify_seal(parsed(case["seal"], Receipted), verify_draw(parsed(case["statement"], Receipted))).drawn
        assert (drawn.digest, drawn.draw, drawn.serial.number) == (
            MARK["statement_digest"],
            MARK["draw"],
            MARK["serial"],
        )


@pytest.mark.parametrize("case", MARK["openings"], ids=lambda case: case["name"])
def test_openings(case):
    (layer,) = verify_draw(parsed(MARK["registrations"][0]["statement"], Receipted)).statement.layers
    opened = parsed(case["opened"], OpenedProbe)
    with expected(case):
        verify_probe(layer, case["index"], opened)


@pytest.mark.parametrize("case", MARK["answers"])
def test_answers(case):
    answer = answer_key(MARK["statement_digest"], MARK["draw"], case["layer"], case["outcomes"])
    assert answer(case["index"], bytes.fromhex(case["salt"])) == case["answer"]
