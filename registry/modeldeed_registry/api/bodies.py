"""Reading a request's body, within limits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, islice

from werkzeug.wrappers import Request

from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.wire import MAX_NESTING
from modeldeed_registry.errors import TooLarge

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_TOKENS_LOOKED_AT = 20_000


def read_body(request: Request, limit: int) -> bytes:
    # One byte over, so that a body of undeclared length is refused rather than cut short.
    request.max_content_length = limit + 1
    if (request.content_length or 0) > limit or len(body := request.get_data(cache=False)) > limit:
        raise TooLarge(f"this request is limited to {limit} bytes")
    return body


@contextmanager
def nesting_of(body: bytes) -> Iterator[None]:
    """No message nests that deeply, so only a body that has failed to parse need be measured."""
    try:
        yield
    except Invalid as error:
        tokens = islice(_TOKEN.finditer(body), _TOKENS_LOOKED_AT)
        if any(depth > MAX_NESTING for depth in accumulate(_STEP.get(body[token.start()], 0) for token in tokens)):
            raise TooLarge(f"a request may nest {MAX_NESTING} levels deep") from error
        raise
