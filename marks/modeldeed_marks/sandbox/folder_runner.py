"""In a child: running a Hugging Face image classifier."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils  # Its imports want a temporary folder, which a child does not have.
import transformers.models.auto.modeling_auto

from modeldeed_marks.folders import PREPROCESSOR, load_classifier


class Worker:
    def load(self, path: str) -> dict[str, Any]:
        self._model = load_classifier(Path(path))
        config: Any = self._model.config
        channels = getattr(config, "num_channels", None)
        return {
            "inputs": [{"name": "pixel_values", "dtype": "float32", "shape": [None, channels, None, None]}],
            "runtime": f"transformers {transformers.__version__}, torch {torch.__version__}",
            "class_names": [str(name) for _, name in sorted(config.id2label.items())],
            "normalisation": _normalisation(Path(path, PREPROCESSOR)),
        }

    def restart(self) -> None:
        torch.manual_seed(1)

    def run(self, feed: dict[str, Any], output: str | None) -> dict[str, Any]:
        self.restart()
        with torch.inference_mode():
            return {"logits": self._model(pixel_values=torch.tensor(feed["pixel_values"])).logits.numpy()}


def _normalisation(path: Path) -> list[list[float]] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = json.loads(path.read_bytes())
        return [[float(value) for value in settings[name]] for name in ("image_mean", "image_std")]
    return None
