"""Registering marks: the draw for a statement, and the one seal that follows it."""

import secrets

from modeldeed_protocol.encoding import decode
from modeldeed_protocol.errors import NotFound, Refused
from modeldeed_protocol.receipts import DrawEntry, PublicEntry, Receipt, Receipted
from modeldeed_protocol.registration import open_seal, open_statement, verify_draw
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.statements import Seal
from modeldeed_registry.log import Log
from modeldeed_registry.notices import require_standing

DRAW_BYTES = 32


def draw(log: Log, signed: Signed) -> Receipt:
    """Log a statement with fresh randomness. The same statement gets the same entry back, so there is no redraw."""
    statement = open_statement(signed)
    if statement.registry != str(log.key):
        raise Refused("the statement names another registry")
    # Returning leaves the transaction, so a draw that failed to commit is never seen.
    with log.store.transaction(write=True):
        if known := log.store.mark(statement.mark):
            receipt = log.receipt(known[0])
            if decode(receipt.entry, DrawEntry).signed.digest != signed.digest:
                raise Refused(f"the mark ID {statement.mark} is taken")
            return receipt
        require_standing(log, signed.signer, acting_for=statement.owner)
        index = log.append(DrawEntry(log.next_time(), signed, secrets.token_hex(DRAW_BYTES)))
        log.store.set_mark(statement.mark, index, None)
        return log.receipt(index)


def seal(log: Log, signed: Signed) -> Receipt:
    mark = signed.open(Seal).mark
    with log.store.transaction(write=True):
        known = log.store.mark(mark)
        if known is None:
            raise NotFound(f"this registry has drawn no mark {mark}", "seal a mark on the registry that drew it")
        draw_index, seal_index = known
        drawn = log.receipt(draw_index)
        drawn_mark = verify_draw(Receipted(decode(drawn.entry, DrawEntry).signed, drawn))
        open_seal(signed, drawn_mark)
        if seal_index is None:
            require_standing(log, signed.signer, acting_for=drawn_mark.statement.owner)
            seal_index = log.append(PublicEntry(log.next_time(), signed))
            log.store.set_mark(mark, draw_index, seal_index)
        receipt = log.receipt(seal_index)
        if decode(receipt.entry, PublicEntry).signed.digest != signed.digest:
            raise Refused(
                "this mark is already sealed, and a mark is sealed once", "seal the very file that was sealed then"
            )
        return receipt
