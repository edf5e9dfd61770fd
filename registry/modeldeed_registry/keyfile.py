"""The signing key of a log or of a witness."""

import re
import secrets
from pathlib import Path
from typing import Self

from nacl.signing import SigningKey

from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import Hex32, Message, Text, decode
from modeldeed_protocol.errors import BadInput, Damaged, Invalid
from modeldeed_protocol.notes import NAME

KEY_FILE = "log-key.json"


class _KeyFile(Message, frozen=True):
    origin: Text
    seed: Hex32

    @classmethod
    def generate(cls, name: str | None) -> Self:
        if name is None:
            name = f"modeldeed/{secrets.token_hex(8)}"
        if not re.fullmatch(NAME, name):
            raise BadInput(f"{name!r} cannot name a key", "use a URL without its scheme, such as deeds.example.org")
        return cls(name, secrets.token_hex(32))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return decode(path.read_bytes(), cls)
        except (FileNotFoundError, Invalid) as error:
            raise Damaged(
                f"the key {path} is missing or damaged", "copy it from a backup, or from another server of this log"
            ) from error

    def signing_key(self) -> SigningKey:
        return SigningKey(bytes.fromhex(self.seed))


class LogKeyFile(_KeyFile, frozen=True, tag="modeldeed/log-key/v1"):
    @property
    def key(self) -> LogKey:
        return LogKey(self.origin, bytes(self.signing_key().verify_key))


class WitnessKeyFile(_KeyFile, frozen=True, tag="modeldeed/witness-key/v1"):
    pass
