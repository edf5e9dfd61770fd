"""A home's title to its marks: the handovers that it knows, and what it shows a judge."""

import time
from pathlib import Path

from modeldeed import stored
from modeldeed.connection import Connection
from modeldeed.home import Home
from modeldeed.keys import Keys
from modeldeed.registries import histories
from modeldeed.vault import PARENT, StoredMark
from modeldeed_judge.claims import licensee_commitment, verify_stamp
from modeldeed_judge.record import Credentials, Grant, Holding, Stamp
from modeldeed_protocol.encoding import Digest, Key, Message
from modeldeed_protocol.errors import BadInput, Invalid, Refused
from modeldeed_protocol.notices import Handover, Licence, open_handover, open_notice
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.titles import History, holders

NOTICES = "notices"


class KeptNotice(Message, frozen=True, tag="modeldeed/kept-notice/v1"):
    """A handover or a revocation."""

    signed: Signed
    milliseconds: int


def notice_path(home: Home, signed: Signed) -> Path:
    return home.path / NOTICES / f"{signed.digest}.json"


def keep(home: Home, signed: Signed) -> None:
    if not notice_path(home, signed).exists():
        stored.write(notice_path(home, signed), KeptNotice(signed, time.time_ns() // 10**6))


def read_notice(path: Path) -> KeptNotice:
    kept = stored.read(path, KeptNotice)
    with stored.reading(path):
        open_notice(kept.signed)
    return kept


def kept_notices(home: Home) -> list[Signed]:
    kept = sorted(map(read_notice, home.path.glob(f"{NOTICES}/*.json")), key=lambda notice: notice.milliseconds)
    return [notice.signed for notice in kept]


def chain_from(home: Home, first: Key, mark: Digest | None = None) -> tuple[Signed, ...]:
    """The handovers that lead on from a key: its rotations and, given a mark, that mark's transfers."""
    handovers = [signed for signed in kept_notices(home) if isinstance(open_notice(signed), Handover)]
    unused, holder, chain = [(signed, *open_handover(signed)) for signed in handovers], first, []
    while link := next((link for link in unused if link[1] == holder and link[2].mark in (None, mark)), None):
        unused.remove(link)
        chain.append(link[0])
        holder = link[2].to
    return tuple(chain)


def rotations_to(home: Home, key: Key) -> tuple[Signed, ...]:
    chains = (chain_from(home, first) for first in home.public_keys())
    return max((chain for chain in chains if chain and chain[-1].signer == key), key=len, default=())


def holders_of(mark: StoredMark) -> list[Key]:
    owner, digest = mark.statement.owner, mark.record.statement.digest
    return holders(owner, chain_from(mark.home, owner, digest), digest)


def holder_keys(mark: StoredMark) -> Keys:
    holder = holders_of(mark)[-1]
    if holder not in mark.home.public_keys():
        raise Refused(
            f"the mark {mark.name!r} is held by the key {holder}, which this home does not have",
            f"give it to its owner with `modeldeed vault export FILE --mark {mark.name}`",
        )
    return mark.home.keys(holder)


def require_title(mark: StoredMark, registry: Connection, pending: tuple[Signed, ...] = ()) -> None:
    """Refuse early what an arbiter would not honour. `pending` is a handover that is about to be logged."""
    owner, digest = mark.statement.owner, mark.record.statement.digest
    chain = chain_from(mark.home, owner, digest)
    found, consulted = histories(registry, holders(owner, chain, digest), {mark.statement.registry})
    try:
        notices = [notice for notice in found if notice.signed not in pending]
        History(notices, consulted).title(owner, chain, None, digest)
    except Invalid as error:
        raise Refused(
            f"the title to {mark.name!r} has passed: {error.cause}", "only its present owner can do this"
        ) from error


def holding_of(mark: StoredMark) -> Holding:
    return Holding(
        mark.logged_statement,
        mark.logged_seal,
        mark.record.class_names,
        chain_from(mark.home, mark.statement.owner, mark.drawn.digest),
        tuple(mark.anchors()),
        stored.read(mark.file(PARENT), Grant) if PARENT in mark.record.files else None,
    )


def credentials_of(home: Home) -> Credentials:
    return Credentials(home.settings.name, home.settings.certificates)


def read_grant(path: stored.PathLike, home: Home, key: Key) -> Grant:
    """A licence to this key, or to one that it was rotated from."""
    licensees = [key, *(open_handover(rotation)[0] for rotation in rotations_to(home, key))]
    grant = stored.read_given(path, Grant, "a file from `modeldeed licence grant`")
    grant.licence.place()
    if grant.licence.signed.open(Licence).licensee not in (licensee_commitment(grant.salt, one) for one in licensees):
        raise BadInput(f"the licence {path} was granted to another key", f"ask the owner for one to {key}")
    return grant


def read_stamp(path: stored.PathLike) -> Stamp:
    stamp = stored.read_given(path, Stamp, "a file from `modeldeed timestamp`")
    verify_stamp(stamp)
    return stamp
