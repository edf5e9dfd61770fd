"""Replaying a verdict from its case file, offline."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from modeldeed_judge.bench import Bench
from modeldeed_judge.claims import Admitted
from modeldeed_judge.consistency import logged_case
from modeldeed_judge.hearing import Respond
from modeldeed_judge.record import CaseFile, Record, Response, Setup, Trial
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.probes import Array
from modeldeed_protocol.cases import Open, Verdict
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.decisions import Decision
from modeldeed_protocol.encoding import decode, digest
from modeldeed_protocol.errors import Invalid, Refused

TOLERATED_SHARE = 0.02
"""Another machine's arithmetic may tip this share of the responses the other way, and always one."""

_MISSING: Response = "failed"
_TRIALS_OF_THE_SUSPECT = (Trial.CLAIM, Trial.CLAIM_BEYOND_DATA, Trial.COUNTER_CLAIM)


@dataclass(frozen=True)
class Rerun:
    responses: int
    different: int

    @property
    def agrees(self) -> bool:
        return self.different <= max(1, TOLERATED_SHARE * self.responses)


@dataclass(frozen=True)
class Replay:
    bench: Bench
    decision: Decision

    def holds_under(self, trusted_registries: Collection[str]) -> bool:
        """An arbiter's trust in a registry does not bind the auditor."""
        bench = self.bench
        ruling = Bench(bench.record, bench.case, _Recorded(bench.record), trusted_registries).ruling
        claimed = self.decision
        return isinstance(ruling, Decision) and (ruling.outcome, ruling.respondent) == (
            claimed.outcome,
            claimed.respondent,
        )

    def rerun(self, suspect: Path) -> dict[Trial, Rerun]:
        """Put the opened probes to the suspect again, set up by this machine rather than on the arbiter's word."""
        recorded, differs = _Recorded(self.bench.record), dict[Trial, list[bool]]()

        def responder(trial: Trial, mark: Admitted, setup: Setup) -> Respond:
            on_record = recorded(trial, mark, setup)
            if trial not in _TRIALS_OF_THE_SUSPECT:
                return on_record
            model = FrozenSuspect(suspect, mark.statement.task, mark.holding.names)

            def respond(probe: Array) -> Response:
                if (response := on_record(probe)) != "trained on":
                    differs.setdefault(trial, []).append(model.respond(probe) != response)
                return response

            return respond

        Bench(self.bench.record, self.bench.case, responder)
        return {trial: Rerun(len(flags), sum(flags)) for trial, flags in differs.items()}


def replay(case_file: CaseFile) -> Replay:
    """Raises Invalid unless the verdict is the one that follows from the file."""
    record = decode(case_file.record, Record)
    steps = (*record.steps, case_file.verdict)
    try:
        # 1. Each step is signed by the right party, follows the one before by the table of states, and was logged.
        case = logged_case(steps, LogKey.parse(steps[0].signed.open(Open).registry))
    except Refused as refusal:
        raise Invalid(refusal.cause) from refusal
    # 2. The verdict is over this very record.
    verdict = case.moves[-1].step
    if not isinstance(verdict, Verdict) or verdict.record != digest(case_file.record):
        raise Invalid("the verdict was not given on this record")
    # 3. The record holds what the steps signed for, each party holds a drawn and sealed mark with a signed serial,
    #    and every opened probe is in its commitment.
    bench = Bench(record, case, _Recorded(record))
    if bench.complete_record() != record:
        raise Invalid("the responses in the record are not those to the probes that were heard")
    # 4. The rules give this decision.
    if bench.ruling != verdict.decision:
        raise Invalid("the verdict does not follow from the evidence")
    return Replay(bench, verdict.decision)


@dataclass(frozen=True)
class _Recorded:
    record: Record

    def __call__(self, trial: Trial, mark: Admitted, setup: Setup) -> Respond:
        responses = iter(self.record.responses.get(trial, ()))

        def respond(_: Array) -> Response:
            response: Response = next(responses, _MISSING)
            if response == "trained on" and trial is not Trial.CLAIM_BEYOND_DATA:
                raise Invalid("a probe was set aside as training data in a test that has none")
            return response

        return respond
