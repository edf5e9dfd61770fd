"""Telling which convention an endpoint follows: from its description, its URL, or what its server says of itself."""

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from modeldeed_marks.endpoints.conventions.base import Convention, parsed
from modeldeed_marks.endpoints.conventions.described import Described
from modeldeed_marks.endpoints.conventions.mlflow import MLflow
from modeldeed_marks.endpoints.conventions.open_inference import OpenInference
from modeldeed_marks.endpoints.conventions.openai import OpenAI, listed_models
from modeldeed_marks.endpoints.conventions.tensorflow import TensorFlowServing
from modeldeed_marks.endpoints.description import ConventionName, Description
from modeldeed_marks.endpoints.outputs import follow
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line

CONVENTIONS: dict[ConventionName, type[Convention]] = {
    "open-inference": OpenInference,
    "tensorflow": TensorFlowServing,
    "mlflow": MLflow,
    "openai": OpenAI,
    "json": Described,
}

_PATHS: dict[ConventionName, str] = {
    "open-inference": r".*/v2/models/[^/]+(/versions/[^/]+)?(/infer)?",
    "tensorflow": r".*:predict|.*/v1/models/[^/:]+(/(versions|labels)/[^/:]+)?",
    "mlflow": r".*/invocations",
    "openai": r".*/completions",
}
_MODELS_AT: dict[ConventionName, str] = {"open-inference": "/v2/models", "tensorflow": "/v1/models"}


def locate(line: "Line", description: Description) -> tuple[ConventionName, str]:
    """The convention, and the model's path. Asking the server sends it no input."""
    path, stated = line.access.path, description.convention
    if stated == "json" or (description.request is not None and not stated):
        return "json", path
    told = next((name for name, pattern in _PATHS.items() if re.fullmatch(pattern, path.rstrip("/"))), None)
    if told:
        return stated or told, path
    root = re.sub(r"(/v[12](/models)?)?/*$", "", path)
    if stated in _MODELS_AT and description.model:
        return stated, f"{root}{_MODELS_AT[stated]}/{quote(description.model, safe='')}"
    if stated and root and root == path.rstrip("/"):
        return stated, path
    if found := _discover(line, description, root):
        return found
    raise line.refusal or BadInput(
        f"{line.name} does not say how to call it",
        "give the model's whole URL, which ends in /infer, :predict, /invocations or /completions,"
        " or describe it in a .json file",
    )


def _discover(line: "Line", description: Description, root: str) -> tuple[ConventionName, str] | None:
    stated = description.convention
    for name, listing in _MODELS_AT.items():
        if stated in (name, None) and (models := _served_models(line, root, listing)):
            if len(models) > 1 and description.model not in models:
                raise BadInput(
                    f"{line.name} serves several models ({line.quote(', '.join(models))})",
                    f"add {listing}/NAME to the URL",
                )
            return name, f"{root}{listing}/{quote(description.model or models[0], safe='')}"
    if stated == "openai" or (not stated and listed_models(line, f"{root}/v1")):
        return "openai", f"{root}/v1"
    # A site that answers every path with a page is not MLflow.
    is_mlflow = not stated and line.has_page(f"{root}/ping") and line.has_page(f"{root}/version")
    if stated == "mlflow" or (is_mlflow and not line.has_page(f"{root}/invocations")):
        return "mlflow", f"{root}/invocations"
    return None


def _served_models(line: "Line", root: str, listing: str) -> list[str]:
    """KServe lists its models, and Triton has an index of them."""
    listed = line.look_up(root + listing)
    if isinstance(listed, dict) and (names := parsed(listed.get("models"), list[str])):
        return names
    if listing == _MODELS_AT["open-inference"] and isinstance(line.look_up(f"{root}/v2"), dict):
        try:
            index = follow(line.look_up(f"{root}/v2/repository/index", b'{"ready": true}'), ("*", "name"))
        except LookupError:
            return []
        return list(dict.fromkeys(parsed(index, list[str]) or ()))
    return []
