import itertools

import pytest
from support.messages import ARBITER, OWNER, STRANGER

from modeldeed_protocol.cases import AskForMore, Case, Decision, Freeze, Open, Reveal, Verdict
from modeldeed_protocol.errors import Refused
from modeldeed_protocol.signing import public_key, sign

ZEROS = "00" * 32
DECISION = Decision("not shown", "unattributed", public_key(OWNER), "MD", 64, 0, 1, 0)
FIELDS = {
    Open: {"registry": "log", "arbiter": public_key(ARBITER), "encryption_key": ZEROS, "claim": ZEROS},
    Freeze: {"plan": ZEROS, "threshold": 64},
    Reveal: {"opening": ZEROS, "last": False},
    AskForMore: {},
    Verdict: {"decision": DECISION, "record": ZEROS},
}
PLAY = [(Freeze, ARBITER), (Reveal, OWNER), (AskForMore, ARBITER), (Reveal, OWNER), (Verdict, ARBITER)]


def step(kind, key, after, **changes):
    return sign(
        kind(**{"case": "ab" * 16, "salt": ZEROS, "previous": after and after.head} | FIELDS[kind] | changes), key
    )


def played(count):
    case = Case.begin(step(Open, OWNER, None))
    for kind, key in PLAY[:count]:
        case = case.after(step(kind, key, case))
    return case


@pytest.mark.parametrize(
    ("count", "allowed"),
    [
        (0, [(Freeze, ARBITER)]),
        (1, [(Reveal, OWNER)]),
        (2, [(AskForMore, ARBITER), (Verdict, ARBITER)]),
        (3, [(Reveal, OWNER)]),
        (5, []),
    ],
)
def test_only_the_tables_steps_are_taken(count, allowed):
    case = played(count)
    for kind, key in itertools.product(FIELDS, (OWNER, ARBITER, STRANGER)):
        if (kind, key) in allowed:
            assert len(case.after(step(kind, key, case)).steps) == count + 2
        else:
            with pytest.raises(Refused):
                case.after(step(kind, key, case))


def test_a_step_that_is_replayed_or_from_another_case_is_refused():
    for misplaced in (step(Reveal, OWNER, played(1)), step(Reveal, OWNER, played(3), case="cd" * 16)):
        with pytest.raises(Refused):
            played(3).after(misplaced)


def test_nobody_arbitrates_their_own_case():
    with pytest.raises(Refused):
        Case.begin(step(Open, ARBITER, None))
