"""An entry as a timeline tells it: what it says, and each reason that the log gives to doubt it."""

from collections.abc import Iterator
from dataclasses import dataclass

from modeldeed_protocol.encoding import Key, decode
from modeldeed_protocol.notices import Anchor, Handover, Licence
from modeldeed_protocol.statements import serial_for
from modeldeed_protocol.steps import Verdict
from modeldeed_registry import topics
from modeldeed_registry.pages.entries import Opened
from modeldeed_registry.pages.holding import Title
from modeldeed_registry.pages.reader import Mark, Reader

_HEADINGS = {
    "draw": "Mark registered",
    "seal": "Model sealed",
    "anchor": "Mark anchored",
    "transfer": "Mark transferred",
    "licence": "Licence granted",
    "rotation": "Key rotated",
    "revocation": "Key revoked",
    "delegation": "Delegation made",
    "undelegation": "Delegation ended",
    "timestamp": "Model timestamped",
    "step": "Private step of a case",
    "verdict": "Verdict from a listed arbiter",
    "contest": "Verdict contested",
}
_DOUBTED_HEADINGS = {
    "transfer": "Transfer not counted",
    "licence": "Licence not counted",
    "verdict": "Verdict from a listed arbiter, in doubt",
}
_UNLISTED_HEADING = "Verdict from an unlisted arbiter"

_UNLISTED = "This registry does not list its arbiter. Anyone can make such a key, and sign any verdict with it."
_UNKNOWN_MARK = "This log neither drew nor anchors the mark that it names, so it cannot show who holds that."
_TOO_LONG = "The mark has changed hands more often than this page follows, so it cannot say who held it then."


@dataclass(frozen=True)
class Event:
    opened: Opened
    heading: str
    mark: Mark | None
    doubts: list[str]
    remarks: list[str]


def event_at(reader: Reader, position: int) -> Event:
    opened = reader.opened(position)
    message, mark = opened.message, reader.mark_of(opened.statement) if opened.statement else None
    if isinstance(message, Verdict):
        mark = reader.mark(message.decision.serial)
    doubts = list(_doubts(reader, opened, mark))
    heading = (_HEADINGS | _DOUBTED_HEADINGS if doubts else _HEADINGS)[opened.kind]
    heading = _UNLISTED_HEADING if _UNLISTED in doubts else heading
    return Event(opened, heading, mark, doubts, list(_remarks(reader, opened, mark)))


@dataclass(frozen=True)
class Parent:
    """The licence that a statement cites. The registry checked its signature, and no more."""

    serial: str
    mark: Mark | None
    grantor: Key
    is_from_a_holder: bool


def parent_of(reader: Reader, mark: Mark) -> Parent | None:
    if not (licence := mark.statement.parent):
        return None
    digest = decode(licence.message, Licence).mark
    parent = reader.mark_of(digest)
    is_from_a_holder = parent is not None and licence.signer in reader.title(parent).keys
    return Parent(serial_for(digest).number, parent, licence.signer, is_from_a_holder)


def _doubts(reader: Reader, opened: Opened, mark: Mark | None) -> Iterator[str]:
    position = opened.position
    if opened.kind == "verdict" and opened.signer not in reader.arbiters:
        yield _UNLISTED
    if mark is None:
        if opened.kind in _DOUBTED_HEADINGS:
            yield _UNKNOWN_MARK
        return
    match opened.message:
        case Verdict(case=case, decision=decision):
            # An arbiter asks who held the mark when the case was opened.
            brought = (reader.first(topics.case(case)) or opened).position
            yield from _unless_held(reader.title(mark), decision.claimant, "claimant", brought)
            if not (mark.is_foreign or (mark.seal and mark.seal.position < brought)):
                yield "The mark had not been sealed, and only a sealed mark can be claimed."
        case Licence() if opened.signer:
            yield from _unless_held(reader.title(mark), opened.signer, "signer", position)
        case Handover(offer) if not (title := reader.title(mark)).by_handover(position):
            yield next(_unless_held(title, offer.signer, "giver", position), _TOO_LONG)
        case Anchor() if mark.is_foreign and position == mark.first.position:
            owner, signer = mark.statement.owner, mark.signed.signer
            for topic in (topics.endings(owner), topics.endings(signer), topics.undelegation(owner, signer)):
                if (ending := reader.first(topic)) and ending.position < position:
                    yield (
                        f"The key that signed for this mark had lost its authority in entry {ending.position:,}, "
                        "before this log saw the mark."
                    )
                    break


def _unless_held(title: Title, key: Key, role: str, position: int) -> Iterator[str]:
    holder = title.holder_at(position)
    if holder is None:
        yield _TOO_LONG
    elif title.is_whole and key not in title.keys:
        yield f"As far as this log shows, its {role} never held the mark."
    elif key != holder:
        yield f"As far as this log shows, its {role} did not hold the mark at the time."


def _remarks(reader: Reader, opened: Opened, mark: Mark | None) -> Iterator[str]:
    if isinstance(opened.message, Verdict) and (contest := reader.ruling(opened.message.case).contest):
        yield f"The respondent contested it in entry {contest.position:,}."
    if opened.kind == "transfer" and mark:
        tenure = reader.title(mark).by_handover(opened.position)
        if tenure and tenure.since != opened.position:
            yield f"It counts only from entry {tenure.since:,}, when the mark reached its giver."
