"""Filling a request's template with inputs. It is filled as data, so nothing in it can break the JSON."""

import io
import json
import re
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import numpy as np

from modeldeed_marks.endpoints.errors import InputsRejected
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

BATCH = "inputs"

_PLACE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_KNOWN = "use {{inputs}} for a batch, or {{input}}, {{png}} or a column's number for one input"
_ROUNDING = 0.01


def places_in(template: Any) -> set[str]:
    places: set[str] = set()
    map_text(template, lambda text: places.update(_PLACE.findall(text)))
    if unknown := [place for place in places if place not in (BATCH, "input", "png") and not place.isdecimal()]:
        raise BadInput(f"the request has an unknown place, {{{{{unknown[0][:40]}}}}}", _KNOWN)
    return places


def require_places(template: Any) -> set[str]:
    if not (places := places_in(template)):
        raise BadInput("the request has no place for the inputs", _KNOWN)
    return places


def fill(template: Any, inputs: Array) -> Any:
    """A place that is a whole string becomes its value. Inside longer text, it is spelled out."""

    def spelled(found: re.Match[str]) -> str:
        value = _value(found[1], inputs)
        return value if isinstance(value, str) else json.dumps(value)

    def filled(text: str) -> Any:
        whole = _PLACE.fullmatch(text)
        return _value(whole[1], inputs) if whole else _PLACE.sub(spelled, text)

    return map_text(template, filled)


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3}))


def _value(place: str, inputs: Array) -> Any:
    if place == "png":
        return _png(inputs[0])
    if not place.isdecimal():
        return (inputs if place == BATCH else inputs[0]).tolist()
    if int(place) >= inputs[0].size:
        raise InputsRejected(
            f"the request asks for column {place}, and an input has {inputs[0].size}", "count columns from 0"
        )
    return inputs[0].ravel()[int(place)].item()


def _png(image: Array) -> str:
    from PIL import Image

    if image.dtype.kind == "f" and image.max() <= 1 + _ROUNDING:
        image = image.astype(np.float32) * 255
    if not is_picture(image.shape) or image.min() < -255 * _ROUNDING or image.max() > 255 * (1 + _ROUNDING):
        raise InputsRejected(
            "the endpoint takes pictures, and these inputs are not pixels from 0 to 1 or 0 to 255",
            "say how the marked model's inputs were normalised",
        )
    if image.ndim == 3:
        image = np.moveaxis(image, 0, 2) if image.shape[2] not in (1, 3) else image
        image = image[:, :, 0] if image.shape[2] == 1 else image
    file = io.BytesIO()
    Image.fromarray(np.rint(image).clip(0, 255).astype(np.uint8)).save(file, "PNG")
    return b64encode(file.getvalue()).decode()
