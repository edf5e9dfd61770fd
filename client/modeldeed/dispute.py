"""The claimant's side of a case."""

import os
from pathlib import Path

from msgspec.structs import replace

from modeldeed import stored
from modeldeed.checking import examine
from modeldeed.deed import require_destination
from modeldeed.docket import (
    MAX_PLAINTEXT_BYTES,
    LiveCase,
    Status,
    case_folder,
    cases_on,
    connect_served,
    post,
    working_on,
)
from modeldeed.home import Home, checked_key
from modeldeed.runs import best_run
from modeldeed.vault import StoredMark, Vault
from modeldeed.spending import Span
from modeldeed_judge.claims import require_hearable
from modeldeed_judge.record import Claim
from modeldeed_judge.suspect import FrozenSuspect, plan_for
from modeldeed_marks.files import MAIN_FILE, copy_model, manifest_of
from modeldeed_marks.probes import Array
from modeldeed_protocol.cases import MAX_PARTS, Case, Open, Party, Reveal, Stage
from modeldeed_protocol.encoding import Count, Id, Key, Message, digest, encode
from modeldeed_protocol.errors import BadInput, NotFound, Refused
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_registry import durable

MAX_CLAIM_BYTES = 2**20
MAX_RESPONDENT_LENGTH = 256
EXTRA_PROBES = 16
"""How many more to open when the arbiter's machine reads a few probes otherwise than the claimant's did."""


class ConsentNeeded(Refused):
    """The next probes are made from the owner's real inputs."""


class Dispute(Message, frozen=True, tag="modeldeed/dispute/v1"):
    mark: Id
    name: str
    arbiter_encryption_key: Key


class ChosenRun(Message, frozen=True, tag="modeldeed/chosen-run/v1"):
    layer: Count
    goal: Count
    """Where the rehearsal says that the run should stop."""
    limit: Count
    """Where the claimant rests, however often the arbiter asks for more."""
    cuts: tuple[Count, ...]
    """Where each part starts, and where the last one stops."""


def open(
    name: str,
    suspect: str | os.PathLike[str],
    *,
    arbiter: str,
    respondent: str | None = None,
    home: Home | None = None,
) -> Status:
    """Claim that the ONNX file `suspect` depends on the mark `name`. The registry must list the arbiter."""
    mark, arbiter, path = Vault(home).open(name), checked_key(arbiter), Path(suspect)
    require_hearable(mark.statement)
    if respondent is not None and not (len(respondent) <= MAX_RESPONDENT_LENGTH and respondent.isprintable()):
        raise BadInput(
            "the respondent's name is not usable", f"give up to {MAX_RESPONDENT_LENGTH} printable characters"
        )
    manifest, keys = manifest_of(path), mark.home.keys(mark.statement.owner)
    claim = Claim(
        stored.new_salt(), mark.logged_statement, mark.logged_seal, manifest, mark.record.class_names, respondent
    )
    finding = examine(mark, path)
    notes = [] if finding.reaches_threshold else [f"your own check says {finding}, so expect to lose"]
    with connect_served(mark.home) as registry, mark.home.lock(f"cases-{Party.CLAIMANT}"):
        if arbiter == keys.public:
            raise Refused("you cannot arbitrate your own case", "name another arbiter")
        identity = registry.ask(f"/v1/arbiters/{arbiter}", Signed).open(Identity, arbiter)
        case, enclose = stored.new_id(), [encode(claim)]
        folder = case_folder(mark.home, case, keys.public, registry.about.key)
        with durable.draft_folder(folder) as draft:
            copy_model(path, draft / "suspect")
            stored.write(draft / "dispute.json", Dispute(mark.statement.mark, name, identity.encryption_key))
            durable.publish(draft, folder)
        if len(enclose[0]) <= MAX_CLAIM_BYTES and sum(file.size for file in manifest.files) <= MAX_PLAINTEXT_BYTES:
            enclose.append(b"".join((folder / "suspect" / file.name).read_bytes() for file in manifest.files))
        else:
            notes.append(f"{path} is too large to relay; give it to the arbiter, who passes it as --suspect")
        logged = post(
            registry,
            keys,
            Open,
            case,
            None,
            identity.encryption_key,
            enclose,
            registry=registry.about.key,
            arbiter=arbiter,
            encryption_key=keys.encryption_key,
            claim=digest(enclose[0]),
        )
        return LiveCase(registry, keys, [logged], Case.begin(logged.signed)).status(*notes)


def reveal(case: str, *, share: bool = False, home: Home | None = None) -> Status:
    """Open the fewest probes that will do, to the arbiter alone. Probes made from real inputs need `share`."""
    with working_on(home, case, Party.CLAIMANT) as live:
        live.require_stage(Stage.FROZEN)
        dispute = stored.read_if_present(live.folder / "dispute.json", Dispute)
        if dispute is None:
            raise NotFound(f"case {live.case.id} was opened from another home", "reveal from the home that opened it")
        mark, parts = _mark_in(dispute, live.registry.home), len(live.case.reveals)
        run = stored.read(live.folder / "run.json", ChosenRun) if parts else _rehearse(mark, live)
        layer, start = mark.layer(run.layer), run.cuts[parts]
        # Base64 and the proof take less than as much again as the probe itself, plus a kilobyte or two.
        room = max(1, MAX_PLAINTEXT_BYTES // (2 * layer.probes.inputs[0].nbytes + 2048))
        stop = min(run.goal if start < run.goal else start + EXTRA_PROBES, start + room, run.limit)
        if layer.probes.reveals_data and not share:
            raise ConsentNeeded(
                f"this would show the arbiter {stop - start} probes, each a blend of two of your real inputs",
                "allow it with --share, or share=True",
            )
        stored.write(live.folder / "run.json", replace(run, cuts=(*run.cuts[: parts + 1], stop)))
        mark.spend(Span(run.layer, start, stop, "shown"))
        opening = encode(layer.opening(run.layer, start, stop))
        last = stop == run.limit or parts + 1 == MAX_PARTS
        live.take(Reveal, to=dispute.arbiter_encryption_key, enclose=[opening], opening=digest(opening), last=last)
        return live.status(f"showed the arbiter {stop - start} of the mark's {mark.statement.size} probes")


def status(case: str, *, output: str | os.PathLike[str] | None = None, home: Home | None = None) -> Status:
    """Where a case stands. Once it is decided, `output` gets its case file, which holds opened probes."""
    with working_on(home, case, Party.CLAIMANT) as live:
        if output is None:
            return live.status()
        live.require_stage(Stage.DECIDED)
        if not live.case.steps[-1].enclosures:
            raise NotFound("the case file was too large to relay", "ask the arbiter for it")
        record = live.enclosure(live.case.steps[-1])
        return live.status(case_file=live.write_case_file(record, require_destination(Path(output))))


def cases(*, home: Home | None = None) -> list[Status]:
    """Every case that you have opened on the registry."""
    with connect_served(home) as registry:
        return [live.status() for live in cases_on(registry, Party.CLAIMANT)]


def _mark_in(dispute: Dispute, home: Home) -> StoredMark:
    mark = Vault(home).open(dispute.name)
    if mark.statement.mark != dispute.mark:
        raise NotFound(f"{dispute.name!r} is no longer the mark of this case", "put that mark back under its name")
    return mark


def _rehearse(mark: StoredMark, live: LiveCase) -> ChosenRun:
    """Run the suspect as the arbiter will, to learn which run gets there and how short it can be."""
    assert live.case.freeze
    path, task, threshold = live.folder / "suspect" / MAIN_FILE, mark.statement.task, live.case.freeze.threshold
    suspect = FrozenSuspect(path, task, mark.class_names, plan_for(path, task, mark.class_names, stored.new_salt()))

    def classify(inputs: Array) -> list[int | None]:
        return [response if isinstance(response, int) else None for response in map(suspect.respond, inputs)]

    trial = best_run(mark, classify, threshold)
    wins = trial.run.end.reaches(threshold)
    if not wins:
        # A run that is going to lose is not worth any real input.
        trial = best_run(mark, classify, threshold, share=False)
    length, size = max(trial.run.peak.opened, 0 if wins else 2 * EXTRA_PROBES), mark.statement.layers[trial.layer].size
    goal, limit = (min(trial.start + length * times, size) for times in (1, 2 if wins else 1))
    return ChosenRun(trial.layer, goal, limit, (trial.start,))
