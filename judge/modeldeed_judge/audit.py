"""Replaying a verdict from its case file, offline."""

from collections.abc import Collection
from dataclasses import dataclass

from modeldeed_judge.claims import admit
from modeldeed_judge.hearing import Hearing, hear
from modeldeed_judge.record import CaseFile, Record, Response
from modeldeed_marks.probes import Array
from modeldeed_protocol.cases import Case, Decision
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import decode, digest, encode
from modeldeed_protocol.errors import Invalid, Refused
from modeldeed_protocol.evidence import threshold_for
from modeldeed_protocol.registration import SealedMark


@dataclass(frozen=True)
class Replay:
    case: Case
    mark: SealedMark
    decision: Decision
    hearing: Hearing

    def threshold_under(self, trusted_registries: Collection[str]) -> int:
        """An arbiter's trust in a draw does not bind the auditor."""
        return threshold_for(registry_is_independent=self.mark.drawn.statement.registry in trusted_registries)


def replay(case_file: CaseFile) -> Replay:
    """Raises Invalid unless the verdict is the one that follows from the file."""
    try:
        return _replay(case_file)
    except Refused as refusal:
        raise Invalid(refusal.cause) from refusal


def _replay(case_file: CaseFile) -> Replay:
    record = decode(case_file.record, Record)
    steps = (*record.steps, case_file.verdict)
    # 1. Each step is signed by the right party, and follows the one before by the table of states.
    case = Case.of([step.signed for step in steps])
    # 2. The verdict is over this very record.
    if case.verdict is None or case.verdict.record != digest(case_file.record):
        raise Invalid("the verdict was not given on this record")
    # 3. The case's registry logged every step, in that order.
    log_key = LogKey.parse(case.filing.registry)
    places = [step.receipt.verify(log_key, step.signed).index for step in steps]
    if places != sorted(set(places)):
        raise Invalid("the steps were not logged in their order")
    # 4. The claimant owns a drawn and sealed mark, and signed its serial.
    mark = admit(record.claim, case)
    # 5. The suspect that was claimed is the one that was frozen, before anything was revealed.
    if case.freeze is None or case.freeze.plan != digest(encode(record.plan)):
        raise Invalid("the plan is not the one that was frozen")
    if record.plan.suspect != record.claim.suspect:
        raise Invalid("the frozen suspect is not the one that was claimed")
    # 6. The opened probes and the recorded responses give this decision.
    recorded = iter(record.responses)

    def respond(_: Array) -> Response:
        response = next(recorded, None)
        if response is None:
            raise Invalid("the record lacks a response to an opened probe")
        return response

    hearing = hear(case, mark.drawn, record.openings, respond)
    if hearing.responses != record.responses:
        raise Invalid("the record has more responses than probes")
    if hearing.decision != case.verdict.decision:
        raise Invalid("the verdict does not follow from the evidence")
    return Replay(case, mark, case.verdict.decision, hearing)
