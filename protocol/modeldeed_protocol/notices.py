"""Signed notices about keys, marks and models. They name no registry, so anyone can carry one to another log."""

from typing import TypeAlias, cast

from modeldeed_protocol.encoding import Digest, Key, Message, Salt
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.signing import Signed


class Offer(Message, frozen=True, tag="modeldeed/offer/v1"):
    """Of one mark, which is a transfer; or, with no mark, of everything, which is a rotation."""

    salt: Salt
    to: Key
    mark: Digest | None = None


class Handover(Message, frozen=True, tag="modeldeed/handover/v1"):
    """The recipient's acceptance of an offer."""

    offer: Signed


class Revocation(Message, frozen=True, tag="modeldeed/revocation/v1"):
    """Signed by the key itself, it ends that key. Signed by another, it ends that one's delegation to the key."""

    key: Key
    after: Digest | None = None
    """The rotation that it follows, so that carrying it alone to another log cannot undo that rotation."""


class Delegation(Message, frozen=True, tag="modeldeed/delegation/v1"):
    """The delegate may commit and seal for the signer, and nothing else."""

    delegate: Key


class Licence(Message, frozen=True, tag="modeldeed/licence/v1"):
    """Leave to hold and build on models that carry a mark. The licensee's key is salted."""

    mark: Digest
    licensee: Digest


class Timestamp(Message, frozen=True, tag="modeldeed/timestamp/v1"):
    model: Digest
    """The salted digest of its manifest."""


class Anchor(Message, frozen=True, tag="modeldeed/anchor/v1"):
    """A mark's receipts from another registry."""

    statement: Receipted
    seal: Receipted


Notice: TypeAlias = Handover | Revocation | Delegation | Licence | Timestamp | Anchor


def open_notice(signed: Signed) -> Notice:
    notice = signed.open(cast(type[Notice], Notice))
    if isinstance(notice, Handover) and not notice.offer.signer != notice.offer.open(Offer).to == signed.signer:
        raise Invalid("a handover must be signed by the other key that it was offered to")
    return notice


def open_handover(signed: Signed) -> tuple[Key, Offer]:
    """Who gave, and what they offered."""
    notice = open_notice(signed)
    if not isinstance(notice, Handover):
        raise Invalid("a notice in a chain of title is not a handover")
    return notice.offer.signer, notice.offer.open(Offer)


def revokes(notice: Notice, key: Key) -> bool:
    return isinstance(notice, Revocation) and notice.key == key


def ends_authority(signed: Signed, key: Key, mark: Digest | None = None) -> bool:
    """Whether a notice retires a key, or takes a given mark from it."""
    notice = open_notice(signed)
    if isinstance(notice, Handover):
        return notice.offer.signer == key and notice.offer.open(Offer).mark in (None, mark)
    return revokes(notice, key) and signed.signer == key
