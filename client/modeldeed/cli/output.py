"""Results go to standard output, and hints to standard error."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import click

from modeldeed_protocol.errors import printable

ERROR = 2

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
PATH = click.Path(path_type=Path, readable=False)


def report(as_json: bool, result: object, lines: Iterable[str], notes: Iterable[str] = ()) -> None:
    if as_json:
        import json

        import msgspec

        click.echo(json.dumps(msgspec.to_builtins(result)))
    else:
        for line in lines:
            click.echo(line)
    for note in notes:
        click.echo(f"note: {printable(note)}", err=True)


def report_fields(as_json: bool, result: object) -> None:
    """A flat result, a line for each field. Its notes go to standard error."""
    values = {name.replace("_", " "): value for name, value in vars(result).items()}
    notes = values.pop("notes", ())
    joined = {name: ", ".join(map(str, one)) or None if isinstance(one, tuple) else one for name, one in values.items()}
    report(as_json, result, fields(joined), notes)


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Aligned columns that never wrap, since keys and serials get copied from them."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def fields(values: Mapping[str, object]) -> list[str]:
    return table((name, value) for name, value in values.items() if value is not None)


def can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()
