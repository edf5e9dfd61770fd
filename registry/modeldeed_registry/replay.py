"""Putting a log's entries through the registry's own rules again: to audit it, to copy it, or to rebuild its index."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

import msgspec

from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.errors import Invalid, ModeldeedError, NotFound, Refused
from modeldeed_protocol.receipts import DrawEntry, Entry, StepEntry, decode_entry
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.statements import Seal, Statement
from modeldeed_protocol.steps import PUBLIC_STEPS
from modeldeed_protocol.tiles import Edge
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.marks import Drawing, Sealing
from modeldeed_registry.notices import Publishing
from modeldeed_registry.relay import Relayed
from modeldeed_registry.store import Tables
from modeldeed_registry.store.tables import StoredHead
from modeldeed_registry.submissions import Submission

_KINDS = {Statement.__struct_config__.tag: Drawing, Seal.__struct_config__.tag: Sealing}
_PUBLIC_STEPS = {kind.__struct_config__.tag for kind in PUBLIC_STEPS}
_BREACHES = (Invalid, NotFound, Refused)


class _Typed(msgspec.Struct):
    type: str


def submission_of(signed: Signed) -> Submission:
    """For a statement, a seal or a notice."""
    return _KINDS.get(_type_of(signed), Publishing)(signed)


def replay(key: LogKey, tables: Tables, edge: Edge, chunks: Iterable[Sequence[bytes]], checkpoint: str) -> None:
    """Append entries to a store that holds those before `edge`. They must end at the signed `checkpoint`."""
    time = decode_entry(tables.entry(edge.size - 1)).time if edge.size else 0
    # Checking a signature frees the interpreter, so the next chunk's are checked while this one is stored.
    with ThreadPoolExecutor(2) as pool:
        opening = ((chunk, pool.submit(_open_all, chunk)) for chunk in chunks)
        for current, _ in pairwise(chain(opening, [None])):
            assert current
            ledger = Ledger(key, tables, edge, time)
            _admit_all(ledger, current[0], current[1].result())
            edge, time = ledger.save(), ledger.time
    if edge.checkpoint != Checkpoint.open(checkpoint, key):
        raise Invalid("the log's entries do not match its checkpoint")
    tables.set_head(StoredHead(checkpoint))


_Opened = tuple[Entry, Submission] | ModeldeedError


def _open_all(chunk: Sequence[bytes]) -> list[_Opened]:
    opened: list[_Opened] = []
    try:
        opened.extend(open_entry(decode_entry(content)) for content in chunk)
    except _BREACHES as error:
        opened.append(error)
    return opened


def open_entry(entry: Entry) -> tuple[Entry, Submission]:
    """Check all that can be checked of one entry alone."""
    if isinstance(entry, DrawEntry):
        return entry, Drawing(entry.signed)
    if isinstance(entry, StepEntry) or (kind := _type_of(entry.signed)) in _PUBLIC_STEPS:
        return entry, Relayed(entry)
    if _KINDS.get(kind) is Drawing:
        raise Invalid("it is a statement without a draw")
    return entry, submission_of(entry.signed)


def _admit_all(ledger: Ledger, chunk: Sequence[bytes], opened: Sequence[_Opened]) -> None:
    ledger.look_up(topic for one in opened if isinstance(one, tuple) for topic in one[1].consults)
    for position, (content, one) in enumerate(zip(chunk, opened, strict=False), ledger.start):
        try:
            if isinstance(one, ModeldeedError):
                raise one
            entry, submission = one
            if entry.time < ledger.time:
                raise Refused("its time is before the last entry's")
            if (earlier := submission.admit(ledger)) is not None:
                raise Refused(f"it repeats entry {earlier}")
        except _BREACHES as error:
            raise Invalid(f"entry {position} should not be in the log: {error.cause}") from error
        ledger.time = entry.time
        ledger.append(content, submission.filed_under)


def _type_of(signed: Signed) -> str:
    try:
        return msgspec.json.decode(signed.message, type=_Typed).type
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid("malformed message (it has no type)") from error
