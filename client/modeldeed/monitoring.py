"""Auditing a registry's whole log, and then only what is new."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from modeldeed import stored
from modeldeed.connection import Connection, RegistryMisbehaved, last_seen_path
from modeldeed.home import Home, checked_url
from modeldeed.log_proofs import Attestation, attestations, given_checkpoint
from modeldeed.progress import progress_bars
from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint
from modeldeed_protocol.errors import BadInput, Damaged, Invalid, NotFound
from modeldeed_protocol.tiles import Edge, Tree, tiles_between, unpack_bundle
from modeldeed_protocol.wire import Timestamped
from modeldeed_registry import durable
from modeldeed_registry.attesting import last_cosigned
from modeldeed_registry.replay import replay
from modeldeed_registry.store import open_store


@dataclass(frozen=True)
class LogAudit:
    holds: bool
    reason: str
    registry: str | None = None
    trusted: bool | None = None
    size: int | None = None
    verified: int | None = None
    """The entries that this audit read; earlier audits from this home read the others."""
    root: str | None = None
    witnesses: tuple[Attestation, ...] = ()
    timestamp: Attestation | None = None
    proof: str | None = None
    """A file that proves a fork to anyone."""
    notes: tuple[str, ...] = ()


def audit_log(
    url: str, *, against: Sequence[stored.PathLike] = (), afresh: bool = False, home: Home | None = None
) -> LogAudit:
    """Verify every entry, tile and rule of the log at `url`. The home keeps a copy, so that next time is quick.

    `against` names checkpoints that others were shown: files, or the URLs of witnesses. `afresh` reads it all again.
    """
    home = home or Home()
    try:
        with Connection(home, checked_url(url)) as registry:
            notes = [note for source in against for note in _compare(registry, source)]
            checkpoint = Checkpoint.open(registry.latest, registry.key)
            verified = _mirror(registry, registry.latest, afresh)
            cosignatures, timestamped = registry.witnessed(checkpoint.size), _timestamped(registry)
    except Invalid as error:
        proof = error.proof if isinstance(error, RegistryMisbehaved) else None
        return LogAudit(
            False, error.cause, proof=str(proof) if proof else None, notes=(error.hint,) if error.hint else ()
        )
    witnesses, timestamp, more = attestations(home.trusted, registry.key, cosignatures, timestamped)
    if not against:
        notes.append("others may be shown a longer log, or another; `--against` a witness's URL checks that")
    return LogAudit(
        holds=True,
        reason="every entry is in the signed tree, and keeps the rules",
        registry=registry.about.key,
        trusted=registry.about.key in home.trusted.registry,
        size=checkpoint.size,
        verified=verified,
        root=checkpoint.root.hex(),
        witnesses=witnesses,
        timestamp=timestamp,
        notes=(*notes, *more),
    )


def _compare(registry: Connection, source: stored.PathLike) -> list[str]:
    try:
        if str(source).lower().startswith(("http://", "https://")):
            note = last_cosigned(checked_url(str(source), "witness"), registry.key)
        else:
            note = given_checkpoint(Path(source))
        if note is None:
            return [f"the witness at {source} has cosigned nothing for this log"]
        Checkpoint.open(note, registry.key)
    except Invalid as error:
        # What a third party hands over says nothing against the log unless the log signed it.
        raise BadInput(
            f"{source} gives no checkpoint of this log ({error.cause})", "check where it came from"
        ) from error
    registry.require_one_history(note)
    return []


def _mirror(registry: Connection, note: str, afresh: bool) -> int:
    """Bring the home's copy up to a checkpoint, through the registry's own rules. Says how many entries it read."""
    home, key = registry.home, registry.key
    folder = home.writable() / "audits" / last_seen_path(home, str(key)).stem
    with home.lock(f"audit-{folder.name}"):
        if afresh:
            shutil.rmtree(folder, ignore_errors=True)
        durable.make_private_folder(folder)
        with closing(open_store(folder)) as store, store.writing() as tables:
            edge = Edge()
            if tables.session.format():
                try:
                    edge = Edge.read(Checkpoint.open(audited := tables.head().checkpoint, key), tables.tile)
                except Invalid as error:
                    raise Damaged(f"the copy of this log in {folder} is damaged", "audit it with --afresh") from error
                registry.require_one_history(audited)
            else:
                tables.create()
            checkpoint = Checkpoint.open(note, key)
            if checkpoint.size < edge.size:
                return 0
            replay(key, tables, edge, _entries(registry, registry.tree(checkpoint), edge.size), note)
    return checkpoint.size - edge.size


def _entries(registry: Connection, tree: Tree, start: int) -> Iterator[list[bytes]]:
    size = tree.edge.size
    with progress_bars() as progress:
        for tile in tiles_between(0, start, size):
            entries = unpack_bundle(registry.request(f"/tile/entries/{tile.address}"), tile.width)
            if [merkle.leaf_hash(entry) for entry in entries] != tree.hashes(tile):
                raise Invalid(f"the bundle {tile.address} is not the one that the log's checkpoint covers")
            yield entries[max(start - tile.span.start, 0) :]
            progress("auditing", tile.span.stop - start, size - start)


def _timestamped(registry: Connection) -> Timestamped | None:
    try:
        timestamped = registry.ask("/v1/timestamp", Timestamped)
    except NotFound:
        return None
    registry.require_one_history(timestamped.checkpoint)
    return timestamped
