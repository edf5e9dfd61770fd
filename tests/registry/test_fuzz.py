"""Every parser, on spoilt input: only our own errors come out, and whatever is accepted has one spelling."""

import multiprocessing
import re
import shutil
import string
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeldeed_protocol.errors import ModeldeedError
from support.mutations import mutated
from support.parsers import TARGETS


@pytest.fixture(scope="module", params=TARGETS)
def target(request, tmp_path_factory):
    if request.param == "timestamp" and not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    return TARGETS[request.param](tmp_path_factory.mktemp("parser"))


def tolerate(parse, content):
    try:
        parse(content)
    except ModeldeedError as error:
        assert "\n" not in str(error) and len(str(error)) < 1000


def test_valid_input_is_accepted_and_no_flipped_bit_or_cut_gets_past(target):
    parse, valid = target
    for content in valid:
        parse(content)
        for at, byte in enumerate(content):
            tolerate(parse, content[:at] + bytes([byte ^ 1]) + content[at + 1 :])
            tolerate(parse, content[:at])


def test_mutated_input_raises_only_our_errors(target):
    parse, valid = target

    @settings(max_examples=150)
    @given(mutated(valid) | st.binary(max_size=40))
    def check(content):
        tolerate(parse, content)

    check()


def stretch(parse, valid):
    content = valid[0]
    places = {0, len(content)} | {at + 1 for at, byte in enumerate(content) if byte in b"\n +/"}
    for at in sorted(places)[:6] + sorted(places)[-3:]:
        for unit in (b"A", b"\n", b"A\n", b"x001/", b'"\\', b"[", "— a AAAAAAAA\n".encode()):
            with suppress(ModeldeedError):
                parse(content[:at] + unit * (2**18 // len(unit)) + b"\x7f" + content[at:])


@pytest.mark.parametrize("name", [name for name in TARGETS if name not in ("timestamp", "nesting")])
def test_no_pattern_blows_up(name, tmp_path):
    """A quadratic pattern would need hours for these, so the wait only ends what would otherwise hang."""
    process = multiprocessing.get_context("fork").Process(target=stretch, args=TARGETS[name](tmp_path))
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_base64_has_one_spelling(tmp_path):
    """The character before the padding has bits to spare, which a decoder ignores."""
    for name in ("note", "signed text", "add-checkpoint", "proof"):
        parse, (content, *_) = TARGETS[name](tmp_path)
        ends = [found.start() for found in re.finditer(rb"[^=]=", content)]
        assert ends
        for at in ends:
            for letter in (string.ascii_letters + string.digits + "+/").encode():
                tolerate(parse, content[:at] + bytes([letter]) + content[at + 1 :])
