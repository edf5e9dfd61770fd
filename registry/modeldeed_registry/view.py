"""A log as it stood at one checkpoint. Whatever it hands out has first been checked against that checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.errors import Damaged, Invalid, NotFound, Refused
from modeldeed_protocol.notes import Note
from modeldeed_protocol.proofs import EntryProof
from modeldeed_protocol.receipts import Entry, Receipt, decode_entry
from modeldeed_protocol.tiles import Edge, Tile, Tree, pack_bundle
from modeldeed_registry.store import Tables
from modeldeed_registry.store.tables import Attested
from modeldeed_registry.topics import Topic

MEND = "its operator can mend it with `modeldeed registry backup` and `restore`"


@dataclass(frozen=True)
class Head:
    checkpoint: str
    edge: Edge
    time: int
    """Of the latest entry."""

    def receipt(self, entry: bytes, position: int, proof: list[bytes]) -> Receipt:
        return Receipt(msgspec.Raw(entry), position, tuple(map(bytes.hex, proof)), self.checkpoint)


class View:
    def __init__(self, key: LogKey, tables: Tables, head: Head, now: int) -> None:
        self.key, self.tables, self.head, self.now = key, tables, head, now
        self.size, self.tree = head.edge.size, Tree(head.edge, tables.tile)

    def positions(self, topic: Topic) -> list[int]:
        return self.tables.positions([topic])[topic]

    def entry(self, position: int) -> Entry:
        return decode_entry(self._entry(position))

    def receipt(self, position: int) -> Receipt:
        return self.head.receipt(self._entry(position), position, self._prove(position, self.size))

    def proof(self, position: int) -> EntryProof:
        """Against the checkpoint that says most: the best cosigned, and of those the first with a timestamp."""
        entry, tables = self._entry(position), self.tables
        attested = [self.vouched(tables.first_timestamped(position)), *self.cosigned()]
        holding = [one for one in (*attested, Attested(self.size, self.head.checkpoint)) if one and one.size > position]
        best = max(holding, key=lambda one: len(Note.parse(one.checkpoint).signatures))
        receipt = self.head.receipt(entry, position, self._prove(position, best.size))
        return EntryProof(str(self.key), msgspec.structs.replace(receipt, checkpoint=best.checkpoint), best.timestamp)

    def cosigned(self) -> list[Attested]:
        """The latest first. An earlier one is kept while it has a set of witnesses that no later one has."""
        return list(filter(self.vouched, self.tables.cosigned()))

    def vouched(self, attested: Attested | None) -> Attested | None:
        """None unless it holds this log's checkpoint of that size. Cosignatures are for their readers to check."""
        with suppress(Invalid):
            if attested and Checkpoint.open(attested.checkpoint, self.key).size == attested.size <= self.size:
                return attested
        return None

    def prove_consistency(self, old_size: int, size: int) -> list[bytes]:
        if not 0 < old_size <= size <= self.size:
            raise Refused(f"this log has no trees of sizes {old_size} and {size} to compare")
        with stored_hashes():
            return merkle.prove_consistency(old_size, size, self.tree.subtree)

    def tile(self, tile: Tile) -> bytes:
        return b"".join(self._hashes(tile))

    def bundle(self, tile: Tile) -> bytes:
        hashes, entries = self._hashes(tile), self.tables.entries(tile.span)
        if [merkle.leaf_hash(entry) for entry in entries] != hashes:
            raise _damaged_entry(f"an entry from {tile.span.start} to {tile.span.stop - 1}")
        return pack_bundle(entries)

    def _hashes(self, tile: Tile) -> list[bytes]:
        if not tile.is_within(self.size):
            raise NotFound("the log has no such tile yet")
        with stored_hashes():
            return self.tree.hashes(tile)

    def _entry(self, position: int) -> bytes:
        if position >= self.size:
            raise NotFound(f"the log has no entry {position} yet")
        return stored_entry(self.tables, self.tree, position)

    def _prove(self, position: int, size: int) -> list[bytes]:
        with stored_hashes():
            return merkle.prove_inclusion(position, size, self.tree.subtree)


def stored_entry(tables: Tables, tree: Tree, position: int) -> bytes:
    entry = tables.entry(position)
    with stored_hashes():
        if merkle.leaf_hash(entry) != tree.subtree(0, position):
            raise _damaged_entry(f"entry {position}")
    return entry


@contextmanager
def stored_hashes() -> Iterator[None]:
    """A tile that does not verify is the registry's fault, not the caller's."""
    try:
        yield
    except Invalid as error:
        raise Damaged(f"the log's stored hashes are damaged ({error.cause})", MEND) from error


def _damaged_entry(which: str) -> Damaged:
    return Damaged(f"{which} of the log is damaged", "restore the registry from a backup")
