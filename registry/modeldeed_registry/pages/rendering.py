"""Filling a template, and the headers that confine the result."""

import json
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files

from flask import Response, request
from jinja2 import Environment, PackageLoader, StrictUndefined

from modeldeed_protocol.encoding import encode
from modeldeed_protocol.receipts import Entry
from modeldeed_registry.pages.names import respondent_of

STYLE = files("modeldeed_registry.pages").joinpath("templates/style.css").read_bytes()
STYLE_VERSION = sha256(STYLE).hexdigest()[:12]

POLICY = "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
_HEADERS = {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer", "Cache-Control": "no-cache"}
_LAST_SECOND = 253_402_300_799


def render(template: str, status: int = 200, **facts: object) -> Response:
    page = _TEMPLATES.get_template(f"{template}.html").render({"root": root(), "query": "", **facts})
    return Response(page, status, _HEADERS, mimetype="text/html")


def root() -> str:
    """Relative, since only a proxy knows the scheme, the host and the prefix that the reader sees."""
    return "../" * request.environ["PATH_INFO"].count("/", 1) or "./"


def _utc(seconds: int) -> datetime:
    """A witness can sign any time."""
    return datetime.fromtimestamp(min(seconds, _LAST_SECOND), UTC)


def _spelt_out(entry: Entry) -> str:
    """In ASCII, so that none of its signer's text can hide or reorder the rest."""
    return json.dumps(json.loads(encode(entry)), indent=1)


_TEMPLATES = Environment(
    loader=PackageLoader("modeldeed_registry.pages"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(style_version=STYLE_VERSION)
_TEMPLATES.filters.update(
    grouped="{:,}".format,
    respondent=respondent_of,
    sentence=lambda clause: f"{clause[:1].upper()}{clause[1:].rstrip('.')}.",
    spelt_out=_spelt_out,
    utc=_utc,
)
