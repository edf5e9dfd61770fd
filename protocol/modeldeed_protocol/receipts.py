"""The log's entries, and the receipts that prove them."""

from dataclasses import dataclass
from typing import TypeAlias, cast

import msgspec

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import Count, Digest, Id, Message, Text, decode
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.signing import Signed

MAX_ENTRY_BYTES = 65_535
"""What a C2SP entry bundle can hold."""


class DrawEntry(Message, frozen=True, tag="modeldeed/entry/draw/v1"):
    time: Count
    signed: Signed
    draw: Digest


class PublicEntry(Message, frozen=True, tag="modeldeed/entry/public/v1"):
    """A seal, a notice, a verdict, or a request for a rehearing."""

    time: Count
    signed: Signed


class StepEntry(Message, frozen=True, tag="modeldeed/entry/step/v1"):
    """A step of a case. Each step is salted, so its digest names neither the mark nor the parties."""

    time: Count
    case: Id
    step: Digest


Entry: TypeAlias = DrawEntry | PublicEntry | StepEntry


def decode_entry(content: bytes | msgspec.Raw) -> Entry:
    return decode(content, cast(type[Entry], Entry))


@dataclass(frozen=True)
class Logged:
    entry: Entry
    index: int
    checkpoint: Checkpoint


class Receipt(Message, frozen=True, tag="modeldeed/receipt/v1"):
    entry: msgspec.Raw
    index: Count
    proof: tuple[Digest, ...]
    checkpoint: str

    def open(self, key: LogKey) -> Logged:
        # 1. The log signed this checkpoint.
        checkpoint = Checkpoint.open(self.checkpoint, key)
        # 2. The entry is in that tree.
        proof = [bytes.fromhex(sibling) for sibling in self.proof]
        leaf = merkle.leaf_hash(bytes(self.entry))
        merkle.verify_inclusion(leaf, self.index, checkpoint.size, proof, checkpoint.root)
        return Logged(decode_entry(self.entry), self.index, checkpoint)

    def verify(self, key: LogKey, signed: Signed) -> Logged:
        """Open it, and check that its entry concerns this very message."""
        logged = self.open(key)
        entry = logged.entry
        if signed.digest != (entry.step if isinstance(entry, StepEntry) else entry.signed.digest):
            raise Invalid("the receipt is for another message")
        return logged


class Receipted(Message, frozen=True, tag="modeldeed/receipted/v1"):
    """A signed message with the proof that it was logged."""

    signed: Signed
    receipt: Receipt


@dataclass(frozen=True)
class Place:
    registry: str
    index: int
    time: int


class Notarised(Message, frozen=True, tag="modeldeed/notarised/v1"):
    """A receipted message that does not itself say which registry logged it."""

    registry: Text
    logged: Receipted

    @property
    def signed(self) -> Signed:
        return self.logged.signed

    def place(self) -> Place:
        found = self.logged.receipt.verify(LogKey.parse(self.registry), self.signed)
        return Place(self.registry, found.index, found.entry.time)
