"""The files of answers and of probes. Only their owner can read them."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_registry import durable

# Where lists are split at semicolons, a spreadsheet starts a new cell at one, whatever the quotes say.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA = r"""(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])"""


def write_answers(path: Path, labels: Array) -> None:
    """A spreadsheet takes no label for a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("index", "label"))
    for index, label in enumerate(labels.tolist()):
        writer.writerow((index, re.sub(_CELL_START + _FORMULA, "'", label) if isinstance(label, str) else label))
    # Without a byte-order mark, Excel takes UTF-8 for the local code page.
    durable.write(path, text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def write_probes(path: Path, probes: Array) -> None:
    with durable.replacing(path) as file:
        np.save(file, probes, allow_pickle=False)


def unescaped(label: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", "", label)
