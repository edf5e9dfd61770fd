"""Failing each write in turn. They are caught in the drivers and in `os`, so a new write needs no new test."""

import errno
import io
import os
import sqlite3
from functools import partial
from itertools import count
from pathlib import Path

import psycopg

WAYS = ("lost", "stored")
"""A failed write may have had no effect, or all of it."""

_WRITING_WORDS = (
    "INSERT",
    "UPDATE",
    "DELETE",
    "REPLACE",
    "CREATE",
    "DROP",
    "ALTER",
    "TRUNCATE",
    "PRAGMA USER_VERSION =",
)
_FILE_WRITES = ("fsync", "fdatasync", "pwrite", "rename", "replace")
_disk_error = partial(OSError, errno.EIO, "Input/output error")


class Writes:
    def __init__(self, monkeypatch):
        self.failed = []
        """What each write was that has been made to fail."""
        self._left, self._way, self._written = None, None, set()
        for name in _FILE_WRITES:
            monkeypatch.setattr(os, name, partial(self._write, name, _disk_error, getattr(os, name)))
        writes = self

        def mkdir(path, *rest, real=os.mkdir):
            return real(path, *rest) if Path(path).exists() else self._write("mkdir", _disk_error, real, path, *rest)

        class File(io.FileIO):
            def write(self, content):
                return writes._write("write", _disk_error, super().write, content)

        class Sqlite(sqlite3.Connection):
            execute = self._executing(sqlite3.Connection.execute, sqlite3.OperationalError)
            executemany = self._executing(sqlite3.Connection.executemany, sqlite3.OperationalError)
            commit = self._committing(sqlite3.Connection.commit, sqlite3.OperationalError)

        def fdopen(descriptor, mode="r", *rest, real=os.fdopen, **options):
            return (
                io.BufferedWriter(File(descriptor, mode)) if mode == "wb" else real(descriptor, mode, *rest, **options)
            )

        monkeypatch.setattr(os, "mkdir", mkdir)
        monkeypatch.setattr(os, "fdopen", fdopen)
        monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Sqlite))
        postgres = psycopg.Connection
        monkeypatch.setattr(postgres, "execute", self._executing(postgres.execute, psycopg.OperationalError))
        monkeypatch.setattr(postgres, "commit", self._committing(postgres.commit, psycopg.OperationalError))

    def each(self, way):
        """Gives `attempt` again and again: it runs some work with the next write failing, until there is none left.

        `attempt` gives the work's result or its error, and `has_fired` then says whether a write failed.
        """
        for position in count():
            yield partial(self._attempt, position, way)
            if not self.has_fired:
                assert position, "the work wrote nothing"
                return

    def _attempt(self, position, way, work, *errors):
        self._left, self._way, self.has_fired = position, way, False
        try:
            return work()
        except errors as error:
            return error
        finally:
            self._left = None

    def _write(self, what, error, real, *arguments, **options):
        if self._left is not None:
            self._left -= 1
        if self._left != -1:
            return real(*arguments, **options)
        self.has_fired = True
        self.failed.append(what)
        if self._way == "stored":
            real(*arguments, **options)
        raise error()

    def _executing(self, real, error):
        def execute(connection, query, *rest, **options):
            text = query.decode() if isinstance(query, bytes) else query
            if text.startswith("BEGIN"):
                self._written.discard(id(connection))
            if not text.lstrip().upper().startswith(_WRITING_WORDS):
                return real(connection, query, *rest, **options)
            self._written.add(id(connection))
            what = " ".join(text.replace(" OR FAIL", "").split()[:3])
            return self._write(what, partial(error, "disk I/O error"), real, connection, query, *rest, **options)

        return execute

    def _committing(self, real, error):
        def commit(connection):
            if id(connection) not in self._written:
                return real(connection)
            self._written.discard(id(connection))
            try:
                return self._write("COMMIT", partial(error, "disk I/O error"), real, connection)
            except error:
                # PostgreSQL ends a transaction whose commit fails. SQLite may leave it open.
                if isinstance(connection, psycopg.Connection):
                    connection.rollback()
                raise

        return commit
