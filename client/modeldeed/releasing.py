"""Writing a marked model out: the sealed bytes, or the form in which the model came."""

import filecmp
import tempfile
from collections.abc import Callable
from pathlib import Path

from modeldeed import stored
from modeldeed_protocol.errors import BadInput


def folder_destination(path: Path, *, may_be_written: bool = True) -> Path:
    """Where a model's folder may go. Only a folder that `may_be_written` already can hold anything."""
    if path.suffix.lower() == ".onnx" or path.is_file() or not path.parent.is_dir():
        raise BadInput(f"cannot write a model's folder at {path}", "name a new folder inside one that exists")
    if not may_be_written and path.is_dir() and any(path.iterdir()):
        raise _occupied(path)
    return path


def destination_like(path: Path, suffixes: tuple[str, ...], *inputs: Path | None, is_sealed: bool) -> Path:
    """Where a model may go, as ONNX or in a form with these suffixes. A form without any is a folder."""
    if path.suffix.lower() == ".onnx" or path.suffix.lower() in suffixes:
        return stored.destination(path, *inputs)
    if suffixes or path.suffix.lower() in (".pt", ".pt2", ".pth", ".safetensors"):
        form = f"end the name with {' or '.join(suffixes[:2])}" if suffixes else "name a folder"
        raise BadInput(f"this model cannot be written as {path}", f"{form}, or end it with .onnx for the sealed bytes")
    return folder_destination(path, may_be_written=is_sealed)


def release(path: Path, write: Callable[[Path], object]) -> Path:
    """Have a file or a folder written under another name, and move it into place once it is whole."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.absolute().parent) as scratch:
        write(draft := Path(scratch, path.name or "model"))
        if not (path.is_dir() and any(path.iterdir())):
            draft.replace(path)
        elif not all(_is_same(file, path / file.name) for file in draft.iterdir()):
            raise _occupied(path)
    return path


def _is_same(one: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(one, other, shallow=False)


def _occupied(path: Path) -> BadInput:
    return BadInput(f"{path} already holds other files", "name a new folder")
