"""Signed names and encryption keys. They are kept beside the log, and a later one replaces an earlier."""

from modeldeed_protocol.encoding import Key, decode, encode
from modeldeed_protocol.signing import Identity, Signed
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.sequencer import Sequencer
from modeldeed_registry.store import Tables
from modeldeed_registry.submissions import require_standing


def enrol(sequencer: Sequencer, signed: Signed, address: str = "") -> None:
    signed.open(Identity)
    content = encode(signed)

    def keep(ledger: Ledger) -> None:
        require_standing(ledger.positions, signed.signer)
        if ledger.tables.identity(signed.signer) == content:
            return
        if sequencer.quotas:
            # Anyone can send a key's two identities in turn, so only the address pays.
            meter = sequencer.quotas.meter(ledger, [address])
            meter.charge(address, None, len(content))
            meter.save()
        ledger.tables.set_identity(signed.signer, content)

    sequencer.write_beside(keep)


def identity_of(tables: Tables, key: Key) -> Signed | None:
    stored = tables.identity(key)
    return None if stored is None else decode(stored, Signed)
