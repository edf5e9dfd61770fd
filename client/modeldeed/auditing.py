"""Auditing a case file. It needs no registry, no vault and no model."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from modeldeed.deed import iso_time
from modeldeed.home import Home
from modeldeed_judge.audit import replay
from modeldeed_judge.record import CaseFile
from modeldeed_protocol.cases import Decision
from modeldeed_protocol.encoding import decode
from modeldeed_protocol.errors import BadInput, Invalid

MAX_CASE_FILE_BYTES = 2**31


@dataclass(frozen=True)
class ReliedOn:
    role: str
    key: str
    trusted: bool


@dataclass(frozen=True)
class Audit:
    follows: bool
    """Whether the verdict follows from the file, at the threshold that the auditor's own trust sets."""
    reason: str
    case: str | None = None
    verdict: Decision | None = None
    threshold: int | None = None
    sealed_at: str | None = None
    keys: tuple[ReliedOn, ...] = ()
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.follows


class _Typed(msgspec.Struct):
    type: str


def audit_case(path: str | os.PathLike[str], *, home: Home | None = None) -> Audit:
    """Replay the verdict in a case file: every signature, receipt, commitment and answer, and the evidence."""
    content, trusted = _read(Path(path)), (home or Home()).trusted
    try:
        replayed = replay(decode(content, CaseFile))
    except Invalid as error:
        return Audit(False, error.cause)
    case, verdict, drew = replayed.case, replayed.decision, replayed.mark.drawn.statement.registry
    threshold = replayed.threshold_under(trusted.registry)
    follows = verdict.outcome != "upheld" or verdict.bits >= threshold
    reason = (
        "every signature, receipt and opened probe verifies, the owner signed the serial, and the evidence agrees"
        if follows
        else f"it replays, but {verdict.bits} bits do not reach the {threshold} that a draw you have not trusted needs;"
        f" if that registry is independent of the claimant, run `modeldeed trust registry {drew}`"
    )
    keys = (
        ReliedOn("registry of the draw", drew, drew in trusted.registry),
        ReliedOn("registry of the case", case.filing.registry, case.filing.registry in trusted.registry),
        ReliedOn("arbiter", case.arbiter, case.arbiter in trusted.arbiter),
    )
    notes = (*replayed.hearing.remarks, "the suspect's responses rest on the arbiter's word")
    return Audit(follows, reason, case.id, verdict, threshold, iso_time(replayed.mark.time), keys, notes)


def _read(path: Path) -> bytes:
    hint = "give the .case file that `modeldeed arbiter decide` wrote"
    if not path.is_file():
        raise BadInput(f"there is no file {path}", hint)
    if path.stat().st_size > MAX_CASE_FILE_BYTES:
        raise BadInput(f"{path} is larger than the {MAX_CASE_FILE_BYTES} bytes that a case file may be", hint)
    try:
        # An editor or a mail program may have reindented it. Every signature is over the compact form.
        content = msgspec.json.format(path.read_text("utf-8-sig").encode(), indent=-1)
        kind = msgspec.json.decode(content, type=_Typed).type
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not a case file, or is cut off", hint) from error
    if kind != CaseFile.__struct_config__.tag:
        raise BadInput(f"{path} is a {kind[:60]!r}, which this modeldeed cannot audit", f"upgrade modeldeed, or {hint}")
    return content
