"""The registry as a WSGI application."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from flask import Flask
from werkzeug.exceptions import HTTPException

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import ModeldeedError
from modeldeed_registry.api import problems
from modeldeed_registry.api.operations import Api
from modeldeed_registry.api.reads import add_reads
from modeldeed_registry.api.writes import add_writes
from modeldeed_registry.log import Log
from modeldeed_registry.sequencer import Sequencer


def create_app(log: Log, arbiters: Sequence[Key] = ()) -> Flask:
    """The API alone and with no limits, as a client runs it in its own process."""
    return create_api(Sequencer(log), arbiters, is_witnessed=False).app


def create_api(sequencer: Sequencer, arbiters: Sequence[Key], *, is_witnessed: bool) -> Api:
    api = Api(Flask(__name__, static_folder=None))
    add_reads(api, sequencer.log, arbiters, is_witnessed=is_witnessed)
    add_writes(api, sequencer, arbiters)

    @api.operation("/openapi.json", cache="no-cache")
    @cache
    def openapi() -> dict[str, Any]:
        """This description."""
        from modeldeed_registry.api.openapi import describe

        return describe(api.operations)

    for kind in (ModeldeedError, HTTPException):
        api.app.register_error_handler(kind, problems.respond)
    return api
