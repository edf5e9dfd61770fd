"""What happened when, by the logs' clocks."""

from collections.abc import Iterator
from dataclasses import dataclass

from modeldeed_judge.bench import Bench
from modeldeed_judge.claims import Admitted
from modeldeed_protocol import steps
from modeldeed_protocol.cases import AWAITED, Move, Party
from modeldeed_protocol.receipts import Place

_DEEDS: dict[type[steps.Step], str] = {
    steps.Open: "opened the case",
    steps.Freeze: "fixed the suspect and how it would be tested",
    steps.Reveal: "opened probes to the arbiter",
    steps.AskClaimant: "asked the claimant for more probes",
    steps.Serve: "invited the respondent to answer",
    steps.Answer: "answered",
    steps.FreezeCounterClaim: "fixed how the counter-claim would be tested",
    steps.AskRespondent: "asked the respondent for more probes",
    steps.CallForSeals: "called for both sealed models",
    steps.Examine: "took in both sealed models",
    steps.Verdict: "gave the verdict",
}


@dataclass(frozen=True)
class Timeline:
    before: list[tuple[Place, str]]
    """Entries that the parties brought to the case, which may be from several logs."""
    steps: list[tuple[int, str]]


def timeline_of(bench: Bench, *, with_respondents_entries: bool) -> Timeline:
    """An entry's place in a public log leads to the key that signed it, so the respondent's can be left out."""
    defence, moves = bench.defence, bench.case.moves
    before = list(_life_of(bench.mark, Party.CLAIMANT))
    if with_respondents_entries and defence.counter_claim:
        before += _life_of(defence.counter_claim, Party.RESPONDENT)
    if with_respondents_entries and defence.is_cleared and defence.plea and defence.plea.timestamp:
        before.append((defence.plea.timestamp.timestamp.place(), "the suspect was timestamped"))
    steps = [
        (move.time, f"the {move.party} {_deed(move, previous)}")
        for previous, move in zip((moves[0], *moves), moves, strict=False)
    ]
    return Timeline(sorted(before, key=lambda event: (event[0].time, event[0].index)), steps)


def _life_of(mark: Admitted, party: Party) -> Iterator[tuple[Place, str]]:
    answers = "and only then were the answers drawn" if mark.statement.is_drawn else "with answers that its owner chose"
    yield mark.drawn.place, f"the {party}'s mark was registered, {answers}"
    yield mark.sealed.place, f"the model that carries the {party}'s mark was sealed"
    for anchor in mark.anchors:
        yield anchor, f"the {party}'s seal was anchored: copied into a further log"


def _deed(move: Move, previous: Move) -> str:
    match move.step:
        case steps.Default():
            return f"went on without the {AWAITED[previous.stage]}, who missed a deadline"
        case steps.Reveal(public=True):
            return "opened probes in public"
        case steps.Examine(complete=False):
            return "went on at the deadline, with a sealed model missing"
    return _DEEDS[type(move.step)]
