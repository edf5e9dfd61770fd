"""Checkpoints: a log's size and root, as a signed note."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass

from nacl.signing import SigningKey

from modeldeed_protocol import merkle
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notes import BASE64_HASH, DECIMAL, Note, NoteKey
from modeldeed_protocol.signing import verifies

_TEXT = re.compile(rf"([^\x00-\x1f]+)\n({DECIMAL})\n({BASE64_HASH})\n(?:[^\x00-\x1f]+\n)*")


class LogKey(NoteKey):
    """A registry's identity: the name of its log, and the key that signs its checkpoints."""

    ALGORITHM, HOLDER, COMMAND = b"\x01", "registry", "serve"

    @property
    def origin(self) -> str:
        return self.name


@dataclass(frozen=True)
class Checkpoint:
    size: int
    root: bytes

    def sign(self, origin: str, key: SigningKey) -> str:
        text = f"{origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        return f"{text}\n{LogKey(origin, bytes(key.verify_key)).line(key.sign(text.encode()).signature)}"

    @classmethod
    def open(cls, note: str, key: LogKey) -> "Checkpoint":
        """Read a checkpoint that this log signed. Other signers' lines are ignored."""
        parsed = Note.parse(note)
        fields, signatures = _TEXT.fullmatch(parsed.text), parsed.by(key)
        if not fields:
            raise Invalid("malformed checkpoint")
        if not signatures or not all(verifies(key.public, parsed.text.encode(), one) for one in set(signatures)):
            raise Invalid(f"the checkpoint is not signed by {key}")
        if fields[1] != key.origin:
            raise Invalid(f"the checkpoint is of another log than {key.origin}")
        return cls(int(fields[2]), b64decode(fields[3]))

    def verify_extends(self, old: "Checkpoint", proof: list[bytes]) -> None:
        """Unlike RFC 6962's check, this lets every tree extend the empty one."""
        if old.size:
            merkle.verify_consistency(old.size, old.root, self.size, self.root, proof)
        elif proof or old.root != merkle.EMPTY_ROOT or (self.size == 0 and self != old):
            raise Invalid("an empty tree has the empty root, and needs no proof")


EMPTY = Checkpoint(0, merkle.EMPTY_ROOT)
