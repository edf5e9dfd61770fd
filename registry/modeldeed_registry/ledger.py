"""A log while it is being added to: what is stored, and what this transaction has appended."""

from collections.abc import Iterable

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.receipts import Entry, decode_entry
from modeldeed_protocol.tiles import Edge, Tree
from modeldeed_registry.store import Tables
from modeldeed_registry.topics import Topic
from modeldeed_registry.view import stored_entry


class Ledger:
    def __init__(self, key: LogKey, tables: Tables, edge: Edge, time: int) -> None:
        self.registry, self.tables, self.time = str(key), tables, time
        self.start, self.appended, self._edge = edge.size, list[bytes](), edge
        self._tree = Tree(edge, tables.tile)
        self._positions: dict[Topic, list[int]] = {}
        self._filed: dict[Topic, list[int]] = {}

    def look_up(self, topics: Iterable[Topic]) -> None:
        """Fetch together what `positions` will be asked for."""
        self._positions |= self.tables.positions(set(topics) - self._positions.keys())

    def positions(self, topic: Topic) -> list[int]:
        if topic not in self._positions:
            self.look_up([topic])
        filed = self._filed.get(topic)
        return self._positions[topic] + filed if filed else self._positions[topic]

    def last(self, topic: Topic) -> Entry | None:
        positions = self._filed.get(topic) or self.tables.latest(topic, 1, self.start)
        return self.entry(positions[-1]) if positions else None

    def entry(self, position: int) -> Entry:
        if position >= self.start:
            return decode_entry(self.appended[position - self.start])
        # A rule that believed a damaged entry could admit what no audit would ever pass.
        return decode_entry(stored_entry(self.tables, self._tree, position))

    def append(self, entry: bytes, topics: Iterable[Topic]) -> int:
        position = self.start + len(self.appended)
        self.appended.append(entry)
        for topic in set(topics):
            self._filed.setdefault(topic, []).append(position)
        return position

    def save(self) -> Edge:
        """Write what was appended, which ends this ledger."""
        if not self.appended:
            return self._edge
        edge = self._edge.grown([merkle.leaf_hash(entry) for entry in self.appended])
        self.tables.add_entries(self.start, self.appended)
        self.tables.set_tiles(edge.tiles_since(self.start))
        self.tables.add_topics((topic, position) for topic, filed in self._filed.items() for position in filed)
        return edge
