"""Turning what an owner names, folders included, into a list of suspects that can each be shown by name."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from modeldeed.visiting import name_of
from modeldeed_marks.contents import PICKLE_SUFFIXES
from modeldeed_marks.endpoints import Endpoint, is_endpoint
from modeldeed_marks.endpoints.access import TOKEN_VARIABLE, VARIABLE_PREFIX
from modeldeed_marks.endpoints.description import is_description_file, is_url
from modeldeed_marks.folders import PICKLED_WEIGHTS, is_model_folder, model_names
from modeldeed_marks.suspects import is_local
from modeldeed_protocol.errors import BadInput, ModeldeedError

MAX_SUSPECTS = 10_000
MODEL_SUFFIXES = {".onnx", ".ort", ".safetensors", ".h5", ".keras", ".pb", ".tflite", ".gguf", *PICKLE_SUFFIXES}
"""Those that cannot be run are listed too, as errors, so that no model is passed over in silence."""

_LIKE_A_URL = re.compile(r"://|[?@]|^[\w.-]+:[0-9]+(/|$)")


@dataclass(frozen=True)
class Suspect:
    title: str
    """It holds no credential."""
    source: Any
    problem: ModeldeedError | None = None

    @classmethod
    def of(cls, source: Any, **endpoint_options: Any) -> "Suspect":
        is_named = isinstance(source, str | os.PathLike)
        title = str(source) if is_named else name_of(source)
        if is_named and is_endpoint(source):
            try:
                endpoint = Endpoint(source, **endpoint_options)
            except ModeldeedError as problem:
                return cls("a URL" if is_url(source) else title, None, problem)
            return cls(endpoint.address if is_url(source) else title, endpoint)
        if isinstance(source, str) and _LIKE_A_URL.search(source) and not os.path.lexists(source):
            return cls(
                "a URL", None, BadInput("the suspect is neither a file nor an http(s) URL", "start it with https://")
            )
        return cls(title, source)

    @property
    def is_remote(self) -> bool:
        return callable(self.source) and not is_local(self.source)

    def opened(self) -> Any:
        if self.problem:
            raise self.problem
        return self.source


def is_folder_of_suspects(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source) and not is_model_folder(Path(source))  # noqa: PTH112


def require_alone(source: object) -> None:
    """Before a Hugging Face folder is called "not shown" as one suspect."""
    if (folder := _as_model_folder(source)) and (other := next(_within(folder), None)):
        raise BadInput(
            f"the mark is not shown in the model at the top of {folder}, which also holds {other.title}",
            "pass the folder to `check_many`",
        )


def unread_in(source: object) -> list[str]:
    """A Hugging Face folder's weights in other formats. Most have some, so they are named and are no error."""
    folder = _as_model_folder(source)
    names = [path.name for path in _visible(folder) if _is_weights(path) and not _is_graph(path)] if folder else []
    return [name for name in names if name not in model_names(names)]


def gather(
    sources: Any, *, endpoints: Sequence[str] = (), headers: Mapping[str, str] | None = None, **endpoint_options: Any
) -> list[Suspect]:
    """`endpoints` are descriptions that the owner has asked for by name."""
    is_one = isinstance(sources, str | os.PathLike) or callable(sources)
    sources = [sources] if is_one else list(islice(sources, MAX_SUSPECTS + 1))
    found = _each(sources, len(sources) + len(endpoints) > 1, headers=headers, **endpoint_options)
    suspects = list(islice(found, MAX_SUSPECTS + 1))
    for source in endpoints:
        if not is_endpoint(source):
            raise BadInput("--endpoint names neither a .json file nor a URL", "give an endpoint's description")
        suspects.append(Suspect.of(source, headers=headers, **endpoint_options))
    if not 0 < len(suspects) <= MAX_SUSPECTS:
        raise BadInput("there are no suspects, or too many", f"give 1 to {MAX_SUSPECTS}")
    remote = [suspect.source for suspect in suspects if isinstance(suspect.source, Endpoint)]
    if len({endpoint.origin for endpoint in remote if headers or endpoint.borrows_token}) > 1:
        raise BadInput(
            f"{'--header' if headers else TOKEN_VARIABLE} would give one host's credential to another",
            f"check them one at a time, or give each a description with its own ${{{VARIABLE_PREFIX}...}}",
        )
    return suspects


def _each(sources: list[Any], is_several: bool, **endpoint_options: Any) -> Iterator[Suspect]:
    for source in sources:
        if is_several and is_description_file(source):
            # A pattern such as downloads/* names files that the owner has never read.
            hint = "if you wrote it, give it with --endpoint, or as `Endpoint(path)`"
            yield Suspect(str(source), None, BadInput(f"{source} is not followed as an endpoint's description", hint))
        elif is_folder_of_suspects(source):
            found = _within(Path(source))
            empty = BadInput(f"there is no model in {source}", "give ONNX files or Hugging Face folders")
            yield next(found, Suspect(str(source), None, empty))
            yield from found
        else:
            yield Suspect.of(source, **endpoint_options)
            if folder := _as_model_folder(source):
                yield from _within(folder)


def _within(folder: Path) -> Iterator[Suspect]:
    """Besides the folder's own model. Never a description: a download's would send probes wherever its author likes."""
    try:
        paths, is_model = _visible(folder), is_model_folder(folder)
    except OSError as error:
        yield Suspect(str(folder), None, BadInput(f"{folder}: {error.strerror}", "check its permissions"))
        return
    for path in paths:
        if _is_weights(path) and (not is_model or _is_graph(path)):
            yield Suspect(str(path), path)
        elif path.is_dir() and path.is_symlink():
            # One that is a model and nothing else needs no searching.
            if is_model_folder(path) and not any(one.is_dir() or _is_graph(one) for one in _visible(path)):
                yield Suspect(str(path), path)
            else:
                yield Suspect(str(path), None, BadInput(f"{path} is a link to a folder", "name it to have it searched"))
        elif path.is_dir():
            if is_model_folder(path):
                yield Suspect(str(path), path)
            yield from _within(path)


def _as_model_folder(source: object) -> Path | None:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source) and is_model_folder(Path(source)):  # noqa: PTH112
        return Path(source)
    return None


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _is_weights(path: Path) -> bool:
    return (path.suffix.lower() in MODEL_SUFFIXES or path.match(PICKLED_WEIGHTS)) and not path.is_dir()


def _is_graph(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"
