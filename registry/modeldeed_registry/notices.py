"""Publishing notices, and refusing keys that a notice has ended."""

from modeldeed_protocol.encoding import Key, decode
from modeldeed_protocol.errors import Refused
from modeldeed_protocol.notices import Anchor, Handover, Revocation, ends_authority, open_notice, revokes
from modeldeed_protocol.receipts import PublicEntry, Receipt, Receipted
from modeldeed_protocol.registration import verify_draw, verify_seal
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.wire import KeyHistory
from modeldeed_registry.log import Log


def publish(log: Log, signed: Signed) -> Receipt:
    notice = open_notice(signed)
    if isinstance(notice, Anchor):
        verify_seal(notice.seal, verify_draw(notice.statement))
    giver = notice.offer.signer if isinstance(notice, Handover) else None
    with log.store.transaction(write=True):
        index = log.store.notice(signed.digest)
        if index is None:
            # A key that was rotated away can still be revoked.
            if not revokes(notice, signed.signer):
                require_standing(log, signed.signer)
            if giver:
                require_standing(log, giver)
            index = log.append(PublicEntry(log.next_time(), signed))
            log.store.add_notice(signed.digest, index, signed.signer if isinstance(notice, Revocation) else giver)
        return log.receipt(index)


def history(log: Log, key: Key) -> KeyHistory:
    with log.store.transaction():
        return KeyHistory(tuple(Receipted(signed, log.receipt(index)) for index, signed in _history(log, key).items()))


def require_standing(log: Log, key: Key, acting_for: Key | None = None) -> None:
    """Runs inside the caller's transaction."""
    if any(ends_authority(signed, key) for signed in _history(log, key).values()):
        raise Refused(f"the key {key} has been revoked or rotated", "use its successor")
    if acting_for and acting_for != key:
        require_standing(log, acting_for)
        if any(revokes(open_notice(signed), key) for signed in _history(log, acting_for).values()):
            raise Refused(f"the delegation to {key} has been revoked", "ask the owner to delegate to a new key")


def _history(log: Log, key: Key) -> dict[int, Signed]:
    return {index: decode(log.store.entry(index), PublicEntry).signed for index in log.store.history(key)}
