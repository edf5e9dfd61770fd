import itertools

import pytest
from nacl.signing import SigningKey

from modeldeed_protocol.cases import Case
from modeldeed_protocol.decisions import Attribution, Decision, Ground, Outcome
from modeldeed_protocol.errors import Invalid, Refused
from modeldeed_protocol.signing import public_key, sign
from modeldeed_protocol.steps import (
    Agreement,
    Answer,
    AskClaimant,
    AskRespondent,
    CallForSeals,
    Contest,
    Default,
    Dismiss,
    Examine,
    Freeze,
    FreezeCounterClaim,
    Open,
    Reveal,
    Serve,
    Verdict,
    Withdraw,
)
from support.messages import ARBITER, OWNER, STRANGER

ZEROS, PERIOD, INVITED = "00" * 32, 100, SigningKey(b"\4" * 32)
DECISION = Decision(Outcome.UPHELD, Ground.EVIDENCE, Attribution.SIGNED, public_key(OWNER), ZEROS, "MD", 64, 64, 1, 1)
FIELDS = {
    Open: {"registry": "log", "arbiter": public_key(ARBITER), "encryption_key": ZEROS, "claim": ZEROS},
    Freeze: {"plan": ZEROS, "threshold": 64, "period": PERIOD},
    Reveal: {"opening": ZEROS, "last": False},
    Serve: {"invitation": public_key(INVITED), "encryption_key": ZEROS},
    Answer: {"plea": ZEROS},
    FreezeCounterClaim: {"plan": ZEROS, "threshold": 64},
    Examine: {"examination": ZEROS, "complete": True},
    Verdict: {"decision": DECISION, "record": ZEROS},
    Dismiss: {"reason": ""},
    Contest: {"arbiter": public_key(STRANGER)},
    **{kind: {} for kind in (AskClaimant, AskRespondent, CallForSeals, Default, Withdraw)},
}
ALWAYS = {(AskClaimant, ARBITER), (Verdict, ARBITER), (Dismiss, ARBITER), (Withdraw, OWNER)}
PLAY = [
    ((Freeze, ARBITER), {(Dismiss, ARBITER), (Withdraw, OWNER)}),
    ((Reveal, OWNER), {(Withdraw, OWNER)}),
    ((Serve, ARBITER), ALWAYS),
    ((Answer, INVITED), {(Withdraw, OWNER)}),
    ((FreezeCounterClaim, ARBITER), ALWAYS),
    ((Reveal, INVITED), {(Withdraw, OWNER)}),
    ((CallForSeals, ARBITER), ALWAYS | {(AskRespondent, ARBITER)}),
    ((Examine, ARBITER), {(Withdraw, OWNER)}),
    ((Verdict, ARBITER), ALWAYS | {(AskRespondent, ARBITER)}),
    ((Contest, INVITED), set()),
    (None, set()),
]
"""The step that is taken at each turn, and the others that the table allows there."""


def step(kind, key, after, **changes):
    fields = {"case": "ab" * 16, "salt": ZEROS, "previous": after and after.head}
    return sign(kind(**fields | FIELDS[kind] | changes), key)


def played(count, **filing):
    case = Case.of([(step(Open, OWNER, None, **filing), 0)])
    for (kind, key), _ in PLAY[:count]:
        case = case.after(step(kind, key, case), 0)
    return case


@pytest.mark.parametrize("turn", range(len(PLAY)))
def test_only_the_tables_steps_are_taken(turn):
    case, allowed = played(turn), {PLAY[turn][0], *PLAY[turn][1]}
    for kind, key in itertools.product(FIELDS, (OWNER, ARBITER, INVITED, STRANGER)):
        if (kind, key) in allowed:
            assert len(case.after(step(kind, key, case), 0).moves) == turn + 2
        else:
            with pytest.raises(Refused):
                case.after(step(kind, key, case), 0)


def test_a_step_that_is_replayed_or_from_another_case_is_refused():
    case = played(2)
    case = case.after(step(AskClaimant, ARBITER, case), 0)
    for misplaced in (step(Reveal, OWNER, played(1)), step(Reveal, OWNER, case, case="cd" * 16)):
        with pytest.raises(Refused):
            case.after(misplaced, 0)


@pytest.mark.parametrize(
    ("turn", "kind", "changes"),
    [(1, Default, {}), (3, Default, {}), (5, Default, {}), (7, Examine, {"complete": False})],
)
def test_a_case_goes_on_without_a_party_only_after_the_deadline(turn, kind, changes):
    case = played(turn)
    with pytest.raises(Refused, match="deadline"):
        case.after(step(kind, ARBITER, case, **changes), PERIOD - 1)
    assert case.after(step(kind, ARBITER, case, **changes), PERIOD).stage == "before the arbiter"


def test_a_side_that_has_rested_is_not_asked_again():
    case = played(1)
    for resting in (step(Reveal, OWNER, case, last=True), step(Default, ARBITER, case)):
        rested = case.after(resting, PERIOD)
        with pytest.raises(Refused, match="no more"):
            rested.after(step(AskClaimant, ARBITER, rested), PERIOD)


def test_there_is_one_rehearing_and_before_another_arbiter():
    for case, arbiter in ((played(9, rehears="cd" * 16), STRANGER), (played(9), ARBITER), (played(9), OWNER)):
        with pytest.raises(Refused):
            case.after(step(Contest, INVITED, case, arbiter=public_key(arbiter)), 0)


def test_nobody_arbitrates_their_own_case_or_agrees_for_the_respondent():
    with pytest.raises(Refused):
        Case.of([(step(Open, ARBITER, None), 0)])
    agreement = Agreement(public_key(ARBITER), public_key(OWNER))
    played(0, agreement=sign(agreement, STRANGER))
    for signed in (sign(agreement, OWNER), sign(Agreement(ZEROS, public_key(OWNER)), STRANGER)):
        with pytest.raises(Invalid):
            played(0, agreement=signed)
