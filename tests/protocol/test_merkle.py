import json
from contextlib import nullcontext
from itertools import combinations_with_replacement
from pathlib import Path

import pytest

from modeldeed_protocol import merkle
from modeldeed_protocol.errors import Invalid
from vectors.generate import root_and_path

ENTRIES = [b"entry %d" % number for number in range(40)]
LEAVES = [merkle.leaf_hash(entry) for entry in ENTRIES]
TREE = merkle.in_memory(LEAVES)
PUBLISHED = Path(__file__).parents[3] / "shared" / "rfc6962-vectors.json"


def corruptions(proof):
    yield [*proof, bytes(32)]
    for place in range(len(proof)):
        yield [*proof[:place], *proof[place + 1 :]]
        yield [*proof[:place], bytes(32), *proof[place + 1 :]]


@pytest.mark.parametrize("size", range(1, len(LEAVES) + 1))
def test_every_leaf_and_every_prefix_is_proved_and_no_corrupt_proof_is(size):
    root = merkle.root(size, TREE)
    for index in range(size):
        proof = merkle.prove_inclusion(index, size, TREE)
        assert (root, [node.hex() for node in proof]) == root_and_path(ENTRIES[:size], index)
        merkle.verify_inclusion(LEAVES[index], index, size, proof, root)
        for corrupt in corruptions(proof):
            with pytest.raises(Invalid):
                merkle.verify_inclusion(LEAVES[index], index, size, corrupt, root)
        old_root, proof = merkle.root(index + 1, TREE), merkle.prove_consistency(index + 1, size, TREE)
        merkle.verify_consistency(index + 1, old_root, size, root, proof)
        for old, corrupt in [(bytes(32), proof), *((old_root, corrupt) for corrupt in corruptions(proof))]:
            with pytest.raises(Invalid):
                merkle.verify_consistency(index + 1, old, size, root, corrupt)


def test_a_stretch_of_leaves_gets_the_proofs_that_each_would_alone():
    for start, size in combinations_with_replacement(range(len(LEAVES)), 2):
        expected = [root_and_path(ENTRIES[:size], index)[1] for index in range(start, size)]
        proofs = merkle.prove_inclusions(range(start, size), size, TREE)
        assert [[node.hex() for node in proof] for proof in proofs] == expected


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published RFC 6962 vectors are not here")
def test_the_published_vectors():
    vectors, raw = json.loads(PUBLISHED.read_text()), bytes.fromhex
    tree = merkle.in_memory([merkle.leaf_hash(raw(entry)) for entry in vectors["leaves"]])
    assert [merkle.root(size, tree).hex() for size in range(9)] == vectors["roots"]
    for case in vectors["inclusion"] + vectors["consistency"]:
        proof = [raw(node) for node in case["proof"]]
        with nullcontext() if case["valid"] else pytest.raises(Invalid):
            if "leaf_hash" in case:
                merkle.verify_inclusion(
                    raw(case["leaf_hash"]), case["leaf_index"], case["tree_size"], proof, raw(case["root"])
                )
            else:
                merkle.verify_consistency(
                    case["old_size"], raw(case["old_root"]), case["new_size"], raw(case["new_root"]), proof
                )
