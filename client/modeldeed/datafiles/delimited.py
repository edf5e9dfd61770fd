"""Finding the table in a CSV file as people save it: its separator, its header, and how it writes numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from modeldeed.datafiles.tables import KNOWN_NAMES, Column, Table
from modeldeed_protocol.errors import BadInput

SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS = 40

_NUMERIC = re.compile(r"[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf)|true|false", re.IGNORECASE)
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_FILE = re.compile(r"[^,;]+\.[A-Za-z]{3,4}")
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "?"}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def parse(text: str, source: str) -> Table:
    samples = {separator: list(islice(_rows(text, separator), SAMPLE_ROWS)) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda separator: _fit(samples[separator], separator))
    # numpy.savetxt puts this before the header.
    rows = list(_rows(text.removeprefix("# "), separator, source))
    if not rows:
        return Table(source, [])
    if not _fit(samples[separator], separator)[0]:
        rows = _one_column(text)
    width = _usual_width(rows)
    start, names = _header(rows, width, source)
    body = rows[start:]
    width = max(width, len(names))
    for line, cells in body:
        if len(cells) > width:
            raise BadInput(
                f"line {line} of {source} has {len(cells)} cells, and the table {width} columns", "mend or remove it"
            )
        cells += [""] * (width - len(cells))
    names += [""] * (width - len(names))
    columns = [Column(name, [row.cells[place] for row in body]) for place, name in enumerate(names)]
    columns = [column for column in columns if column.name or any(column.cells)]
    is_indexed = any(names) and bool(columns) and not columns[0].name
    if is_indexed:
        columns[0] = Column("Unnamed: 0", columns[0].cells)
    lines = [row.line for row in body]
    return Table(source, columns, lines, _has_decimal_commas(body, separator, source))


def _rows(text: str, separator: str, source: str | None = None) -> Iterator[_Row]:
    """The rows that are not blank, less their empty last cells. Without `source` this is a trial, and never fails."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(reader.line_num, cells)
    except csv.Error as error:
        if source:
            raise BadInput(f"line {reader.line_num} of {source} is not CSV ({error})", "check its quotes") from error


def _one_column(text: str) -> list[_Row]:
    lines = enumerate((line.strip(" ,;\t").strip('"') for line in text.split("\n")), 1)
    return [_Row(number, [line]) for number, line in lines if line]


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fit(rows: list[_Row], separator: str) -> tuple[bool, float]:
    """Whether the separator makes columns at all, and the share of the cells that it leaves as numbers."""
    width = _usual_width(rows)
    body = [row.cells for row in rows if len(row.cells) == width]
    if width < 2:
        return separator != " " and any(len(row.cells) > 1 and _names_any(row) for row in rows), 0
    numeric = sum(_is_numeric(cell) for cells in body for cell in cells) / (width * len(body))
    # Prose has commas and spaces too, but not as many in every line.
    is_table = numeric >= 0.5 or separator in "\t;" or len(body) > 0.75 * len(rows)
    if separator == " ":
        lists_files = width == 2 and all(_FILE.fullmatch(cells[0]) for cells in body[1:]) and len(body) > 1
        is_table = lists_files or numeric >= 0.5
        is_table &= not any(cell.endswith((",", ";")) for cells in body for cell in cells)
    # Decimal commas split into numbers as well, so a rarer separator wins wherever it makes columns.
    return is_table, is_table * (2 if separator in "\t;" else numeric)


def _header(rows: list[_Row], width: int, source: str) -> tuple[int, list[str]]:
    """Where the data starts, and the columns' names. A row with a number in a column of numbers is data."""
    later = [row.cells for row in rows[:SAMPLE_ROWS][len(rows[:SAMPLE_ROWS]) // 2 :] if len(row.cells) == width]
    numeric = [place for place in range(width) if 2 * sum(_is_numeric(cells[place]) for cells in later) > len(later)]
    if not numeric:
        named = (place for place, row in enumerate(rows[:SAMPLE_ROWS]) if len(row.cells) >= width and _names_any(row))
        if (place := next(named, None)) is not None:
            return place + 1, rows[place].cells
        return next(place for place, row in enumerate(rows) if len(row.cells) == width), []
    start = next((place for place, row in enumerate(rows) if _is_data(row, numeric, width)), len(rows))
    if start < len(rows) and _counts_columns(rows[start], later, source):
        return start + 1, rows[start].cells
    headers = [row for row in rows[:start] if len(row.cells) >= width and 2 * sum(map(bool, row.cells)) >= width]
    # A row of units may follow the names.
    return start, max(reversed(headers), key=_names_any).cells if headers else []


def _is_data(row: _Row, numeric: list[int], width: int) -> bool:
    filled = [cell for cell in row.cells if cell]
    if 2 * len(filled) <= width and not _is_numeric(filled[0]):
        return False
    cells = [row.cells[place] for place in numeric if place < len(row.cells)]
    return any(map(_is_numeric, cells)) or (len(row.cells) == width and all(cell.lower() in _MISSING for cell in cells))


def _counts_columns(row: _Row, later: list[list[str]], source: str) -> bool:
    """Whether this is the header 0,1,2 that pandas and R give to columns without names."""
    numbers = [cell for cell in row.cells if _is_numeric(cell)]
    if len(numbers) < 2 or numbers not in ([str(first + n) for n in range(len(numbers))] for first in (0, 1)):
        return False
    has_fractions = any(_is_numeric(cell) and not cell.lstrip("-").isdigit() for cells in later for cell in cells)
    if has_fractions or len(numbers) > 4 or _names_any(row) or not row.cells[0]:
        return True
    raise BadInput(f"line {row.line} of {source} may be a header or a row", "put the columns' names in words above it")


def _has_decimal_commas(body: list[_Row], separator: str, source: str) -> bool:
    """One convention holds for the whole file, and thousands are never grouped."""
    for mark in ",." if separator == ";" else ",":
        marked = ((row.line, cell) for row in body for cell in row.cells if mark in cell and _is_numeric(cell))
        if (first := next(marked, None)) is None:
            continue
        is_mixed = mark == "," and any("." in cell and _is_numeric(cell) for row in body for cell in row.cells)
        if is_mixed or (_GROUPED.fullmatch(first[1]) and all(_GROUPED.fullmatch(cell) for _, cell in marked)):
            raise BadInput(
                f"{first[1]} in line {first[0]} of {source} may have a decimal mark or a thousands separator",
                "save the table with commas between cells and decimal points, and without thousands separators",
            )
        return mark == ","
    return False


def _names_any(row: _Row) -> bool:
    return any(cell.lower() in KNOWN_NAMES for cell in row.cells)


def _is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None
