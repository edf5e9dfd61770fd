"""Running a suspect as the arbiter will, to learn which run gets there, and whether that takes the calibration set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from modeldeed.grading import graded_trials, material_of
from modeldeed.knowing import known_of
from modeldeed.runs import LayerReader, Trial
from modeldeed.searching import UNLIKELY, Attempt, Search
from modeldeed.vault import StoredMark
from modeldeed_judge.record import Setup
from modeldeed_judge.suspect import FrozenSuspect, gradings_in
from modeldeed_marks.files import manifest_of, may_keep_state
from modeldeed_marks.suspects import Calling, Classifier, Fit, SuspectFailed, Way, fit_suspect, open_suspect

FEW_MISSES = 0.05


@dataclass(frozen=True)
class Rehearsal:
    trial: Trial
    needs_calibration: bool
    doubt: str | None = None
    """Why a run that falls short may say nothing of the suspect."""

    @property
    def stop(self) -> int:
        return self.trial.start + self.trial.run.end.opened


def rehearse(
    mark: StoredMark, suspect: Path, threshold: int, *, may_calibrate: bool, may_grade: bool = True
) -> Rehearsal:
    """The way that gets there with fewest probes, or else the best.

    A graded run takes the owner's shared material, so it is chosen only if it gets there and no other does.
    """
    known, files, restarts, tried = known_of(mark), manifest_of(suspect), may_keep_state(suspect), []
    shortest: Rehearsal | None = None
    with open_suspect(suspect) as model:
        fit = fit_suspect(model, known)
        runs = _Runs(mark, threshold, fit.tries)
        for place, calling in _sparing_first(fit.ways(), may_calibrate, fit.is_readable):
            needs_calibration = calling.is_calibrated or not fit.is_readable
            if shortest and needs_calibration > shortest.needs_calibration:
                break
            classify = FrozenSuspect(model, known.task, known.names, Setup(files, calling, restarts, "")).classify
            if shortest:
                reader = LayerReader.local(mark, shortest.trial.layer, classify, fit.tries)
                trial = reader.trial(range(shortest.trial.start, shortest.stop - 1), threshold, hopeless=UNLIKELY)
            else:
                trial = runs.best(Attempt(fit.way(calling), is_first=not place), classify)
            tried.append(trial)
            if trial.run.end.reaches(threshold):
                shortest = Rehearsal(trial, needs_calibration)
                # A wrong scale can leave enough of a mark to win, at the price of more probes.
                if trial.run.end.missed <= FEW_MISSES * trial.run.end.opened:
                    break
        if may_grade and tried and not shortest and mark.statement.is_drawn:
            frozen = FrozenSuspect(model, known.task, known.names, Setup(files, calling, restarts, ""))
            shortest = next(_graded_wins(mark, frozen, fit, threshold, may_calibrate), None)
    if not tried:
        raise SuspectFailed(f"{suspect} can be read only with your calibration set", "bring a case before an arbiter")
    # A claim that will fail anyway is not worth real data.
    return shortest or Rehearsal(max(tried, key=lambda one: one.run.peak.whole_bits), not fit.is_readable, fit.doubt)


def _graded_wins(
    mark: StoredMark, frozen: FrozenSuspect, fit: Fit, threshold: int, may_calibrate: bool
) -> Iterator[Rehearsal]:
    """In the ways that an arbiter would freeze without the calibration set, and then with it."""
    for layer in mark.statement.graded_layers:
        lists = {False: fit.fixed_callings() if fit.is_readable else []}
        if may_calibrate and mark.statement.calibration:
            lists[True] = [way.calling for way in fit.ways()]
        for needs_calibration, callings in lists.items():
            for _, grades in gradings_in(callings, material_of(mark, layer), 0, frozen.scores):
                for trial in graded_trials(mark, layer, grades, threshold, fit.tries):
                    if trial.run.end.reaches(threshold):
                        yield Rehearsal(trial, needs_calibration)


class _Runs(Search):
    """The runs that `check` would try, for an arbiter's threshold."""

    def __init__(self, mark: StoredMark, threshold: int, tries: int) -> None:
        super().__init__(mark, (), tries)
        self.goal = threshold

    def best(self, attempt: Attempt, classify: Classifier) -> Trial:
        """The first to get there, or else the strongest."""
        readers, trials = (self._new_reader(layer, classify) for layer in self.mark.statement.input_layers), []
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
