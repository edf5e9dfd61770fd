"""Where an endpoint is, and the credentials that go with each request. Nothing else ever holds or shows them."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from modeldeed_marks.endpoints.templates import map_text
from modeldeed_protocol.errors import BadInput

TOKEN_VARIABLE = "MODELDEED_ENDPOINT_TOKEN"
VARIABLE_PREFIX = "MODELDEED_ENDPOINT_"
"""A description may come from someone else, and must not be able to send them the rest of the environment."""
HIDDEN = "[hidden]"
SHORTEST_SECRET = 4

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]+")
_OWN_HEADERS = {"content-length", "transfer-encoding", "accept-encoding"}
_DESCRIBE_ACCESS = (
    f'describe it in a file, with "headers": {{"Authorization": "Bearer ${{{VARIABLE_PREFIX}NAME}}"}}, and set that'
)
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Access:
    def __init__(
        self, url: str, headers: Mapping[str, str], extra_headers: Mapping[str, str], request: object, may_borrow: bool
    ) -> None:
        self.advice = f"set {TOKEN_VARIABLE}, or give --header" if may_borrow else _DESCRIBE_ACCESS
        self._secrets: set[str] = set()
        self.variables: set[str] = set()
        map_text(request, self.expand)
        expanded = self.expand(url.strip())
        self.origin = origin_of(expanded)
        parts = urlsplit(expanded)
        self.path, self.query = parts.path, parts.query
        self.root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.headers = dict(_header(name, self.expand(value)) for name, value in headers.items())
        self.headers |= dict(_header(name, value) for name, value in extra_headers.items())
        login = [unquote(part or "") for part in (parts.username, parts.password)]
        if any(login):
            self.headers.setdefault("authorization", f"Basic {b64encode(':'.join(login).encode()).decode()}")
        token = os.environ.get(TOKEN_VARIABLE, "").strip() if may_borrow else ""
        self.borrows_token = bool(token) and "authorization" not in self.headers and not self.variables
        if self.borrows_token:
            self.headers.update([_header("authorization", f"Bearer {token}")])
        # Any header or query value may be a credential. So may its last word, as in "Bearer WORD".
        values = [*self.headers.values(), *(value or name for name, value in parse_qsl(self.query, True)), *login]
        self._secrets.update(values, (value.rpartition(" ")[2] for value in values))
        spellings = {spell(secret) for secret in self._secrets for spell in (str, quote, quote_plus)}
        self._spellings = sorted((one for one in spellings if len(one) >= SHORTEST_SECRET), key=len, reverse=True)
        written = urlsplit(_VARIABLE.sub("...", url.strip()))
        self.address = self.root + (written.path if written.netloc else "")
        """The URL without its login, its query or the variables in its path."""

    def expand(self, text: str) -> str:
        return _VARIABLE.sub(lambda found: self._variable(found[1]), text)

    def redact(self, text: str) -> str:
        """Text from the endpoint, which may repeat what it was sent."""
        for secret in self._spellings:
            text = text.replace(secret, HIDDEN)
        return text

    def _variable(self, name: str) -> str:
        if not name.startswith(VARIABLE_PREFIX):
            raise BadInput(
                f"an endpoint's description may not read ${name[:60]}",
                f"copy it to a variable whose name starts with {VARIABLE_PREFIX}",
            )
        if not (value := os.environ.get(name, "").strip()):
            raise BadInput(f"the endpoint's description needs ${name[:60]}, which is not set", "set it")
        self.variables.add(name)
        self._secrets.add(value)
        return value


def origin_of(url: str) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and url.isprintable():
            return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        pass
    raise BadInput("the endpoint's address is not an http(s) URL", "give one like https://HOST/v2/models/NAME/infer")


def _header(name: str, value: str) -> tuple[str, str]:
    if not (_HEADER_NAME.fullmatch(name.strip()) and _HEADER_VALUE.fullmatch(value.strip())):
        raise BadInput("a header is empty, or is not one line of ASCII", "give it as 'Name: value'")
    if name.strip().lower() in _OWN_HEADERS:
        raise BadInput(f"the header {name} cannot be chosen", "leave it out")
    return name.strip().lower(), value.strip()
