"""Reading and writing versioned files: those of a home, and those that parties hand each other."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from modeldeed_protocol.encoding import ID_BYTES, SALT_BYTES, Id, Message, Salt, decode, encode, type_of
from modeldeed_protocol.errors import BadInput, Damaged, Invalid, Unsupported
from modeldeed_registry import durable

PathLike: TypeAlias = str | os.PathLike[str]
M = TypeVar("M", bound=Message)

MAX_GIVEN_BYTES = 2**31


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


def given_bytes(path: Path, what: str, limit: int = MAX_GIVEN_BYTES) -> bytes:
    if not path.is_file():
        raise BadInput(f"there is no file {path}", f"give {what}")
    if path.stat().st_size > limit:
        raise BadInput(f"{path} is larger than {limit} bytes", f"give {what}")
    return path.read_bytes()


def read_given(path: PathLike, kind: type[M], what: str) -> M:
    """A file from someone else. Raises Invalid if it is of the right kind, but malformed."""
    path, wanted = Path(path), str(kind.__struct_config__.tag)
    try:
        # A tool may have reindented, reordered or escaped it. Every signature is over the canonical form.
        content = encode(msgspec.json.decode(given_bytes(path, what).decode("utf-8-sig")))
        found = type_of(content)
    except (msgspec.DecodeError, Invalid, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not {what}, or is cut off", "check the path, or ask for the file again") from error
    if found.rpartition("/")[0] != wanted.rpartition("/")[0]:
        raise BadInput(f"{path} is not {what}, but a {found[:60]!r}", "check the path")
    if found != wanted:
        raise Unsupported(f"{path} is a {found[:60]!r}, which this modeldeed does not read", "upgrade modeldeed")
    return decode(content, kind)


def destination(path: PathLike, *inputs: PathLike | None) -> Path:
    """Where a command may write, given the files that it reads."""
    path = Path(path)
    if any(given and path.resolve() == Path(given).resolve() for given in inputs):
        raise BadInput(f"writing {path} would destroy a file that this reads", "name another file")
    if path.is_dir() or not path.parent.is_dir():
        raise BadInput(f"cannot write a file at {path}", "name a file in a folder that exists")
    return path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for other processes, and keep them out. The lock dies with its process."""
    from filelock import FileLock

    durable.make_private_folder(path.parent)
    with FileLock(path, mode=0o600):
        yield
