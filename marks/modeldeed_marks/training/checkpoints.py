"""Files of weights alone, safetensors or torch.save: reading one, and writing marked weights in its place."""

import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from modeldeed_marks.contents import require_downloaded
from modeldeed_marks.training.isolation import silence
from modeldeed_marks.training.weights import plain_tensors, read_safetensors, set_weights
from modeldeed_protocol.errors import BadInput

NESTS = ("state_dict", "model_state_dict", "model")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


@dataclass(frozen=True)
class Checkpoint:
    """How a file held its weights."""

    dtypes: dict[str, torch.dtype]
    """By the model's own name for each weight."""
    prefix: str = ""
    nest: str | None = None
    beside: dict[Any, Any] = field(default_factory=dict)
    """The entries beside the weights, such as the epoch, or the metadata of safetensors."""
    left_out: tuple[str, ...] = ()
    """Entries with tensors of their own. An average of the weights would give the unmarked model away."""

    @classmethod
    def load_into(cls, model: nn.Module, path: Path) -> "Checkpoint":
        weights, nest, rest = _read(path)
        prefix = _wrapper_prefix(weights, model)
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
        set_weights(model, weights, path)
        left_out = [key for key, value in rest.items() if pytree.tree_any(torch.is_tensor, value)]
        beside = {key: value for key, value in rest.items() if key not in left_out}
        return cls({name: one.dtype for name, one in weights.items()}, prefix, nest, beside, tuple(map(str, left_out)))

    def write(self, marked: nn.Module, path: Path) -> None:
        own = plain_tensors(marked)
        weights = {self.prefix + name: own[name].to(dtype) for name, dtype in self.dtypes.items()}
        if path.suffix.lower() == ".safetensors":
            metadata = {key: value for key, value in self.beside.items() if type(key) is type(value) is str}
            path.write_bytes(safetensors.torch.save(weights, metadata or None))
        else:
            torch.save({**self.beside, self.nest: weights} if self.nest else weights, path)


def is_pickle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/data.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            return file.read(1) == pickle.PROTO
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror})", "check its permissions") from error


def _read(path: Path) -> tuple[Mapping[str, Tensor], str | None, dict[Any, Any]]:
    """The weights, the key that they are under, and everything else."""
    hint = "save them with torch.save(model.state_dict(), path), or as safetensors"
    if not path.is_file():
        raise BadInput(f"there is no weights file at {path}", "check the path")
    require_downloaded(path)
    if not is_pickle(path) or path.suffix.lower() == ".safetensors":
        tensors = read_safetensors(path)
        with safetensors.safe_open(path, "pt") as file:
            return tensors, None, file.metadata() or {}
    try:
        with silence():
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise BadInput(f"{path} is damaged, or holds more than weights and could run code", hint) from error
    if isinstance(checkpoint, Mapping):
        nest = next((key for key in NESTS if isinstance(checkpoint.get(key), Mapping)), None)
        weights = checkpoint[nest] if nest else checkpoint
        if weights and all(isinstance(value, Tensor) for value in weights.values()):
            return weights, nest, {key: value for key, value in checkpoint.items() if nest and key != nest}
    raise BadInput(f"{path} holds no state_dict", hint)


def _wrapper_prefix(weights: Mapping[str, Tensor], model: nn.Module) -> str:
    """DataParallel, torch.compile and trainer classes put their own name before every key."""
    own, found = model.state_dict().keys(), ""
    for prefix in WRAPPER_PREFIXES:
        is_foreign = own.isdisjoint(name.removeprefix(found) for name in weights)
        if is_foreign and all(name.startswith(found + prefix) for name in weights):
            found += prefix
    return found
