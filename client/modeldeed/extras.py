"""The parts of modeldeed that need an extra to be installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from modeldeed_protocol.errors import ModeldeedError

_EXTRA_OF = {
    **dict.fromkeys(("torch", "onnx_ir", "onnxscript", "safetensors", "scipy", "sklearn"), "train"),
    **dict.fromkeys(("transformers", "huggingface_hub"), "hf"),
    "pyarrow": "parquet",
}


@contextmanager
def needs_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if not (extra := _EXTRA_OF.get((error.name or "").partition(".")[0])):
            raise
        raise ModeldeedError(
            f"this needs {error.name}, which comes with the `{extra}` extra",
            f'in a clone of modeldeed, run `pip install ".[{extra}]"`',
        ) from error
