"""OpenAI's chat completions and completions, as many servers copy them. The text of the reply is the label."""

import json
from typing import TYPE_CHECKING, Any

from modeldeed_marks.endpoints.conventions.base import Convention
from modeldeed_marks.endpoints.description import Description
from modeldeed_marks.endpoints.outputs import follow
from modeldeed_marks.endpoints.templates import fill, is_picture, places_in
from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed_marks.endpoints.line import Line

_CHAT, _TEXT = "/chat/completions", "/completions"
_PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,{{png}}"}}
_DECORATION = " \t\r\n\"'`*"


class OpenAI(Convention):
    takes_batches = False

    def __init__(self, line: "Line", description: Description, path: str) -> None:
        path = path.rstrip("/")
        super().__init__(line, description, path if path.endswith(_TEXT) else path + _CHAT)
        self._is_chat = self.path.endswith(_CHAT)
        self.answer = "choices[0].message.content" if self._is_chat else "choices[0].text"
        self._prompt_has_input = bool(places_in(description.prompt))
        base = self.path.removesuffix(_CHAT if self._is_chat else _TEXT)
        models = [description.model] if description.model else listed_models(line, base)
        if len(models) > 1:
            raise BadInput(
                f"{line.name} serves several models ({line.quote(', '.join(models))})",
                'describe it in a file, as {"url": ..., "model": ...}',
            )
        self._settings: dict[str, Any] = {"temperature": 0, **({"model": models[0]} if models else {})}

    def ask(self, inputs: Array) -> list[Any]:
        content = self._content(inputs)
        request = {"messages": [{"role": "user", "content": content}]} if self._is_chat else {"prompt": content}
        text = self.answer_in(self.line.post(self.path, self._settings | request))
        return [_meaning(text) if isinstance(text, str) else text]

    def _content(self, inputs: Array) -> Any:
        prompt = self.description.prompt
        if self._prompt_has_input:
            return _as_text(prompt or "", inputs)
        if self._is_chat and is_picture(inputs.shape[1:]):
            return [*([{"type": "text", "text": prompt}] if prompt else []), fill(_PICTURE, inputs)]
        if not (self._is_chat or prompt) and inputs.ndim == 2 and inputs.dtype.kind in "iu":
            # The completions API takes token ids as they are.
            return inputs[0].tolist()
        return _as_text(f"{prompt}\n{{{{input}}}}" if prompt else "{{input}}", inputs)


def listed_models(line: "Line", base: str) -> list[str]:
    try:
        return [str(name) for name in follow(line.look_up(f"{base}/models"), ("data", "*", "id"))]
    except (LookupError, TypeError):
        return []


def _as_text(template: str, inputs: Array) -> str:
    filled = fill(template, inputs)
    return filled if isinstance(filled, str) else json.dumps(filled)


def _meaning(text: str) -> Any:
    """A reply may be JSON, or a label with quotes or a full stop. An empty one declines."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.strip(_DECORATION).removesuffix(".").strip(_DECORATION) or None
