"""Files that prove something about a log to anyone who knows its key: that it holds an entry, or that it forked."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass

import msgspec

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import Digest, Message, Text, decode, encode
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notes import BASE64, BASE64_HASH, DECIMAL, decode_text, hash_lines
from modeldeed_protocol.receipts import Receipt
from modeldeed_protocol.tiles import Tree

PROOF_HEADER = "c2sp.org/tlog-proof@v1"

_PROOF = re.compile(
    rf"{re.escape(PROOF_HEADER)}\nextra ({BASE64})\nindex ({DECIMAL})\n((?:{BASE64_HASH}\n){{0,63}})\n(.*)", re.DOTALL
)


class _Extra(Message, frozen=True, tag="modeldeed/proof-extra/v1"):
    registry: Text
    entry: msgspec.Raw
    timestamp: bytes | None = None


@dataclass(frozen=True)
class EntryProof:
    """A receipt as a C2SP `.tlog-proof` file, whose checkpoint may be cosigned and timestamped."""

    registry: str
    receipt: Receipt
    timestamp: bytes | None = None
    """An RFC 3161 response for the checkpoint's text."""

    @classmethod
    def parse(cls, content: bytes) -> "EntryProof":
        match = _PROOF.fullmatch(decode_text(content))
        if not match:
            raise Invalid("malformed proof")
        extra, proof = decode(b64decode(match[1]), _Extra), tuple(b64decode(line).hex() for line in match[3].split())
        return cls(extra.registry, Receipt(extra.entry, int(match[2]), proof, match[4]), extra.timestamp)

    def __bytes__(self) -> bytes:
        receipt = self.receipt
        extra = b64encode(encode(_Extra(self.registry, receipt.entry, self.timestamp))).decode()
        hashes = hash_lines(map(bytes.fromhex, receipt.proof))
        return f"{PROOF_HEADER}\nextra {extra}\nindex {receipt.index}\n{hashes}\n{receipt.checkpoint}".encode()


class Fork(Message, frozen=True, tag="modeldeed/fork/v1"):
    """Two checkpoints of one log, and the proof that the larger does not start with the smaller."""

    registry: Text
    smaller: str
    larger: str
    prefix: Digest
    """The root of the larger tree's first entries, as many as the smaller has."""
    proof: tuple[Digest, ...]

    @classmethod
    def between(cls, key: LogKey, smaller: str, larger: str, tree: Tree | None = None) -> "Fork":
        """Trees of one size conflict on their face. Otherwise this needs the larger `tree`."""
        size = Checkpoint.open(smaller, key).size
        prefix = merkle.root(size, tree.subtree) if tree else Checkpoint.open(larger, key).root
        proof = tree.prove_extends(size) if tree else []
        fork = cls(str(key), smaller, larger, prefix.hex(), tuple(node.hex() for node in proof))
        fork.verify()
        return fork

    def verify(self) -> tuple[Checkpoint, Checkpoint]:
        # 1. The log signed both checkpoints.
        key = LogKey.parse(self.registry)
        smaller, larger = Checkpoint.open(self.smaller, key), Checkpoint.open(self.larger, key)
        # 2. The larger tree starts with the prefix.
        prefix = Checkpoint(smaller.size, bytes.fromhex(self.prefix))
        larger.verify_extends(prefix, [bytes.fromhex(node) for node in self.proof])
        # 3. The smaller tree is another one.
        if prefix == smaller:
            raise Invalid("the two checkpoints are of one history")
        return smaller, larger
