"""Running a suspect as the arbiter will, to learn which run gets there, and whether that takes the calibration set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from modeldeed.knowing import known_of
from modeldeed.runs import Trial
from modeldeed.searching import Attempt, Search
from modeldeed.vault import StoredMark
from modeldeed_judge.record import Setup
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.files import manifest_of, may_keep_state
from modeldeed_marks.suspects import Calling, Classifier, SuspectFailed, Way, fit_suspect, open_suspect


@dataclass(frozen=True)
class Rehearsal:
    trial: Trial
    needs_calibration: bool
    doubt: str | None = None
    """Why a run that falls short may say nothing of the suspect."""


def rehearse(mark: StoredMark, suspect: Path, threshold: int, *, may_calibrate: bool) -> Rehearsal:
    """The first way that gets there, or else the best."""
    known, files, restarts, tried = known_of(mark), manifest_of(suspect), may_keep_state(suspect), []
    with open_suspect(suspect) as model:
        fit = fit_suspect(model, known)
        runs = _Runs(mark, threshold, fit.tries)
        for place, calling in _sparing_first(fit.ways(), may_calibrate, fit.is_readable):
            frozen = FrozenSuspect(model, known.task, known.names, Setup(files, calling, restarts, ""))
            trial = runs.best(Attempt(fit.way(calling), is_first=not place), frozen.classify)
            tried.append(Rehearsal(trial, calling.is_calibrated or not fit.is_readable))
            if trial.run.end.reaches(threshold):
                return tried[-1]
        doubt = fit.doubt
    if not tried:
        raise SuspectFailed(f"{suspect} can be read only with your calibration set", "bring a case before an arbiter")
    best = max(tried, key=lambda rehearsal: rehearsal.trial.run.peak.whole_bits)
    # A claim that will fail anyway is not worth real data.
    return Rehearsal(best.trial, not fit.is_readable, doubt)


class _Runs(Search):
    """The runs that `check` would try, for an arbiter's threshold."""

    def __init__(self, mark: StoredMark, threshold: int, tries: int) -> None:
        super().__init__(mark, (), tries)
        self.goal = threshold

    def best(self, attempt: Attempt, classify: Classifier) -> Trial:
        """The first to get there, or else the strongest."""
        readers, trials = (self._new_reader(layer, classify) for layer in range(len(self.mark.layers()))), []
        for trial in self._local_trials(attempt, readers):
            if trial.run.end.reaches(self.goal):
                return trial
            trials.append(trial)
        return max(trials, key=lambda trial: trial.strength)


def _sparing_first(ways: Iterable[Way], may_calibrate: bool, is_readable: bool) -> Iterator[tuple[int, Calling]]:
    """A way that needs the calibration set comes last, since the arbiter must then be handed real data."""
    later = []
    for place, way in enumerate(ways):
        if way.calling.is_calibrated or not is_readable:
            later.append((place, way.calling))
        else:
            yield place, way.calling
    yield from later if may_calibrate else ()
