"""What a replayed verdict is worth to one reader, given whom they trust."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from modeldeed_judge.audit import Replay
from modeldeed_judge.endorsement import Endorsement, endorsement_of
from modeldeed_judge.record import Credentials, Trial
from modeldeed_marks.files import manifest_of
from modeldeed_protocol.cases import Answer, Freeze, Open, Party, Step
from modeldeed_protocol.decisions import Attribution, Decision
from modeldeed_protocol.encoding import Id, Key
from modeldeed_protocol.errors import BadInput
from modeldeed_protocol.statements import ModelFile

DAY = 86_400


@dataclass(frozen=True)
class Reader:
    registries: Collection[str] = ()
    arbiters: Collection[Key] = ()
    authorities: Sequence[str] = ()


@dataclass(frozen=True)
class ReliedOn:
    role: str
    key: str
    trusted: bool


@dataclass(frozen=True)
class Named:
    role: Party
    key: Key
    claimed_name: str
    endorsement: Endorsement | None


@dataclass(frozen=True)
class Audit:
    follows: bool
    """Whether the verdict follows from the file, under the auditor's own trust."""
    reason: str
    case: Id | None = None
    verdict: Decision | None = None
    threshold: int | None = None
    suspect: tuple[ModelFile, ...] = ()
    suspect_was_rerun: bool = False
    parties: tuple[Named, ...] = ()
    keys: tuple[ReliedOn, ...] = ()
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.follows


def appraise(replayed: Replay, reader: Reader, suspect: Path | None = None) -> Audit:
    bench = replayed.bench
    case, record = bench.case, bench.record
    if suspect and manifest_of(suspect) != record.claim.suspect:
        raise BadInput(f"{suspect} is not the suspect of this case", "the verdict says nothing about it")
    reruns = replayed.rerun(suspect) if suspect else {}
    keys = _relied_on(replayed, reader)
    follows, reason = False, ""
    if lies := [(trial, rerun) for trial, rerun in reruns.items() if not rerun.agrees]:
        trial, rerun = lies[0]
        reason = f"{rerun.different} of the {rerun.responses} recorded responses are not the suspect's ({trial})"
    elif not replayed.holds_under(reader.registries):
        unshared = [key.key for key in keys if not key.trusted and key.key in record.plan.trusted]
        command = " and ".join(f"`modeldeed trust registry {key}`" for key in dict.fromkeys(unshared))
        reason = (
            f"it rests on a registry that you have not trusted; if that is independent of the parties, run {command}"
        )
    else:
        follows, reason = True, "every signature, receipt, serial and opened probe verifies, and the rules agree"
        if case.arbiter not in reader.arbiters and not suspect:
            reason += (
                "; but the responses are the word of an arbiter you have not trusted, so rerun them with --suspect"
            )
    return Audit(
        follows=follows,
        reason=reason,
        case=case.id,
        verdict=replayed.decision,
        threshold=bench.threshold(bench.mark, reader.registries),
        suspect=record.claim.suspect.files,
        suspect_was_rerun=bool(suspect),
        parties=_parties(replayed, reader),
        keys=keys,
        notes=(*bench.remarks, *_caveats(replayed, bool(suspect))),
    )


def _relied_on(replayed: Replay, reader: Reader) -> tuple[ReliedOn, ...]:
    bench, counter = replayed.bench, replayed.bench.defence.counter_claim
    registries = {
        "registry of the draw": bench.mark.statement.registry,
        "registry of the counter-claim's draw": counter.statement.registry if counter else None,
        "registry of the case": bench.case.filing.registry,
    }
    keys = [ReliedOn(role, key, key in reader.registries) for role, key in registries.items() if key]
    return (*keys, ReliedOn("arbiter", bench.case.arbiter, bench.case.arbiter in reader.arbiters))


def _parties(replayed: Replay, reader: Reader) -> tuple[Named, ...]:
    case, defence = replayed.bench.case, replayed.bench.defence

    def named(role: Party, key: Key, credentials: Credentials, step: type[Step]) -> Named:
        time = next(move.time for move in case.moves if isinstance(move.step, step))
        return Named(
            role, key, credentials.name, endorsement_of(key, credentials.certificates, reader.authorities, time)
        )

    claimant = named(Party.CLAIMANT, case.claimant, replayed.bench.record.claim.credentials, Open)
    if defence.plea is None:
        return (claimant,)
    return claimant, named(Party.RESPONDENT, defence.keys[-1], defence.plea.credentials, Answer)


def _caveats(replayed: Replay, was_rerun: bool) -> list[str]:
    bench = replayed.bench
    on_their_word = {
        "the suspect's responses": not was_rerun,
        "where the suspect was fetched from": replayed.decision.attribution is Attribution.FETCHED,
        "which probes are in the training data": Trial.CLAIM_BEYOND_DATA in bench.hearings,
        "the arrival and the responses of the sealed models": bench.record.examination is not None,
    }
    caveats = []
    if rests := [what for what, applies in on_their_word.items() if applies]:
        caveats.append(f"on the arbiter's word: {'; '.join(rests)}")
    freeze = bench.case.first(Freeze)
    if freeze and freeze.period < DAY and (bench.record.examination or any(map(bench.case.has_defaulted, Party))):
        caveats.append(f"the arbiter gave the parties only {freeze.period} seconds for each move")
    if bench.case.filing.rehears:
        caveats.append(f"this is the rehearing of case {bench.case.filing.rehears}, and replaces its verdict")
    elif bench.case.is_contestable:
        caveats.append("the respondent may ask once for a rehearing, which the log would show and this file cannot")
    return caveats
