"""Data from files, frames and images, in the form that `training.prepare` takes."""

from collections.abc import Sequence
from typing import Any

from modeldeed import datafiles


def rows_of(sources: Sequence[Any], preprocess: datafiles.Preprocess, remarks: list[str]) -> list[Any]:
    """All images are prepared alike, and all tables get the first one's order of columns."""
    rows, first = [], None
    for source in sources:
        if data := datafiles.data_of(source, preprocess=preprocess):
            first, preprocess = first or data, data.preprocess or preprocess
            data = data.in_order_of(first)
            remarks += data.notes
        rows.append(data.rows if data else source)
    return rows
