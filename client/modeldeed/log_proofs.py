"""Checking, offline, a proof that a log holds an entry, or that it forked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from modeldeed import stored
from modeldeed.home import Home, Trust
from modeldeed_judge.wording import iso_time
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.errors import BadInput, Invalid
from modeldeed_protocol.proofs import PROOF_HEADER, EntryProof, Fork
from modeldeed_protocol.wire import Timestamped
from modeldeed_protocol.witnessing import Cosignature
from modeldeed_registry.replay import open_entry

MAX_PROOF_BYTES = 2**20


@dataclass(frozen=True)
class Attestation:
    """Someone whom you trust saw the log by this time."""

    by: str
    time: str

    def __str__(self) -> str:
        return f"{self.by} at {self.time}"


@dataclass(frozen=True)
class ProofAudit:
    holds: bool
    reason: str
    registry: str | None = None
    trusted: bool | None = None
    index: int | None = None
    time: str | None = None
    """On the registry's word."""
    entry: str | None = None
    """As JSON."""
    witnesses: tuple[Attestation, ...] = ()
    timestamp: Attestation | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ForkAudit:
    holds: bool
    reason: str
    registry: str | None = None


def audit_proof(path: stored.PathLike, *, home: Home | None = None) -> ProofAudit:
    """Verify a `.tlog-proof` file from a registry's pages, with the witnesses and timestamp authorities you trust."""
    text, trusted = _given_text(Path(path), "a .tlog-proof file"), (home or Home()).trusted
    if not text.startswith(PROOF_HEADER):
        raise BadInput(f"{path} is not a .tlog-proof file", "download one from a registry's pages")
    try:
        proof = EntryProof.parse(text.encode())
        key, note = LogKey.parse(proof.registry), proof.receipt.checkpoint
        logged, cosignatures = proof.receipt.open(key), trusted.cosignatures(note)
        open_entry(logged.entry)
    except Invalid as error:
        return ProofAudit(False, error.cause)
    timestamped = Timestamped(note, proof.timestamp) if proof.timestamp else None
    witnesses, timestamp, notes = attestations(trusted, key, cosignatures, timestamped)
    holds = len(witnesses) >= trusted.witnesses_needed
    shortfall = f"it has {len(witnesses)} of the {trusted.witnesses_needed} cosignatures that you ask for"
    is_trusted = proof.registry in trusted.registry
    return ProofAudit(
        holds=holds,
        reason="the log holds this entry" if holds else shortfall,
        registry=proof.registry,
        trusted=is_trusted,
        index=logged.index,
        time=iso_time(logged.entry.time),
        entry=bytes(proof.receipt.entry).decode(),
        witnesses=witnesses,
        timestamp=timestamp,
        notes=(*notes, *([] if is_trusted else ["you have not trusted this registry, and anyone can run one"])),
    )


def audit_fork(path: stored.PathLike) -> ForkAudit:
    """Verify a proof that a registry signed two histories."""
    try:
        fork = stored.read_given(path, Fork, "a proof of a fork")
        smaller, larger = fork.verify()
    except Invalid as error:
        return ForkAudit(False, error.cause)
    reason = f"it signed a log of {smaller.size} entries, and one of {larger.size} that does not start with them"
    return ForkAudit(True, reason, fork.registry)


def attestations(
    trusted: Trust, key: LogKey, cosignatures: Sequence[Cosignature], timestamped: Timestamped | None
) -> tuple[tuple[Attestation, ...], Attestation | None, list[str]]:
    """The witnesses, the timestamp if it verifies, and a note if it does not."""
    witnesses = tuple(Attestation(one.witness.name, iso_time(one.time)) for one in cosignatures)
    if timestamped is None:
        return witnesses, None, []
    if not trusted.tsa:
        return witnesses, None, ["there is a timestamp; to check it, run `modeldeed trust tsa ROOT.pem`"]
    from modeldeed_registry.timestamps import verify_timestamp

    try:
        time = verify_timestamp(timestamped.timestamp, timestamped.checkpoint, trusted.tsa)
    except Invalid as error:
        return witnesses, None, [error.cause]
    size = Checkpoint.open(timestamped.checkpoint, key).size
    return witnesses, Attestation(f"an authority, for the first {size} entries,", iso_time(time)), []


def given_checkpoint(path: Path) -> str:
    """From a file that holds one, alone or in a proof. Not yet verified."""
    text = _given_text(path, "a checkpoint or a .tlog-proof file")
    return EntryProof.parse(text.encode()).receipt.checkpoint if text.startswith(PROOF_HEADER) else text


def _given_text(path: Path, what: str) -> str:
    """A proof has no carriage return, byte-order mark or space at the end of a line, so an editor added any."""
    text = stored.given_bytes(path, what, MAX_PROOF_BYTES).decode("utf-8-sig", errors="replace")
    return "".join(f"{line.rstrip()}\n" for line in text.strip().splitlines())
