"""A Merkle tree as C2SP tiles: their addresses, growing the tree's right edge, and reading the rest by proof."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint
from modeldeed_protocol.errors import Invalid

HEIGHT = 8
WIDTH = 1 << HEIGHT

_ADDRESS = re.compile(r"((?:x[0-9]{3}/){0,6}[0-9]{3})(?:\.p/([1-9][0-9]{0,2}))?")


@dataclass(frozen=True)
class Tile:
    """The first `width` hashes of a tile. At level 0 it also names the bundle of the same entries."""

    level: int
    index: int
    width: int = WIDTH

    @classmethod
    def parse(cls, level: int, address: str) -> "Tile":
        if match := _ADDRESS.fullmatch(address):
            tile = cls(level, int(re.sub("[x/]", "", match[1])), int(match[2] or WIDTH))
            if tile.address == address and 0 <= level < 64:
                return tile
        raise Invalid("that is not the address of a tile")

    @classmethod
    def of(cls, level: int, index: int, size: int) -> "Tile":
        """As wide as it is in a tree of that size."""
        return cls(level, index, min(WIDTH, (size >> HEIGHT * level) - index * WIDTH))

    @property
    def address(self) -> str:
        *high, low = f"{self.index:,}".split(",")
        return "".join(f"x{part:0>3}/" for part in high) + f"{low:0>3}" + (f".p/{self.width}" * (self.width < WIDTH))

    @property
    def span(self) -> range:
        """The indexes of its hashes, within its level."""
        return range(self.index * WIDTH, self.index * WIDTH + self.width)

    def is_within(self, size: int) -> bool:
        return self.span.stop <= size >> HEIGHT * self.level


ReadTile: TypeAlias = Callable[[Tile], bytes]


def tiles_between(level: int, old_size: int, size: int) -> Iterator[Tile]:
    """The tiles of a level that gain hashes as a tree grows."""
    old_count, count = old_size >> HEIGHT * level, size >> HEIGHT * level
    for index in range(old_count // WIDTH, -(-count // WIDTH)) if count > old_count else ():
        yield Tile.of(level, index, size)


def pack_bundle(entries: Iterable[bytes]) -> bytes:
    return b"".join([part for entry in entries for part in (len(entry).to_bytes(2, "big"), entry)])


def unpack_bundle(bundle: bytes, count: int) -> list[bytes]:
    entries, end = [], 0
    for _ in range(count):
        start = end + 2
        end = start + int.from_bytes(bundle[end:start], "big")
        entries.append(bundle[start:end])
    if end != len(bundle):
        raise Invalid(f"the bundle does not hold {count} entries")
    return entries


@dataclass(frozen=True)
class Edge:
    """The right edge of a tree: enough to give its root, to append to it, and to prove what was last appended."""

    size: int = 0
    rows: Sequence[Sequence[bytes]] = ()
    """For each height, the last hashes of that height, back to the start of a tile."""

    @classmethod
    def read(cls, checkpoint: Checkpoint, read_tile: ReadTile) -> "Edge":
        """The partial tiles make the root between them, so that one comparison vouches for them all."""
        size, rows = checkpoint.size, list[Sequence[bytes]]()
        for level in range(_levels(size)):
            tile = Tile.of(level, size >> HEIGHT * (level + 1), size)
            rows += _rows(_checked_width(read_tile(tile), tile) if tile.width else b"")[:HEIGHT]
        edge = cls(size, rows)
        if edge.checkpoint != checkpoint:
            raise Invalid("the log's last tiles do not match its checkpoint")
        return edge

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.size, merkle.root(self.size, self.subtree))

    def holds(self, height: int, index: int) -> bool:
        return index >= (self.size >> height) - len(self.rows[height])

    def subtree(self, height: int, index: int) -> bytes:
        return self.rows[height][index - (self.size >> height)]

    def grown(self, leaves: Sequence[bytes]) -> "Edge":
        size, rows, new = self.size + len(leaves), [], leaves
        for height in range(HEIGHT * _levels(size)):
            in_last_tile = (self.size >> height) % (WIDTH >> height % HEIGHT)
            rows.append(row := [*(self.rows[height][-in_last_tile:] if in_last_tile else ()), *new])
            new = merkle.parents(row[in_last_tile & ~1 :]) if new else ()
        return Edge(size, rows)

    def tiles_since(self, old_size: int) -> Iterator[tuple[Tile, bytes]]:
        """The tiles that changed when this edge was grown from that size."""
        for level in range(_levels(self.size)):
            row = self.rows[HEIGHT * level]
            first = (self.size >> HEIGHT * level) - len(row)
            for tile in tiles_between(level, old_size, self.size):
                yield tile, b"".join(row[tile.span.start - first : tile.span.stop - first])


class Tree:
    """A whole tree. A full tile is believed only if it hashes to its place in the tile above, and so to the root."""

    def __init__(self, edge: Edge, read_tile: ReadTile) -> None:
        self.edge, self._read_tile = edge, read_tile
        self._last_read: dict[int, tuple[int, Sequence[Sequence[bytes]]]] = {}

    def subtree(self, height: int, index: int) -> bytes:
        if self.edge.holds(height, index):
            return self.edge.subtree(height, index)
        level, within = divmod(height, HEIGHT)
        tile, offset = divmod(index, WIDTH >> within)
        return self._full_tile(level, tile)[within][offset]

    def hashes(self, tile: Tile) -> list[bytes]:
        height = HEIGHT * tile.level
        if self.edge.holds(height, tile.span.start):
            return [self.edge.subtree(height, index) for index in tile.span]
        return list(self._full_tile(tile.level, tile.index)[0][: tile.width])

    def extends(self, old: Checkpoint) -> bool:
        return old.size <= self.edge.size and merkle.root(old.size, self.subtree) == old.root

    def prove_extends(self, old_size: int) -> list[bytes]:
        return merkle.prove_consistency(old_size, self.edge.size, self.subtree) if old_size else []

    def _full_tile(self, level: int, index: int) -> Sequence[Sequence[bytes]]:
        known, rows = self._last_read.get(level, (None, ()))
        if known != index:
            tile = Tile(level, index)
            rows = (_upper_rows if level else _rows)(_checked_width(self._read_tile(tile), tile))
            if rows[HEIGHT][0] != self.subtree(HEIGHT * (level + 1), index):
                raise Invalid(f"tile {level}/{tile.address} does not match the log's checkpoint")
            self._last_read[level] = index, rows
        return rows


def _levels(size: int) -> int:
    return -(-size.bit_length() // HEIGHT)


def _checked_width(content: bytes, tile: Tile) -> bytes:
    if len(content) != tile.width * merkle.HASH_BYTES:
        raise Invalid(f"tile {tile.level}/{tile.address} has the wrong length")
    return content


def _rows(content: bytes) -> list[Sequence[bytes]]:
    """A tile's hashes, and those of each height above them."""
    rows: list[Sequence[bytes]] = [
        [content[start : start + merkle.HASH_BYTES] for start in range(0, len(content), merkle.HASH_BYTES)]
    ]
    for _ in range(HEIGHT):
        rows.append(merkle.parents(rows[-1]))
    return rows


# Every proof passes through the few upper tiles. Keyed by content, so the cache cannot vouch for anything.
_upper_rows = lru_cache(maxsize=WIDTH)(_rows)
