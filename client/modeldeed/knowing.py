"""What a mark in the vault may tell about how to call a suspect: never a probe or an answer."""

from modeldeed.layers import load_arrays
from modeldeed.vault import CALIBRATION, StoredMark
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects import Known


def known_of(mark: StoredMark, *, share: bool = True) -> Known:
    """The calibration set is real data, so without `share` it stays away from the suspect."""

    def calibration() -> tuple[Array, Array]:
        arrays = load_arrays(mark.file(CALIBRATION))
        return arrays["inputs"], arrays["labels"]

    has_calibration = mark.statement.calibration is not None
    return Known(
        mark.drawn.statement.task, mark.class_names, has_calibration, calibration if has_calibration and share else None
    )
