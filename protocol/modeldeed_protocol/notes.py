"""C2SP signed notes: a text, and a line for each key that signed it."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import ClassVar, Self

from modeldeed_protocol.errors import Invalid

MAX_SIGNATURES = 100

NAME = r"[A-Za-z0-9][A-Za-z0-9._:/@=-]{0,127}"
"""Narrower than a signed note allows, because keys are pasted into shells."""

# The bits left over before the padding must be zero, so that bytes have one spelling.
BASE64 = r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?"
BASE64_HASH = r"[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]="
DECIMAL = r"(?:0|[1-9][0-9]{0,18})"

_VERIFIER_KEY = re.compile(rf"({NAME})\+[0-9a-f]{{8}}\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE_LINE = re.compile(rf"— ([^\s+\x00-\x1f]+) (?=[^=]{{7}})({BASE64})")
"""The base64 holds a key's ID and at least one byte more."""
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")


@dataclass(frozen=True)
class NoteKey:
    name: str
    public: bytes

    ALGORITHM: ClassVar[bytes]
    HOLDER: ClassVar[str]
    COMMAND: ClassVar[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        if match := _VERIFIER_KEY.fullmatch(text):
            key = cls(match[1], b64decode(match[2])[1:])
            if str(key) == text:
                return key
        raise Invalid(
            f"{text[:120]!r} is not a {cls.HOLDER} key", f"copy the whole key that `modeldeed {cls.COMMAND}` prints"
        )

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self.ALGORITHM + self.public).digest()[:4]

    def line(self, signature: bytes) -> str:
        return f"— {self.name} {b64encode(self.id + signature).decode()}\n"

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(self.ALGORITHM + self.public).decode()}"


@dataclass(frozen=True)
class Note:
    text: str
    signatures: tuple[tuple[str, bytes], ...]
    """Each signer's name, and their key's ID and signature. None has been verified."""

    @classmethod
    def parse(cls, note: str) -> "Note":
        body, blank, block = note.rpartition("\n\n")
        *lines, rest = block.split("\n", MAX_SIGNATURES)
        signers = [match for line in lines if (match := _SIGNATURE_LINE.fullmatch(line))]
        if not (blank and lines) or rest or len(signers) != len(lines) or _CONTROL.search(body):
            raise Invalid("malformed checkpoint")
        return cls(body + "\n", tuple((signer[1], b64decode(signer[2])) for signer in signers))

    def by(self, key: NoteKey) -> list[bytes]:
        return [signed[4:] for name, signed in self.signatures if (name, signed[:4]) == (key.name, key.id)]

    def signed_only_by(self, key: NoteKey) -> str:
        return f"{self.text}\n{key.line(self.by(key)[0])}"


def decode_text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise Invalid("the text is not UTF-8") from error


def hash_lines(hashes: Iterable[bytes]) -> str:
    return "".join(f"{b64encode(node).decode()}\n" for node in hashes)
