"""How messages become bytes: canonical JSON, and length-prefixed fields for hashing."""

import hashlib
from typing import Annotated, TypeAlias, TypeVar

import msgspec
from msgspec import Meta

from modeldeed_protocol.errors import Invalid

MAX_TEXT_LENGTH = 256

Hex32: TypeAlias = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Digest: TypeAlias = Hex32
Key: TypeAlias = Hex32
Salt: TypeAlias = Hex32
Id: TypeAlias = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**53)]
Text: TypeAlias = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]

SALT_BYTES = 32
ID_BYTES = 16

T = TypeVar("T")


class Fields(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Part of a message. Defaults are left out, so a later optional field leaves earlier messages' bytes alone."""


class Message(Fields, frozen=True, tag_field="type"):
    """Anything signed, hashed, sent or stored whole. Its type names its version."""


class _Typed(msgspec.Struct):
    type: str


# With ASCII keys, no floats and integers below 2^53, sorted and compact JSON is RFC 8785's canonical form.
encode = msgspec.json.Encoder(order="sorted").encode


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Parse a message, refusing any spelling but the canonical one, so that its bytes have one meaning."""
    try:
        message = msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(f"malformed message ({str(error)[:200]})") from error
    if encode(message) != bytes(data):
        raise Invalid("malformed message (it is not canonical JSON with a type)")
    return message


def type_of(data: bytes | msgspec.Raw) -> str:
    """Which message this says it is, before anything else in it is read."""
    try:
        return msgspec.json.decode(data, type=_Typed).type
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid("malformed message (it has no type)") from error


def embed(message: Message) -> msgspec.Raw:
    """A message's exact bytes, to be carried inside another."""
    return msgspec.Raw(encode(message))


def frame(*fields: bytes) -> bytes:
    """Join fields so that no other list of fields gives the same bytes."""
    return b"".join([part for field in fields for part in (uint64(len(field)), field)])


def uint64(number: int) -> bytes:
    return number.to_bytes(8, "big")


def digest(data: bytes | msgspec.Raw) -> Digest:
    return hashlib.sha256(bytes(data)).hexdigest()


def salted_digest(salt: Salt, content: bytes) -> Digest:
    """A commitment that says nothing about its content, even to someone who can guess it."""
    return digest(frame(b"modeldeed/salted/v1", bytes.fromhex(salt), content))
