"""RFC 6962 Merkle trees, for the registry's log and for commitments to probes."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import TypeAlias

from modeldeed_protocol.errors import Invalid

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

Subtrees: TypeAlias = Callable[[int, int], bytes]
"""Given a level and an index, the hash of the 2^level leaves that start at index * 2^level."""


def leaf_hash(*parts: bytes) -> bytes:
    """Of the entry that the parts make, which can be large, without joining them."""
    state = sha256(b"\x00")
    for part in parts:
        state.update(part)
    return state.digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def parents(row: Sequence[bytes]) -> list[bytes]:
    """An odd last hash has none yet."""
    return [node_hash(left, right) for left, right in zip(row[::2], row[1::2], strict=False)]


def in_memory(leaves: Sequence[bytes]) -> Subtrees:
    levels = [leaves]
    while len(levels[-1]) > 1:
        levels.append(parents(levels[-1]))
    return lambda level, index: levels[level][index]


def root(size: int, subtrees: Subtrees) -> bytes:
    return _span_hash(0, size, subtrees) if size else EMPTY_ROOT


def prove_inclusion(index: int, size: int, subtrees: Subtrees) -> list[bytes]:
    return prove_inclusions(range(index, index + 1), size, subtrees)[0]


def prove_inclusions(leaves: range, size: int, subtrees: Subtrees) -> list[list[bytes]]:
    """Neighbours share most of their paths, so each is walked once."""
    proofs, pending = [], [(0, size, list[bytes]())] if leaves else []
    while pending:
        start, end, above = pending.pop()
        if end - start == 1:
            proofs.append(above)
            continue
        middle = _split(start, end)
        if leaves.stop > middle:
            pending.append((middle, end, [_span_hash(start, middle, subtrees), *above]))
        if leaves.start < middle:
            pending.append((start, middle, [_span_hash(middle, end, subtrees), *above]))
    return proofs


def prove_consistency(old_size: int, size: int, subtrees: Subtrees) -> list[bytes]:
    siblings, start = _descend(old_size, size, to_leaf=False)
    shared = [(start, old_size)] if start else []
    return [_span_hash(*span, subtrees) for span in shared + siblings]


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], expected_root: bytes) -> None:
    if 0 <= index < size and len(leaf) == HASH_BYTES:
        siblings, _ = _descend(index + 1, size, to_leaf=True)
        if _fits(proof, siblings) and _climb(leaf, index + 1, siblings, proof)[1] == expected_root:
            return
    raise Invalid(f"the proof does not show leaf {index} in a tree of {size}")


def verify_consistency(old_size: int, old_root: bytes, size: int, new_root: bytes, proof: Sequence[bytes]) -> None:
    if 0 < old_size <= size:
        siblings, start = _descend(old_size, size, to_leaf=False)
        # Where the old tree is a whole subtree of the new one, the proof leaves its hash out.
        hashes = list(proof) if start else [old_root, *proof]
        if (
            hashes
            and _fits(hashes[1:], siblings)
            and _climb(hashes[0], old_size, siblings, hashes[1:]) == (old_root, new_root)
        ):
            return
    raise Invalid(f"the proof does not show that the tree of {size} extends the tree of {old_size}")


def _split(start: int, end: int) -> int:
    return start + (1 << ((end - start - 1).bit_length() - 1))


def _span_hash(start: int, end: int, subtrees: Subtrees) -> bytes:
    width = end - start
    if width.bit_count() == 1:
        return subtrees(width.bit_length() - 1, start // width)
    middle = _split(start, end)
    return node_hash(_span_hash(start, middle, subtrees), _span_hash(middle, end, subtrees))


def _descend(edge: int, size: int, *, to_leaf: bool) -> tuple[list[tuple[int, int]], int]:
    """Go down to the largest subtree, or the leaf, that ends at `edge`.

    Returns the spans passed by, lowest first, and where that subtree starts.
    """
    start, end, siblings = 0, size, []
    while end - start > 1 if to_leaf else end != edge:
        middle = _split(start, end)
        if edge <= middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return siblings[::-1], start


def _fits(proof: Sequence[bytes], siblings: Sequence[tuple[int, int]]) -> bool:
    return len(proof) == len(siblings) and all(len(sibling) == HASH_BYTES for sibling in proof)


def _climb(node: bytes, edge: int, siblings: Sequence[tuple[int, int]], proof: Sequence[bytes]) -> tuple[bytes, bytes]:
    """The roots of the tree that ends at `edge`, and of the whole tree."""
    before_edge = whole = node
    for (start, _), sibling in zip(siblings, proof, strict=True):
        if start < edge:
            before_edge, whole = node_hash(sibling, before_edge), node_hash(sibling, whole)
        else:
            whole = node_hash(whole, sibling)
    return before_edge, whole
