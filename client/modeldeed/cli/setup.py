"""Commands that set a party or a registry up, and keep a vault safe."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import modeldeed
from modeldeed.cli.output import PATH, fields, json_option, report, table
from modeldeed.extras import needs_train_extra

if TYPE_CHECKING:
    from modeldeed.home import Role

DEFAULT_PORT = 8470


@click.command()
@click.option("--dir", "folder", type=PATH, help="Keep the homes, models and case files in this empty folder.")
@json_option
def demo(folder: Path | None, as_json: bool) -> None:
    """Play the whole story on handwritten digits, in under a minute."""
    with needs_train_extra():
        from modeldeed.demo import play

        outcome = play(folder, lambda line: click.echo(line, err=as_json))
    report(as_json, outcome, [])


@click.command()
@click.option("--name", help="Your display name. It is only a claim.")
@click.option("--registry", metavar="URL", help="The registry for new marks and for cases.")
@click.option("--new-key", is_flag=True, help="Accept that the registry's key has changed.")
@json_option
def init(name: str | None, registry: str | None, new_key: bool, as_json: bool) -> None:
    """Make your keys if you have none, and print the public one."""
    home = modeldeed.Home(registry=registry)
    facts: dict[str, str | None] = {"registry": home.registry_url, "registry_key": None}
    if home.registry_url:
        from modeldeed.connection import Connection

        with Connection(home, home.registry_url, accept_new_key=new_key) as connection:
            key = home.init(name, registry)
            if key in connection.about.arbiters:
                modeldeed.arbiter.enrol(connection)
        facts["registry_key"] = connection.about.key
    else:
        key = home.init(name)
    facts = {"name": home.settings.name or None, "key": key, "home": str(home.path), **facts}
    report(as_json, facts, fields({label.replace("_", " "): value for label, value in facts.items()}))


@click.command()
@click.argument("role", type=click.Choice(["registry", "arbiter", "ca"]), required=False)
@click.argument("key", required=False)
@click.option("--remove", is_flag=True, help="Stop trusting KEY.")
@json_option
def trust(role: "Role | None", key: str | None, remove: bool, as_json: bool) -> None:
    """Trust a registry's or an arbiter's KEY, or a certificate authority's PEM file; or list those you trust.

    Trusting a registry declares it independent of claimants: a mark that it drew then needs 64 bits, not 128.
    """
    home = modeldeed.Home()
    if role and not key:
        raise click.UsageError(f"name the {role}'s KEY")
    if role and key:
        home.trust(role, key, remove=remove)
    from modeldeed_judge.endorsement import read_certificates

    authorities = tuple(one.subject.rfc4514_string() for pem in home.trusted.ca for one in read_certificates(pem))
    trusted = {"registry": home.trusted.registry, "arbiter": home.trusted.arbiter, "ca": authorities}
    lines = table((kind, known) for kind, keys in trusted.items() for known in keys)
    report(as_json, trusted, lines, [] if lines else ["you trust nobody"])


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 picks a free one."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--data", type=PATH, help="The folder for the log and its key.  [default: `served` in your home]")
@click.option("--origin", help="The name of a new log, such as its URL without the scheme.")
@click.option("--arbiter", "arbiters", multiple=True, metavar="KEY", help="An arbiter to list. Repeat it for several.")
@json_option
def serve(
    port: int, host: str, data: Path | None, origin: str | None, arbiters: tuple[str, ...], as_json: bool
) -> None:
    """Run a registry, and print its address and key once it is up."""
    from modeldeed.home import checked_key
    from modeldeed_registry import server

    def announce(url: str, key: object) -> None:
        facts = {"url": url, "key": str(key), "data": str(folder)}
        report(as_json, facts, fields(facts))

    folder, listed = data or modeldeed.Home().writable() / "served", [checked_key(key) for key in arbiters]
    server.serve(folder, host=host, port=port, origin=origin, arbiters=listed, on_ready=announce)


COMMANDS = (demo, init, trust, serve)
