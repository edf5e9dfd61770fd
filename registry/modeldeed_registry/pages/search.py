"""From what someone typed or pasted to the pages that it could mean."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from modeldeed_protocol.encoding import ID_BYTES, Id
from modeldeed_protocol.statements import serial_for
from modeldeed_registry import topics
from modeldeed_registry.pages.reader import Reader
from modeldeed_registry.topics import Topic

MAX_QUERY = 200
MIN_PREFIX = 4
MAX_CASES = 5

_ID_LENGTH = 2 * ID_BYTES
_MISREAD = str.maketrans("018", "OIB")
"""A serial has none of these digits."""


@dataclass(frozen=True)
class Found:
    kind: str
    name: str
    path: str


def search(reader: Reader, query: str) -> list[Found]:
    """Whoever opens a case or registers a mark chooses its ID, so no meaning may win over another."""
    text, found = squeezed(query), []
    if (serial := as_serial(text)) and reader.mark(serial):
        found.append(Found("Mark", serial, f"marks/{serial}"))
    if is_key(text) and reader.party(text).has_page:
        found.append(Found("Key", text, f"keys/{text}"))
    if is_number(text) and int(text) < reader.view.size:
        found.append(Found("Entry", f"{int(text):,}", f"entries/{int(text)}"))
    if is_id(text) and (draw := reader.first(topics.mark(text))) and draw.statement:
        serial = serial_for(draw.statement).number
        found.append(Found("Mark", serial, f"marks/{serial}"))
    if _is_prefix(text):
        found += [Found("Case", case, f"cases/{case}") for case in islice(_cases_from(reader, text), MAX_CASES)]
    return found


def missing(query: str) -> str:
    """Why a search found nothing. It repeats none of the query, which a stranger may have put in a link."""
    text = squeezed(query)
    if is_key(text):
        return "this log files nothing under that key"
    if is_id(text):
        return "this log has no case or mark with that ID"
    if is_number(text):
        return "this log has no entry with that number" + (", and no case whose ID starts so" * _is_prefix(text))
    if _is_prefix(text):
        return "this log has no case whose ID starts so"
    if as_serial(text):
        return "this log neither drew nor anchors a mark with that serial"
    return "that is not a whole serial, a key, an ID or an entry's number"


def squeezed(query: str) -> str:
    """Without the spaces, dashes, quotation marks and invisible characters that come with a paste."""
    if len(query) > MAX_QUERY:
        return ""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", query))).lower()


def as_serial(text: str) -> str | None:
    match = re.fullmatch("(?:MD)?" + "([A-Z2-7]{6})" * 4, text.upper().translate(_MISREAD))
    return "-".join(("MD", *match.groups())) if match else None


def is_key(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def is_id(text: str) -> bool:
    return _is_prefix(text) and len(text) == _ID_LENGTH


def is_number(text: str) -> bool:
    return bool(re.fullmatch("0|[1-9][0-9]{0,15}", text))


def _is_prefix(text: str) -> bool:
    return bool(re.fullmatch(f"[0-9a-f]{{{MIN_PREFIX},{_ID_LENGTH}}}", text))


def _cases_from(reader: Reader, prefix: str) -> Iterator[Id]:
    low, high = (topics.case(prefix.ljust(_ID_LENGTH, digit)) for digit in "0f")
    while topic := reader.view.tables.first_topic(low, high):
        yield topics.id_in(topic)
        low = Topic(topic + b"\0")
