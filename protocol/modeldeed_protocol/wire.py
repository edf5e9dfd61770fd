"""What a client and a registry send each other, besides signed messages and receipts."""

from typing import Annotated

from msgspec import Meta, Struct

from modeldeed_protocol.encoding import Count, Digest, Fields, Key, Message, Text
from modeldeed_protocol.receipts import Receipt, Receipted
from modeldeed_protocol.signing import Signed

MAX_MESSAGE_BYTES = 32 * 2**10
MAX_ENCLOSURE_BYTES = 32 * 2**20
MAX_POSTING_BYTES = 48 * 2**20
MAX_BATCH_MESSAGES = 256
MAX_BATCH_BYTES = 2**20
MAX_NESTING = 32
MAX_VALUES = 2**16
QUERY_LIFETIME_SECONDS = 300


class About(Message, frozen=True, tag="modeldeed/about/v1"):
    key: Text
    arbiters: tuple[Key, ...]
    checkpoint: str
    time: Count


class ConsistencyProof(Message, frozen=True, tag="modeldeed/consistency/v1"):
    proof: tuple[Digest, ...]


class Cosigned(Message, frozen=True, tag="modeldeed/cosigned/v1"):
    checkpoints: tuple[str, ...]


class Timestamped(Message, frozen=True, tag="modeldeed/timestamped/v1"):
    checkpoint: str
    timestamp: bytes
    """An RFC 3161 response for the checkpoint's text."""


class Problem(Struct, frozen=True):
    """An RFC 9457 problem document."""

    status: int
    title: str
    detail: str
    hint: str = ""


class Batch(Message, frozen=True, tag="modeldeed/batch/v1"):
    """Statements, seals and notices, to be logged in this order."""

    messages: tuple[Signed, ...]


class BatchResult(Fields, frozen=True):
    """Has one of its two fields."""

    receipt: Receipt | None = None
    problem: Problem | None = None


class BatchResults(Message, frozen=True, tag="modeldeed/batch-results/v1"):
    results: tuple[BatchResult, ...]


class Posting(Message, frozen=True, tag="modeldeed/posting/v1"):
    step: Signed
    enclosures: tuple[bytes, ...]


class Query(Message, frozen=True, tag="modeldeed/query/v1"):
    """A party's signed request to read their cases, one case, or one of its enclosures."""

    registry: Text
    time: Count
    case: Text = ""
    """A case's ID or, for a docket, how the IDs start."""
    enclosure: Digest | None = None
    skip: Count = 0
    """How many cases of a docket earlier pages held."""


class Docket(Message, frozen=True, tag="modeldeed/docket/v1"):
    """Each case's steps, in order."""

    cases: tuple[Annotated[tuple[Receipted, ...], Meta(min_length=1)], ...]
    more: bool = False


class KeyHistory(Message, frozen=True, tag="modeldeed/key-history/v1"):
    """The revocations that a key signed, and the handovers that it offered."""

    notices: tuple[Receipted, ...]
