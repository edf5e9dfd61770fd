"""Witnesses: C2SP's cosignatures, and the request that asks for one."""

import re
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from nacl.signing import SigningKey

from modeldeed_protocol.encoding import uint64
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notes import BASE64_HASH, DECIMAL, Note, NoteKey, decode_text, hash_lines
from modeldeed_protocol.signing import verifies

SIZE_MEDIA_TYPE = "text/x.tlog.size"

_REQUEST = re.compile(rf"old ({DECIMAL})\n((?:{BASE64_HASH}\n){{0,63}})\n(.*)", re.DOTALL)


class WitnessKey(NoteKey):
    ALGORITHM, HOLDER, COMMAND = b"\x04", "witness", "witness"

    def cosignature(self, note: Note) -> "Cosignature | None":
        """This witness's cosignature, if the note has one. A false one under its name spoils the note."""
        found = [Cosignature(self, int.from_bytes(signed[:8], "big"), signed[8:]) for signed in note.by(self)]
        for one in found:
            if not (0 < one.time < 2**63 and verifies(self.public, _cosigned_bytes(note, one.time), one.signature)):
                raise Invalid(f"the cosignature of {self.name} does not verify")
        return min(found, key=lambda one: one.time, default=None)


@dataclass(frozen=True)
class Cosignature:
    """That the witness had seen no checkpoint of the log that this one does not extend."""

    witness: WitnessKey
    time: int
    signature: bytes

    @classmethod
    def make(cls, note: Note, name: str, key: SigningKey, time: int) -> "Cosignature":
        return cls(WitnessKey(name, bytes(key.verify_key)), time, key.sign(_cosigned_bytes(note, time)).signature)

    @property
    def line(self) -> str:
        return self.witness.line(uint64(self.time) + self.signature)


def cosignatures(note: str, witnesses: Iterable[WitnessKey]) -> list[Cosignature]:
    """Names are not signed, so one key under two names counts once."""
    parsed = Note.parse(note)
    return list({key.public: found for key in witnesses if (found := key.cosignature(parsed))}.values())


@dataclass(frozen=True)
class CosignRequest:
    """The body of `add-checkpoint`."""

    old_size: int
    proof: list[bytes]
    checkpoint: str

    @classmethod
    def parse(cls, body: bytes) -> "CosignRequest":
        if match := _REQUEST.fullmatch(decode_text(body)):
            return cls(int(match[1]), [b64decode(line) for line in match[2].split()], match[3])
        raise Invalid("malformed request (it is `old SIZE`, a proof, a blank line and a checkpoint)")

    def __bytes__(self) -> bytes:
        return f"old {self.old_size}\n{hash_lines(self.proof)}\n{self.checkpoint}".encode()


def origin_hash(origin: str) -> str:
    """Where a witness shows the last checkpoint that it cosigned for a log: at `/HASH/checkpoint`."""
    return sha256(origin.encode()).hexdigest()


def _cosigned_bytes(note: Note, time: int) -> bytes:
    return f"cosignature/v1\ntime {time}\n{note.text}".encode()
