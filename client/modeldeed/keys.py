"""A party's secret keys: Ed25519 to sign, and X25519 beside it to receive what is encrypted with HPKE."""

import getpass
import io
import os
import sys
from functools import cached_property
from pathlib import Path
from typing import cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from nacl.signing import SigningKey

from modeldeed import passphrase, stored
from modeldeed_protocol import signing
from modeldeed_protocol.encoding import Digest, Hex32, Key, Message, decode, digest, encode
from modeldeed_protocol.errors import BadInput, Invalid

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
ENCRYPTION_OVERHEAD = 48
PASSPHRASE_VARIABLE = "MODELDEED_KEY_PASSPHRASE"


class KeyFile(Message, frozen=True, tag="modeldeed/keys/v1"):
    signing_seed: Hex32
    decryption_key: Hex32
    encryption_key: Key
    """Derived from the decryption key, and kept so that damage to that key is noticed."""


class LockedKeyFile(Message, frozen=True, tag="modeldeed/locked-keys/v1"):
    ciphertext: bytes
    checksum: Digest
    """Tells damage from a wrong passphrase."""


class Keys:
    def __init__(self, file: KeyFile, words: str | None = None) -> None:
        """`words` is the passphrase that the keys are stored under, if any."""
        self.file, self.encryption_key, self.words = file, file.encryption_key, words
        self._signing_key = SigningKey(bytes.fromhex(file.signing_seed))
        self._decryption_key = X25519PrivateKey.from_private_bytes(bytes.fromhex(file.decryption_key))
        if _public(self._decryption_key) != file.encryption_key:
            raise Invalid("its encryption keys are not a pair")

    @classmethod
    def generate(cls) -> "Keys":
        decryption_key = X25519PrivateKey.generate()
        return cls(KeyFile(stored.new_salt(), decryption_key.private_bytes_raw().hex(), _public(decryption_key)))

    @cached_property
    def public(self) -> Key:
        return signing.public_key(self._signing_key)

    def save(self, path: Path, words: str | None) -> None:
        locked = io.BytesIO()
        if words:
            passphrase.encrypt(io.BytesIO(encode(self.file)), locked, words)
        stored.write(path, LockedKeyFile(locked.getvalue(), digest(locked.getvalue())) if words else self.file)
        self.words = words

    def sign(self, message: Message) -> signing.Signed:
        return signing.sign(message, self._signing_key)

    def decrypt(self, ciphertext: bytes, context: bytes) -> bytes:
        try:
            return _SUITE.decrypt(ciphertext, self._decryption_key, context)
        except (InvalidTag, ValueError) as error:
            raise Invalid("an enclosure was not encrypted to you for this step of this case") from error


def read_key_file(path: Path) -> Keys | LockedKeyFile:
    """Checks for damage, without asking for a passphrase."""
    with stored.reading(path):
        file = decode(path.read_bytes(), cast(type[KeyFile | LockedKeyFile], KeyFile | LockedKeyFile))
        if isinstance(file, LockedKeyFile) and digest(file.ciphertext) == file.checksum:
            return file
        if isinstance(file, KeyFile) and (keys := Keys(file)).public == path.stem:
            return keys
        raise Invalid("it no longer holds its key")


def load_keys(path: Path) -> Keys:
    file = read_key_file(path)
    if isinstance(file, Keys):
        return file
    words, plain = os.environ.get(PASSPHRASE_VARIABLE), io.BytesIO()
    if not words and not (sys.stdin and sys.stdin.isatty()):
        raise BadInput("your keys have a passphrase, and there is no terminal to ask", f"set {PASSPHRASE_VARIABLE}")
    words = words or getpass.getpass("Passphrase for your keys: ")
    try:
        passphrase.decrypt(io.BytesIO(file.ciphertext), plain, words)
    except BadInput as error:
        raise BadInput("that is not the passphrase of your keys", "try it again") from error
    return Keys(decode(plain.getvalue(), KeyFile), words)


def encrypt(plaintext: bytes, recipient: Key, context: bytes) -> bytes:
    try:
        return _SUITE.encrypt(plaintext, X25519PublicKey.from_public_bytes(bytes.fromhex(recipient)), context)
    except ValueError as error:
        raise Invalid("the other party's encryption key is not usable") from error


def _public(key: X25519PrivateKey) -> Key:
    return key.public_key().public_bytes_raw().hex()
