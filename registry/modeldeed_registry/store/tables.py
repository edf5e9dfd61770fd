"""The registry's tables, in SQL that both databases run. They store what they are given; the rules are elsewhere."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol, TypeVar

from modeldeed_protocol.encoding import Digest, Id, Key
from modeldeed_protocol.merkle import HASH_BYTES
from modeldeed_protocol.tiles import Tile
from modeldeed_registry.topics import Topic

FORMAT = 2
MAX_ROWS = 512
"""In one statement. Each statement costs a wait for the interpreter's lock or the network, so rows go together."""

SCHEMA = {
    "head": "(checkpoint TEXT NOT NULL, moved INTEGER NOT NULL)",
    "entries": "(position INTEGER PRIMARY KEY, entry BLOB NOT NULL)",
    "tiles": "(level INTEGER, position INTEGER, hashes BLOB NOT NULL, PRIMARY KEY (level, position))",
    "topics": "(topic BLOB, position INTEGER, PRIMARY KEY (topic, position)) WITHOUT ROWID",
    "usage": "(day INTEGER, spender BLOB, bytes INTEGER NOT NULL, PRIMARY KEY (day, spender)) WITHOUT ROWID",
    "cosigned": "(size INTEGER PRIMARY KEY, checkpoint TEXT NOT NULL)",
    "timestamped": "(size INTEGER PRIMARY KEY, checkpoint TEXT NOT NULL, timestamp BLOB NOT NULL)",
    "identities": "(key TEXT PRIMARY KEY, signed BLOB NOT NULL) WITHOUT ROWID",
    "parties": "(key TEXT, opened INTEGER, case_id TEXT NOT NULL, PRIMARY KEY (key, opened)) WITHOUT ROWID",
    "steps": "(case_id TEXT, position INTEGER, signed BLOB NOT NULL, PRIMARY KEY (case_id, position)) WITHOUT ROWID",
    "enclosures": "(case_id TEXT, digest TEXT, ciphertext BLOB NOT NULL, PRIMARY KEY (case_id, digest))",
}
BESIDE_THE_LOG = {
    "cosigned": ("size",),
    "timestamped": ("size",),
    "identities": ("key",),
    "parties": ("key", "opened"),
    "steps": ("case_id", "position"),
    "enclosures": ("case_id", "digest"),
}
"""What cannot be rebuilt from the entries, and the first columns of each, which are its key."""

T = TypeVar("T")


class Session(Protocol):
    """One transaction."""

    insert: str

    def run(self, query: str, parameters: Sequence[object] = ()) -> list[Any]: ...

    def define(self, statement: str) -> None:
        """Run a definition that is spelt for SQLite."""

    def format(self) -> int:
        """0 in a new database."""

    def set_format(self, number: int) -> None: ...


class StoredHead(NamedTuple):
    checkpoint: str
    moved: int = 0
    """Whether the log has gone to another database, and must never grow in this one."""


class Attested(NamedTuple):
    """A checkpoint with the cosignatures that it got, and perhaps an RFC 3161 timestamp."""

    size: int
    checkpoint: str
    timestamp: bytes | None = None


class Tables:
    def __init__(self, session: Session) -> None:
        self.session, self._run = session, session.run

    def create(self, names: Iterable[str] = SCHEMA) -> None:
        for name in names:
            self.session.define(f"CREATE TABLE {name} {SCHEMA[name]}")
        self._insert("head", [StoredHead("")])
        self.session.set_format(FORMAT)

    def head(self) -> StoredHead:
        rows = self._run("SELECT checkpoint, moved FROM head")
        return StoredHead(*rows[0]) if rows else StoredHead("")

    def set_head(self, head: StoredHead) -> None:
        self._run("UPDATE head SET checkpoint = ?, moved = ?", head)

    def entries(self, span: range) -> list[bytes]:
        query = "SELECT entry FROM entries WHERE position >= ? AND position < ? ORDER BY position"
        return self._column(query, span.start, span.stop)

    def entry(self, position: int) -> bytes:
        return b"".join(self.entries(range(position, position + 1)))

    def add_entries(self, start: int, entries: Sequence[bytes]) -> None:
        self._insert("entries", enumerate(entries, start))

    def tile(self, tile: Tile) -> bytes:
        hashes = self._column("SELECT hashes FROM tiles WHERE level = ? AND position = ?", tile.level, tile.index)
        return b"".join(hashes)[: tile.width * HASH_BYTES]

    def set_tiles(self, tiles: Iterable[tuple[Tile, bytes]]) -> None:
        rows = ((tile.level, tile.index, hashes) for tile, hashes in tiles)
        self._insert("tiles", rows, "(level, position) DO UPDATE SET hashes = excluded.hashes")

    def positions(self, topics: Collection[Topic]) -> dict[Topic, list[int]]:
        found: dict[Topic, list[int]] = {topic: [] for topic in topics}
        for topic, position in self._matching("SELECT topic, position FROM topics WHERE topic", topics):
            found[topic].append(position)
        for positions in found.values():
            positions.sort()
        return found

    def latest(self, topic: Topic, count: int, before: int) -> list[int]:
        query = "SELECT position FROM topics WHERE topic = ? AND position < ? ORDER BY position DESC LIMIT ?"
        return self._column(query, topic, before, count)

    def earliest(self, topic: Topic, count: int) -> list[int]:
        return self._column("SELECT position FROM topics WHERE topic = ? ORDER BY position LIMIT ?", topic, count)

    def first_topic(self, low: Topic, high: Topic) -> Topic | None:
        query = "SELECT topic FROM topics WHERE topic >= ? AND topic <= ? ORDER BY topic LIMIT 1"
        return next(iter(self._column(query, low, high)), None)

    def add_topics(self, filed: Iterable[tuple[Topic, int]]) -> None:
        self._insert("topics", filed)

    def usage(self, day: int, spenders: Collection[bytes]) -> dict[bytes, int]:
        return dict(self._matching("SELECT spender, bytes FROM usage WHERE day = ? AND spender", spenders, day))

    def set_usage(self, day: int, usage: dict[bytes, int]) -> None:
        rows = ((day, *row) for row in usage.items())
        self._insert("usage", rows, "(day, spender) DO UPDATE SET bytes = excluded.bytes")

    def forget_usage(self, before_day: int) -> None:
        self._run("DELETE FROM usage WHERE day < ?", (before_day,))

    def cosigned(self) -> list[Attested]:
        """The latest first."""
        return [Attested(*row) for row in self._run("SELECT size, checkpoint FROM cosigned ORDER BY size DESC")]

    def set_cosigned(self, size: int, checkpoint: str, outdated: Iterable[int] = ()) -> None:
        for earlier in outdated:
            self._run("DELETE FROM cosigned WHERE size = ?", (earlier,))
        self._insert("cosigned", [(size, checkpoint)], "(size) DO UPDATE SET checkpoint = excluded.checkpoint")

    def last_timestamped(self) -> Attested | None:
        return self._timestamped("ORDER BY size DESC")

    def first_timestamped(self, position: int) -> Attested | None:
        """Of those that hold an entry."""
        return self._timestamped("WHERE size > ? ORDER BY size", position)

    def add_timestamped(self, attested: Attested) -> None:
        self._insert("timestamped", [attested], "DO NOTHING")

    def identity(self, key: Key) -> bytes | None:
        return next(iter(self._column("SELECT signed FROM identities WHERE key = ?", key)), None)

    def set_identity(self, key: Key, signed: bytes) -> None:
        self._insert("identities", [(key, signed)], "(key) DO UPDATE SET signed = excluded.signed")

    def cases_of(self, key: Key) -> list[Id]:
        return self._column("SELECT case_id FROM parties WHERE key = ? ORDER BY opened", key)

    def add_parties(self, keys: Iterable[Key], case: Id, opened: int) -> None:
        self._insert("parties", ((key, opened, case) for key in keys))

    def steps(self, case: Id) -> list[tuple[int, bytes]]:
        """Each step's position in the log, and its signed bytes."""
        return self._run("SELECT position, signed FROM steps WHERE case_id = ? ORDER BY position", (case,))

    def first_steps(self, key: Key) -> list[bytes]:
        """The step that brought a key into each of its cases."""
        joined = "parties JOIN steps ON steps.case_id = parties.case_id AND position = opened"
        return self._column(f"SELECT signed FROM {joined} WHERE key = ?", key)

    def add_step(self, case: Id, position: int, signed: bytes, enclosures: dict[Digest, bytes]) -> None:
        self._insert("steps", [(case, position, signed)])
        self._insert("enclosures", ((case, *row) for row in enclosures.items()), "DO NOTHING")

    def enclosure(self, case: Id, digest: Digest) -> bytes | None:
        query = "SELECT ciphertext FROM enclosures WHERE case_id = ? AND digest = ?"
        return next(iter(self._column(query, case, digest)), None)

    def copy_beside_the_log(self, source: "Tables") -> None:
        for name, key in BESIDE_THE_LOG.items():
            columns, count = ", ".join(key), 1 if name == "enclosures" else MAX_ROWS
            rest = f"ORDER BY {columns} LIMIT {count}"
            rows = source._run(f"SELECT * FROM {name} {rest}")
            while rows:
                self._insert(name, rows)
                after = f"({columns}) > ({_marks(len(key))})"
                rows = source._run(f"SELECT * FROM {name} WHERE {after} {rest}", rows[-1][: len(key)])

    def _timestamped(self, clauses: str, *parameters: object) -> Attested | None:
        rows = self._run(f"SELECT size, checkpoint, timestamp FROM timestamped {clauses} LIMIT 1", parameters)
        return Attested(*rows[0]) if rows else None

    def _column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self._run(query, parameters)]

    def _matching(self, query: str, values: Iterable[object], *before: object) -> Iterator[Any]:
        for chunk in _chunks(values):
            yield from self._run(f"{query} IN ({_marks(len(chunk))})", (*before, *chunk))

    def _insert(self, table: str, rows: Iterable[Sequence[object]], on_conflict: str = "") -> None:
        for chunk in _chunks(rows):
            values = ",".join([f"({_marks(len(chunk[0]))})"] * len(chunk))
            conflict = f" ON CONFLICT {on_conflict}" if on_conflict else ""
            self._run(f"{self.session.insert} INTO {table} VALUES {values}{conflict}", list(chain.from_iterable(chunk)))


def _marks(count: int) -> str:
    return ",".join("?" * count)


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, MAX_ROWS)):
        yield chunk
