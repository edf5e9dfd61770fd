"""Ed25519 signatures over messages, and the identity that puts an encryption key beside a signing key."""

from typing import Annotated, TypeVar

import msgspec
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from modeldeed_protocol.encoding import Digest, Fields, Key, Message, Text, decode, digest, embed, frame
from modeldeed_protocol.errors import Invalid

M = TypeVar("M")


class Signed(Fields, frozen=True):
    message: msgspec.Raw
    signer: Key
    signature: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{128}\Z")]

    @property
    def digest(self) -> Digest:
        return digest(_signed_bytes(self.signer, self.message))

    def is_genuine(self) -> bool:
        signed_bytes = _signed_bytes(self.signer, self.message)
        return verifies(bytes.fromhex(self.signer), signed_bytes, bytes.fromhex(self.signature))

    def open(self, kind: type[M], signer: Key | None = None) -> M:
        """Verify the signature over the bytes received, and only then parse them."""
        if signer is not None and signer != self.signer:
            raise Invalid(f"a message that must be signed by {signer} is signed by {self.signer}")
        if not self.is_genuine():
            raise Invalid(f"the signature of {self.signer} does not verify")
        return decode(self.message, kind)


class Identity(Message, frozen=True, tag="modeldeed/identity/v1"):
    name: Text
    """Only a claim: nobody has vouched for it."""
    encryption_key: Key


def sign(message: Message, key: SigningKey) -> Signed:
    raw, signer = embed(message), public_key(key)
    return Signed(raw, signer, key.sign(_signed_bytes(signer, raw)).signature.hex())


def public_key(key: SigningKey) -> Key:
    return bytes(key.verify_key).hex()


def verifies(key: bytes, data: bytes, signature: bytes) -> bool:
    try:
        VerifyKey(key).verify(data, signature)
    except (BadSignatureError, ValueError):
        return False
    return True


def _signed_bytes(signer: Key, message: msgspec.Raw) -> bytes:
    return frame(b"modeldeed/signed/v1", bytes.fromhex(signer), bytes(message))
