"""A graded layer's shared material as it reaches an arbiter or an auditor, and when an arbiter may do without it."""

from dataclasses import dataclass

import numpy as np

from modeldeed_marks.graded import Material
from modeldeed_protocol.cases import Case, Party
from modeldeed_protocol.encoding import Salt, digest, salted_digest
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.statements import Statement
from modeldeed_protocol.steps import Freeze, Reveal


@dataclass(frozen=True)
class SharedMaterial:
    """A file, and the salt with which it is said to open a layer's digest."""

    content: bytes
    salt: Salt

    def is_committed(self, statement: Statement, layer: int) -> bool:
        return salted_digest(self.salt, bytes.fromhex(digest(self.content))) == statement.layers[layer].material

    def opened(self, statement: Statement, layer: int) -> Material:
        """Raises Invalid. An owner can commit to anything, so it is tried once on scores that say nothing."""
        if not self.is_committed(statement, layer):
            raise Invalid("it is not the shared material that the mark committed to")
        material = Material.unpacked(self.content, statement.task, statement.layers[layer].size)
        try:
            material.grades(np.broadcast_to(0.0, (len(material.carriers), statement.task.classes)))
        except np.linalg.LinAlgError as error:
            raise Invalid("the tilt's shared material cannot be used") from error
        return material


def material_deadline(case: Case, party: Party) -> int:
    """A party has the time for one move, from their first reveal, to hand it over."""
    freeze = case.first(Freeze)
    assert freeze
    return (
        next(move.time for move in case.moves if move.party is party and isinstance(move.step, Reveal)) + freeze.period
    )
