"""The model that a command line names: a torch.export file, or a factory with its weights."""

import importlib
import importlib.util
import pickle
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from modeldeed_marks.training.archive import HOW_TO_EXPORT, open_archive
from modeldeed_marks.training.isolation import fixed_randomness, gist, silence
from modeldeed_marks.training.weights import read_safetensors, set_weights
from modeldeed_protocol.errors import BadInput

WAYS = f"name its code as module:factory with --weights, or {HOW_TO_EXPORT}"
NESTS = ("state_dict", "model_state_dict", "model")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


def load_model(spec: str, weights: Path | None) -> nn.Module:
    """Load `model.pt2`, `module:factory` or `file.py:factory`, in eval mode. A factory's code is run."""
    source, _, factory = spec.rpartition(":")
    if source and all(part.isidentifier() for part in factory.split(".")) and not Path(spec).exists():
        model = _build(source, factory)
    else:
        model = _open(Path(spec))
    if weights is not None:
        set_weights(model, _without_wrapper(_read_weights(weights), model), weights)
    return model.eval()


def _open(path: Path) -> nn.Module:
    if not path.is_file():
        raise BadInput(f"there is no model file at {path}", "name a torch.export file (.pt2), or module:factory")
    if path.suffix == ".onnx":
        raise BadInput(f"{path} is an ONNX file, which cannot be trained", f"take the torch model, and {WAYS}")
    if path.suffix == ".py":
        raise BadInput(f"{path} is code", f"name the function in it that builds the model, as {path}:factory")
    if path.suffix == ".safetensors":
        raise BadInput(f"{path} holds weights without a model", WAYS)
    if _is_pickle(path):
        raise BadInput(f"{path} is a pickle, from torch.save or TorchScript, and could run code", WAYS)
    return open_archive(path, drop_example_inputs=True)


def _is_pickle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/data.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            return file.read(1) == pickle.PROTO
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror})", "check its permissions") from error


def _build(source: str, factory: str) -> nn.Module:
    with _importing_from(Path(source).parent if source.endswith(".py") else Path()), fixed_randomness():
        try:
            module = _import(source)
        except Exception as error:
            raise BadInput(
                f"{source} cannot be imported ({gist(error)})",
                "run from the folder that holds it, or give file.py:factory",
            ) from error
        try:
            make = attrgetter(factory)(module)
        except AttributeError as error:
            raise BadInput(f"{source} has no {factory}", "name a function or class that builds the model") from error
        try:
            model = make if isinstance(make, nn.Module) else make()
        except Exception as error:
            raise BadInput(
                f"{factory}() failed ({gist(error)})", "name a function that builds the model from no arguments"
            ) from error
    if not isinstance(model, nn.Module):
        raise BadInput(f"{factory}() returned a {type(model).__name__}", "have it return a torch.nn.Module")
    return model


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    entries = [str(folder.resolve()), str(Path.cwd())]
    sys.path[:0] = entries
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for entry in entries:
            sys.path.remove(entry)


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    # Under a name of its own, so that a file called random.py or model.py shadows nothing.
    spec = importlib.util.spec_from_file_location(f"_modeldeed_factory_{Path(source).stem}", source)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _read_weights(path: Path) -> Mapping[str, Tensor]:
    hint = "save them with torch.save(model.state_dict(), path), or as safetensors"
    if not path.is_file():
        raise BadInput(f"there is no weights file at {path}", "check the path")
    if not _is_pickle(path) or path.suffix == ".safetensors":
        return read_safetensors(path)
    try:
        with silence():
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise BadInput(f"{path} is damaged, or holds more than weights and could run code", hint) from error
    if isinstance(checkpoint, Mapping):
        weights = next((checkpoint[key] for key in NESTS if isinstance(checkpoint.get(key), Mapping)), checkpoint)
        if weights and all(isinstance(value, Tensor) for value in weights.values()):
            return dict(weights)
    raise BadInput(f"{path} holds no state_dict", hint)


def _without_wrapper(weights: Mapping[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
    """DataParallel, torch.compile and trainer classes put their own name before every key."""
    own = model.state_dict().keys()
    for prefix in WRAPPER_PREFIXES:
        if own.isdisjoint(weights) and all(name.startswith(prefix) for name in weights):
            weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    return weights
