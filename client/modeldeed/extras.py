"""The parts of modeldeed that need an extra to be installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from modeldeed_protocol.errors import ModeldeedError

_TRAIN_PACKAGES = {"torch", "onnx_ir", "onnxscript", "safetensors", "sklearn"}


@contextmanager
def needs_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAIN_PACKAGES:
            raise
        raise ModeldeedError(
            f"this needs {error.name}, which comes with the `train` extra",
            'in a clone of modeldeed, run `pip install ".[train]"`',
        ) from error
