"""A store in PostgreSQL, which any number of servers can share."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from modeldeed_protocol.errors import BadInput
from modeldeed_registry.errors import StorageFailed
from modeldeed_registry.store.contract import CONNECTIONS, WAIT_SECONDS, Store
from modeldeed_registry.store.tables import Session

WRITER_LOCK = int.from_bytes(b"modeldee", "big")
CONNECT_SECONDS = 5
STALLED_SECONDS = 20
"""A writer that says nothing for this long loses its turn, so that a frozen server does not stop the others."""

_SPELLINGS = {"BLOB": "BYTEA", "INTEGER": "BIGINT", " WITHOUT ROWID": ""}
_BEGIN = {
    False: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # Each statement must see what the last holder of the lock committed, so no snapshot may be taken before it.
    True: f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{WAIT_SECONDS}s';"
    f" SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s';"
    " SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
    f" SELECT pg_advisory_xact_lock({WRITER_LOCK})",
}


class _Session:
    insert = "INSERT"

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def run(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        cursor = self._connection.execute(query.replace("?", "%s").encode(), parameters, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def define(self, statement: str) -> None:
        for word, spelling in _SPELLINGS.items():
            statement = statement.replace(word, spelling)
        self.run(statement)

    def format(self) -> int:
        exists = self.run("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'log_format'")
        return int(self.run("SELECT number FROM log_format")[0][0]) if exists else 0

    def set_format(self, number: int) -> None:
        self.run("CREATE TABLE IF NOT EXISTS log_format (number INTEGER NOT NULL)")
        self.run("DELETE FROM log_format")
        self.run("INSERT INTO log_format VALUES (?)", (number,))


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        _require_usable(url)
        # Each waits here, so that neither readers nor writers can hold all the connections.
        self._turn, self._seats = threading.Lock(), threading.Semaphore(CONNECTIONS)
        self._pool: ConnectionPool[psycopg.Connection[Any]] = ConnectionPool(
            url,
            kwargs={"autocommit": True, "connect_timeout": CONNECT_SECONDS},
            min_size=1,
            max_size=CONNECTIONS + 1,
            timeout=CONNECT_SECONDS,
            # Giving up soon makes the next request try afresh, instead of waiting out a long back-off.
            reconnect_timeout=CONNECT_SECONDS,
            open=True,
        )

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Session]:
        try:
            with self._turn if write else self._seats, self._begun(_BEGIN[write]) as connection:
                yield _Session(connection)
        except psycopg.Error as error:
            # The text can name hosts and users, which are for the operator alone.
            logging.getLogger(__name__).warning("PostgreSQL: %s", error)
            self._pool.check()
            raise StorageFailed(
                f"the registry's database failed ({type(error).__name__})", "try again later"
            ) from error

    @contextmanager
    def _begun(self, begin: str) -> Iterator[psycopg.Connection[Any]]:
        """A connection that broke while it was idle, as all do in a restart, costs a second try and not the request."""
        for is_last_try in (False, True):
            with self._pool.connection() as connection:
                try:
                    connection.execute(begin.encode(), prepare=False)
                except psycopg.Error:
                    if is_last_try or not connection.broken:
                        raise
                else:
                    yield connection
                    return
            self._pool.check()


def _require_usable(url: str) -> None:
    hint = "give --database a URL like postgresql://user@host/name, of a database that exists"
    # The parser's message would quote the password, and so would a host's name that took in part of it.
    if re.match(r"[^/]*://[^@/]*[@/].*@", url.partition("?")[0]):
        raise BadInput("the database's URL has an @ or a / in its password", "write them as %40 and %2F")
    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        raise BadInput("the database's address is not a PostgreSQL URL", hint) from None
    try:
        with psycopg.connect(url, connect_timeout=CONNECT_SECONDS) as connection:
            is_durable = connection.execute("SHOW fsync").fetchone() == ("on",)
    except psycopg.Error as error:
        raise BadInput(f"cannot reach the database ({str(error).splitlines()[0]})", hint) from error
    if not is_durable:
        raise BadInput("this PostgreSQL runs with fsync off, so it could lose a logged entry", "turn fsync on")
