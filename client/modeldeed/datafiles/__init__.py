"""Owners' probes, labels and data, from the files and objects in which they keep them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modeldeed.datafiles import arrays, images, tables
from modeldeed.datafiles.answers import write_answers, write_probes
from modeldeed.datafiles.data import FORMS, Data, text_is_unsupported
from modeldeed.datafiles.pixels import Pixels, Preprocess, is_image
from modeldeed.datafiles.readers import READERS, read_table
from modeldeed_marks.probes import Array, as_array
from modeldeed_protocol.errors import BadInput

__all__ = [
    "Data",
    "Pixels",
    "Preprocess",
    "data_of",
    "read",
    "read_data",
    "read_labels",
    "require_present",
    "text_is_unsupported",
    "write_answers",
    "write_probes",
]


def read(path: Path, *, preprocess: Preprocess | None = None, label_column: str | None = None) -> Data:
    """The inputs in a file or a folder of images, and their labels if it has them."""
    if path.is_dir():
        return images.read(path, preprocess or Pixels(), label_column)
    if _is_table(path):
        return tables.split(read_table(path), label_column)
    return arrays.read(path, label_column)


def read_data(path: Path) -> tuple[Array, Array | None]:
    data = read(path)
    return np.asarray(data.inputs), data.labels


def read_labels(path: Path, probes: Data, *, label_column: str | None = None) -> Array:
    """The labels for the probes: in their order or, for images, by their files' names."""
    if path.is_dir():
        if (labels := read(path, label_column=label_column).labels) is None:
            raise BadInput(f"the images in {path} have no labels", images.LAYOUT)
        return labels
    if not _is_table(path):
        return arrays.read_labels(path, label_column)
    table = read_table(path)
    if probes.names and images.file_column(table):
        return images.labels_by_file(table, probes.names, label_column)
    return tables.labels_alone(table, label_column)


def data_of(given: Any, *, preprocess: Preprocess | None = None) -> Data | None:
    """What a path, a data frame or a list of images holds. None for anything else, such as an array or a Dataset."""
    if isinstance(given, Data):
        return given
    if isinstance(given, str | os.PathLike):
        return read(Path(given), preprocess=preprocess)
    if _is_frame(given):
        return tables.split(tables.Table.of_frame(given), None)
    if isinstance(given, list) and given and is_image(given[0]):
        return images.prepared(given, preprocess or Pixels())
    if isinstance(given, tuple) and len(given) == 2 and given[1] is not None:
        if _is_frame(given[0]):
            return replace(tables.as_inputs(tables.Table.of_frame(given[0])), labels=as_array(given[1]))
        if isinstance(given[0], list) and (inputs := data_of(given[0], preprocess=preprocess)):
            return replace(inputs, labels=as_array(given[1]))
    return None


def _is_frame(given: object) -> bool:
    return hasattr(given, "columns") and hasattr(given, "iloc")


def require_present(path: Path) -> None:
    if not (path.is_file() or path.is_dir()):
        raise BadInput(f"there is no file {path}", FORMS)


def _is_table(path: Path) -> bool:
    require_present(path)
    return path.suffix.lower() in READERS
