"""What the page says beyond the terminal's wording."""

from collections.abc import Iterator

from modeldeed_judge.bench import Bench
from modeldeed_judge.record import Plea, Trial
from modeldeed_judge.wording import iso_time
from modeldeed_protocol.decisions import Attribution, Decision, Outcome
from modeldeed_protocol.steps import Answer, Serve

_HEADLINES = {
    Outcome.UPHELD: "The claim is upheld",
    Outcome.NOT_SHOWN: "The claim is not shown",
    Outcome.INDICATIVE: "The match is only indicative",
    Outcome.CLEARED: "The suspect is cleared",
    Outcome.LICENSED: "The use is licensed",
    Outcome.UNDECIDED: "The case is undecided",
    Outcome.DEFEATED: "The claim is defeated",
}

_MEANINGS = {
    Outcome.UPHELD: "The disputed model gives the claimant's secret answers far more often than luck allows.",
    Outcome.NOT_SHOWN: (
        "The claim fails for lack of evidence, and nothing is found against anyone. "
        "That does not prove the disputed model unrelated, since a mark can be worn away."
    ),
    Outcome.INDICATIVE: (
        "The claim is not upheld, and nothing is found against anyone. "
        "The match may be a reason to look further, but it is not proof."
    ),
    Outcome.CLEARED: (
        "The claim fails, whatever the probes show: a model cannot have learned answers that did not yet exist."
    ),
    Outcome.LICENSED: (
        "Nothing is found against the respondent. Whether they kept to the terms of the licence is not decided here."
    ),
    Outcome.UNDECIDED: (
        "The claimant's mark was found in the disputed model, but the tests cannot settle the dispute. "
        "Neither side wins, and nothing is found against anyone."
    ),
    Outcome.DEFEATED: (
        "The claimant's mark was found in the disputed model, but so was the respondent's, and the claim did not "
        "survive the examination of the two sides' own models. Nothing is found against the respondent."
    ),
}

_STANCES = {
    "accepts": "They accept that the suspect is theirs.",
    "denies": "They deny that the suspect is theirs.",
    None: "They neither accept nor deny that the suspect is theirs.",
}


def headline_of(decision: Decision) -> str:
    is_against_nobody = decision.outcome is Outcome.UPHELD and not decision.is_against_respondent
    return _HEADLINES[decision.outcome] + (", against nobody" if is_against_nobody else "")


def meaning_of(decision: Decision) -> str:
    meaning = _MEANINGS[decision.outcome]
    if decision.outcome is not Outcome.UPHELD:
        return meaning
    whose = {
        Attribution.NONE: "Nothing shows whose model it is, and anyone can put their own mark into another's model.",
        Attribution.SIGNED: "The finding is against the holder of the key that signed for that model.",
        Attribution.FETCHED: "The finding is against whoever published it at the address that the arbiter fetched.",
    }
    return f"{meaning} {whose[decision.attribution]}"


def answer_of(bench: Bench) -> list[str]:
    if not bench.case.first(Serve):
        if bench.hearings[Trial.CLAIM].reaches(bench.threshold(bench.mark, bench.history.trusted)):
            return ["The claimant named no respondent, so nobody was asked to answer."]
        return ["Nobody was asked to answer. A respondent is called only once the evidence reaches the threshold."]
    if not bench.case.first(Answer):
        return ["The respondent was invited to answer, and did not do so in time. Their silence is no evidence."]
    if bench.defence.plea is None:
        return ["The respondent sent an answer that could not be read or verified, and it was set aside."]
    return list(_parts_of(bench.defence.plea, bench))


def _parts_of(plea: Plea, bench: Bench) -> Iterator[str]:
    defence = bench.defence
    yield _STANCES[plea.stance]
    if plea.timestamp:
        effect = "It dates the suspect before the draw." if defence.is_cleared else "It does not clear the suspect."
        yield f"They showed a timestamp. {effect}"
    if plea.licence or (plea.counter_claim and plea.counter_claim.parent):
        effect = "It covers the claimant's mark." if defence.is_licensed else "It does not count."
        yield f"They showed a licence. {effect}"
    if plea.training_data:
        is_heard = Trial.CLAIM_BEYOND_DATA in bench.hearings
        effect = "The test was repeated without any found there." if is_heard else "That played no part in the verdict."
        yield f"They say that the probes were in their training data. {effect}"
    if plea.counter_claim:
        effect = "That was tested too." if Trial.COUNTER_CLAIM in bench.hearings else "That was not tested."
        yield f"They counter-claim that the suspect carries a mark of their own. {effect}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def time_of(seconds: int) -> str:
    return iso_time(seconds).replace("T", " ").replace("Z", " UTC")


def odds_of(bits: int) -> str:
    return f"a number with {len(str(2**bits))} digits"
