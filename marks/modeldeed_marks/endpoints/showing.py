"""An endpoint's description as a case records it: enough to tell which model was asked, and no credential."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl

from modeldeed_marks.endpoints.access import HIDDEN, Access
from modeldeed_marks.endpoints.description import Description
from modeldeed_protocol.errors import printable

_SHOWN = ("model", "convention", "input", "answer", "prompt", "request")
_CREDENTIAL = re.compile(r"key|token(?!s)|secret|passw|auth|credential|signature|session|cookie", re.IGNORECASE)


def without_credentials(written: Description, access: Access) -> str | None:
    """JSON on one line. Variables stay as they were written, and headers and the query give only their names."""

    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: HIDDEN if _CREDENTIAL.search(name) else shown(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(shown, value)]
        return access.redact(value) if isinstance(value, str) else value

    # A name with no value may itself be the credential.
    query = [access.redact(name) if value.strip("=") else HIDDEN for name, value in parse_qsl(access.query, True)]
    fields = {name: shown(getattr(written, name)) for name in _SHOWN} | {"headers": [*access.headers], "query": query}
    given = {name: value for name, value in fields.items() if value}
    return printable(json.dumps(given, ensure_ascii=False)) if given else None
