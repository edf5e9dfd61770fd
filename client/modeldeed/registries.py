"""Finding the registry that a task needs."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple

from modeldeed import stored
from modeldeed.connection import Connection, Contact, RegistryMisbehaved
from modeldeed.home import Home
from modeldeed.transport import RegistryUnavailable
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import BadInput, Invalid, ModeldeedError, Refused
from modeldeed_protocol.receipts import Notarised, Receipt


def connect(home: Home) -> Connection:
    """The registry that the home names, or else its local one."""
    return Connection(home, home.registry_url or home.path / "registries" / "local")


def connect_served(home: Home, purpose: str) -> Connection:
    if home.registry_url is None:
        raise BadInput(
            f"{purpose} needs a served registry", "set MODELDEED_REGISTRY, or run `modeldeed init --registry URL`"
        )
    return Connection(home, home.registry_url)


def known_url(home: Home, key: str) -> str | None:
    """Where this home has met the registry with this key."""
    contacts = (stored.read(path, Contact) for path in sorted(home.path.glob("logs/contact-*.json")))
    return next((contact.url for contact in contacts if contact.key == key), None)


def histories(
    registry: Connection, keys: list[Key], others: set[str], required: Collection[str] = (), evidence: object = ()
) -> tuple[tuple[Notarised, ...], tuple[str, ...]]:
    """What this registry, and each other one that the home can reach, holds on some keys; and which were asked.

    Each that is `required` must answer, and its public log must hold whatever it signed for in the `evidence`.
    """
    receipts = {key: _signed_by(LogKey.parse(key), evidence) for key in required}

    def consult(connection: Connection) -> list[Notarised]:
        connection.require_held(receipts.get(connection.about.key, ()))
        return connection.history(keys)

    found = {registry.about.key: consult(registry)}
    for key in sorted({*others, *filter(receipts.get, receipts)} - {registry.about.key}):
        try:
            if (url := known_url(registry.home, key)) is None:
                raise Refused(
                    f"you trust {key}, and must ask it about a party's key and receipts, but have never reached it",
                    "run `MODELDEED_REGISTRY=URL modeldeed init` once with its address",
                )
            with connect_to(registry.home, key, url) as other:
                found[key] = consult(other)
        except ModeldeedError:
            if key in required:
                raise
    return tuple(notice for notices in found.values() for notice in notices), tuple(found)


def _signed_by(key: LogKey, evidence: object) -> list[Receipt]:
    """Wherever they lie in it, so that a new kind of evidence cannot be overlooked."""
    if isinstance(evidence, Receipt):
        with suppress(Invalid):
            evidence.open(key)
            return [evidence]
    parts = astuple(evidence) if isinstance(evidence, Struct) else evidence if isinstance(evidence, tuple) else ()
    return [receipt for part in parts for receipt in _signed_by(key, part)]


def connect_to(home: Home, key: str, last_url: str | None) -> Connection:
    """The registry with this key: where it was last, or, since a server can move, where the home points now."""
    local = sorted(path for path in (home.path / "registries").glob("[!.]*"))
    places: list[str | Path] = [*dict.fromkeys([last_url, home.registry_url or last_url])] if last_url else [*local]
    problems: list[ModeldeedError] = []
    for place in places:
        try:
            connection = Connection(home, place)
        except (RegistryUnavailable, RegistryMisbehaved) as problem:
            problems.append(problem)
            continue
        if connection.about.key == key:
            return connection
        connection.close()
    hint = "point MODELDEED_REGISTRY at it" if last_url else "restore it with `modeldeed vault import FILE`"
    raise problems[0] if problems else RegistryUnavailable(f"the registry {key} is not to be found", hint)
