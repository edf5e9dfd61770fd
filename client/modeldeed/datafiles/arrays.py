"""NumPy's .npy and .npz files."""

from pathlib import Path

import numpy as np

from modeldeed.datafiles.data import FORMS, Data
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

INPUT_NAMES = ("x", "inputs", "input", "images", "features", "data", "probes", "pixel_values", "x_train", "arr_0")
LABEL_NAMES = ("y", "labels", "label", "targets", "target", "y_train", "arr_1")

_SAVE = "save it with `numpy.savez(path, x=inputs, y=labels)`"


def read(path: Path, label_name: str | None) -> Data:
    arrays = _load(path)
    if len(arrays) == 1:
        return Data(next(iter(arrays.values())))
    inputs = _pick(arrays, INPUT_NAMES, path)
    if label_name or any(name.lower() in LABEL_NAMES for name in arrays):
        return Data(inputs, _pick(arrays, (label_name.lower(),) if label_name else LABEL_NAMES, path))
    others = sorted(name for name, array in arrays.items() if array is not inputs)
    return Data(inputs, notes=(f"{others!r:.200} in {path} was left out; --label-column names the labels",))


def read_labels(path: Path, label_name: str | None) -> Array:
    arrays = _load(path)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    return _pick(arrays, (label_name.lower(),) if label_name else LABEL_NAMES, path)


def _load(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            if not all(isinstance(array, np.ndarray) for array in arrays.values()):
                raise ValueError("a zip file of something else")
        except Exception as error:
            hint = _SAVE if path.suffix.lower() in (".npy", ".npz") else FORMS
            raise BadInput(f"{path} is not a whole .npz or .npy file of numbers or text", hint) from error
    return arrays


def _pick(arrays: dict[str, Array], names: tuple[str, ...], path: Path) -> Array:
    found = [array for name, array in arrays.items() if name.lower() in names]
    if len(found) != 1:
        raise BadInput(f"{path} holds {sorted(arrays)!r:.200}, and it is not clear which is {names[0]}", _SAVE)
    return found[0]
