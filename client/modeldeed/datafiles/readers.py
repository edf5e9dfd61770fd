"""The files that hold a table."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modeldeed.datafiles import delimited
from modeldeed.datafiles.data import FORMS
from modeldeed.datafiles.tables import Column, Table
from modeldeed.extras import needs_extra
from modeldeed_protocol.errors import BadInput

MAX_BYTES = 2**30


def read_table(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES // 2**30} GiB", "give a sample of its rows, or an .npy file")
    table = READERS[path.suffix.lower()](path)
    if not table.columns or not len(table):
        raise BadInput(f"{path} has no rows", FORMS)
    return table


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text", 'save it as UTF-8; a spreadsheet calls that "CSV UTF-8"') from error


def _delimited(path: Path) -> Table:
    return delimited.parse(_text(path), str(path))


def _json_lines(path: Path) -> Table:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(_text(path).split("\n"), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise BadInput(
                    f"line {number} of {path} is not JSON", 'write one whole row on each line, as {"x": [1, 2], "y": 0}'
                ) from error
            records[number] = record if isinstance(record, dict) else {"": record}
    names = dict.fromkeys(name for record in records.values() for name in record)
    if len(names) > 2 * max(map(len, records.values()), default=0):
        raise BadInput(f"the lines of {path} have different keys", "give every line the same ones")
    columns = [Column(name, [record.get(name) for record in records.values()]) for name in names]
    return Table(str(path), columns, list(records))


def _parquet(path: Path) -> Table:
    with needs_extra():
        import pyarrow  # type: ignore[import-untyped]
        from pyarrow import parquet

    try:
        table = parquet.ParquetFile(path).read()
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{path} is not a whole Parquet file", "fetch it or save it again") from error
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    named = zip(table.column_names, table.columns, strict=True)
    return Table(str(path), [Column(name, cells.to_numpy()) for name, cells in named if name not in index])


READERS: dict[str, Callable[[Path], Table]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".pq": _parquet,
}
