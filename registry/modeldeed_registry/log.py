"""The append-only log. It signs one history, and lets no checkpoint out until that checkpoint is durable."""

import hmac
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from modeldeed_protocol.checkpoints import EMPTY, Checkpoint
from modeldeed_protocol.errors import Damaged, Invalid
from modeldeed_protocol.notes import Note
from modeldeed_protocol.tiles import Edge, Tree
from modeldeed_registry.founding import open_log
from modeldeed_registry.high_water import HighWater
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.store import Tables
from modeldeed_registry.store.tables import StoredHead
from modeldeed_registry.view import Head, View, stored_hashes


class Stale(Damaged):
    """The database lacks entries that the log has already vouched for, so any new one would fork it."""


class Log:
    _head: Head | None
    """The latest that has been checked and released."""
    _contradiction: Stale | None

    def __init__(
        self,
        folder: Path,
        origin: str | None = None,
        *,
        database: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Open the log whose key is in a folder, or start one there."""
        key_file, self.store = open_log(folder, database, origin)
        self.key, self._signing_key, self._clock = key_file.key, key_file.signing_key(), clock
        self._high_water, self._contradiction = HighWater(self.key), None
        try:
            self._check()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.store.close()
        self._high_water.close()

    def keep_high_water(self, path: Path) -> None:
        """Hold the log to the checkpoint in this file, and from now on raise it before any other leaves."""
        earlier, self._high_water = self._high_water, HighWater(self.key, path)
        earlier.close()
        self._check()

    def secret(self, purpose: str) -> bytes:
        """Known to every server of this log, and to nobody else."""
        return hmac.digest(bytes(self._signing_key), purpose.encode(), "sha256")

    @contextmanager
    def reading(self) -> Iterator[View]:
        while True:
            # Taken before the snapshot, which is then behind it only if the database has gone back.
            floor = self._high_water.known
            with self.store.reading() as tables:
                head = self._checked_head(tables, floor)
                if self._release(head, floor):
                    yield View(self.key, tables, head, self._now(head))
                    return

    def extend(self, fill: Callable[[Ledger], object]) -> Head:
        """Sign for whatever `fill` appends. If this raises, nothing that it appended may be shown to anyone."""
        with self.store.writing() as tables:
            floor = self._high_water.checkpoint()
            before = head = self._checked_head(tables, floor)
            ledger = Ledger(self.key, tables, head.edge, self._now(head))
            fill(ledger)
            if ledger.appended:
                edge = ledger.save()
                head = Head(edge.checkpoint.sign(self.key.origin, self._signing_key), edge, ledger.time)
                tables.set_head(StoredHead(head.checkpoint))
        if not self._release(head, floor, before.edge.checkpoint):
            # Another server has raised the mark meanwhile, and its database may be a copy of this one.
            self.hold_to(head.checkpoint)
        return head

    def hold_to(self, note: str) -> None:
        """Stop for good unless the log holds this checkpoint of its own, which someone else kept."""
        signed = Checkpoint.open(note, self.key)
        with self.reading() as view, stored_hashes():
            if not view.tree.extends(signed):
                self._contradiction = _stale(view.size, signed)
                self._high_water.raise_to(Note.parse(note).signed_only_by(self.key), signed, over=None)
                raise self._contradiction

    def _now(self, head: Head) -> int:
        """Times never go backwards, whatever the clock does."""
        return max(int(self._clock()), head.time)

    def _check(self) -> None:
        self._head = None
        with self.reading():
            pass

    def _checked_head(self, tables: Tables, floor: Checkpoint) -> Head:
        """The next root is built from the hashes that are checked here, so damage is caught before it is signed."""
        if self._contradiction:
            raise Stale(self._contradiction.cause, self._contradiction.hint)
        stored, head = tables.head(), self._head
        if stored.moved:
            raise Stale("this log has moved to another database", "serve it from there, with --database")
        if head is None or stored.checkpoint != head.checkpoint:
            try:
                checkpoint = Checkpoint.open(stored.checkpoint, self.key)
            except Invalid as error:
                raise Damaged(
                    "the log's checkpoint does not match its key", "check that --data and --database are of one log"
                ) from error
            with stored_hashes():
                edge = Edge.read(checkpoint, tables.tile)
            latest = View(self.key, tables, Head("", edge, 0), 0).entry(edge.size - 1).time if edge.size else 0
            head = Head(stored.checkpoint, edge, latest)
        if floor not in (EMPTY, head.edge.checkpoint):
            with stored_hashes():
                if not Tree(head.edge, tables.tile).extends(floor):
                    raise _stale(head.edge.size, floor)
        return head

    def _release(self, head: Head, floor: Checkpoint, *extended: Checkpoint) -> bool:
        """False if the mark has since become one that the head was not checked against, and may contradict."""
        if head is self._head:
            return True
        checkpoint = head.edge.checkpoint
        was_mark = checkpoint == floor != EMPTY
        if not (was_mark or self._high_water.raise_to(head.checkpoint, checkpoint, over=(floor, *extended))):
            return False
        if self._head is None or head.edge.size >= self._head.edge.size:
            self._head = head
        return True


def _stale(size: int, signed: Checkpoint) -> Stale:
    return Stale(
        f"the database holds {size} entries, and not the {signed.size} that this log has signed for",
        "it would fork the log, so bring back the latest database, or start a new log in a new folder",
    )
