"""Opening probes: to an arbiter, or to everyone."""

from pathlib import Path

from msgspec.structs import replace

from modeldeed import stored
from modeldeed.dispute.brief import Brief, brief_of, exhibit_move, kept_suspect
from modeldeed.dispute.rehearsing import rehearse
from modeldeed.docket import LiveCase, arbiters_encryption_key, working_on
from modeldeed.exposing import USUAL_EXPOSURE
from modeldeed.grading import sighting_at
from modeldeed.holding import holding_of
from modeldeed.home import Home
from modeldeed.knowing import known_of
from modeldeed.runs import fresh_run
from modeldeed.spending import Span, cases_left
from modeldeed.status import Status
from modeldeed.vault import StoredMark, Vault
from modeldeed_judge.hearing import MAX_RUN
from modeldeed_judge.record import PublishedRun
from modeldeed_marks.files import manifest_of
from modeldeed_marks.suspects.fitting import likely_tries
from modeldeed_protocol.cases import MAX_PARTS, Party, Stage
from modeldeed_protocol.encoding import Count, Message, digest, encode
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_protocol.evidence import UNTRUSTED_THRESHOLD, fewest_probes
from modeldeed_protocol.statements import Manifest
from modeldeed_protocol.steps import Answer, Freeze, FreezeCounterClaim, Reveal
from modeldeed_protocol.wire import MAX_ENCLOSURE_BYTES

SHORT_RUN = 32
"""What is opened where the evidence cannot say how much is needed: for a losing claim, or owner-chosen labels."""
LIMIT_FACTOR = 6
"""However often the arbiter asks for more, a side rests at this many times what its rehearsal needed."""
HAND_OVER = "the arbiter cannot read the tilt without its shared material, which you hand over outside the relay"

_UNPUBLISHABLE = (
    "a run of the tilt cannot be published, since it is read through secret directions and splices of your data"
)


class ConsentNeeded(Refused):
    """Real inputs, blends of them, or a model would go to someone else."""

    def __init__(self, cause: str, hint: str = "allow it with --share, or share=True") -> None:
        super().__init__(cause, hint)


class ChosenRun(Message, frozen=True, tag="modeldeed/chosen-run/v1"):
    layer: Count
    goal: Count
    """Where the rehearsal says that the run can stop."""
    limit: Count
    cuts: tuple[Count, ...]
    """Where each part starts, and where the last one stops."""


def reveal(
    case: stored.PathLike,
    *,
    public: stored.PathLike | None = None,
    share: bool = False,
    tilt: bool = False,
    home: Home | None = None,
) -> Status:
    """Open the fewest probes that will do, to the arbiter alone. Probes made from real inputs need `share`.

    With `public`, the run is also written to that file, with which anyone can test the suspect.
    The tilt is opened where it alone gets there: in a file, or in your last check of an endpoint. `tilt` opens it
    in any event. It needs `exhibit` next, and cannot be public.
    """
    with working_on(home, case, Party.CLAIMANT, Party.RESPONDENT) as live:
        is_claimant = live.role is Party.CLAIMANT
        live.require_stage(Stage.CLAIMANT_TO_REVEAL if is_claimant else Stage.RESPONDENT_TO_REVEAL)
        (brief, mark), suspect, target = (
            brief_of(live),
            kept_suspect(live.folder),
            stored.destination(public) if public else None,
        )
        if target and not suspect:
            raise BadInput("a published run names its suspect, and you gave none", "reveal it to the arbiter alone")
        if target and is_claimant and brief.has_opponent and not live.case.first(Answer):
            raise Refused(
                "a respondent who has yet to answer could copy a published run into their training data",
                "reveal it to the arbiter alone, and use `dispute publish` afterwards",
            )
        freeze = live.case.first(Freeze) if is_claimant else live.case.first(FreezeCounterClaim)
        assert freeze
        run, start, stop = _next_part(live, mark, brief, freeze.threshold, tilt)
        if mark.statement.layers[run.layer].is_graded:
            if target:
                raise Refused(_UNPUBLISHABLE, "reveal it to the arbiter alone")
            mark.spend(Span(run.layer, start, stop, "shown"))
            _send(live, mark, run, start, stop)
            return live.status(
                f"opened {stop - start} probes of the tilt to the arbiter", HAND_OVER, move=exhibit_move(live)
            )
        audience = (
            "everyone" if target else "the arbiter and perhaps the other side" if brief.has_opponent else "the arbiter"
        )
        audience += f", and through the arbiter {brief.endpoint}," if brief.endpoint else ""
        first, is_exposed = run.cuts[0] if target else start, target or brief.has_opponent or brief.endpoint
        _spend(mark, Span(run.layer, first, stop, "exposed" if is_exposed else "shown"), audience, share)
        _send(live, mark, run, start, stop, public=bool(target))
        if target and suspect:
            _write_published(mark, manifest_of(suspect), run.layer, first, stop, target)
        left = cases_left(mark.spent(), mark.statement, freeze.threshold)
        note = f"opened {stop - start} probes to {audience.rstrip(',')}; the mark can carry about {left} more cases"
        return live.status(note, file=str(target) if target else None)


def _send(live: LiveCase, mark: StoredMark, run: ChosenRun, start: int, stop: int, *, public: bool = False) -> None:
    stored.write(live.folder / "run.json", run)
    opening = encode(mark.layer(run.layer).opening(run.layer, start, stop))
    last = stop == run.limit or len(run.cuts) > MAX_PARTS
    to = arbiters_encryption_key(live.registry, live.case.arbiter)
    live.take(Reveal, [(opening, to)], opening=digest(opening), last=last, public=public)


def publish(
    name: str, suspect: stored.PathLike, *, output: stored.PathLike, share: bool = False, home: Home | None = None
) -> int:
    """Write a run with which anyone can test `suspect`, with no case. Returns how many probes that exposes."""
    mark, path, target = Vault(home).open(name), Path(suspect), stored.destination(output, suspect)
    holding_of(mark)
    # Readers who do not trust the registry need the higher threshold.
    trial = rehearse(mark, path, UNTRUSTED_THRESHOLD, may_calibrate=False, may_grade=False).trial
    if not (mark.statement.is_drawn and trial.run.peak.reaches(mark.threshold)):
        if mark.statement.graded_layers:
            raise Refused(
                f"{_UNPUBLISHABLE}, and no other run of {name!r} reaches {mark.threshold} bits in {path}",
                "if `modeldeed check` finds the tilt, bring a case with `modeldeed dispute open`",
            )
        raise Refused(
            f"no run of {name!r} reaches {mark.threshold} bits in {path}", "publishing would only expose probes"
        )
    stop = trial.start + trial.run.peak.opened
    _spend(mark, Span(trial.layer, trial.start, stop, "exposed"), "everyone", share)
    _write_published(mark, manifest_of(path), trial.layer, trial.start, stop, target)
    return stop - trial.start


def graded_layer_to_hand_over(live: LiveCase) -> int | None:
    """The layer of this side's run, if it is graded and the arbiter has not acted on it yet."""
    last = live.case.moves[-1]
    if last.party is not live.role or not isinstance(last.step, Reveal):
        return None
    run = stored.read_if_present(live.folder / "run.json", ChosenRun)
    return run.layer if run and brief_of(live)[1].statement.layers[run.layer].is_graded else None


def _next_part(
    live: LiveCase, mark: StoredMark, brief: Brief, threshold: int, tilt: bool
) -> tuple[ChosenRun, int, int]:
    parts = len(live.case.reveals(live.role))
    run = (
        stored.read(live.folder / "run.json", ChosenRun)
        if parts
        else _choose(mark, brief, kept_suspect(live.folder), threshold, tilt)
    )
    if tilt and not mark.statement.layers[run.layer].is_graded:
        raise Refused("your run in this case began in another layer", "go on without --tilt")
    start = run.cuts[parts]
    # Base64 and the proof take less than as much again as the probe itself, plus a kilobyte or two.
    room = max(1, MAX_ENCLOSURE_BYTES // (2 * mark.layer(run.layer).probes.inputs[0].nbytes + 2048))
    # Before the answer only arithmetic can have differed. After it come new tests, and each round may take weeks.
    more = (start - run.cuts[0]) * (4 if live.case.first(Answer) else 1) // 2
    wanted = run.goal if start < run.goal else start + max(1, more)
    stop = min(wanted, start + room, run.limit)
    return replace(run, cuts=(*run.cuts[: parts + 1], stop)), start, stop


def _choose(mark: StoredMark, brief: Brief, suspect: Path | None, threshold: int, tilt: bool) -> ChosenRun:
    statement = mark.statement
    if brief.endpoint and (sighting := sighting_at(mark, brief.endpoint)):
        return _to_the_end(mark, sighting.layer, sighting.start)
    if tilt:
        if not statement.graded_layers:
            raise BadInput(f"the mark {mark.name!r} has no tilt", "reveal without --tilt")
        return _to_the_end(mark, statement.graded_layers[0], 0)
    layer, length, factor = 0, SHORT_RUN, 1
    if statement.is_drawn and not suspect:
        length = fewest_probes(statement.layers[0].outcomes, threshold, statement.size, likely_tries(known_of(mark)))
        factor = (
            max(int(statement.layers[0].size * USUAL_EXPOSURE) // length, 2) if brief.endpoint else 2 * LIMIT_FACTOR
        )
    start = fresh_run(mark, layer, length * factor).start
    if statement.is_drawn and suspect:
        trial = rehearse(mark, suspect, threshold, may_calibrate=brief.needs_calibration).trial
        if statement.layers[trial.layer].is_graded:
            return _to_the_end(mark, trial.layer, trial.start)
        if trial.run.end.reaches(threshold):
            layer, start, length, factor = trial.layer, trial.start, trial.run.end.opened, LIMIT_FACTOR
    end = min(statement.layers[layer].size, start + MAX_RUN)
    return ChosenRun(layer, min(start + length, end), min(start + length * factor, end), (start,))


def _to_the_end(mark: StoredMark, layer: int, start: int) -> ChosenRun:
    """Whoever has a graded layer's material can read the rest off the suspect, so a shorter run would save nothing."""
    end = min(mark.statement.layers[layer].size, start + MAX_RUN)
    return ChosenRun(layer, end, end, (start,))


def _spend(mark: StoredMark, span: Span, audience: str, share: bool) -> None:
    if mark.layer(span.layer).probes.reveals_data and not share:
        count = span.stop - span.start
        raise ConsentNeeded(f"this would show {audience} {count} probes, each a blend of two of your real inputs")
    mark.spend(span)


def _write_published(mark: StoredMark, suspect: Manifest, layer: int, start: int, stop: int, path: Path) -> None:
    opening = encode(mark.layer(layer).opening(layer, start, stop))
    stored.write(path, PublishedRun(holding_of(mark), suspect, opening, each_way=True))
