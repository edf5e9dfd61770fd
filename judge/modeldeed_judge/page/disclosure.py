"""What a page may say of the parties and the suspect."""

from dataclasses import dataclass, replace

from modeldeed_judge.appraisal import Audit, Named
from modeldeed_judge.audit import Replay
from modeldeed_protocol.cases import Party

WITHHELD = "(withheld)"

_SET_ASIDE = " does not count"


@dataclass(frozen=True)
class Disclosed:
    audit: Audit
    identifies_respondent: bool
    accused: str | None = None
    """Whom the claimant named."""
    remark: str = ""
    counter_serial: str | None = None

    @property
    def claimant(self) -> Named | None:
        return self._named(Party.CLAIMANT)

    @property
    def respondent(self) -> Named | None:
        return self._named(Party.RESPONDENT)

    def _named(self, role: Party) -> Named | None:
        return next((party for party in self.audit.parties if party.role is role), None)


def disclosed(replayed: Replay, audit: Audit, *, public: bool) -> Disclosed:
    bench, defence = replayed.bench, replayed.bench.defence
    counter = defence.counter_claim
    serial = counter.drawn.serial.number if counter else None
    if not public:
        return Disclosed(
            audit, True, bench.record.claim.respondent, defence.plea.remark if defence.plea else "", serial
        )
    audit = replace(audit, suspect=(), endpoint=None, description=None, notes=tuple(map(_without_cause, audit.notes)))
    # Whoever answered is not always the one who signed for the suspect.
    if replayed.decision.respondent in defence.keys:
        return Disclosed(audit, True, counter_serial=serial)
    audit = replace(audit, parties=tuple(party for party in audit.parties if party.role is Party.CLAIMANT))
    if counter and counter.statement.registry not in (bench.mark.statement.registry, bench.case.filing.registry):
        audit = _without_registry(audit, counter.statement.registry)
    return Disclosed(audit, False)


def _without_cause(note: str) -> str:
    """Why a part of an answer was set aside can quote that answer."""
    what, set_aside, _ = note.partition(_SET_ASIDE)
    return what + set_aside


def _without_registry(audit: Audit, registry: str) -> Audit:
    """A respondent's own registry is likely to bear their name."""
    keys = tuple(replace(one, key=WITHHELD) if one.key == registry else one for one in audit.keys)
    return replace(audit, keys=keys, reason=audit.reason.replace(registry, WITHHELD))
