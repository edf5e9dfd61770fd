"""Backing a log up, restoring it, and moving it to another database. Each copy is replayed, and so verified."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_registry import durable
from modeldeed_registry.founding import locked, open_log, rebuild
from modeldeed_registry.keyfile import KEY_FILE, LogKeyFile
from modeldeed_registry.store import Store, Tables, open_store


def back_up(folder: Path, database: str | None, target: Path) -> tuple[LogKey, int]:
    """Write a new folder with the log's key and an SQLite copy of the log. Servers may keep running."""
    if target.exists():
        raise BadInput(f"{target} exists", "name a new folder for each backup")
    with (
        _source(folder, database) as (key_file, source),
        # Not the folder's own lock, which a server needs to start.
        locked(folder, ".backup-lock"),
        durable.draft_folder(target) as draft,
    ):
        durable.write(draft / KEY_FILE, encode(key_file))
        with closing(open_store(draft)) as store, store.writing() as copy, source.reading() as original:
            size = _copy(key_file.key, _unless_moved(original), copy)
        durable.publish(draft, target)
    return key_file.key, size


def restore(backup: Path, folder: Path, database: str | None) -> tuple[LogKey, int]:
    """Fill an empty database from a backup, and put the key in the folder."""
    if folder.resolve() == backup.resolve():
        raise BadInput("a backup cannot be restored onto itself", "give --data another folder")
    with _source(backup, None) as (key_file, source), locked(folder):
        if (folder / KEY_FILE).exists() and LogKeyFile.read(folder / KEY_FILE) != key_file:
            raise Refused(f"{folder} has the key of another log", "give --data a new folder")
        with closing(open_store(folder, database)) as store, store.writing() as copy, source.reading() as original:
            size = _copy(key_file.key, _unless_moved(original), copy)
            durable.write(folder / KEY_FILE, encode(key_file))
    return key_file.key, size


def move(folder: Path, database: str) -> tuple[LogKey, int]:
    """Copy a folder's SQLite log to PostgreSQL. The old database never signs again, even in a running server."""
    # The old one is retired before the new one commits, so no crash leaves two that can grow. This can be run again.
    with (
        _source(folder, None) as (key_file, source),
        closing(open_store(folder, database)) as store,
        store.writing() as copy,
        source.writing() as original,
    ):
        size = _copy(key_file.key, original, copy)
        original.set_head(original.head()._replace(moved=1))
    return key_file.key, size


@contextmanager
def _source(folder: Path, database: str | None) -> Iterator[tuple[LogKeyFile, Store]]:
    if not (folder / KEY_FILE).exists():
        raise BadInput(f"{folder} holds no registry", f"name the folder that has its {KEY_FILE}")
    key_file, store = open_log(folder, database)
    with closing(store):
        yield key_file, store


def _unless_moved(original: Tables) -> Tables:
    """A copy of what a move left behind would be stale, and free to sign."""
    if original.head().moved:
        raise Refused("this log has moved to another database", "back it up from there, with --database")
    return original


def _copy(key: LogKey, original: Tables, copy: Tables) -> int:
    if copy.session.format():
        raise Refused("that database already holds a log", "give a new folder, or an empty PostgreSQL database")
    checkpoint = original.head().checkpoint
    copy.create()
    rebuild(key, copy, checkpoint, original.entries)
    copy.copy_beside_the_log(original)
    return Checkpoint.open(checkpoint, key).size
