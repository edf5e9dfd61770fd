"""Errors as RFC 9457 problem documents."""

import logging
from http import HTTPStatus

from flask import Response
from werkzeug.exceptions import HTTPException

from modeldeed_protocol.encoding import encode
from modeldeed_protocol.errors import Invalid, ModeldeedError, NotFound, Refused
from modeldeed_protocol.wire import Problem
from modeldeed_registry.errors import Busy, Overloaded, StorageFailed, Throttled, TooLarge

MEDIA_TYPE = "application/problem+json"

STATUS: dict[type[ModeldeedError], HTTPStatus] = {
    Invalid: HTTPStatus.BAD_REQUEST,
    NotFound: HTTPStatus.NOT_FOUND,
    Refused: HTTPStatus.CONFLICT,
    TooLarge: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Throttled: HTTPStatus.TOO_MANY_REQUESTS,
    Overloaded: HTTPStatus.SERVICE_UNAVAILABLE,
    StorageFailed: HTTPStatus.SERVICE_UNAVAILABLE,
}


def problem_of(error: ModeldeedError | HTTPException) -> Problem:
    if isinstance(error, HTTPException):
        status, detail, hint = HTTPStatus(error.code or 500), error.description or "", ""
    else:
        status, detail, hint = STATUS.get(type(error), HTTPStatus.INTERNAL_SERVER_ERROR), error.cause, error.hint
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR and not isinstance(error, Busy):
        logging.getLogger(__name__).warning("%s", error)
    return Problem(status.value, status.phrase, detail, hint)


def respond(error: ModeldeedError | HTTPException) -> Response:
    problem = problem_of(error)
    headers = dict(error.get_headers()) if isinstance(error, HTTPException) else {}
    headers |= {"Content-Type": MEDIA_TYPE, "Cache-Control": "no-store"}
    if isinstance(error, Busy):
        headers["Retry-After"] = str(error.seconds)
    return Response(encode(problem), problem.status, headers)
