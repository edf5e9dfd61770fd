"""Declaring an operation once, for both Flask and the OpenAPI description."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, Response
from werkzeug.exceptions import InternalServerError
from werkzeug.routing import BaseConverter

from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.errors import ModeldeedError
from modeldeed_protocol.wire import MAX_MESSAGE_BYTES
from modeldeed_registry.api import problems
from modeldeed_registry.api.bodies import read_body, within_nesting

F = TypeVar("F", bound=Callable[..., Any])

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
BINARY = "application/octet-stream"

SENDER = "modeldeed.sender"
"""Where the guard leaves the address that a request is charged to."""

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
    """Its function's annotations give the types of `body` and of the response, and its docstring the summary.

    One that has a `body` is a POST, and also gets the `sender`.
    """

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

    def get(self, **parameters: object) -> Response:
        status, headers, content = self._reply(self.function(**parameters))
        return Response(content, status, headers)

    def post(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            body, sender = read_body(environ, self.limit), environ.get(SENDER, "")
            result = within_nesting(lambda: self.function(decode(body, self.body), sender), body)
        except ModeldeedError as error:
            return problems.respond(error)(environ, start_response)
        except Exception:
            logging.getLogger(__name__).exception("%s failed", self.rule)
            return problems.respond(InternalServerError())(environ, start_response)
        status, headers, content = self._reply(result)
        start_response(status, headers)
        return [content]

    def _reply(self, result: Any) -> tuple[str, list[tuple[str, str]], bytes]:
        if result is None:
            return "204 No Content", [], b""
        content = encode(result) if self.media_type == JSON else result.encode() if isinstance(result, str) else result
        headers = {"Content-Type": self.media_type, "Content-Length": str(len(content)), "Cache-Control": self.cache}
        return "200 OK", list(headers.items()), content


class Api:
    def __init__(self, app: Flask) -> None:
        self.app, self.operations, self._posts = app, list[Operation](), dict[str, Operation]()
        app.url_map.converters.update(key=_KeyConverter, count=_CountConverter)
        app.url_map.merge_slashes = False
        self._flask = app.wsgi_app
        app.wsgi_app = self._dispatch  # type: ignore[method-assign]

    def operation(
        self, rule: str, media_type: str = JSON, *, cache: str = "no-store", limit: int = MAX_MESSAGE_BYTES
    ) -> Callable[[F], F]:
        def add(function: F) -> F:
            operation = Operation(rule, function, media_type, cache, limit)
            self.operations.append(operation)
            if operation.body:
                self._posts[rule] = operation
            # Flask knows of every rule, so that it can answer a wrong method.
            view = None if operation.body else operation.get
            self.app.add_url_rule(rule, function.__name__, view, methods=[operation.method])
            return function

        return add

    def _dispatch(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """A POST has a fixed path and needs no request context, which would cost more than checking its signature."""
        operation = self._posts.get(environ["PATH_INFO"]) if environ["REQUEST_METHOD"] == "POST" else None
        return (operation.post if operation else self._flask)(environ, start_response)
