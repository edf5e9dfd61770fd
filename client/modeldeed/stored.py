"""Reading and writing the small versioned files of a home."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from modeldeed_protocol.encoding import ID_BYTES, SALT_BYTES, Id, Message, Salt, decode, encode
from modeldeed_protocol.errors import Damaged, Invalid
from modeldeed_registry import durable

M = TypeVar("M", bound=Message)


def new_salt() -> Salt:
    return secrets.token_hex(SALT_BYTES)


def new_id() -> Id:
    return secrets.token_hex(ID_BYTES)


def damaged(path: Path, cause: object) -> Damaged:
    return Damaged(f"{path} is damaged ({cause})", "restore it from a backup with `modeldeed vault import FILE`")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """What was valid when it was stored, and is not now, is damage."""
    try:
        yield
    except Invalid as error:
        raise damaged(path, error.cause) from error
    except FileNotFoundError as error:
        raise damaged(path, "a file is missing") from error


def read(path: Path, kind: type[M]) -> M:
    with reading(path):
        return decode(path.read_bytes(), kind)


def read_if_present(path: Path, kind: type[M]) -> M | None:
    return read(path, kind) if path.exists() else None


def write(path: Path, message: Message) -> None:
    durable.make_private_folder(path.parent)
    durable.write(path, encode(message))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for other processes, and keep them out. The lock dies with its process."""
    from filelock import FileLock

    durable.make_private_folder(path.parent)
    with FileLock(path, mode=0o600):
        yield
