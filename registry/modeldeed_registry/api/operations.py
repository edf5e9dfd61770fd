"""Declaring an operation once, for both Flask and the OpenAPI description."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from flask import Flask, Response, request
from werkzeug.routing import BaseConverter

from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.wire import MAX_MESSAGE_BYTES
from modeldeed_registry.api.bodies import nesting_of, read_body

F = TypeVar("F", bound=Callable[..., Any])

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
BINARY = "application/octet-stream"

PATTERNS = {"key": "[0-9a-f]{64}", "count": "(?:0|[1-9][0-9]{0,15})"}
"""Of the parameters in a path."""


class _KeyConverter(BaseConverter):
    regex = PATTERNS["key"]


class _CountConverter(BaseConverter):
    regex = PATTERNS["count"]

    def to_python(self, value: str) -> int:
        return int(value)


@dataclass(frozen=True)
class Operation:
    """Its function's annotations give the types of `body` and of the response, and its docstring the summary."""

    rule: str
    function: Callable[..., Any]
    media_type: str
    cache: str
    limit: int

    @property
    def body(self) -> Any:
        return self.function.__annotations__.get("body")

    @property
    def response(self) -> Any:
        return self.function.__annotations__["return"]

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"

    def __call__(self, **parameters: object) -> Response:
        if self.body:
            content = read_body(request, self.limit)
            with nesting_of(content):
                result = self.function(body=decode(content, self.body))
        else:
            result = self.function(**parameters)
        if result is None:
            return Response(status=HTTPStatus.NO_CONTENT)
        headers = [("Content-Type", self.media_type), ("Cache-Control", self.cache)]
        return Response(encode(result) if self.media_type == JSON else result, headers=headers)


class Api:
    def __init__(self, app: Flask) -> None:
        self.app, self.operations = app, list[Operation]()
        app.url_map.converters.update(key=_KeyConverter, count=_CountConverter)
        app.url_map.merge_slashes = False

    def operation(
        self, rule: str, media_type: str = JSON, *, cache: str = "no-store", limit: int = MAX_MESSAGE_BYTES
    ) -> Callable[[F], F]:
        def add(function: F) -> F:
            operation = Operation(rule, function, media_type, cache, limit)
            self.operations.append(operation)
            self.app.add_url_rule(rule, function.__name__, operation.__call__, methods=[operation.method])
            return function

        return add
