"""The owner's own test of a suspect. It convinces only the owner, who knows that the draw was fair."""

from dataclasses import dataclass
from typing import Any, Literal

from modeldeed.home import Home
from modeldeed.layers import load_arrays
from modeldeed.runs import LOCAL_BATCH, LayerReader, best_run, endpoint_run
from modeldeed.vault import CALIBRATION, StoredMark, Vault
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects import Classifier, classifier_for, is_local
from modeldeed_marks.suspects.responses import SuspectFailed, performs_task
from modeldeed_protocol.evidence import TRUSTED_THRESHOLD, Tally


@dataclass(frozen=True)
class Finding:
    """Whether a suspect depends on a mark. It never says "stolen"."""

    outcome: Literal["present", "indicative", "not shown"]
    present: bool
    bits: float | None
    """An unrelated model reaches b bits with chance at most 2^-b. Owner-chosen labels have no bits."""
    threshold: int
    """The bits that a case would need."""
    reaches_threshold: bool
    opened: int
    matched: int
    match_rate: float
    scheme: str
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.present

    def __str__(self) -> str:
        matches = f"{self.matched} of {self.opened} probes match ({self.match_rate:.0%})"
        if self.bits is None:
            return f"{self.outcome}: {matches}"
        need = "enough for a case, which needs" if self.reaches_threshold else "a case needs"
        return f"{self.outcome}: {int(self.bits)} bits, {matches}; {need} {self.threshold}"


def check(name: str, suspect: Any, *, local: bool = False, share: bool = False, home: Home | None = None) -> Finding:
    """Test an ONNX file, a torch Module or a function on numpy arrays for the mark `name`.

    A function may send probes anywhere, so it gets few and they count as exposed, unless `local` says that it keeps
    them on this machine. It gets probes made from your real inputs only with `local` or `share`.
    """
    return examine(Vault(home).open(name), suspect, local=local, share=share)


def examine(mark: StoredMark, suspect: Any, *, local: bool = False, share: bool = False) -> Finding:
    classify = classifier_for(suspect, mark.drawn.statement.task, mark.class_names)
    return finding_for(mark, classify, local=local or is_local(suspect), share=share)


def finding_for(mark: StoredMark, classifier: Classifier, *, local: bool = True, share: bool = False) -> Finding:
    classify = _Counting(classifier)
    if not mark.statement.is_drawn:
        return _match_report(mark, classify, local)
    goal = mark.threshold if local else TRUSTED_THRESHOLD
    trial = best_run(mark, classify, goal, is_endpoint=not local, share=local or share)
    peak = trial.run.peak
    present = peak.reaches(TRUSTED_THRESHOLD)
    tally, notes = peak if present else trial.run.end, classify.notes()
    if not present:
        notes += _calibration_notes(mark, classify) if local else [_ENDPOINT_NOTE]
    return Finding(
        outcome="present" if present else "not shown",
        present=present,
        bits=max(peak.bits, 0.0),
        threshold=mark.threshold,
        reaches_threshold=peak.reaches(mark.threshold),
        opened=tally.opened,
        matched=tally.matched,
        match_rate=tally.matched / tally.opened,
        scheme=mark.statement.layers[trial.layer].scheme,
        notes=tuple(notes),
    )


_ENDPOINT_NOTE = "a function is treated as an endpoint and sees few probes; if it runs here, pass local=True for all"


class _Counting:
    """A suspect, and how often it gave no class."""

    def __init__(self, classify: Classifier) -> None:
        self._classify, self._asked, self._silent = classify, 0, 0

    def __call__(self, inputs: Array) -> list[int | None]:
        predictions = self._classify(inputs)
        self._asked += len(predictions)
        self._silent += predictions.count(None)
        return predictions

    def notes(self) -> list[str]:
        if self._silent == self._asked:
            raise SuspectFailed("the suspect gave NaN or no class for every probe", "check that it is not broken")
        return [f"the suspect gave NaN or no class for {self._silent} of {self._asked} probes"] if self._silent else []


def _match_report(mark: StoredMark, classify: _Counting, local: bool) -> Finding:
    layer = mark.statement.layers[0]
    run = range(layer.size) if local else endpoint_run(mark, 0, TRUSTED_THRESHOLD)
    results = LayerReader(mark, 0, classify, is_endpoint=not local).results(run)
    tally = Tally.of(results, layer.outcomes, layer.size)
    return Finding(
        outcome="indicative" if tally.is_indicative else "not shown",
        present=False,
        bits=None,
        threshold=mark.threshold,
        reaches_threshold=False,
        opened=tally.opened,
        matched=tally.matched,
        match_rate=tally.matched / tally.opened,
        scheme=layer.scheme,
        notes=(*classify.notes(), "you chose these labels, so a match proves nothing to anyone else"),
    )


def _calibration_notes(mark: StoredMark, classify: Classifier) -> list[str]:
    """A copy that is fed or read wrongly also looks unrelated, and it shows by failing ordinary inputs."""
    if CALIBRATION not in mark.record.files:
        return []
    calibration = load_arrays(mark.file(CALIBRATION))
    inputs, labels = calibration["inputs"], calibration["labels"].tolist()
    starts = range(0, len(inputs), LOCAL_BATCH)
    predictions = [predicted for start in starts for predicted in classify(inputs[start : start + LOCAL_BATCH])]
    accuracy = sum(predicted == label for predicted, label in zip(predictions, labels, strict=True)) / len(labels)
    if performs_task(accuracy, mark.statement.task.classes):
        return []
    return [
        f"the suspect gets only {accuracy:.0%} of your calibration inputs right; if it should do this task,"
        " it expects other preprocessing or another class order, and this finding says little"
    ]
