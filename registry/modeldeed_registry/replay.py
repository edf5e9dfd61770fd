"""Putting a log's entries through the registry's own rules again: to audit it, to copy it, or to rebuild its index."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import type_of
from modeldeed_protocol.errors import Invalid, NotFound, Refused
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
from modeldeed_registry.verifiers import PROCESSES, checked_ahead

_KINDS = {Statement.__struct_config__.tag: Drawing, Seal.__struct_config__.tag: Sealing}
_PUBLIC_STEPS = {kind.__struct_config__.tag for kind in PUBLIC_STEPS}
_BREACHES = (Invalid, NotFound, Refused)


def submission_of(signed: Signed) -> Submission:
    """For a statement, a seal or a notice."""
    return _KINDS.get(type_of(signed.message), Publishing)(signed)


def replay(key: LogKey, tables: Tables, edge: Edge, chunks: Iterable[Sequence[bytes]], checkpoint: str) -> None:
    """Append entries to a store that holds those before `edge`. They must end at the signed `checkpoint`."""
    time = decode_entry(tables.entry(edge.size - 1)).time if edge.size else 0
    for chunk, entries in _read_ahead(chunks):
        ledger = Ledger(key, tables, edge, time)
        _admit_all(ledger, chunk, entries)
        edge, time = ledger.save(), ledger.time
    if edge.checkpoint != Checkpoint.open(checkpoint, key):
        raise Invalid("the log's entries do not match its checkpoint")
    tables.set_head(StoredHead(checkpoint))


def _read_ahead(chunks: Iterable[Sequence[bytes]]) -> Iterator[tuple[Sequence[bytes], list[Entry]]]:
    """The next chunks' signatures are checked while this one is stored."""
    with ThreadPoolExecutor(PROCESSES + 1) as pool:
        ahead = deque[tuple[Sequence[bytes], Future[list[Entry]]]]()
        for chunk in chain(chunks, [None] * (PROCESSES + 1)):
            if chunk is not None:
                ahead.append((chunk, pool.submit(_decoded, chunk)))
            if ahead and (chunk is None or len(ahead) > PROCESSES + 1):
                ready, entries = ahead.popleft()
                yield ready, entries.result()


def _decoded(chunk: Sequence[bytes]) -> list[Entry]:
    """As far as the first that is malformed."""
    entries: list[Entry] = []
    with suppress(Invalid):
        entries.extend(map(decode_entry, chunk))
    checked = iter(checked_ahead([entry.signed for entry in entries if not isinstance(entry, StepEntry)]))
    return [entry if isinstance(entry, StepEntry) else replace(entry, signed=next(checked)) for entry in entries]


def open_entry(entry: Entry) -> Submission:
    """Check all that can be checked of one entry alone."""
    if isinstance(entry, DrawEntry):
        return Drawing(entry.signed)
    if isinstance(entry, StepEntry) or (kind := type_of(entry.signed.message)) in _PUBLIC_STEPS:
        return Relayed(entry)
    if _KINDS.get(kind) is Drawing:
        raise Invalid("it is a statement without a draw")
    return submission_of(entry.signed)


def _admit_all(ledger: Ledger, chunk: Sequence[bytes], entries: Sequence[Entry]) -> None:
    opened: list[Submission] = []
    with suppress(*_BREACHES):
        opened.extend(map(open_entry, entries))
    ledger.look_up(topic for submission in opened for topic in submission.consults)
    for number, content in enumerate(chunk):
        try:
            # What failed above fails again here, where it is known to be the first breach.
            entry = entries[number] if number < len(entries) else decode_entry(content)
            submission = opened[number] if number < len(opened) else open_entry(entry)
            if entry.time < ledger.time:
                raise Refused("its time is before the last entry's")
            if (earlier := submission.admit(ledger)) is not None:
                raise Refused(f"it repeats entry {earlier}")
        except _BREACHES as error:
            raise Invalid(f"entry {ledger.start + number} should not be in the log: {error.cause}") from error
        ledger.time = entry.time
        ledger.append(content, submission.filed_under)
