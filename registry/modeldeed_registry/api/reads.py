"""What anyone may read: the log, its proofs, and keys."""

from collections.abc import Sequence
from typing import cast

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import Invalid, NotFound
from modeldeed_protocol.receipts import PublicEntry, Receipted, decode_entry
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.tiles import Tile
from modeldeed_protocol.wire import About, ConsistencyProof, Cosigned, KeyHistory, Timestamped
from modeldeed_registry import topics
from modeldeed_registry.api.operations import BINARY, TEXT, Api
from modeldeed_registry.identities import identity_of
from modeldeed_registry.log import Log

FOR_EVER = "max-age=31536000, immutable"


def add_reads(api: Api, log: Log, arbiters: Sequence[Key], *, is_witnessed: bool) -> None:
    @api.operation("/checkpoint", TEXT, cache="no-cache")
    def checkpoint() -> str:
        """The latest checkpoint or, if the log has witnesses, the latest that any of them cosigned."""
        with log.reading() as view:
            cosigned = view.cosigned() if is_witnessed else []
            return (cosigned[0] if cosigned else view.head).checkpoint

    @api.operation("/tile/<count:level>/<path:address>", BINARY, cache=FOR_EVER)
    def tile(level: int, address: str) -> bytes:
        """A C2SP tile of hashes. Its address is like `005`, `x001/234` or `005.p/17`."""
        with log.reading() as view:
            return view.tile(_tile(level, address))

    @api.operation("/tile/entries/<path:address>", BINARY, cache=FOR_EVER)
    def bundle(address: str) -> bytes:
        """A C2SP bundle of entries, with the address of its tile at level 0."""
        with log.reading() as view:
            return view.bundle(_tile(0, address))

    @api.operation("/v1/about")
    def about() -> About:
        """The log's key, the arbiters that it lists, its latest checkpoint and its time."""
        with log.reading() as view:
            return About(str(log.key), tuple(arbiters), view.head.checkpoint, view.now)

    @api.operation("/v1/consistency/<count:old_size>/<count:size>")
    def consistency(old_size: int, size: int) -> ConsistencyProof:
        """The proof that the tree of one size extends the tree of another."""
        with log.reading() as view:
            return ConsistencyProof(tuple(node.hex() for node in view.prove_consistency(old_size, size)))

    @api.operation("/v1/proofs/<count:index>.tlog-proof", TEXT)
    def proof(index: int) -> bytes:
        """An entry and its inclusion proof as a C2SP proof file, with any cosignatures and timestamp."""
        with log.reading() as view:
            return bytes(view.proof(index))

    @api.operation("/v1/cosigned")
    def cosigned() -> Cosigned:
        """Checkpoints that between them have each witness's latest cosignature."""
        with log.reading() as view:
            return Cosigned(tuple(one.checkpoint for one in view.cosigned()))

    @api.operation("/v1/timestamp")
    def timestamp() -> Timestamped:
        """The latest checkpoint that has an RFC 3161 timestamp."""
        with log.reading() as view:
            attested = view.vouched(view.tables.last_timestamped())
        if not (attested and attested.timestamp):
            raise NotFound("no checkpoint of this log has a timestamp")
        return Timestamped(attested.checkpoint, attested.timestamp)

    @api.operation("/v1/history/<key:key>")
    def history(key: Key) -> KeyHistory:
        """The revocations that a key signed and the handovers that it offered, with receipts."""
        with log.reading() as view:
            receipts = [view.receipt(position) for position in view.positions(topics.history(key))]
        return KeyHistory(tuple(Receipted(cast(PublicEntry, decode_entry(one.entry)).signed, one) for one in receipts))

    @api.operation("/v1/identities/<key:key>")
    def identity(key: Key) -> Signed:
        """The name and the encryption key that a key has enrolled."""
        with log.reading() as view:
            signed = identity_of(view.tables, key)
        if signed is None:
            raise NotFound(
                f"{key} has not given this registry an encryption key",
                "ask the arbiter to run `modeldeed arbiter cases` against it once",
            )
        return signed


def _tile(level: int, address: str) -> Tile:
    try:
        return Tile.parse(level, address)
    except Invalid as error:
        raise NotFound(error.cause) from error
