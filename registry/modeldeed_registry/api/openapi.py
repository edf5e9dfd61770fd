"""The API's OpenAPI description, made from the very operations that serve it."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from modeldeed_protocol.wire import Problem
from modeldeed_registry.api import problems
from modeldeed_registry.api.operations import JSON, PATTERNS, Operation

_PARAMETER = re.compile(r"<(\w+):(\w+)>")
_SCHEMAS = {
    "count": {"type": "integer", "minimum": 0},
    "key": {"type": "string", "pattern": f"^{PATTERNS['key']}$"},
    "path": {"type": "string"},
}
_DESCRIPTION = (
    "Bodies are RFC 8785 canonical JSON, and any other spelling is refused. Sending a signed message again returns its"
    " entry again, so a request can always be retried. 429 and an overload's 503 carry Retry-After."
)


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    responses = (operation.response for operation in operations if operation.media_type == JSON)
    types = [*dict.fromkeys(filter(None, [Problem, *responses, *(operation.body for operation in operations)]))]
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    document = {
        "openapi": "3.1.0",
        "info": {"title": "modeldeed registry", "version": version("modeldeed"), "description": _DESCRIPTION},
        "paths": {
            _PARAMETER.sub(r"{\2}", operation.rule): {operation.method.lower(): _describe(operation, schemas)}
            for operation in operations
        },
        "components": {"schemas": components},
    }
    # Python's end of a string, as JSON Schema spells it.
    return dict(msgspec.json.decode(msgspec.json.encode(document).replace(rb"\\Z", b"$")))


def _describe(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    success: dict[str, Any] = {"204": {"description": "Done."}}
    if operation.response:
        content = {"schema": schemas[operation.response]} if operation.media_type == JSON else {}
        success = {"200": {"description": "Done.", "content": {operation.media_type: content}}}
    failure = {"description": "An RFC 9457 problem.", "content": {problems.MEDIA_TYPE: {"schema": schemas[Problem]}}}
    described = {
        "operationId": operation.function.__name__,
        "summary": operation.function.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": _SCHEMAS[kind]}
            for kind, name in _PARAMETER.findall(operation.rule)
        ],
        "responses": success | {"4XX": failure, "5XX": failure},
    }
    if operation.body:
        described["requestBody"] = {
            "description": f"At most {operation.limit} bytes.",
            "required": True,
            "content": {JSON: {"schema": schemas[operation.body]}},
        }
    return described
