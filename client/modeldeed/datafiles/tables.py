"""From a table's columns, whichever file they came from, to inputs and labels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from modeldeed.datafiles.answers import unescaped
from modeldeed.datafiles.data import Data, text_is_unsupported
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

LABEL_NAMES = ("label", "labels", "target", "targets", "class", "y")
INDEX_NAMES = ("index", "id", "unnamed: 0")
FILE_NAMES = ("file_name", "filename", "file", "image", "path")
TEXT_NAMES = ("prompt", "prompts", "text", "sentence", "question", "messages")
KNOWN_NAMES = (*LABEL_NAMES, *INDEX_NAMES, *FILE_NAMES, *TEXT_NAMES)

_TRUTH = {"true": "1", "false": "0"}
_FLOAT32_WHOLE = 2**24


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: list[Any] | Array
    """An array where the source gives a type, and a list where it is text."""

    @property
    def key(self) -> str:
        return self.name.strip().lower()

    @property
    def is_nested(self) -> bool:
        return isinstance(self.cells[0], list | np.ndarray)


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    lines: Sequence[int] = ()
    """Each row's line in a text file."""
    decimal_commas: bool = False

    @classmethod
    def of_frame(cls, frame: Any) -> "Table":
        if frame.empty:
            raise BadInput("the data frame is empty", "give one row for each input")
        return cls("the data frame", [Column(str(name), cells.to_numpy()) for name, cells in frame.items()])

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    def place(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.source}" if self.lines else f"row {row} of {self.source}"


def split(table: Table, label_name: str | None) -> Data:
    """Every column is an input, except for the labels and the rows' numbers."""
    labels = label_column(table, label_name)
    indexes = [column for column in table.columns if column.key in INDEX_NAMES and column is not labels]
    inputs = [column for column in table.columns if column is not labels and column not in indexes]
    if not inputs:
        raise BadInput(f"{table.source} has no column of inputs", "give a table with one row for each input")
    notes = [f"the column {column.name!r} of {table.source} numbers the rows, and was left out" for column in indexes]
    if label_name and not labels:
        notes.append(f"{table.source} has no column {label_name!r}, so it was read as inputs alone")
    if labels and not label_name:
        notes.append(f"the column {labels.name!r} of {table.source} was read as labels, not as an input")
    data = as_inputs(replace(table, columns=inputs))
    return replace(data, labels=labels_in(table, labels) if labels else None, notes=tuple(notes))


def as_inputs(table: Table) -> Data:
    inputs = table.columns
    if len(inputs) > 1 and (nested := next((column for column in inputs if column.is_nested), None)):
        other = next(column for column in inputs if column is not nested)
        raise BadInput(
            f"{table.source} has lists in {nested.name!r:.60}, and also the column {other.name!r:.60}",
            "keep only the inputs and the labels, and name the labels with --label-column",
        )
    parts = [_numbers(table, column) for column in inputs]
    values = parts[0] if inputs[0].is_nested else np.stack(parts, axis=1)
    if isinstance(inputs[0].cells, list):
        values = _typed(values, inputs[0])
    return Data(values, columns=tuple(column.key for column in inputs))


def label_column(table: Table, name: str | None) -> Column | None:
    if name:
        found = [column for column in table.columns if column.key == name.strip().lower()]
    else:
        found = [column for column in table.columns if column.key in LABEL_NAMES]
        # Beside a plain x, or beside other labels, y is a coordinate.
        if len(found) > 1 or any(column.key == "x" and not column.is_nested for column in table.columns):
            found = [column for column in found if column.key != "y"]
    if len(found) > 1:
        raise BadInput(
            f"the labels in {table.source} may be {found[0].name!r} or {found[1].name!r}",
            "rename one, or name the labels with --label-column",
        )
    return found[0] if found else None


def labels_alone(table: Table, name: str | None) -> Array:
    """The labels of a table that is given for nothing else, row for row."""
    others = [column for column in table.columns if column.key not in INDEX_NAMES]
    column = others[0] if len(others) == 1 else label_column(table, name)
    if column is None:
        raise BadInput(f"it is not clear which column of {table.source} has the labels", "name it with --label-column")
    if len(others) == 1 and (index := next((one for one in table.columns if one.key == "index"), None)):
        steps = np.diff(_numbers(table, index))
        if (steps != 1).any():
            raise BadInput(
                f"the index in {table.place(int((steps != 1).argmax()) + 1)} is out of order",
                "give one row for each probe, sorted by index",
            )
    return labels_in(table, column)


def labels_in(table: Table, column: Column) -> Array:
    """Whole numbers if that is what they all are, however they are written, and otherwise names."""
    if column.is_nested:
        return _numbers(table, column)
    texts = [unescaped(str(cell).strip()) for cell in column.cells]
    for row, cell in enumerate(column.cells):
        if texts[row] in ("", "<NA>") or cell is None or cell != cell:
            raise BadInput(f"{table.place(row)} has no label", "fill it in, or remove the row")
    # 007 is a name, and 7.0 and 7e+00 are numbers.
    if not any(re.match(r"0\d", text) for text in texts):
        with suppress(ValueError):
            values = np.array([_number(text, table) for text in texts])
            if (np.abs(values) < 2**53).all() and (values == values.round()).all():
                return values.astype(np.int64)
    return np.array(texts)


def _numbers(table: Table, column: Column) -> Array:
    cells = column.cells
    try:
        if isinstance(cells, np.ndarray) and cells.dtype != object:
            values = cells
        elif column.is_nested:
            values = np.stack([_unnested(cell) for cell in cells])
        else:
            values = np.array([_number(cell, table) for cell in cells])
    except (ValueError, TypeError, OverflowError):
        _refuse(table, column)
    if values.dtype.kind not in "fiub" or not np.isfinite(values).all():
        _refuse(table, column)
    return values


def _unnested(cell: Any) -> Array:
    """Parquet gives a list of lists as an array of arrays."""
    is_ragged = isinstance(cell, np.ndarray) and cell.dtype == object
    return np.stack([_unnested(part) for part in cell]) if is_ragged else np.asarray(cell)


def _number(cell: Any, table: Table) -> float:
    if not isinstance(cell, str):
        return float(cell)
    if "_" in cell:
        raise ValueError(cell)
    text = _TRUTH.get(cell.lower(), cell).replace("\u2212", "-")
    return float(text.replace(",", ".") if table.decimal_commas else text)


def _typed(values: Array, first: Column) -> Array:
    """Text gives no type. Models take float32, so that is it, unless it would change a whole number."""
    if first.key == "input_ids" and values.dtype.kind == "i":
        return values
    large = values[np.abs(values) > _FLOAT32_WHOLE]
    with np.errstate(over="ignore"):
        return values.astype(np.float32 if (large.astype(np.float32) == large).all() else np.float64)


def _refuse(table: Table, column: Column) -> NoReturn:
    """Name the first cell that is not usable."""
    name = f"column {column.name!r:.60}" if column.name else f"column {table.columns.index(column) + 1}"
    words = sum(
        isinstance(cell, str) and re.search(r"[^\W\d_]{2} +[^\W\d_]", cell) is not None for cell in column.cells
    )
    is_alone = all(other is column or other.key in KNOWN_NAMES for other in table.columns)
    if column.key in TEXT_NAMES or (is_alone and 2 * words > len(table)):
        raise text_is_unsupported(table.source)
    for row, cell in enumerate(column.cells):
        where = f"{table.place(row)}, {name},"
        if cell is None or (isinstance(cell, str) and not cell) or str(cell) == "<NA>":
            raise BadInput(f"{where} is empty", "fill it in, or remove the row")
        try:
            values = _unnested(cell) if column.is_nested else np.asarray(_number(cell, table))
            is_finite = np.isfinite(values).all()
        except (ValueError, TypeError, OverflowError) as error:
            raise BadInput(f"{where} has {str(cell)[:40]!r}, which is not a number", _hint(cell)) from error
        if not is_finite:
            raise BadInput(f"{where} holds NaN or infinity", "fill it in, or remove the row")
        if column.is_nested and values.shape != (shape := _unnested(column.cells[0]).shape):
            raise BadInput(
                f"{where} has the shape {values.shape}, and the first row {shape}", "give them all one shape"
            )
    raise BadInput(f"{name} of {table.source} does not hold numbers", "give the inputs as the model takes them")


def _hint(cell: Any) -> str:
    if isinstance(cell, dict) and "bytes" in cell:
        return "write the images out as a folder"
    if isinstance(cell, str) and re.search(r"\d", cell) and not re.search(r"[^\W\d]{2}", cell):
        return "write plain numbers, without thousands separators, units or signs such as %"
    return "give the inputs as the model takes them; if this column has the labels, name it with --label-column"
