"""The registry's HTTP API."""

import sqlite3
from collections.abc import Collection
from http import HTTPStatus

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from modeldeed_protocol.encoding import Key, decode, encode
from modeldeed_protocol.errors import Invalid, ModeldeedError, NotFound, Refused
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.wire import MAX_MESSAGE_BYTES, MAX_POSTING_BYTES, About, ConsistencyProof, Posting
from modeldeed_registry import marks, notices
from modeldeed_registry.log import Log
from modeldeed_registry.relay import Relay

_STATUS: dict[type[Exception], HTTPStatus] = {
    Invalid: HTTPStatus.BAD_REQUEST,
    NotFound: HTTPStatus.NOT_FOUND,
    Refused: HTTPStatus.CONFLICT,
}


def create_app(log: Log, arbiters: Collection[Key] = ()) -> Flask:
    app, relay = Flask(__name__), Relay(log, arbiters)

    @app.get("/checkpoint")
    def checkpoint() -> Response:
        with log.store.transaction():
            return Response(log.checkpoint(), mimetype="text/plain", headers={"Cache-Control": "no-cache"})

    @app.get("/v1/about")
    def about() -> Response:
        with log.store.transaction():
            return _json(About(str(log.key), relay.arbiters, log.checkpoint(), log.now()))

    @app.get("/v1/consistency/<int:old_size>/<int:size>")
    def consistency(old_size: int, size: int) -> Response:
        with log.store.transaction():
            return _json(ConsistencyProof(tuple(node.hex() for node in log.prove_consistency(old_size, size))))

    @app.post("/v1/statements")
    def statements() -> Response:
        return _json(marks.draw(log, _signed_body()))

    @app.post("/v1/seals")
    def seals() -> Response:
        return _json(marks.seal(log, _signed_body()))

    @app.post("/v1/notices")
    def publish() -> Response:
        return _json(notices.publish(log, _signed_body()))

    @app.get("/v1/history/<key>")
    def history(key: str) -> Response:
        return _json(notices.history(log, key))

    @app.post("/v1/arbiters")
    def enrol() -> Response:
        relay.enrol(_signed_body())
        return Response(status=HTTPStatus.NO_CONTENT)

    @app.get("/v1/arbiters/<key>")
    def arbiter(key: str) -> Response:
        return _json(relay.arbiter(key))

    @app.post("/v1/steps")
    def steps() -> Response:
        return _json(relay.post(decode(_body(MAX_POSTING_BYTES), Posting)))

    @app.post("/v1/docket")
    def docket() -> Response:
        return _json(relay.docket(_signed_body()))

    @app.post("/v1/enclosure")
    def enclosure() -> Response:
        return Response(relay.enclosure(_signed_body()), mimetype="application/octet-stream")

    @app.errorhandler(ModeldeedError)
    def refusal(error: ModeldeedError) -> Response:
        return _problem(_STATUS.get(type(error), HTTPStatus.INTERNAL_SERVER_ERROR), error.cause, error.hint)

    @app.errorhandler(sqlite3.Error)
    def storage_failure(error: sqlite3.Error) -> Response:
        return _problem(HTTPStatus.SERVICE_UNAVAILABLE, f"the registry's storage failed ({error})", "try again later")

    @app.errorhandler(HTTPException)
    def http_error(error: HTTPException) -> Response:
        return _problem(HTTPStatus(error.code or 500), error.description or "", "")

    return app


def _body(limit: int) -> bytes:
    # One byte over, so that a body of undeclared length is refused rather than cut short.
    request.max_content_length = limit + 1
    if (request.content_length or 0) > limit or len(body := request.get_data()) > limit:
        raise RequestEntityTooLarge(f"this request is limited to {limit} bytes")
    return body


def _signed_body() -> Signed:
    return decode(_body(MAX_MESSAGE_BYTES), Signed)


def _json(message: object) -> Response:
    return Response(encode(message), mimetype="application/json", headers={"Cache-Control": "no-store"})


def _problem(status: HTTPStatus, detail: str, hint: str) -> Response:
    """An RFC 9457 problem document."""
    problem = {"status": status.value, "title": status.phrase, "detail": detail, "hint": hint}
    return Response(encode(problem), status=status, mimetype="application/problem+json")
