"""Reading owners' arrays from .npy and .npz files, and writing answers for a spreadsheet."""

import csv
import io
from pathlib import Path

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput
from modeldeed_registry import durable

INPUT_NAMES = ("x", "inputs", "images", "features", "data", "probes", "x_train", "arr_0")
LABEL_NAMES = ("y", "labels", "targets", "target", "y_train", "arr_1")

_SAVE = "save it with `numpy.savez(path, x=inputs, y=labels)`"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_data(path: Path) -> tuple[Array, Array | None]:
    """Inputs, and labels if the file has them."""
    arrays = _read(path)
    if len(arrays) == 1:
        return next(iter(arrays.values())), None
    return _pick(arrays, INPUT_NAMES, path), _pick(arrays, LABEL_NAMES, path)


def read_one(path: Path, names: tuple[str, ...]) -> Array:
    arrays = _read(path)
    return next(iter(arrays.values())) if len(arrays) == 1 else _pick(arrays, names, path)


def write_answers(path: Path, labels: Array) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("index", "label"))
    for index, label in enumerate(labels.tolist()):
        is_formula = isinstance(label, str) and label.startswith(_FORMULA_STARTS)
        writer.writerow((index, f"'{label}" if is_formula else label))
    durable.write(path, text.getvalue().encode())


def _read(path: Path) -> dict[str, Array]:
    if not path.is_file():
        raise BadInput(f"there is no file {path}", "give the path of an .npz or .npy file")
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:
            raise BadInput(f"{path} is not a whole .npz or .npy file of numbers or text", _SAVE) from error


def _pick(arrays: dict[str, Array], names: tuple[str, ...], path: Path) -> Array:
    found = [array for name, array in arrays.items() if name.lower() in names]
    if len(found) != 1:
        raise BadInput(f"{path} holds {sorted(arrays)!r:.200}, and it is not clear which is {names[0]}", _SAVE)
    return found[0]
