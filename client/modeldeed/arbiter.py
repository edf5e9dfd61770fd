"""The arbiter's side of a case."""

import io
import os
from contextlib import suppress
from pathlib import Path

from modeldeed import stored
from modeldeed.connection import Connection
from modeldeed.deed import require_destination
from modeldeed.docket import MAX_PLAINTEXT_BYTES, SHORT_ID, LiveCase, Status, cases_on, connect_served, working_on
from modeldeed.home import Home
from modeldeed_judge import hearing
from modeldeed_judge.claims import admit
from modeldeed_judge.record import Claim, Plan, Record, Response
from modeldeed_judge.suspect import FrozenSuspect, plan_for
from modeldeed_marks.files import MAIN_FILE, copy_model, manifest_of, new_file
from modeldeed_protocol.cases import AskForMore, Freeze, Party, Reveal, Stage, Verdict
from modeldeed_protocol.encoding import Message, decode, digest, encode
from modeldeed_protocol.errors import BadInput, Invalid, Refused
from modeldeed_protocol.evidence import threshold_for
from modeldeed_protocol.registration import SealedMark
from modeldeed_protocol.signing import Identity
from modeldeed_registry import durable


class Responses(Message, frozen=True, tag="modeldeed/responses/v1"):
    """Each probe is put to the suspect once, however often the case is heard."""

    responses: tuple[Response, ...] = ()


def enrol(registry: Connection) -> bool:
    """If the registry lists this home as an arbiter, give it the encryption key that claimants will use."""
    home = registry.home
    listed = [key for key in home.public_keys() if key in registry.about.arbiters]
    for keys in map(home.keys, listed):
        registry.request("/v1/arbiters", keys.sign(Identity(home.settings.name, keys.encryption_key)))
    return bool(listed)


def cases(*, home: Home | None = None) -> list[Status]:
    """Every case that names you as its arbiter."""
    with connect_served(home) as registry:
        found = [live.status() for live in cases_on(registry, Party.ARBITER)]
        if not enrol(registry) and not found:
            raise Refused(
                "this registry does not list you as an arbiter",
                f"ask its operator to add `--arbiter {registry.home.keys().public}`",
            )
        return found


def hear(case: str, *, suspect: str | os.PathLike[str] | None = None, home: Home | None = None) -> Status:
    """Take the arbiter's next step: freeze the suspect, or test what the claimant has revealed.

    `suspect` is needed only where the file was too large to come through the registry.
    """
    with working_on(home, case, Party.ARBITER) as live:
        if live.case.stage is Stage.OPENED:
            return _freeze(live, None if suspect is None else Path(suspect))
        if live.case.stage is not Stage.REVEALED:
            return live.status()
        heard, _ = _test(live)
        tally = heard.run.end
        report = f"{tally.matched} of {tally.opened} probes match, for {heard.run.peak.whole_bits} bits"
        if heard.decision:
            return live.status(f"{report}: {heard.decision.outcome}", *heard.remarks, command="arbiter decide")
        live.take(AskForMore)
        return live.status(f"{report}; asked the claimant for more", *heard.remarks)


def decide(case: str, *, output: str | os.PathLike[str] | None = None, home: Home | None = None) -> Status:
    """Sign and log the verdict that the evidence gives, and write the case file, which holds opened probes."""
    with working_on(home, case, Party.ARBITER) as live:
        live.require_stage(Stage.REVEALED, Stage.DECIDED)
        path = require_destination(Path(output or f"{live.case.id[:SHORT_ID]}.case"))
        record_path = live.folder / "record.json"
        if live.case.stage is Stage.REVEALED:
            heard, record = _test(live)
            if heard.decision is None:
                raise Refused(
                    "the run is short of the threshold, and the claimant has more to open",
                    f"ask for it with `{live.status().next_command}`",
                )
            content = encode(record)
            durable.write(record_path, content)
            live.take(
                Verdict,
                to=live.case.filing.encryption_key,
                enclose=[content] if len(content) <= MAX_PLAINTEXT_BYTES else [],
                decision=heard.decision,
                record=digest(content),
            )
        with stored.reading(record_path):
            content = record_path.read_bytes()
        return live.status(case_file=live.write_case_file(content, path))


def _claim(live: LiveCase) -> tuple[Claim, SealedMark]:
    try:
        claim = decode(live.enclosure(live.case.filing), Claim)
        return claim, admit(claim, live.case)
    except Invalid as error:
        raise Invalid(
            f"case {live.case.id} cannot be heard: {error.cause}", "the claimant must open a new one"
        ) from error


def _freeze(live: LiveCase, given: Path | None) -> Status:
    (claim, mark), folder = _claim(live), live.folder
    statement = mark.drawn.statement
    with durable.draft_folder(folder / "suspect") as draft:
        path = _unpack(live, claim, draft) if given is None else copy_model(given, draft)
        if manifest_of(path) != claim.suspect:
            raise BadInput("this is not the suspect that the claim names", "get that file, and pass it as --suspect")
        plan = plan_for(path, statement.task, claim.names, stored.new_salt())
        if not (folder / "suspect").exists():
            durable.publish(draft, folder / "suspect")
    # A plan from an attempt whose receipt was lost may yet be the one that the registry logs.
    plan = stored.read_if_present(folder / "plan.json", Plan) or plan
    stored.write(folder / "plan.json", plan)
    is_trusted = statement.registry in live.registry.home.trusted.registry
    threshold = threshold_for(registry_is_independent=is_trusted)
    live.take(Freeze, plan=digest(encode(plan)), threshold=threshold)
    standing = "have" if is_trusted else "have not"
    return live.status(
        f"froze the suspect for a test of {mark.drawn.serial.number}",
        f"the claim needs {threshold} bits, since you {standing} declared {statement.registry} independent",
    )


def _unpack(live: LiveCase, claim: Claim, folder: Path) -> Path:
    if len(live.case.filing.enclosures) < 2:
        raise BadInput("the suspect was too large to relay", "get it from the claimant, and pass it as --suspect")
    content = io.BytesIO(live.enclosure(live.case.filing, 1))
    for file in claim.suspect.files:
        new_file(folder, file.name).write_bytes(content.read(file.size))
    return folder / MAIN_FILE


def _test(live: LiveCase) -> tuple[hearing.Hearing, Record]:
    (claim, mark), folder = _claim(live), live.folder
    plan = stored.read(folder / "plan.json", Plan)
    if not live.case.freeze or live.case.freeze.plan != digest(encode(plan)):
        raise stored.damaged(folder / "plan.json", "it is not the plan that was frozen")
    suspect = FrozenSuspect(folder / "suspect" / MAIN_FILE, mark.drawn.statement.task, claim.names, plan)
    openings = tuple(_opening(live, reveal) for reveal in live.case.reveals)
    earlier = iter((stored.read_if_present(folder / "responses.json", Responses) or Responses()).responses)
    heard = hearing.hear(
        live.case,
        mark.drawn,
        openings,
        lambda probe: suspect.respond(probe) if (known := next(earlier, None)) is None else known,
    )
    stored.write(folder / "responses.json", Responses(heard.responses))
    return heard, Record(tuple(live.logged), claim, plan, openings, heard.responses)


def _opening(live: LiveCase, reveal: Reveal) -> bytes | None:
    with suppress(Invalid):
        if digest(content := live.enclosure(reveal)) == reveal.opening:
            return content
    return None
