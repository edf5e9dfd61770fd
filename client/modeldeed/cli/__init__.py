"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import os
import sys

import click

from modeldeed.cli import audits, cases, checks, keys, operators, owner, setup, stress
from modeldeed.cli.output import ERROR
from modeldeed_protocol.errors import ModeldeedError, printable

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="modeldeed")
def modeldeed() -> None:
    """Prove that a copy of a model is yours, and defeat false claims. Start with `modeldeed demo`."""


for module in (setup, owner, checks, stress, cases, audits, keys, operators):
    for command in module.COMMANDS:
        modeldeed.add_command(command)


def main() -> None:
    """Exit 1 always means "not shown" or "does not follow", so every failure has to leave as 2."""
    try:
        sys.exit(modeldeed.main(prog_name="modeldeed", standalone_mode=False))
    except click.Abort:
        click.echo("interrupted; run the same command again to carry on", err=True)
        sys.exit(INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except Exception as error:
        if os.environ.get("MODELDEED_DEBUG"):
            import traceback

            traceback.print_exc()
        click.echo(f"error: {printable(_explain(error))}", err=True)
    sys.exit(ERROR)


def _explain(error: Exception) -> str:
    if isinstance(error, ModeldeedError):
        return str(error)
    if isinstance(error, click.UsageError):
        return (
            f"{error.format_message().rstrip('.')}; see `{error.ctx.command_path if error.ctx else 'modeldeed'} --help`"
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'a file'}: {error.strerror}; check the path, its permissions and the free space"
    return f"unexpected {type(error).__name__}: {str(error)[:300]}; set MODELDEED_DEBUG=1 to see where"
