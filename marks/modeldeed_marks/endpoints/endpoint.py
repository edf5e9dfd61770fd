"""A served model, called like a local one."""

import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import to_builtins
from msgspec.structs import replace

from modeldeed_marks.endpoints.access import Access
from modeldeed_marks.endpoints.budget import Budget
from modeldeed_marks.endpoints.conventions import CONVENTIONS, locate
from modeldeed_marks.endpoints.conventions.base import Convention, Signature
from modeldeed_marks.endpoints.description import (
    MAX_BATCH,
    ConventionName,
    Source,
    is_description_file,
    is_url,
    read_description,
)
from modeldeed_marks.endpoints.errors import InputsRejected, RequestRejected
from modeldeed_marks.endpoints.outputs import Outputs, outputs_of, steps_of
from modeldeed_marks.endpoints.showing import without_credentials
from modeldeed_marks.endpoints.templates import map_text
from modeldeed_marks.probes import Array
from modeldeed_protocol.encoding import digest

USUAL_BATCH = 8
USUAL_VALUES = 2**18
"""A few megabytes of JSON, which is about what gateways let through."""
MAX_VALUES = 2**24


def is_endpoint(suspect: object) -> bool:
    """Whether it is an Endpoint, a URL, or a .json file, which can only be an endpoint's description."""
    return isinstance(suspect, Endpoint) or is_url(suspect) or is_description_file(suspect)


class Endpoint:
    """A model behind HTTP, from its URL, a description file, or a description as a dict.

    `rate` is the most requests in a second, and `budget` the most inputs in all. Making one sends nothing.
    Without `may_borrow_token`, it is never sent the environment's token unless its description names that.
    """

    def __init__(
        self,
        source: Source,
        *,
        headers: Mapping[str, str] | None = None,
        batch: int | None = None,
        rate: float | None = None,
        budget: int | None = None,
        may_borrow_token: bool = True,
    ) -> None:
        from modeldeed_marks.endpoints.line import Line

        description = read_description(source, batch=batch, rate=rate)
        steps_of(description.answer or "")
        access = Access(description.url, description.headers, headers or {}, description.request, may_borrow_token)
        self._access, self._written = access, description
        self._description = replace(description, request=map_text(description.request, access.expand))
        self._line, self._batch = Line(access, description.rate), description.batch
        self.address = access.address
        """Its URL without a login or a query, which is safe to show and to store."""
        self.origin = access.origin
        self.borrows_token = access.borrows_token
        """Whether it is sent the environment's token, which names no host."""
        self.budget = Budget(budget)

    def __repr__(self) -> str:
        return f"<Endpoint {self.address}>"

    def __str__(self) -> str:
        return self.address

    def __call__(self, inputs: Array) -> Outputs:
        """Its outputs by name, each with a row for each input. A lone input meets only copies of itself."""
        self.budget.require(len(inputs))
        inputs = inputs.astype(self.signature.dtype or inputs.dtype, copy=False)
        rows: list[Any] = []
        size = self._batch_size(inputs)
        counted = 0
        while len(rows) < len(inputs):
            batch = inputs[len(rows) : len(rows) + size]
            self.budget.spend(max(len(rows) + len(batch) - counted, 0))
            counted = max(counted, len(rows) + len(batch))
            try:
                rows += self._convention.ask(self._padded(batch))[: len(batch)]
            except RequestRejected:
                # Few servers say how large a batch they take.
                if len(batch) == 1 or self._fixed_batch(batch):
                    raise
                size = len(batch) // 2
                continue
            if size < self._batch_size(inputs):
                self._batch = size
        try:
            outputs = outputs_of(rows, self._access.redact)
        except RecursionError:
            outputs = {}
        if not outputs:
            raise self._line.unreadable("scores or a label for each input", json.dumps(rows[:2])[:2000])
        return outputs

    @property
    def convention(self) -> ConventionName:
        return self._location[0]

    @cached_property
    def signature(self) -> Signature:
        """What its description says that it takes, or else its server."""
        described, declared = self._description, self._convention.signature
        shape = declared.shape if described.shape is None else (described.fixed_batch, *described.shape)
        return Signature(described.dtype or declared.dtype, shape)

    def fingerprint(self) -> str:
        """Tells apart the models at one address. It is too short to give away a credential in a header or query."""
        access = self._access
        description = to_builtins(replace(self._description, url="", headers={}, batch=None, rate=None))
        headers = {name: value for name, value in access.headers.items() if name != "authorization"}
        return digest(json.dumps([access.path, access.query, headers, description]).encode())[:8]

    def described(self) -> str | None:
        """What picks the model at its address, in a form that can be shown to whoever runs it."""
        return without_credentials(self._written, self._access)

    def close(self) -> None:
        self._line.close()

    @cached_property
    def _location(self) -> tuple[ConventionName, str]:
        return locate(self._line, self._description)

    @cached_property
    def _convention(self) -> Convention:
        name, path = self._location
        self._description.require_suits(name)
        return CONVENTIONS[name](self._line, self._description, path)

    def _fixed_batch(self, inputs: Array) -> int | None:
        shape = self.signature.shape or ()
        if not self._convention.takes_batches or (shape and len(shape) == inputs.ndim - 1):
            return 1
        size = self._description.fixed_batch or (shape[0] if shape else None)
        if size and (size > MAX_BATCH or size * math.prod(inputs.shape[1:]) > MAX_VALUES):
            raise InputsRejected(f"{self._line.name} takes only batches of {size}", "that is too many to send")
        return size

    def _batch_size(self, inputs: Array) -> int:
        usual = min(USUAL_BATCH, max(USUAL_VALUES // math.prod(inputs.shape[1:]), 1))
        return self._fixed_batch(inputs) or self._batch or usual

    def _padded(self, batch: Array) -> Array:
        size = self._fixed_batch(batch) or len(batch)
        return batch[np.minimum(np.arange(size), len(batch) - 1)]
