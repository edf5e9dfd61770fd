"""What entries are filed under. The index follows wholly from the entries, so replaying a log rebuilds it."""

from typing import NewType

from modeldeed_protocol.encoding import Digest, Id, Key

Topic = NewType("Topic", bytes)


def mark(mark: Id) -> Topic:
    """A mark's draw, and then its seal."""
    return _topic(b"m", mark)


def notice(digest: Digest) -> Topic:
    return _topic(b"n", digest)


def endings(key: Key) -> Topic:
    """A key's rotation, and its revocations of itself."""
    return _topic(b"e", key)


def undelegation(owner: Key, delegate: Key) -> Topic:
    return _topic(b"u", owner + delegate)


def history(key: Key) -> Topic:
    """The revocations that a key signed, and the handovers that it offered."""
    return _topic(b"h", key)


def activity(key: Key) -> Topic:
    """The marks that a key owns, the notices that it signed or offered, and the verdicts on its claims."""
    return _topic(b"a", key)


def case(case: Id) -> Topic:
    return _topic(b"c", case)


def serial(number: str) -> Topic:
    """The draw of the mark with this serial, or its anchors if another registry drew it."""
    return Topic(b"s" + number.encode())


def mentions(number: str) -> Topic:
    """Transfers, licences and verdicts that name a serial. Anyone may have signed them."""
    return Topic(b"r" + number.encode())


def transfers(giver: Key, statement: Digest) -> Topic:
    """Of one mark, offered by one key. A title is followed through these, whatever strangers have signed."""
    return _topic(b"t", giver + statement)


def licences(grantor: Key, statement: Digest) -> Topic:
    return _topic(b"l", grantor + statement)


def id_in(topic: Topic) -> Id:
    """Of a mark's or a case's topic."""
    return topic[1:].hex()


def _topic(kind: bytes, name: str) -> Topic:
    return Topic(kind + bytes.fromhex(name))
