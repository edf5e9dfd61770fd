"""Reading a request's body, within limits."""

import re
from collections.abc import Callable
from itertools import accumulate, islice
from typing import TypeVar
from wsgiref.types import WSGIEnvironment

from werkzeug.wsgi import get_content_length

from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.wire import MAX_NESTING, MAX_VALUES
from modeldeed_registry.errors import TooLarge

T = TypeVar("T")

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_TOKENS_LOOKED_AT = 20_000


def read_body(environ: WSGIEnvironment, limit: int) -> bytes:
    length = get_content_length(environ)
    if length is None:
        # One byte over, so that a body of undeclared length is refused rather than cut short.
        length = limit + 1 if environ.get("wsgi.input_terminated") else 0
    elif length > limit:
        raise _too_large(limit)
    try:
        body: bytes = environ["wsgi.input"].read(length)
    except OSError as error:
        raise Invalid("the request's body was cut off") from error
    if len(body) > limit:
        raise _too_large(limit)
    # Parsed, millions of tiny values would take far more memory than their bytes do.
    if len(body) > MAX_VALUES and body.count(b",") > MAX_VALUES:
        raise TooLarge(f"a request may hold {MAX_VALUES} values")
    return body


def within_nesting(handle: Callable[[], T], body: bytes) -> T:
    """No message nests that deeply, so only a body that has failed to parse need be measured."""
    try:
        return handle()
    except Invalid as error:
        tokens = islice(_TOKEN.finditer(body), _TOKENS_LOOKED_AT)
        if any(depth > MAX_NESTING for depth in accumulate(_STEP.get(body[token.start()], 0) for token in tokens)):
            raise TooLarge(f"a request may nest {MAX_NESTING} levels deep") from error
        raise


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"this request is limited to {limit} bytes")
