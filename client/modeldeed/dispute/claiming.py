"""Opening a case, and withdrawing it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from modeldeed import stored
from modeldeed.checking import finding_for
from modeldeed.connection import Connection
from modeldeed.dispute.brief import keep_brief
from modeldeed.docket import LiveCase, arbiters_encryption_key, case_folder, fits_the_relay, posting_for, working_on
from modeldeed.holding import credentials_of, holder_keys, holding_of, read_stamp, require_title
from modeldeed.home import Home, checked_key
from modeldeed.identity import Letter
from modeldeed.registries import connect_served
from modeldeed.status import Status
from modeldeed.vault import StoredMark, Vault
from modeldeed_judge.consistency import logged_case
from modeldeed_judge.record import Claim
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.files import is_self_contained, manifest_of, pack
from modeldeed_protocol.cases import UNDER_WAY, Party
from modeldeed_protocol.encoding import MAX_TEXT_LENGTH, Key, digest, encode
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_protocol.steps import Open, Withdraw

CLAIM = "claim.json"


def open(
    name: str,
    suspect: stored.PathLike,
    *,
    arbiter: str,
    respondent: str | None = None,
    signed_release: stored.PathLike | None = None,
    agreement: stored.PathLike | None = None,
    home: Home | None = None,
) -> Status:
    """Claim that the ONNX file `suspect` depends on the mark `name`.

    `respondent` says whom to serve. `signed_release` is their timestamp of the suspect, which attributes it to them.
    The registry must list the arbiter, unless the respondent has signed an `agreement`.
    """
    mark, arbiter, path = Vault(home).open(name), checked_key(arbiter), Path(suspect)
    if respondent is not None and not (0 < len(respondent) <= MAX_TEXT_LENGTH and respondent.isprintable()):
        raise BadInput("the respondent's name is not usable", f"give 1 to {MAX_TEXT_LENGTH} printable characters")
    holding, manifest = holding_of(mark), manifest_of(path)
    release = read_stamp(signed_release) if signed_release else None
    if release and release.manifest != manifest:
        raise BadInput(f"{signed_release} is for other files than {path}", "give the files that it was made for")
    agreed = stored.read_given(agreement, Letter, "a file from `modeldeed dispute agree`").signed if agreement else None
    signers = [signed.signer for signed in (release.timestamp.signed if release else None, agreed) if signed]
    respondent = respondent or next(iter(signers), None)
    claim = Claim(stored.new_salt(), holding, manifest, credentials_of(mark.home), respondent, release)
    finding = finding_for(mark, FrozenSuspect(path, mark.statement.task, mark.class_names).classify)
    notes = [] if finding.reaches_threshold else [f"your own check says {finding}, so expect not to be upheld"]
    with connect_served(mark.home, "a case") as registry:
        relays = is_self_contained(path, manifest)
        return file_claim(registry, mark, claim, path, arbiter, relays, notes, agreement=agreed)


def file_claim(
    registry: Connection,
    mark: StoredMark,
    claim: Claim,
    suspect: Path,
    arbiter: Key,
    relays: bool,
    notes: list[str],
    **fields: Any,
) -> Status:
    keys, content, case = holder_keys(mark), encode(claim), stored.new_id()
    if arbiter == keys.public:
        raise Refused("you cannot arbitrate your own case", "name another arbiter")
    if arbiter not in registry.about.arbiters and not fields.get("agreement"):
        listed = ", ".join(registry.about.arbiters) or "none"
        raise Refused(f"this registry does not list the arbiter {arbiter}", f"it lists {listed}")
    # Logged here, they end the earlier keys here too. If a thief got there first, the arbiter weighs the dates.
    for handover in claim.holding.handovers:
        with suppress(Refused):
            registry.publish(handover)
    require_title(mark, registry)
    plaintexts = [content]
    if relays and fits_the_relay(len(content), sum(file.size for file in claim.suspect.files)):
        plaintexts.append(pack(suspect))
    else:
        files = ", ".join([suspect.name, *(file.name for file in claim.suspect.files[1:])])
        notes = [*notes, f"the suspect was not relayed; look over {files}, and give it to the arbiter for --suspect"]
    to = arbiters_encryption_key(registry, arbiter)
    fields |= {"registry": registry.about.key, "arbiter": arbiter, "encryption_key": keys.encryption_key}
    enclose = [(plaintext, to) for plaintext in plaintexts]
    posting = posting_for(registry, keys, Open, case, None, enclose, claim=digest(content), **fields)
    folder = case_folder(mark.home, case, posting.step.digest, Party.CLAIMANT)
    keep_brief(folder, mark, suspect, has_opponent=claim.respondent is not None)
    stored.write(folder / CLAIM, claim)
    logged = [registry.submit("/v1/steps", posting.step, posting)]
    return LiveCase(registry, keys, Party.CLAIMANT, logged, logged_case(logged, registry.key)).status(*notes)


def withdraw(case: str, *, home: Home | None = None) -> Status:
    """End a case of yours that has not been decided. There is no verdict."""
    with working_on(home, case, Party.CLAIMANT) as live:
        live.require_stage(*UNDER_WAY)
        live.take(Withdraw)
        return live.status()
