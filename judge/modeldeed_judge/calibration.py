"""A calibration set as it reaches an arbiter or an auditor: from a party, and worth only what the statement says."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.encoding import SALT_BYTES, Salt, digest, salted_digest
from modeldeed_protocol.statements import Classification, Statement


@dataclass(frozen=True)
class SharedSet:
    """The very file that a statement committed to before the draw."""

    content: bytes
    salt: Salt

    @classmethod
    def if_committed(cls, content: bytes | None, salt: Salt | None, statement: Statement) -> "SharedSet | None":
        if content is None or salt is None:
            return None
        is_committed = salted_digest(salt, bytes.fromhex(digest(content))) == statement.calibration
        return cls(content, salt) if is_committed else None

    @classmethod
    def unpacked(cls, packed: bytes, statement: Statement) -> "SharedSet | None":
        return cls.if_committed(packed[SALT_BYTES:], packed[:SALT_BYTES].hex(), statement)

    @property
    def packed(self) -> bytes:
        return bytes.fromhex(self.salt) + self.content

    def examples(self, task: Classification) -> tuple[Array, Array] | None:
        """Its inputs and their classes. An owner can commit to anything, so they may not be there."""
        try:
            with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
                if sum(item.file_size for item in archive.infolist()) > len(self.content):
                    return None
            arrays = np.load(io.BytesIO(self.content), allow_pickle=False)
            inputs, labels = arrays["inputs"].astype(task.input_dtype, casting="same_kind"), arrays["labels"]
            is_usable = inputs.shape[1:] == task.input_shape and labels.shape == inputs.shape[:1]
            is_usable &= labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < task.classes
        except Exception:
            return None
        return (inputs, labels) if is_usable and np.isfinite(inputs).all() else None
