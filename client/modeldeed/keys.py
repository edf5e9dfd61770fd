"""A party's secret keys: Ed25519 to sign, and X25519 beside it to receive what is encrypted with HPKE."""

from functools import cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from nacl.signing import SigningKey

from modeldeed.stored import new_salt
from modeldeed_protocol import signing
from modeldeed_protocol.encoding import Hex32, Key, Message
from modeldeed_protocol.errors import Invalid

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
ENCRYPTION_OVERHEAD = 48


class KeyFile(Message, frozen=True, tag="modeldeed/keys/v1"):
    signing_seed: Hex32
    decryption_key: Hex32
    encryption_key: Key
    """Derived from the decryption key, and kept so that damage to that key is noticed."""


class Keys:
    def __init__(self, file: KeyFile) -> None:
        self.file, self.encryption_key = file, file.encryption_key
        self._signing_key = SigningKey(bytes.fromhex(file.signing_seed))
        self._decryption_key = X25519PrivateKey.from_private_bytes(bytes.fromhex(file.decryption_key))
        if _public(self._decryption_key) != file.encryption_key:
            raise Invalid("its encryption keys are not a pair")

    @classmethod
    def generate(cls) -> "Keys":
        decryption_key = X25519PrivateKey.generate()
        return cls(KeyFile(new_salt(), decryption_key.private_bytes_raw().hex(), _public(decryption_key)))

    @cached_property
    def public(self) -> Key:
        return signing.public_key(self._signing_key)

    def sign(self, message: Message) -> signing.Signed:
        return signing.sign(message, self._signing_key)

    def decrypt(self, ciphertext: bytes, context: bytes) -> bytes:
        try:
            return _SUITE.decrypt(ciphertext, self._decryption_key, context)
        except (InvalidTag, ValueError) as error:
            raise Invalid("an enclosure was not encrypted to you for this step of this case") from error


def encrypt(plaintext: bytes, recipient: Key, context: bytes) -> bytes:
    try:
        return _SUITE.encrypt(plaintext, X25519PublicKey.from_public_bytes(bytes.fromhex(recipient)), context)
    except ValueError as error:
        raise Invalid("the other party's encryption key is not usable") from error


def _public(key: X25519PrivateKey) -> Key:
    return key.public_key().public_bytes_raw().hex()
