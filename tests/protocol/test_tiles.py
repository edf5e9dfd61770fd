import pytest
from hypothesis import given
from hypothesis import strategies as st
from nacl.signing import SigningKey

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.proofs import Fork
from modeldeed_protocol.tiles import Edge, Tile, Tree, pack_bundle, unpack_bundle

LEAVES = [merkle.leaf_hash(b"%d" % number) for number in range(70_000)]
WHOLE = merkle.in_memory(LEAVES)
SEED = SigningKey(bytes(32))
KEY = LogKey("example.test/log", bytes(SEED.verify_key))


def grown(sizes, leaves=LEAVES):
    """The edge, and the tiles that were written on the way."""
    edge, tiles = Edge(), {}
    for size in sizes:
        before, edge = edge.size, edge.grown(leaves[edge.size : size])
        tiles |= {(tile.level, tile.index): hashes for tile, hashes in edge.tiles_since(before)}
    return edge, tiles


def tree_of(checkpoint, tiles):
    def read(tile):
        return tiles[tile.level, tile.index][: 32 * tile.width]

    return Tree(Edge.read(checkpoint, read), read)


def test_the_specifications_example_of_seventy_thousand():
    edge, tiles = grown([1, 255, 256, 257, 65_535, 65_536, 65_537, 70_000])
    widths = {place: len(hashes) // 32 for place, hashes in tiles.items()}
    assert widths == {**{(0, index): 256 for index in range(273)}, (0, 273): 112, (1, 0): 256, (1, 1): 17, (2, 0): 1}
    for (level, index), hashes in tiles.items():
        assert hashes == b"".join(WHOLE(8 * level, index * 256 + offset) for offset in range(len(hashes) // 32))
    tree = tree_of(edge.checkpoint, tiles)
    for index in range(0, 70_000, 997):
        assert merkle.prove_inclusion(index, 70_000, tree.subtree) == merkle.prove_inclusion(index, 70_000, WHOLE)


@given(st.lists(st.sampled_from([0, 1, 2, 3, 127, 254, 255, 256, 257, 512, 700]), max_size=8))
def test_an_edge_grown_in_any_steps_gives_the_root_and_proves_each_step(steps):
    edge, tiles = Edge(), {}
    for step in steps:
        new = range(edge.size, edge.size + step)
        edge = edge.grown(LEAVES[new.start : new.stop])
        tiles |= {(tile.level, tile.index): hashes for tile, hashes in edge.tiles_since(new.start)}
        assert edge.checkpoint == Checkpoint(new.stop, merkle.root(new.stop, WHOLE))
        assert merkle.prove_inclusions(new, new.stop, edge.subtree) == merkle.prove_inclusions(new, new.stop, WHOLE)
        if step % 2:
            edge = tree_of(edge.checkpoint, tiles).edge


def test_no_hash_of_any_tile_can_be_changed_unseen():
    edge, tiles = grown([515])
    for (level, index), hashes in tiles.items():
        for offset in range(0, len(hashes), 32 * 13 + 1):
            flipped = hashes[:offset] + bytes([hashes[offset] ^ 1]) + hashes[offset + 1 :]
            with pytest.raises(Invalid):
                tree_of(edge.checkpoint, tiles | {(level, index): flipped}).hashes(Tile.of(level, index, 515))


@pytest.mark.parametrize(
    ("address", "tile"),
    [
        ("000", Tile(0, 0)),
        ("005.p/1", Tile(0, 5, 1)),
        ("x001/000.p/255", Tile(0, 1000, 255)),
        ("x001/x234/067", Tile(0, 1234067)),
    ],
)
def test_addresses(address, tile):
    assert (Tile.parse(0, address), tile.address) == (tile, address)


@pytest.mark.parametrize(
    "address", ["5", "x000/005", "001/234", "005.p/0", "005.p/01", "005.p/256", "005.p/300", "x005"]
)
def test_a_tile_has_one_address(address):
    with pytest.raises(Invalid):
        Tile.parse(0, address)


def test_bundles():
    assert pack_bundle([b"ab", b"c" * 256]) == b"\x00\x02ab\x01\x00" + b"c" * 256
    assert unpack_bundle(b"\x00\x02ab\x00\x00", 2) == [b"ab", b""]
    for count, bundle in ((1, b"\x00\x02a"), (1, b"\x00\x02abc"), (2, b"\x00\x02ab")):
        with pytest.raises(Invalid):
            unpack_bundle(bundle, count)


@pytest.mark.parametrize("size", range(1, 10))
def test_a_fork_is_proved_wherever_it_lies_and_one_history_never_is(size):
    edge, tiles = grown([size])
    larger, tree = edge.checkpoint.sign(KEY.origin, SEED), tree_of(edge.checkpoint, tiles)
    for smaller in range(1, size + 1):
        honest = grown([smaller])[0].checkpoint.sign(KEY.origin, SEED)
        for changed in range(smaller):
            leaves = [*LEAVES[:changed], bytes(32), *LEAVES[changed + 1 : smaller]]
            other = grown([smaller], leaves)[0].checkpoint
            fork = Fork.between(KEY, other.sign(KEY.origin, SEED), larger, tree)
            assert fork.verify() == (other, edge.checkpoint)
            for prefix in (fork.prefix, other.root.hex()):
                with pytest.raises(Invalid):
                    Fork(str(KEY), honest, larger, prefix, fork.proof).verify()
        with pytest.raises(Invalid, match="one history"):
            Fork.between(KEY, honest, larger, tree)
