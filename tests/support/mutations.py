"""Hypothesis strategies that spoil a valid input a little, and so get past a parser's first check."""

import json
from functools import reduce

from hypothesis import strategies as st

_SPLICES = (
    *(
        text.encode()
        for text in ("\n", "\n\n", "\r\n", "— ", " ", "+", "=", "/", "\x00", "\u2028", "٣", "-1", "0", "x")
    ),
    *(b"\xff", b"\xed\xa0\x80", b'"', b"\\", b"\\ud800", b"[", b"]", b"{", b"}", b",", b"null", b"1e999", b"9" * 30),
)
_ODD_VALUES = (
    *(None, True, 0, -1, 1, 2**31, 2**53 - 1, 2**53, 2**63, 2**64, 10**40, 0.5, [], {}, [[]], [None], [0] * 9),
    *("", "\x00", "é" * 256, "\U0001f600" * 257, "0" * 32, "0" * 64, "f" * 64, "g" * 64, "0" * 128, "%s?", "a+0+b"),
)
_PLACE = st.integers(0, 2**16)
_EDIT = st.one_of(
    st.tuples(st.just("flip"), _PLACE, st.integers(0, 7)),
    st.tuples(st.just("cut"), _PLACE, st.sampled_from([1, 2, 4, 45, 2**16])),
    st.tuples(st.just("repeat"), _PLACE, st.sampled_from([1, 4, 45, 120])),
    st.tuples(st.sampled_from(["insert", "overwrite"]), _PLACE, st.sampled_from(_SPLICES) | st.binary(max_size=4)),
)


def _edited(content, edit):
    kind, place, detail = edit
    at = place % (len(content) + 1)
    before, after = content[:at], content[at:]
    match kind:
        case "flip":
            return before + bytes(byte ^ 1 << detail for byte in after[:1]) + after[1:]
        case "cut":
            return before + after[detail:]
        case "repeat":
            return before + after[:detail] + after
    return before + detail + after[len(detail) * (kind == "overwrite") :]


def mutated(valid):
    edits = st.lists(_EDIT, min_size=1, max_size=3)
    return st.builds(lambda content, edits: reduce(_edited, edits, content), st.sampled_from(valid), edits)


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def _paths(value, path=()):
    yield path
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, inner in items:
        yield from _paths(inner, (*path, name))


def _at(value, path):
    return reduce(lambda outer, name: outer[name], path, value)


@st.composite
def reshaped(draw, content):
    """JSON with one value dropped or replaced: by an odd one, or by one from elsewhere in it."""
    value = json.loads(content)
    *outer, name = draw(st.sampled_from([path for path in _paths(value) if path]))
    holder, choice = _at(value, outer), draw(st.integers(0, 9))
    alike = [
        found
        for path in _paths(value)
        if type(found := _at(value, path)) is type(holder[name]) and len(str(found)) == len(str(holder[name]))
    ]
    if choice == 9:
        del holder[name]
    else:
        holder[name] = draw(st.sampled_from(alike if choice > 5 else _ODD_VALUES))
    return value
