"""Each test that was heard, and what the examination of the sealed models found."""

from dataclasses import dataclass

from modeldeed_judge.ambiguity import Side
from modeldeed_judge.appraisal import Audit
from modeldeed_judge.bench import Bench
from modeldeed_judge.hearing import Hearing
from modeldeed_judge.page.plot import Plot, plot_of
from modeldeed_judge.record import Trial
from modeldeed_protocol.cases import Party

_OF_THE_SUSPECT = (Trial.CLAIM, Trial.CLAIM_BEYOND_DATA, Trial.COUNTER_CLAIM)
_OF_THE_SEALS = (Trial.CLAIMANT_OWN, Trial.RESPONDENT_OWN, Trial.CLAIMANT_IN_OTHER, Trial.RESPONDENT_IN_OTHER)


@dataclass(frozen=True)
class Test:
    trial: Trial
    hearing: Hearing | None
    """None if the test was not needed, or had no model to run on."""
    plot: Plot | None
    adapted: tuple[str, ...] = ()

    @property
    def finding(self) -> str:
        if self.hearing is None:
            return "not tested"
        if self.hearing.reaches(self.hearing.threshold):
            return "found"
        return "indicative" if not self.hearing.is_drawn and self.hearing.run.end.is_indicative else "not shown"


@dataclass(frozen=True)
class Examined:
    tests: list[Test]
    sides: dict[Party, Side]

    @property
    def sealed_first(self) -> Party | None:
        return next((party for party, side in self.sides.items() if side.sealed_first), None)


def tests_of_suspect(bench: Bench, audit: Audit) -> list[Test]:
    return [
        _test(bench, trial, None if trial is Trial.COUNTER_CLAIM else audit.threshold)
        for trial in _OF_THE_SUSPECT
        if trial is Trial.CLAIM or trial in bench.hearings
    ]


def examination_of(bench: Bench) -> Examined | None:
    if not bench.sides:
        return None
    sides = {party: bench.sides[party] for party in (Party.CLAIMANT, Party.RESPONDENT)}
    return Examined([_test(bench, trial) for trial in _OF_THE_SEALS], sides)


def _test(bench: Bench, trial: Trial, auditors_threshold: int | None = None) -> Test:
    hearing = bench.hearings.get(trial)
    plot = plot_of(hearing, auditors_threshold) if hearing and hearing.results else None
    return Test(trial, hearing, plot, bench.adapted(trial) if hearing else ())
