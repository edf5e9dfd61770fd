"""Checkpoints: a log's size and root, as a C2SP signed note."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256

from nacl.signing import SigningKey

from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.signing import verifies

ED25519 = b"\x01"
MAX_SIGNATURES = 100

ORIGIN = r"[A-Za-z0-9][A-Za-z0-9._:/@=-]{0,127}"
"""Narrower than a signed note allows, because keys are pasted into shells."""

_NAME = r"[^\s+\x00-\x1f]+"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_VERIFIER_KEY = re.compile(rf"({ORIGIN})\+[0-9a-f]{{8}}\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE_LINE = re.compile(rf"— ({_NAME}) ({_BASE64})")
_TEXT = re.compile(r"([^\x00-\x1f]+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n(?:[^\x00-\x1f]+\n)*")


@dataclass(frozen=True)
class LogKey:
    """A registry's identity: the name of its log, and the key that signs its checkpoints."""

    origin: str
    public: bytes

    @classmethod
    def parse(cls, text: str) -> "LogKey":
        if match := _VERIFIER_KEY.fullmatch(text):
            key = cls(match[1], b64decode(match[2])[1:])
            if str(key) == text:
                return key
        raise Invalid(f"{text[:120]!r} is not a registry key", "copy the whole key that `modeldeed serve` prints")

    @property
    def id(self) -> bytes:
        return sha256(self.origin.encode() + b"\n" + ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.origin}+{self.id.hex()}+{b64encode(ED25519 + self.public).decode()}"


@dataclass(frozen=True)
class Checkpoint:
    size: int
    root: bytes

    def sign(self, origin: str, key: SigningKey) -> str:
        text = f"{origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        signature = LogKey(origin, bytes(key.verify_key)).id + key.sign(text.encode()).signature
        return f"{text}\n— {origin} {b64encode(signature).decode()}\n"

    @classmethod
    def open(cls, note: str, key: LogKey) -> "Checkpoint":
        """Read a checkpoint that this log signed. Other signers' lines are ignored."""
        body, _, signature_block = note.rpartition("\n\n")
        text = body + "\n"
        fields = _TEXT.fullmatch(text)
        *lines, rest = signature_block.split("\n")
        signers = [match for line in lines[:MAX_SIGNATURES] if (match := _SIGNATURE_LINE.fullmatch(line))]
        if not fields or rest or len(signers) != len(lines):
            raise Invalid("malformed checkpoint")
        named = [b64decode(signer[2]) for signer in signers if signer[1] == key.origin]
        signatures = [signature[4:] for signature in named if signature[:4] == key.id]
        if not signatures or not all(verifies(key.public, text.encode(), signature) for signature in signatures):
            raise Invalid(f"the checkpoint is not signed by {key}")
        if fields[1] != key.origin:
            raise Invalid(f"the checkpoint is of another log than {key.origin}")
        return cls(int(fields[2]), b64decode(fields[3]))
