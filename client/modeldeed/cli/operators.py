"""Commands that run a registry or a witness, and look after a registry's database."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import modeldeed
from modeldeed.cli.output import PATH, fields, json_option, report
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed_protocol.checkpoints import LogKey

F = TypeVar("F", bound=Callable[..., Any])

REGISTRY_PORT = 8470
WITNESS_PORT = 8471
POSITIVE = click.IntRange(min=1)

data_option = click.option(
    "--data", type=PATH, help="The log's folder, with its key.  [default: `served` in your home]"
)
database_option = click.option(
    "--database",
    metavar="URL",
    envvar="MODELDEED_DATABASE",
    help="A PostgreSQL database, in place of SQLite in that folder.",
)


def listening_options(port: int) -> Callable[[F], F]:
    options = (
        click.option(
            "--port", type=click.IntRange(0, 65535), default=port, show_default=True, help="0 picks a free one."
        ),
        click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on."),
        click.option(
            "--proxies", type=click.IntRange(0, 9), default=0, help="How many of your proxies add to X-Forwarded-For."
        ),
    )

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


@click.command()
@listening_options(REGISTRY_PORT)
@data_option
@database_option
@click.option("--origin", help="The name of a new log, such as its URL without the scheme.")
@click.option("--arbiter", "arbiters", multiple=True, metavar="KEY", help="An arbiter to list. Repeat it for several.")
@click.option("--witness", "witnesses", nargs=2, multiple=True, metavar="KEY URL", help="A witness to ask. Repeatable.")
@click.option("--tsa", type=(str, PATH), metavar="URL ROOT.pem", help="An RFC 3161 timestamp authority to ask.")
@click.option("--high-water", type=PATH, help="A file that no backup includes.  [default: `high-water/` in your home]")
@click.option("--address-rate", type=POSITIVE, metavar="N", help="Requests a second from one address.")
@click.option("--key-rate", type=POSITIVE, metavar="N", help="New entries a second from one key.")
@click.option("--address-storage", type=POSITIVE, metavar="MIB", help="What one address may store in a day.")
@click.option("--key-storage", type=POSITIVE, metavar="MIB", help="What one key may store in a day.")
@json_option
def serve(
    port: int,
    host: str,
    proxies: int,
    data: Path | None,
    database: str | None,
    origin: str | None,
    arbiters: tuple[str, ...],
    witnesses: tuple[tuple[str, str], ...],
    tsa: tuple[str, Path] | None,
    high_water: Path | None,
    as_json: bool,
    **limits: int | None,
) -> None:
    """Run a registry, and print its address and key once it is up."""
    from modeldeed.home import checked_key, checked_url, read_certificates_file
    from modeldeed_protocol.witnessing import WitnessKey
    from modeldeed_registry import server
    from modeldeed_registry.attesting import Witness
    from modeldeed_registry.limits import Limits
    from modeldeed_registry.listening import Address

    authority, folder = None, _folder(data)
    if tsa:
        from modeldeed_registry.timestamps import Authority

        authority = Authority(checked_url(tsa[0], "timestamp authority"), read_certificates_file(tsa[1]))
    if high_water and high_water.resolve().is_relative_to(folder.resolve()):
        raise BadInput("a copy of the log's folder would take the high-water file with it", "put it somewhere else")
    settings = server.Settings(
        folder=folder,
        high_water=partial(_high_water_path, high_water),
        database=database,
        origin=origin,
        arbiters=[checked_key(key) for key in arbiters],
        witnesses=[
            Witness(WitnessKey.parse(key.strip()), checked_url(url, "witness")) for key, url in dict(witnesses).items()
        ],
        authority=authority,
        limits=Limits(**{name: value for name, value in limits.items() if value}),
        proxies=proxies,
    )
    address = Address.free(host, port)
    server.serve(settings, address, partial(_announce, as_json, address.url, folder))


@click.command()
@listening_options(WITNESS_PORT)
@click.option("--data", type=PATH, help="The folder for its key and memory.  [default: `witness` in your home]")
@click.option("--name", help="The name of a new witness, such as its URL without the scheme.")
@click.option("--log", "logs", multiple=True, metavar="KEY", help="A registry to cosign for. Repeat it for several.")
@json_option
def witness(
    port: int, host: str, proxies: int, data: Path | None, name: str | None, logs: tuple[str, ...], as_json: bool
) -> None:
    """Cosign registries' checkpoints, but never two histories of one. Prints its address and key once it is up."""
    from modeldeed_protocol.checkpoints import LogKey
    from modeldeed_registry import server
    from modeldeed_registry.listening import Address

    folder, keys = data or modeldeed.Home().writable() / "witness", [LogKey.parse(key.strip()) for key in logs]
    address = Address.free(host, port)
    server.serve_witness(folder, keys, name, proxies, address, partial(_announce, as_json, address.url, folder))


@click.group()
def registry() -> None:
    """Back up, restore or move a registry's database. Each verifies the whole log on the way."""


@registry.command()
@click.argument("folder", type=PATH)
@data_option
@database_option
@json_option
def backup(folder: Path, data: Path | None, database: str | None, as_json: bool) -> None:
    """Copy the log and its secret key to the new FOLDER. The registry can keep running."""
    from modeldeed_registry import copying

    _report_copy(as_json, *copying.back_up(_folder(data), database, folder))


@registry.command()
@click.argument("folder", type=PATH)
@data_option
@database_option
@json_option
def restore(folder: Path, data: Path | None, database: str | None, as_json: bool) -> None:
    """Fill a new folder or an empty database from the backup in FOLDER."""
    from modeldeed_registry import copying

    _report_copy(as_json, *copying.restore(folder, _folder(data), database))


@registry.command()
@data_option
@database_option
@json_option
def move(data: Path | None, database: str | None, as_json: bool) -> None:
    """Move a log from SQLite to an empty PostgreSQL database. The old one never signs again."""
    from modeldeed_registry import copying

    if not database:
        raise click.UsageError("name the new database with --database")
    _report_copy(as_json, *copying.move(_folder(data), database))


def _folder(data: Path | None) -> Path:
    return data or modeldeed.Home().writable() / "served"


def _high_water_path(chosen: Path | None, key: "LogKey") -> Path:
    return chosen or modeldeed.Home().path / "high-water" / key.public.hex()[:32]


def _announce(as_json: bool, url: str, folder: Path, key: object) -> None:
    facts = {"url": url, "key": str(key), "data": str(folder)}
    report(as_json, facts, fields(facts))


def _report_copy(as_json: bool, key: "LogKey", size: int) -> None:
    facts = {"key": str(key), "entries": size}
    report(as_json, facts, fields(facts))


COMMANDS = (serve, witness, registry)
