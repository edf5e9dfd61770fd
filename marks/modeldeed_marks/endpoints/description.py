"""What a user says about an endpoint: its URL alone, or a small JSON file."""

import json
import os
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from modeldeed_protocol.errors import BadInput
from modeldeed_protocol.statements import Dtype, Shape

MAX_DESCRIPTION_BYTES = 2**20
MAX_BATCH = 4096

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
ConventionName: TypeAlias = Literal["open-inference", "tensorflow", "mlflow", "openai", "json"]
BatchSize: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_BATCH)]

_EXAMPLE = 'write it like {"url": "https://...", "request": {"rows": "{{inputs}}"}, "answer": "results[*].label"}'
_ONLY_FOR: dict[str, tuple[ConventionName, ...]] = {
    "request": ("json",),
    "model": ("open-inference", "tensorflow", "openai"),
    "prompt": ("openai",),
    "columns": ("mlflow",),
    "input": ("open-inference", "tensorflow", "mlflow"),
}


class Description(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """It may hold credentials, so only `without_credentials` shows any of it."""

    url: str
    convention: ConventionName | None = None
    headers: dict[str, str] = {}
    request: dict[str, Any] | list[Any] | str | None = None
    answer: str | None = None
    model: str | None = None
    prompt: str | None = None
    input: str | None = None
    columns: tuple[str, ...] = ()
    dtype: Dtype | None = None
    shape: Shape | None = None
    batch: BatchSize | None = None
    fixed_batch: BatchSize | None = None
    rate: Annotated[float, Meta(ge=0.001)] | None = None

    def __repr__(self) -> str:
        return "<an endpoint's description>"

    def require_suits(self, convention: ConventionName) -> None:
        for field, conventions in _ONLY_FOR.items():
            if getattr(self, field) and convention not in conventions:
                raise BadInput(f"`{field}` means nothing to the {convention} convention", "take it out")


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.strip().lower().startswith(("http://", "https://"))


def is_description_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json" and Path(source).is_file()


def read_description(source: Source, **overrides: object) -> Description:
    is_file = not (isinstance(source, Mapping) or is_url(source))
    given = source if isinstance(source, Mapping) else _read_json(Path(source)) if is_file else {"url": source}
    if isinstance(given, Mapping):
        given = {**given, **{name: value for name, value in overrides.items() if value is not None}}
    try:
        return msgspec.convert(given, Description, strict=False)
    except msgspec.ValidationError as error:
        what = source if is_file else "this"
        raise BadInput(f"{what} does not describe an endpoint ({str(error)[:200]})", _EXAMPLE) from None


def _read_json(path: Path) -> Any:
    if not path.is_file():
        raise BadInput("the endpoint is neither an http(s) URL nor a file", "give its URL, or a .json description")
    if path.stat().st_size > MAX_DESCRIPTION_BYTES:
        raise BadInput(f"{path} is too large to be an endpoint's description", _EXAMPLE)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if len(set(names)) < len(names):
            repeated = next(first for first, second in pairwise(sorted(names)) if first == second)
            raise BadInput(f"{path} gives {repeated[:60]!r} twice", "keep one of them")
        return dict(pairs)

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path} is not JSON ({error.msg}, line {error.lineno})", _EXAMPLE) from None
    except (ValueError, RecursionError):
        raise BadInput(f"{path} is not JSON text", "save it as UTF-8") from None
