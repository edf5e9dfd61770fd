"""Commands that look after keys, marks that change hands, licences and backups."""

import os
from pathlib import Path

import click

import modeldeed
from modeldeed.cli.output import PATH, can_ask, json_option, report, report_fields, table
from modeldeed_protocol.errors import BadInput

output_option = click.option("-o", "--output", type=PATH, required=True, help="The file to write.")


@click.group()
def key() -> None:
    """Endorse, lock, delegate, rotate or revoke your key."""


@key.command()
@output_option
@json_option
def request(output: Path, as_json: bool) -> None:
    """Write a certificate signing request for your key and name."""
    report_fields(as_json, modeldeed.identity.request_certificate(output))


@key.command()
@click.argument("chain", type=PATH)
@json_option
def endorse(chain: Path, as_json: bool) -> None:
    """Attach the X.509 CHAIN for your key to your claims and answers."""
    report_fields(as_json, modeldeed.identity.endorse(chain))


@key.command()
@click.option("--remove", is_flag=True, help="Store the keys without one again.")
@json_option
def passphrase(remove: bool, as_json: bool) -> None:
    """Store your keys under a passphrase. It asks for one, or takes $MODELDEED_KEY_PASSPHRASE."""
    words = None if remove else _passphrase("MODELDEED_KEY_PASSPHRASE", confirm=True)
    report_fields(as_json, modeldeed.identity.set_passphrase(words))


@key.command()
@click.argument("to", metavar="KEY")
@output_option
@json_option
def delegate(to: str, output: Path, as_json: bool) -> None:
    """Let KEY commit and seal marks that you own, for CI or a colleague."""
    report_fields(as_json, modeldeed.identity.delegate(to, output=output))


@key.command("act-for")
@click.argument("file", type=PATH, required=False)
@json_option
def act_for(file: Path | None, as_json: bool) -> None:
    """Make new marks for the owner whose delegation is in FILE; with no FILE, for yourself again."""
    report_fields(as_json, modeldeed.identity.act_for(file))


@key.command()
@json_option
def rotate(as_json: bool) -> None:
    """Move every mark to a new key, and end the old one."""
    report_fields(as_json, modeldeed.identity.rotate())


@key.command()
@click.argument("ended", metavar="KEY")
@click.option("--abandon-marks", is_flag=True, help="Go on even though KEY still holds marks.")
@json_option
def revoke(ended: str, abandon_marks: bool, as_json: bool) -> None:
    """End a KEY of your own, or your delegation to KEY."""
    report_fields(as_json, modeldeed.identity.revoke(ended, abandon_marks=abandon_marks))


@key.command()
@json_option
def announce(as_json: bool) -> None:
    """Log your rotations, revocations and transfers on every registry that you use."""
    report_fields(as_json, modeldeed.identity.announce())


@key.command("publish-name")
@json_option
def publish_name(as_json: bool) -> None:
    """Show your display name on your registry's public pages."""
    report_fields(as_json, modeldeed.identity.publish_name())


@click.group()
def transfer() -> None:
    """Hand a mark to a new owner. It keeps its priority."""


@transfer.command()
@click.argument("name")
@click.option("--to", required=True, metavar="KEY", help="The new owner's key.")
@output_option
@json_option
def offer(name: str, to: str, output: Path, as_json: bool) -> None:
    """Offer your sealed mark NAME."""
    report_fields(as_json, modeldeed.identity.offer(name, to, output=output))


@transfer.command()
@click.argument("file", type=PATH)
@json_option
def accept(file: Path, as_json: bool) -> None:
    """Accept the offer in FILE, of a mark that you have imported."""
    report_fields(as_json, modeldeed.identity.accept(file))


@click.group()
def licence() -> None:
    """Let someone hold and build on models that carry a mark."""


@licence.command()
@click.argument("name")
@click.option("--to", required=True, metavar="KEY", help="The licensee's key.")
@output_option
@json_option
def grant(name: str, to: str, output: Path, as_json: bool) -> None:
    """License your mark NAME. The log does not show to whom."""
    report_fields(as_json, modeldeed.licence(name, to, output=output))


@licence.command("accept")
@click.argument("file", type=PATH)
@json_option
def accept_licence(file: Path, as_json: bool) -> None:
    """Log the licence in FILE on your registry, so that its grantor cannot disown it."""
    report_fields(as_json, modeldeed.accept_licence(file))


@click.group()
def vault() -> None:
    """Back up, restore, and share marks. A lost vault is a lost claim."""


@vault.command("export")
@click.argument("file", type=PATH)
@click.option(
    "--mark", "marks", multiple=True, metavar="NAME", help="Only this mark, and no key. Repeat it for several."
)
@json_option
def export_vault(file: Path, marks: tuple[str, ...], as_json: bool) -> None:
    """Write an encrypted backup to FILE. It asks for a passphrase, or takes $MODELDEED_PASSPHRASE."""
    backup = modeldeed.export_vault(file, _passphrase("MODELDEED_PASSPHRASE", confirm=True), marks=marks)
    report(as_json, backup, table(backup.marks.items()), [*backup.notes, f"keep {file} and its passphrase apart"])


@vault.command("import")
@click.argument("file", type=PATH)
@json_option
def import_vault(file: Path, as_json: bool) -> None:
    """Merge the backup FILE into your home. Nothing that you already have is deleted."""
    backup = modeldeed.import_vault(file, _passphrase("MODELDEED_PASSPHRASE", confirm=False))
    report(as_json, backup, table(backup.marks.items()), backup.notes)


def _passphrase(variable: str, *, confirm: bool) -> str:
    if words := os.environ.get(variable):
        return words
    if not can_ask():
        raise BadInput("there is no terminal to ask for the passphrase", f"set {variable}")
    return str(
        click.prompt(
            "New passphrase" if confirm else "Passphrase", hide_input=True, confirmation_prompt=confirm, err=True
        )
    )


COMMANDS = (key, transfer, licence, vault)
