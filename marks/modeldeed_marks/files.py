"""The files that make up an ONNX model, external data included."""

import hashlib
import io
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from modeldeed_protocol.errors import BadInput
from modeldeed_protocol.statements import Manifest, ModelFile

MAIN_FILE = "model.onnx"
"""The graph's name in a manifest, so that renaming a file does not make it another model."""

_EXPORT = "export the model with `torch.onnx.export`"
_PICKLE_SUFFIXES = {".pt", ".pt2", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib"}
_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise BadInput(f"there is no file {path}", "give the path of an ONNX file")
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        raise BadInput(f"{path} can run code when it is loaded, so it is never loaded", _EXPORT)
    return path


def not_onnx(path: Path, error: Exception) -> BadInput:
    cause = str(error).rpartition("failed:")[2][:200] if path.stat().st_size else "it is empty"
    return BadInput(f"{path} does not load as an ONNX model ({cause})", f"fetch it again, or {_EXPORT}")


def manifest_of(path: Path) -> Manifest:
    return Manifest(tuple(describe(file, name) for name, file in _files_of(path).items()))


def is_self_contained(path: Path, manifest: Manifest) -> bool:
    """Whether any external data has the name that exporters give it. Other files may be somebody's secrets."""
    return all(file.name in (f"{path.name}.data", f"{path.name}_data") for file in manifest.files[1:])


def manifest_of_anything(path: Path) -> Manifest:
    """An ONNX model's manifest, or that of any other file or folder."""
    if path.is_dir():
        files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
        names = sorted(name for name in files if "/." not in f"/{name}")
        if names:
            return Manifest(tuple(describe(files[name], name) for name in names))
    elif path.is_file():
        return manifest_of(path) if path.suffix.lower() == ".onnx" else Manifest((describe(path, MAIN_FILE),))
    raise BadInput(f"there is no file at or in {path}", "give a model's file or folder")


def describe(file: Path, name: str = "") -> ModelFile:
    with file.open("rb") as content:
        return ModelFile(name or file.name, file.stat().st_size, hashlib.file_digest(content, "sha256").hexdigest())


def copy_model(path: Path, folder: Path) -> Path:
    """Copy a model's files into a folder under their manifest names, and return the graph's new path."""
    for name, file in _files_of(path).items():
        shutil.copyfile(file, new_file(folder, name))
    return folder / MAIN_FILE


def pack(path: Path) -> bytes:
    """A model's files end to end, in the order of its manifest."""
    return b"".join(file.read_bytes() for file in _files_of(path).values())


def unpack(content: bytes, manifest: Manifest, folder: Path) -> Path:
    """Write out a model that another party packed, and return the graph's path."""
    stream = io.BytesIO(content)
    try:
        for file in manifest.files:
            new_file(folder, file.name).write_bytes(stream.read(min(file.size, len(content))))
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise BadInput("the model's files have names that clash", "ask its sender for the model again") from error
    return folder / MAIN_FILE


def new_file(folder: Path, name: str) -> Path:
    path = inside(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def inside(folder: Path, name: str) -> Path:
    """The file that a model names, which must not lie outside the model's folder."""
    relative = PurePosixPath(name)
    is_plain = name.isprintable() and not relative.is_absolute() and not any(part[0] == "." for part in relative.parts)
    if not is_plain or folder.resolve() not in (folder / name).resolve().parents:
        raise BadInput(
            f"the model names a hidden file or one outside its own folder, {name!r}", "export it as one file"
        )
    return folder / name


def may_keep_state(path: Path) -> bool:
    """Whether one call could affect the next: through a random generator, or an operator outside the standard."""
    return any(
        node.domain not in _STANDARD_DOMAINS
        or node.op_type.startswith(_RANDOM_OPERATORS)
        or (node.op_type == "Dropout" and len(node.input) > 2)
        for node in _parts(_parse(path), "NodeProto")
    )


def _files_of(path: Path) -> dict[str, Path]:
    tensors = _parts(_parse(path), "TensorProto")
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    external = {name: inside(path.parent, name) for name in sorted(names)}
    for file in external.values():
        if not file.is_file() or file == path.parent / MAIN_FILE:
            raise BadInput(f"{path} keeps its weights in {file.name}, which is not usable", "put that file beside it")
    return {MAIN_FILE: path, **external}


def _parse(path: Path) -> Any:
    # onnx takes about a second to import, and a plain `check` does not need it.
    import onnx

    content = require_file(path).read_bytes()
    try:
        return onnx.ModelProto.FromString(content)
    except Exception as error:
        raise not_onnx(path, error) from error


def _parts(message: Any, kind: str) -> Iterator[Any]:
    """Every protobuf message of a kind, however deep in subgraphs, functions and attributes."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name != "TensorProto":
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if hasattr(value, "ListFields") else value:
                    yield from _parts(child, kind)
