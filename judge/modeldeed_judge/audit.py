"""Replaying a verdict from its case file, offline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from modeldeed_judge.bench import Bench
from modeldeed_judge.calibration import SharedSet
from modeldeed_judge.claims import Admitted
from modeldeed_judge.consistency import logged_case
from modeldeed_judge.hearing import Hearing, Respond, hear_each
from modeldeed_judge.record import CaseFile, Record, Response, Setup, Trial
from modeldeed_marks.probes import Array
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.decisions import Decision
from modeldeed_protocol.encoding import decode, digest
from modeldeed_protocol.errors import BadInput, Invalid, Refused
from modeldeed_protocol.steps import Open, Verdict

TOLERATED_BITS = 16
"""Another machine's arithmetic may tip a response or two. A share of the run would let an arbiter buy any number."""

_MISSING: Response = "failed"


@dataclass(frozen=True)
class Rerun:
    """What the arbiter recorded for one trial, and what this machine gets from the suspect."""

    recorded: Hearing | None
    found: Hearing
    is_calibrated_on_word: bool = False
    """Whether the finding could be another, had the arbiter lied about a calibration set that is not at hand."""

    @property
    def agrees(self) -> bool:
        if self.recorded is None:
            return False
        if self.found.bits is None or self.recorded.bits is None:
            return self.found.run.end.is_indicative == self.recorded.run.end.is_indicative
        return abs(self.found.bits - self.recorded.bits) <= TOLERATED_BITS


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

    def rerun(self, suspect: Path, calibration: Sequence[bytes] = ()) -> dict[Trial, Rerun]:
        """Hear the suspect again, set up by this machine rather than on the arbiter's word.

        Only a way that came from a calibration set which is not given here is taken as the arbiter recorded it.
        """
        from modeldeed_judge.suspect import FrozenSuspect, set_up, with_calibrated_ways

        bench, record = self.bench, self.bench.record
        trials = {Trial.CLAIM: (bench.mark, record.openings, record.plan.setup)}
        if bench.defence.counter_claim and record.counter_plan:
            trials[Trial.COUNTER_CLAIM] = (
                bench.defence.counter_claim,
                record.counter_openings,
                record.counter_plan.setup,
            )
        used = {trial: (mark, frozen) for trial, (mark, _, frozen) in trials.items() if frozen.calibration_salt}
        shown = {trial: shared for content in calibration for trial, shared in _opened_by(content, used).items()}
        reruns = {}
        for trial, (mark, parts, frozen) in trials.items():
            task, names, recorded = mark.statement.task, mark.holding.names, bench.hearings.get(trial)
            lacks_set = trial in used and trial not in shown and mark.statement.calibration is not None
            on_word = [calling for calling in frozen.callings if lacks_set and calling.is_calibrated]
            if on_word:
                setup = with_calibrated_ways(suspect, mark, on_word)
            else:
                setup = set_up(suspect, mark, shown.get(trial), must_run=recorded is not None)
            if setup.calling:
                ways = FrozenSuspect(suspect, task, names, setup).each_way()
                found = hear_each(mark.drawn, parts, ways, bench.threshold(mark, record.plan.trusted), setup.tries)
                # A run that falls short might have got there in a way that the arbiter left out.
                stands_alone = found.reaches(found.threshold) and setup.callings[found.way] not in on_word
                reruns[trial] = Rerun(recorded, found, lacks_set and not stands_alone)
        return reruns


def _opened_by(content: bytes, used: dict[Trial, tuple[Admitted, Setup]]) -> dict[Trial, SharedSet]:
    if not used:
        raise BadInput("the suspect of this case was frozen with no calibration set", "leave --calibration out")
    opened = {
        trial: shared
        for trial, (mark, frozen) in used.items()
        if (shared := SharedSet.if_committed(content, frozen.calibration_salt, mark.statement))
    }
    if not opened:
        raise BadInput(
            "a calibration set that you gave does not open the mark's commitment with the salt that was recorded",
            "if it is the owner's own calibration.npz, the arbiter's record is false: do not rely on this verdict",
        )
    return opened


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

    def __call__(self, trial: Trial, mark: Admitted, setup: Setup) -> dict[int, Respond]:
        responses, way = iter(self.record.responses.get(trial, ())), self.record.ways.get(trial, 0)
        if way >= len(setup.callings):
            raise Invalid("the responses are from a way of calling the model that was not frozen")

        def respond(_: Array) -> Response:
            response: Response = next(responses, _MISSING)
            if response == "trained on" and trial is not Trial.CLAIM_BEYOND_DATA:
                raise Invalid("a probe was set aside as training data in a test that has none")
            return response

        return {way: respond}
