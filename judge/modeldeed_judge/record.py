"""What a case file holds. None of this reaches the registry in the clear."""

from typing import Literal, TypeAlias

import msgspec

from modeldeed_marks.suspects.onnx_suspect import Calling
from modeldeed_protocol.encoding import Count, Message, Salt, Text
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.statements import ClassNames, Manifest, Names

Response: TypeAlias = Count | Literal["none", "failed"]
"""The suspect's class for a probe; or it gave none; or it did not run."""


class Claim(Message, frozen=True, tag="modeldeed/claim/v1"):
    salt: Salt
    statement: Receipted
    seal: Receipted
    suspect: Manifest
    class_names: ClassNames | None = None
    respondent: Text | None = None
    """Who the claimant says holds the suspect. Nothing in the case supports it."""

    @property
    def names(self) -> Names:
        return self.class_names.names if self.class_names else ()


class Plan(Message, frozen=True, tag="modeldeed/plan/v1"):
    """Which files are run and how, fixed before any probe is opened."""

    salt: Salt
    suspect: Manifest
    calling: Calling
    restarts: bool
    """Whether the suspect is loaded afresh for each probe."""
    runtime: Text


class Record(Message, frozen=True, tag="modeldeed/record/v1"):
    """Everything that a verdict follows from."""

    steps: tuple[Receipted, ...]
    claim: Claim
    plan: Plan
    openings: tuple[bytes | None, ...]
    """The bytes of each revealed part, or None where the arbiter could not decrypt it to the bytes signed for."""
    responses: tuple[Response, ...]
    """One for each valid probe, in order, up to where the run stopped."""


class CaseFile(Message, frozen=True, tag="modeldeed/case-file/v1"):
    record: msgspec.Raw
    verdict: Receipted
