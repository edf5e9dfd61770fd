"""Strangers' text, cut down so that it cannot pass for the page's own."""

import re
import unicodedata
from dataclasses import dataclass

from modeldeed_protocol.decisions import Attribution, Decision

MAX_NAME = 64
MAX_MARKS_ON_A_LETTER = 2

_PUNCTUATION = " .,-'&()/+@:_!?#"
_DISGUISED = "\u115f\u1160\uaa9c"
"""Letters that draw as blanks, and one that draws as a check mark."""

_RESPONDENTS = {Attribution.SIGNED: "[0-9a-f]{64}", Attribution.FETCHED: "https?://[!-~]+"}


@dataclass(frozen=True)
class Name:
    text: str
    is_whole: bool


def name_of(claimed: str) -> Name:
    """Letters of any script, digits and plain punctuation. No symbol, quotation mark or control is among them."""
    whole = " ".join(unicodedata.normalize("NFKC", claimed).replace("\u2019", "'").split())
    kept, room_for_marks = [], 0
    for character in whole:
        category = unicodedata.category(character)
        if category in ("Mn", "Mc") and room_for_marks:
            room_for_marks -= 1
        elif (category[0] == "L" and character not in _DISGUISED) or category == "Nd" or character in _PUNCTUATION:
            room_for_marks = MAX_MARKS_ON_A_LETTER if category[0] == "L" else 0
        else:
            continue
        kept.append(character)
    text = " ".join("".join(kept).split())
    # The label beside a name is what stops a look-alike of this word. This only keeps the two from arguing.
    if "verified" in "".join(filter(str.isalpha, text)).casefold():
        return Name("", is_whole=False)
    text = text if len(text) <= MAX_NAME else f"{text[:MAX_NAME]}…"
    return Name(text, text == whole)


def respondent_of(decision: Decision) -> str | None:
    """An arbiter can sign any words here, and only a key or an address is worth repeating."""
    pattern = _RESPONDENTS.get(decision.attribution)
    return decision.respondent if pattern and re.fullmatch(pattern, decision.respondent or "") else None
