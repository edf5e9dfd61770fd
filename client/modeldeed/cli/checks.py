"""The owner's own test of suspects."""

import click

import modeldeed
from modeldeed.cli.output import json_option, report

NOT_SHOWN = 1


@click.command()
@click.argument("name")
@click.argument("suspect")
@json_option
def check(name: str, suspect: str, as_json: bool) -> int:
    """Test the ONNX file SUSPECT for the mark NAME.

    Exits 0 if it is present, 1 if that is not shown, and 2 on an error.
    """
    finding = modeldeed.check(name, suspect)
    report(as_json, finding, [str(finding)], finding.notes)
    return 0 if finding.present else NOT_SHOWN


COMMANDS = (check,)
