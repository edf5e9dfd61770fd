"""The registry's SQLite database. It stores what it is given; the rules are elsewhere."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from modeldeed_protocol.encoding import Digest, Id, Key
from modeldeed_protocol.errors import Damaged

FORMAT = 1
BUSY_SECONDS = 30

_SCHEMA = (
    "CREATE TABLE head (only INTEGER PRIMARY KEY CHECK (only = 1), checkpoint TEXT NOT NULL, time INTEGER NOT NULL)",
    "CREATE TABLE entries (position INTEGER PRIMARY KEY, entry BLOB NOT NULL)",
    "CREATE TABLE subtrees (level INTEGER, position INTEGER, hash BLOB NOT NULL, PRIMARY KEY (level, position))"
    " WITHOUT ROWID",
    "CREATE TABLE marks (mark TEXT PRIMARY KEY, draw INTEGER NOT NULL, seal INTEGER) WITHOUT ROWID",
    "CREATE TABLE notices (digest TEXT PRIMARY KEY, position INTEGER NOT NULL, history_of TEXT) WITHOUT ROWID",
    "CREATE INDEX histories ON notices (history_of, position) WHERE history_of IS NOT NULL",
    "CREATE TABLE identities (key TEXT PRIMARY KEY, signed BLOB NOT NULL) WITHOUT ROWID",
    "CREATE TABLE parties (key TEXT, opened INTEGER, case_id TEXT NOT NULL, PRIMARY KEY (key, opened)) WITHOUT ROWID",
    "CREATE TABLE steps (case_id TEXT, position INTEGER, signed BLOB NOT NULL, PRIMARY KEY (case_id, position))"
    " WITHOUT ROWID",
    "CREATE TABLE enclosures (case_id TEXT, digest TEXT, ciphertext BLOB NOT NULL, PRIMARY KEY (case_id, digest))",
    f"PRAGMA user_version = {FORMAT}",
)


class Store:
    def __init__(self, path: Path) -> None:
        # SQLite gives its journal files the mode of the database.
        path.touch(mode=0o600)
        self._lock = threading.Lock()
        try:
            self._db = Database(
                sqlite3.connect(path, timeout=BUSY_SECONDS, check_same_thread=False), execute_plugins=False
            )
            self._db.enable_wal()
            self._db.execute("PRAGMA synchronous = FULL")
            with self.transaction(write=True):
                found = self._value("PRAGMA user_version")
                for statement in _SCHEMA if found == 0 else ():
                    self._db.execute(statement)
        except sqlite3.Error as error:
            raise Damaged(
                f"the registry database {path} does not open ({error})", "restore it from a backup"
            ) from error
        if found > FORMAT:
            raise Damaged(f"the registry database {path} is from a newer modeldeed", "upgrade modeldeed")

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        """Writers take turns, across processes too. Once this exits without an error, the writes are on disk."""
        with self._lock:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self._db.commit()
            finally:
                self._db.rollback()

    def close(self) -> None:
        self._db.close()

    def copy_to(self, path: Path) -> None:
        with self._lock, closing(sqlite3.connect(path)) as copy:
            self._db.conn.backup(copy)

    def head(self) -> tuple[str, int] | None:
        """The latest signed checkpoint, and the time of the latest entry."""
        head: tuple[str, int] | None = self._db.execute("SELECT checkpoint, time FROM head").fetchone()
        return head

    def set_head(self, checkpoint: str, time: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", (checkpoint, time))

    def entry(self, position: int) -> bytes:
        return bytes(self._value("SELECT entry FROM entries WHERE position = ?", position) or b"")

    def subtree(self, level: int, position: int) -> bytes:
        return bytes(self._value("SELECT hash FROM subtrees WHERE level = ? AND position = ?", level, position) or b"")

    def add_entry(self, position: int, entry: bytes, subtrees: list[tuple[int, int, bytes]]) -> None:
        self._db.execute("INSERT INTO entries VALUES (?, ?)", (position, entry))
        self._db.conn.executemany("INSERT INTO subtrees VALUES (?, ?, ?)", subtrees)

    def mark(self, mark: Id) -> tuple[int, int | None] | None:
        """The positions of a mark's draw and of its seal."""
        row: tuple[int, int | None] | None = self._db.execute(
            "SELECT draw, seal FROM marks WHERE mark = ?", (mark,)
        ).fetchone()
        return row

    def set_mark(self, mark: Id, draw: int, seal: int | None) -> None:
        self._db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", (mark, draw, seal))

    def notice(self, digest: Digest) -> int | None:
        position: int | None = self._value("SELECT position FROM notices WHERE digest = ?", digest)
        return position

    def add_notice(self, digest: Digest, position: int, history_of: Key | None) -> None:
        self._db.execute("INSERT INTO notices VALUES (?, ?, ?)", (digest, position, history_of))

    def history(self, key: Key) -> list[int]:
        rows = self._db.execute("SELECT position FROM notices WHERE history_of = ? ORDER BY position", (key,))
        return [position for (position,) in rows]

    def identity(self, key: Key) -> bytes | None:
        signed: bytes | None = self._value("SELECT signed FROM identities WHERE key = ?", key)
        return signed

    def set_identity(self, key: Key, signed: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO identities VALUES (?, ?)", (key, signed))

    def cases_of(self, key: Key) -> list[Id]:
        rows = self._db.execute("SELECT case_id FROM parties WHERE key = ? ORDER BY opened", (key,))
        return [case for (case,) in rows]

    def add_party(self, key: Key, case: Id, opened: int) -> None:
        self._db.execute("INSERT INTO parties VALUES (?, ?, ?)", (key, opened, case))

    def steps(self, case: Id) -> list[tuple[int, bytes]]:
        """Each step's position in the log, and its signed bytes."""
        query = "SELECT position, signed FROM steps WHERE case_id = ? ORDER BY position"
        return self._db.execute(query, (case,)).fetchall()

    def add_step(self, case: Id, position: int, signed: bytes, enclosures: dict[Digest, bytes]) -> None:
        self._db.execute("INSERT INTO steps VALUES (?, ?, ?)", (case, position, signed))
        for digest, ciphertext in enclosures.items():
            self._db.execute("INSERT OR IGNORE INTO enclosures VALUES (?, ?, ?)", (case, digest, ciphertext))

    def enclosure(self, case: Id, digest: Digest) -> bytes | None:
        query = "SELECT ciphertext FROM enclosures WHERE case_id = ? AND digest = ?"
        ciphertext: bytes | None = self._value(query, case, digest)
        return ciphertext

    def _value(self, query: str, *parameters: object) -> Any:
        row = self._db.execute(query, parameters).fetchone()
        return row[0] if row else None
