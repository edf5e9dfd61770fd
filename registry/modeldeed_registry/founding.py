"""Opening a log's folder and database together: starting a new log, or upgrading an old one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from modeldeed_protocol.checkpoints import EMPTY, Checkpoint, LogKey
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.errors import BadInput, Damaged, Invalid
from modeldeed_protocol.tiles import WIDTH, Edge
from modeldeed_registry import durable
from modeldeed_registry.keyfile import KEY_FILE, LogKeyFile
from modeldeed_registry.store import Store, Tables, open_store
from modeldeed_registry.store.tables import FORMAT, StoredHead

_UNUSED_KEY_FILE = ".unused-log-key.json"


def open_log(folder: Path, database: str | None, origin: str | None = None) -> tuple[LogKeyFile, Store]:
    """Starts a log if there is neither a key nor one in the database."""
    key_path, unused_path = folder / KEY_FILE, folder / _UNUSED_KEY_FILE
    with locked(folder):
        store = open_store(folder, database)
        try:
            with store.writing() as tables:
                found = tables.session.format()
                if found == 0:
                    _found(tables, folder, origin)
                elif found > FORMAT:
                    raise Damaged("the registry's database is from a newer modeldeed", "upgrade modeldeed")
                elif found == 1:
                    _upgrade_from_first_format(tables, LogKeyFile.read(key_path).key)
            # A key takes its name only once its log is durable, so a named key with no log is never a new one.
            if unused_path.exists() and not key_path.exists():
                durable.publish(unused_path, key_path)
            key_file = LogKeyFile.read(key_path)
            if origin not in (None, key_file.origin):
                raise BadInput(f"the log in {folder} is named {key_file.origin}, for good", "leave --origin out")
        except BaseException:
            store.close()
            raise
    return key_file, store


@contextmanager
def locked(folder: Path, name: str = ".lock") -> Iterator[None]:
    durable.make_private_folder(folder)
    with FileLock(folder / name, mode=0o600):
        yield


def rebuild(key: LogKey, tables: Tables, checkpoint: str, read_entries: Callable[[range], list[bytes]]) -> None:
    """Fill empty tables from a log's entries alone, so that no damage to its hashes or index is carried over."""
    from modeldeed_registry.replay import replay

    try:
        size = Checkpoint.open(checkpoint, key).size
        chunks = (read_entries(range(start, min(start + WIDTH, size))) for start in range(0, size, WIDTH))
        replay(key, tables, Edge(), chunks, checkpoint)
    except Invalid as error:
        raise Damaged(f"the log is damaged ({error.cause})", "use an undamaged copy of it") from error


def _found(tables: Tables, folder: Path, origin: str | None) -> None:
    if (folder / KEY_FILE).exists():
        # Starting afresh under the same key would sign a second history.
        raise Damaged(
            f"{folder} has a log's key, but the database holds no log",
            "name its database, or fill this one with `modeldeed registry restore` or `registry move`",
        )
    key_file = LogKeyFile.generate(origin)
    durable.write(folder / _UNUSED_KEY_FILE, encode(key_file))
    tables.create()
    tables.set_head(StoredHead(EMPTY.sign(key_file.origin, key_file.signing_key())))


def _upgrade_from_first_format(tables: Tables, key: LogKey) -> None:
    """It had a row for each subtree, and a table for each index."""
    run = tables.session.run
    ((checkpoint,),) = run("SELECT checkpoint FROM head") or [("",)]
    run("ALTER TABLE entries RENAME TO first_entries")
    for name in ("head", "subtrees", "marks", "notices"):
        run(f"DROP TABLE {name}")
    tables.create(("head", "entries", "tiles", "topics", "usage", "cosigned", "timestamped"))
    query = "SELECT entry FROM first_entries WHERE position >= ? AND position < ? ORDER BY position"
    rebuild(key, tables, checkpoint, lambda span: [entry for (entry,) in run(query, (span.start, span.stop))])
    run("DROP TABLE first_entries")
