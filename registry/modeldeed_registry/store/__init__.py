"""Where a log is kept: one set of tables, in SQLite or PostgreSQL."""

from pathlib import Path

from modeldeed_registry.store.contract import Store
from modeldeed_registry.store.tables import Tables

__all__ = ["DATABASE_FILE", "Store", "Tables", "open_store"]

DATABASE_FILE = "log.sqlite"


def open_store(folder: Path, database: str | None = None) -> Store:
    """The PostgreSQL database at a URL, or else the SQLite one in a folder."""
    if database:
        from modeldeed_registry.store.postgres import PostgresStore

        return PostgresStore(database)
    from modeldeed_registry.store.sqlite import SqliteStore

    return SqliteStore(folder / DATABASE_FILE)
