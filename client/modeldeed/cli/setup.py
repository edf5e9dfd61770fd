"""Commands that set a party up."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

import modeldeed
from modeldeed.cli.output import PATH, fields, json_option, report, table
from modeldeed.extras import needs_extra

if TYPE_CHECKING:
    from modeldeed.home import Role


@click.command()
@click.option("--dir", "folder", type=PATH, help="Keep the homes, models and case files in this empty folder.")
@json_option
def demo(folder: Path | None, as_json: bool) -> None:
    """Play the whole story on handwritten digits, in under a minute."""
    with needs_extra():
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
                connection.enrol()
        facts["registry_key"] = connection.about.key
    else:
        key = home.init(name)
    facts = {"name": home.settings.name or None, "key": key, "home": str(home.path), **facts}
    report(as_json, facts, fields({label.replace("_", " "): value for label, value in facts.items()}))


@click.command()
@click.argument("role", type=click.Choice(["registry", "arbiter", "witness", "ca", "tsa"]), required=False)
@click.argument("key", required=False)
@click.option("--remove", is_flag=True, help="Stop trusting KEY.")
@click.option("--quorum", metavar="N", help="How many of your witnesses must cosign: a number, or `majority`.")
@json_option
def trust(role: "Role | None", key: str | None, remove: bool, quorum: str | None, as_json: bool) -> None:
    """Trust a registry's, an arbiter's or a witness's KEY, or an authority's PEM file; or list those you trust.

    Trusting a registry declares it independent of claimants: a mark that it drew then needs 64 bits, not 128.
    Once you trust witnesses, a served registry's receipts count only when a majority of them have cosigned.
    A `ca` endorses names, and a `tsa` gives RFC 3161 timestamps.
    """
    home = modeldeed.Home()
    if role and not key:
        raise click.UsageError(f"name the {role}'s KEY")
    if quorum and not re.fullmatch("majority|[0-9]{1,3}", quorum):
        raise click.UsageError("a quorum is a number, or `majority`")
    if role and key and not remove:
        home.trust(role, key)
    if quorum:
        home.require_quorum(None if quorum == "majority" else int(quorum))
    if role and key and remove:
        home.trust(role, key, remove=True)
    from modeldeed_judge.endorsement import read_certificates

    known = home.trusted
    ca, tsa = (
        tuple(one.subject.rfc4514_string() for pem in pems for one in read_certificates(pem))
        for pems in (known.ca, known.tsa)
    )
    trusted = {"registry": known.registry, "arbiter": known.arbiter, "witness": known.witness, "ca": ca, "tsa": tsa}
    rows: list[tuple[str, object]] = [(kind, one) for kind, keys in trusted.items() for one in keys]
    lines = table([*rows, ("quorum", known.witnesses_needed)] if known.witness else rows)
    report(as_json, {**trusted, "quorum": known.witnesses_needed}, lines, [] if lines else ["you trust nobody"])


COMMANDS = (demo, init, trust)
