"""Turning what an owner names, folders included, into a list of suspects that can each be shown by name."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from modeldeed.visiting import name_of
from modeldeed_marks.contents import PICKLE_SUFFIXES
from modeldeed_marks.endpoints import Endpoint, is_endpoint
from modeldeed_marks.endpoints.access import TOKEN_VARIABLE, VARIABLE_PREFIX
from modeldeed_marks.endpoints.description import is_url
from modeldeed_marks.files import is_model_folder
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


def gather(sources: Any, *, headers: Mapping[str, str] | None = None, **endpoint_options: Any) -> list[Suspect]:
    is_one = isinstance(sources, str | os.PathLike) or callable(sources)
    suspects = list(
        islice(_each(sources=[sources] if is_one else sources, headers=headers, **endpoint_options), MAX_SUSPECTS + 1)
    )
    if not 0 < len(suspects) <= MAX_SUSPECTS:
        raise BadInput("there are no suspects, or too many", f"give 1 to {MAX_SUSPECTS}")
    endpoints = [suspect.source for suspect in suspects if isinstance(suspect.source, Endpoint)]
    if len({endpoint.origin for endpoint in endpoints if headers or endpoint.borrows_token}) > 1:
        raise BadInput(
            f"{'--header' if headers else TOKEN_VARIABLE} would give one host's credential to another",
            f"check them one at a time, or give each a description with its own ${{{VARIABLE_PREFIX}...}}",
        )
    return suspects


def _each(sources: Any, **endpoint_options: Any) -> Iterator[Suspect]:
    for source in sources:
        if not is_folder_of_suspects(source):
            yield Suspect.of(source, **endpoint_options)
            continue
        found = _within(Path(source))
        empty = BadInput(f"there is no model in {source}", "give ONNX files or Hugging Face folders")
        yield next(found, Suspect(str(source), None, empty))
        yield from found


def _within(folder: Path) -> Iterator[Suspect]:
    """Never an endpoint's description: one in a download would send the probes wherever its author likes."""
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        yield Suspect(str(folder), None, BadInput(f"{folder}: {error.strerror}", "check its permissions"))
        return
    for path in paths:
        if not is_folder_of_suspects(path):
            if path.is_dir() or path.suffix.lower() in MODEL_SUFFIXES:
                yield Suspect(str(path), path)
        elif path.is_symlink():
            yield Suspect(str(path), None, BadInput(f"{path} is a link to a folder", "name it to have it searched"))
        else:
            yield from _within(path)
