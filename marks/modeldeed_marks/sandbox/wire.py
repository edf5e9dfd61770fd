"""What a parent and a child send each other: MessagePack with arrays. Never a pickle: a child may be taken over."""

import socket
import time
from collections.abc import Mapping
from typing import Any

import msgspec

MAX_REPLY_BYTES = 2**28

_NUMBERS, _TEXT = 1, 2
_LENGTH_BYTES = 8
_OBJECT_BYTES = 64


def size_of(value: Any) -> int:
    """About how many bytes an output takes in memory. Maps and texts take far more there than in a message."""
    if hasattr(value, "dtype"):
        return size_of(value.ravel().tolist()) if value.dtype.kind == "O" else int(value.nbytes)
    if isinstance(value, Mapping):
        return _OBJECT_BYTES * (1 + len(value))
    if isinstance(value, list):
        return _OBJECT_BYTES + sum(map(size_of, value))
    return _OBJECT_BYTES + (len(value) if isinstance(value, str | bytes) else 0)


def send(line: socket.socket, message: object) -> None:
    content = msgspec.msgpack.encode(message, enc_hook=_pack_array)
    line.sendall(len(content).to_bytes(_LENGTH_BYTES))
    line.sendall(content)


def receive(line: socket.socket, *, deadline: float | None = None, limit: int | None = None) -> Any:
    """Raises EOFError if the other end has gone, TimeoutError at the deadline, and MemoryError past the limit."""
    size = int.from_bytes(_read(line, _LENGTH_BYTES, deadline))
    if limit is not None and size > limit:
        raise MemoryError
    return msgspec.msgpack.decode(_read(line, size, deadline), ext_hook=_unpack_array)


def _read(line: socket.socket, size: int, deadline: float | None) -> bytearray:
    rest = memoryview(content := bytearray(size))
    while rest:
        if deadline is not None:
            line.settimeout(max(deadline - time.monotonic(), 1e-6))
        if not (count := line.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return content


def _pack_array(array: Any) -> msgspec.msgpack.Ext:
    if array.dtype.kind in "OU":
        return msgspec.msgpack.Ext(_TEXT, msgspec.msgpack.encode((array.shape, array.ravel().tolist())))
    return msgspec.msgpack.Ext(_NUMBERS, msgspec.msgpack.encode((array.dtype.str, array.shape, array.tobytes())))


def _unpack_array(code: int, content: memoryview) -> Any:
    import numpy as np

    if code == _TEXT:
        shape, texts = msgspec.msgpack.decode(content, type=tuple[list[int], list[str]])
        return np.array(texts, object).reshape(shape)
    dtype, shape, data = msgspec.msgpack.decode(content, type=tuple[str, list[int], memoryview])
    return np.frombuffer(data, dtype).reshape(shape)
