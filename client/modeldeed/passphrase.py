"""Encrypting a stream under a passphrase: Argon2id, then libsodium's secretstream."""

import secrets
import unicodedata
from typing import IO, Annotated

from msgspec import Meta
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id

from modeldeed_protocol.encoding import Message, decode, encode
from modeldeed_protocol.errors import BadInput, Invalid

MIN_LENGTH = 8
CHUNK_BYTES = 2**20
MAX_HEADER_BYTES = 1024

_TAG_BYTES = sodium.crypto_secretstream_xchacha20poly1305_ABYTES
_MORE = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_FINAL = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL


class Header(Message, frozen=True, tag="modeldeed/passphrase/v1"):
    """The file's first line. Version 1 fixes Argon2id at 3 passes over 256 MiB."""

    salt: Annotated[bytes, Meta(min_length=16, max_length=16)]
    nonce: Annotated[bytes, Meta(min_length=24, max_length=24)]


def encrypt(source: IO[bytes], target: IO[bytes], passphrase: str) -> None:
    if len(passphrase) < MIN_LENGTH:
        raise BadInput("the passphrase is too short", f"use {MIN_LENGTH} characters or more")
    salt, state = secrets.token_bytes(argon2id.SALTBYTES), sodium.crypto_secretstream_xchacha20poly1305_state()
    nonce = sodium.crypto_secretstream_xchacha20poly1305_init_push(state, _key(passphrase, salt))
    target.write(encode(Header(salt, nonce)) + b"\n")
    tag = _MORE
    while tag != _FINAL:
        chunk = source.read(CHUNK_BYTES)
        tag = _MORE if len(chunk) == CHUNK_BYTES else _FINAL
        target.write(sodium.crypto_secretstream_xchacha20poly1305_push(state, chunk, tag=tag))


def decrypt(source: IO[bytes], target: IO[bytes], passphrase: str) -> None:
    try:
        header = decode(source.readline(MAX_HEADER_BYTES).rstrip(), Header)
    except Invalid as error:
        raise BadInput("that is not a backup that this modeldeed reads", "give a file from `vault export`") from error
    state, tag = sodium.crypto_secretstream_xchacha20poly1305_state(), None
    sodium.crypto_secretstream_xchacha20poly1305_init_pull(state, header.nonce, _key(passphrase, header.salt))
    while tag != _FINAL:
        try:
            chunk, tag = sodium.crypto_secretstream_xchacha20poly1305_pull(state, source.read(CHUNK_BYTES + _TAG_BYTES))
        except CryptoError as error:
            if tag is None:
                raise BadInput(
                    "the passphrase is wrong, or the backup is damaged", "try the passphrase again"
                ) from error
            raise BadInput("the backup is damaged or cut off", "use another copy") from error
        target.write(chunk)


def _key(passphrase: str, salt: bytes) -> bytes:
    # One passphrase can be typed as different code points on different systems.
    typed = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return argon2id.kdf(32, typed, salt, opslimit=3, memlimit=256 * 2**20)
