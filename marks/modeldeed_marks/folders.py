"""Hugging Face folders: which of their files are the model, and loading one without running anybody's code."""

import json
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from modeldeed_marks.contents import EXPORT, pickled, require_downloaded
from modeldeed_protocol.errors import BadInput, ModeldeedError

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"

MAX_SETTINGS_BYTES = 2**25

PICKLED_WEIGHTS = "pytorch_model*.bin"
_SHARED_STORE = ".huggingface-shared-blobs"
_LOADING_SETTINGS = (
    "quantization_config",
    "transformers_weights",
    "configuration_files",
    "backbone",
    "backbone_kwargs",
)
_TIMM_WORDS = {"global_pool", "act_layer", "norm_layer", "stem_type", "pos_embed", "weight_init", "pad_type"}
"""The only arguments of a timm model that may be text. Others, such as `checkpoint_path`, name things to load."""
_AGAIN = "fetch the folder again"


def is_model_folder(path: Path) -> bool:
    """Whether it is one Hugging Face model, as against a folder of models. It may not be one that runs."""
    has_weights = path.is_dir() and any(any(path.glob(kind)) for kind in ("*.safetensors", INDEX, PICKLED_WEIGHTS))
    return has_weights and ((path / CONFIG).is_symlink() or (path / CONFIG).is_file())


def model_names(names: list[str]) -> list[str]:
    """Those of a folder's files that decide what it answers, with the configuration first."""
    weights = [name for name in names if name.endswith(".safetensors") and "/" not in name and name[0] != "."]
    return [name for name in (CONFIG, PREPROCESSOR, INDEX) if name in names] + sorted(weights)


def files_in(folder: Path) -> dict[str, Path]:
    files = {name: folder / name for name in model_names([path.name for path in folder.iterdir()])}
    if WEIGHTS not in files and INDEX not in files:
        if weights := next(folder.glob(PICKLED_WEIGHTS), None):
            raise pickled(weights)
        raise BadInput(f"{folder} has no {WEIGHTS}", "save the model with `save_pretrained`")
    for file in files.values():
        if not file.is_file():
            raise BadInput(f"{file} is not a file, or is a link to nothing", _AGAIN)
        if folder.resolve() not in file.resolve().parents and not is_in_cache(file):
            raise BadInput(
                f"{file} is a link to a file outside its folder and outside its own part of a Hugging Face cache",
                "if that file is the model's, copy the folder with `cp -rL`",
            )
        require_downloaded(file)
    _require_no_code(folder, _settings(files[CONFIG]))
    shards = _settings(files[INDEX]).get("weight_map") if INDEX in files else {}
    if not isinstance(shards, dict):
        raise BadInput(f"{files[INDEX]} lists no weights", _AGAIN)
    for shard in map(str, shards.values()):
        if shard not in files or not shard.endswith(".safetensors"):
            raise BadInput(f"{files[INDEX]} names {shard!r:.80}, which is not a safetensors file beside it", _AGAIN)
    return files


def is_in_cache(file: Path) -> bool:
    """Whether it links from a snapshot in the hub's cache to a blob of that same repository."""
    folder, target = file.parent.resolve(), file.resolve()
    repository = next((parent.parent for parent in folder.parents if parent.name == "snapshots"), None)
    if not (repository and repository.name.startswith("models--") and file.is_symlink()):
        return False
    blobs, store = repository / "blobs", repository.parent / "blobs"
    # The repository's blob may itself link into a store that the whole cache shares.
    is_shared = target.parent.parent == store and (store / _SHARED_STORE).is_file()
    return (folder / file.readlink()).parent.resolve() == blobs and (target.parent == blobs or is_shared)


def require_hf_extra() -> None:
    for package in ("transformers", "torch", "safetensors"):
        if not find_spec(package):
            raise ModeldeedError(
                f"a Hugging Face folder needs {package}, which comes with the `hf` extra",
                'in a clone of modeldeed, run `pip install ".[hf]"`',
            )


def load_classifier(folder: Path) -> Any:
    """The image classifier in a folder, in float32 and eval mode, in this process."""
    require_hf_extra()
    files = files_in(folder)
    import torch
    from transformers import AutoModelForImageClassification

    try:
        model, report = AutoModelForImageClassification.from_pretrained(
            folder.absolute(),
            local_files_only=True,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=torch.float32,
            # A configuration can name an attention kernel on the hub, which is code.
            attn_implementation="eager",
            output_loading_info=True,
        )
    except MemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        if type(error).__name__ == "SafetensorError":
            raise BadInput(f"the weights in {folder} are cut off or damaged ({cause})", _AGAIN) from error
        if isinstance(error, ImportError):
            needs = cause.partition(" but ")[0]
            raise BadInput(f"{folder} needs another package ({needs})", f"install it, or {EXPORT}") from error
        raise BadInput(f"{folder} does not load as an image classifier ({cause})", EXPORT) from error
    absent = {name for name in report["missing_keys"] if not name.endswith("num_batches_tracked")}
    # transformers fills the gaps with random numbers, and a copy would then look unrelated.
    if missing := sorted(absent - _tie(model, absent, files)):
        raise BadInput(f"{folder} lacks {len(missing)} of its weights, such as {missing[0]}", _AGAIN)
    return model.eval()


def _tie(model: Any, absent: set[str], files: dict[str, Path]) -> set[str]:
    """safetensors saves a shared tensor once, and notes its other names. Returns those that were filled in."""
    from safetensors import safe_open

    weights, twins = model.state_dict(), dict[str, str]()
    for name, file in files.items():
        if absent and name.endswith(".safetensors"):
            with safe_open(file, "pt") as content:
                twins |= content.metadata() or {}
    present = weights.keys() - absent
    tied = {name for name in absent if twins.get(name) in present and weights[twins[name]].shape == weights[name].shape}
    for name in tied:
        weights[name].copy_(weights[twins[name]])
    return tied


def _require_no_code(folder: Path, config: dict[str, Any]) -> None:
    parts = [config]
    # A part of a model has a configuration of its own inside the whole's.
    for part in parts:
        parts += [value for key, value in part.items() if isinstance(value, dict) and key != "label2id"]
        if "auto_map" in part:
            raise BadInput(
                f"{folder} wants to run code of its own, so it is never loaded", f"where that is safe, {EXPORT}"
            )
        if setting := next(_loading_settings(part), None):
            raise BadInput(
                f"{folder} has `{setting[:60]}`, which could load other code or files", f"where that is safe, {EXPORT}"
            )
    if (folder / "adapter_config.json").exists():
        raise BadInput(f"{folder} holds an adapter", "merge it into the weights, and save those")


def _loading_settings(config: dict[str, Any]) -> Iterator[str]:
    yield from filter(config.get, _LOADING_SETTINGS)
    # timm takes `hf-hub:NAME` or `local-dir:PATH` for an architecture.
    if re.search("[:/]", str(config.get("architecture"))):
        yield "architecture"
    arguments = config.get("model_args") or {}
    if not isinstance(arguments, dict):
        yield "model_args"
        return
    for name, value in arguments.items():
        is_size = all(isinstance(one, int | float | None) for one in (value if isinstance(value, list) else [value]))
        is_word = name in _TIMM_WORDS and isinstance(value, str)
        if not (is_size or is_word) or re.search("pretrained|checkpoint|cache", name):
            yield f"model_args.{name}"


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes()) if path.stat().st_size <= MAX_SETTINGS_BYTES else None
    except (ValueError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise BadInput(f"{path} is cut off, or is not a model's settings", _AGAIN)
    return settings
