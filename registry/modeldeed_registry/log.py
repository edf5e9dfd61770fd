"""The append-only Merkle log. Every method runs inside the caller's transaction."""

import re
import secrets
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from nacl.signing import SigningKey

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import ORIGIN, Checkpoint, LogKey
from modeldeed_protocol.encoding import Hex32, Message, Text, decode, encode
from modeldeed_protocol.errors import BadInput, Damaged, Invalid, Refused
from modeldeed_protocol.receipts import MAX_ENTRY_BYTES, Entry, Receipt, decode_entry
from modeldeed_registry import durable
from modeldeed_registry.store import Store

KEY_FILE = "log-key.json"
DATABASE_FILE = "log.sqlite"

_RESTORE = "restore the registry's folder from a backup"


class LogKeyFile(Message, frozen=True, tag="modeldeed/log-key/v1"):
    origin: Text
    seed: Hex32


class Log:
    def __init__(self, folder: Path, origin: str | None = None, clock: Callable[[], float] = time.time) -> None:
        """Open the log in a folder, or start one there."""
        key_path, database_path = folder / KEY_FILE, folder / DATABASE_FILE
        if key_path.exists() and not (database_path.exists() and database_path.stat().st_size):
            # Starting afresh under the same key would sign a second history.
            raise Damaged(f"{folder} has a log key but no database", _RESTORE)
        durable.make_private_folder(folder)
        self.store, self._clock = Store(database_path), clock
        with self.store.transaction(write=True):
            is_new = self.store.head() is None
            if is_new and not key_path.exists():
                durable.write(key_path, encode(_new_key(origin)))
            stored = _read_key(key_path)
            self._signing_key = SigningKey(bytes.fromhex(stored.seed))
            self.key = LogKey(stored.origin, bytes(self._signing_key.verify_key))
            if is_new:
                self._sign(Checkpoint(0, merkle.EMPTY_ROOT), 0)
            self._checked_head()
        if origin not in (None, self.key.origin):
            raise BadInput(f"the log in {folder} is named {self.key.origin}, for good", "leave --origin out")

    def now(self) -> int:
        return int(self._clock())

    def checkpoint(self) -> str:
        return self._head()[0]

    def next_time(self) -> int:
        """The time for a new entry. It never goes backwards, whatever the clock does."""
        return max(self.now(), self._head()[1])

    def entry(self, index: int) -> Entry:
        return decode_entry(self.store.entry(index))

    def append(self, new: Entry) -> int:
        """Add an entry, and return its index."""
        size, entry = self._checked_head().size, encode(new)
        if len(entry) > MAX_ENTRY_BYTES:
            raise Refused(f"a log entry is at most {MAX_ENTRY_BYTES} bytes")
        self.store.add_entry(size, entry, merkle.completed_by(merkle.leaf_hash(entry), size, self.store.subtree))
        self._sign(Checkpoint(size + 1, merkle.root(size + 1, self.store.subtree)), new.time)
        return size

    def receipt(self, index: int) -> Receipt:
        """The proof of an entry against the latest checkpoint."""
        head, entry = self._checked_head(), self.store.entry(index)
        proof = merkle.prove_inclusion(index, head.size, self.store.subtree)
        try:
            merkle.verify_inclusion(merkle.leaf_hash(entry), index, head.size, proof, head.root)
        except Invalid as error:
            raise Damaged(f"entry {index} of the log is damaged", _RESTORE) from error
        return Receipt(msgspec.Raw(entry), index, tuple(sibling.hex() for sibling in proof), self.checkpoint())

    def prove_consistency(self, old_size: int, size: int) -> list[bytes]:
        if not 0 < old_size <= size <= self._checked_head().size:
            raise Refused(f"this log has no trees of sizes {old_size} and {size} to compare")
        return merkle.prove_consistency(old_size, size, self.store.subtree)

    def _head(self) -> tuple[str, int]:
        if head := self.store.head():
            return head
        raise Damaged("the log has lost its checkpoint", _RESTORE)

    def _checked_head(self) -> Checkpoint:
        """The next root is built from the same hashes as this one, so damage is caught before it is signed."""
        try:
            checkpoint = Checkpoint.open(self.checkpoint(), self.key)
        except Invalid as error:
            raise Damaged("the log's checkpoint does not match its key", _RESTORE) from error
        if merkle.root(checkpoint.size, self.store.subtree) != checkpoint.root:
            raise Damaged("the log's stored hashes do not match its checkpoint", _RESTORE)
        return checkpoint

    def _sign(self, checkpoint: Checkpoint, now: int) -> None:
        self.store.set_head(checkpoint.sign(self.key.origin, self._signing_key), now)


def _new_key(origin: str | None) -> LogKeyFile:
    if origin is None:
        origin = f"modeldeed/{secrets.token_hex(8)}"
    if not re.fullmatch(ORIGIN, origin):
        raise BadInput(f"{origin!r} cannot name a log", "use its URL without the scheme, such as deeds.example.org")
    return LogKeyFile(origin, secrets.token_hex(32))


def _read_key(path: Path) -> LogKeyFile:
    try:
        return decode(path.read_bytes(), LogKeyFile)
    except (FileNotFoundError, Invalid) as error:
        raise Damaged(f"the log key {path} is missing or damaged", _RESTORE) from error
