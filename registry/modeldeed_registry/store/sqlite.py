"""A store in one SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from modeldeed_protocol.errors import Damaged
from modeldeed_registry.errors import StorageFailed
from modeldeed_registry.store.contract import CONNECTIONS, WAIT_SECONDS, Store
from modeldeed_registry.store.tables import Session

WRITER_CACHE_KIB = 32 * 1024
CHECKPOINT_PAGES = 4000
"""A busy log passes SQLite's default of 1,000 every few groups, and each checkpoint costs two more syncs."""


class _Session:
    # Any error rolls the whole transaction back, so SQLite need not copy pages to undo one statement.
    insert = "INSERT OR FAIL"

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect(path, WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA fullfsync = ON")

    def run(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self.connection.execute(query, parameters).fetchall()

    def define(self, statement: str) -> None:
        self.run(statement)

    def format(self) -> int:
        return int(self.run("PRAGMA user_version")[0][0])

    def set_format(self, number: int) -> None:
        self.run(f"PRAGMA user_version = {number}")


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        # SQLite gives its journal files the mode of the database.
        path.touch(mode=0o600)
        self._path, self._file, self._idle_readers = path, path.stat(), list[_Session]()
        self._turn, self._seats = threading.Lock(), threading.Semaphore(CONNECTIONS)
        try:
            self._writer = _Session(path)
            if self._writer.run("PRAGMA journal_mode") != [("wal",)]:
                # Only a new file needs it, and it imports pandas, which would slow every start by half a second.
                from sqlite_utils import Database

                Database(self._writer.connection, execute_plugins=False).enable_wal()
            self._writer.run(f"PRAGMA cache_size = -{WRITER_CACHE_KIB}")
            self._writer.run(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
            # A writer that was killed before its fsync leaves a commit that can be read, but is not yet on disk.
            self._writer.run("PRAGMA wal_checkpoint(PASSIVE)")
        except sqlite3.OperationalError as error:
            raise _failed(error) from error
        except sqlite3.Error as error:
            raise Damaged(
                f"the registry database {path} does not open ({error})", "restore it from a backup"
            ) from error

    def close(self) -> None:
        for session in (*self._idle_readers, self._writer):
            session.connection.close()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Session]:
        try:
            with self._turn if write else self._seats:
                session = self._writer if write else self._reader()
                try:
                    session.run("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield session
                    if write:
                        self._require_same_file()
                        session.connection.commit()
                        self._require_same_file()
                finally:
                    session.connection.rollback()
                    if not write:
                        self._idle_readers.append(session)
        except sqlite3.Error as error:
            raise _failed(error) from error

    def _reader(self) -> _Session:
        try:
            return self._idle_readers.pop()
        except IndexError:
            self._require_same_file()
            return _Session(self._path)

    def _require_same_file(self) -> None:
        """SQLite would go on writing to a file that no longer has a name."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self._path.stat(), self._file):
                return
        raise Damaged("the registry's database was deleted or replaced while it ran", "restart the registry")


def _failed(error: sqlite3.Error) -> StorageFailed | Damaged:
    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT:
        return Damaged(f"the registry's database is damaged ({error})", "restore it from a backup")
    return StorageFailed(f"the registry's storage failed ({error})", "try again later")
