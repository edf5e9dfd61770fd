"""What every reader gives."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from modeldeed_marks.probes import Array
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed.datafiles.images import Images
    from modeldeed.datafiles.pixels import Preprocess

FORMS = "give an .npy, .npz, CSV, Parquet or JSON Lines file, or a folder of images"


@dataclass(frozen=True)
class Data:
    inputs: "Array | Images"
    labels: Array | None = None
    names: tuple[str, ...] = ()
    """Each image's path in its folder."""
    notes: tuple[str, ...] = ()
    """What was left out or assumed."""
    columns: tuple[str, ...] = ()

    def in_order_of(self, first: "Data") -> "Data":
        """Two tables with the same columns may list them in different orders."""
        if self.columns == first.columns or sorted(self.columns) != sorted(set(first.columns)):
            return self
        order = list(map(self.columns.index, first.columns))
        return replace(self, inputs=np.asarray(self.inputs)[:, order], columns=first.columns)

    @property
    def rows(self) -> object:
        """As `training.prepare` takes it."""
        if hasattr(self.inputs, "rows"):
            return self.inputs.rows(self.labels)
        return self.inputs if self.labels is None else (self.inputs, self.labels)

    @property
    def preprocess(self) -> "Preprocess | None":
        """How its images were prepared, so that others can be prepared alike."""
        return getattr(self.inputs, "preprocess", None)


def text_is_unsupported(what: object) -> BadInput:
    return BadInput(
        f"there is text in {what}, such as prompts, and this version marks only models that take numbers or images",
        "for a text classifier, give rows of token ids",
    )
