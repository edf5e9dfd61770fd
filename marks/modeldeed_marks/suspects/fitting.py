"""The one place that works out how to call a suspect and read it, for a mark.

The result is a list of ways. It follows from the statement, the suspect and the committed calibration set, so nobody
who knows the answers has a say in it. Its whole length is charged, so they may pick from it as they like. The ways
that need the calibration set are charged even where it is not at hand, so withholding it gains nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from modeldeed_marks.errors import SuspectFailed
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects.calibrating import Calibration
from modeldeed_marks.suspects.calling import Calling, ClassMap, Scaling
from modeldeed_marks.suspects.layouts import Arrangement, arrangements
from modeldeed_marks.suspects.models import Model
from modeldeed_marks.suspects.overrides import Override
from modeldeed_marks.suspects.responses import Classes
from modeldeed_marks.suspects.scalings import Space, fixed_scalings, is_near, measured_scaling, measured_targets
from modeldeed_marks.suspects.trying import Output, Trials, require_readable
from modeldeed_marks.suspects.ways import Way
from modeldeed_protocol.statements import Classification, Names

_SAY_INPUTS = "say what it takes with --adapt, such as mean=... and std=..., or scale=1 for the probes as they are"
_SAY_CLASSES = "list its classes in the mark's order with --adapt classes=A,B,..."


@dataclass(frozen=True)
class Known:
    """All that may decide how a suspect is called, besides the suspect."""

    task: Classification
    names: Names = ()
    has_calibration: bool = False
    """Whether the statement commits to a calibration set."""
    calibration: Callable[[], tuple[Array, Array]] | None = None
    """Gives its inputs and classes, if it is at hand and may go to this suspect."""

    @property
    def classes(self) -> Classes:
        return Classes(self.task.classes, self.names)


class Fit:
    def __init__(self, model: Model, known: Known, override: Override) -> None:
        self._model, self._known, self._override, self._classes = model, known, override, known.classes
        self._found = Trials(model, known.task, self._classes, override).run()
        may_map = known.has_calibration and override.classes is None
        self.tries = sum(
            (len(self._fixed(arrangement, output)) + len(self._measured(arrangement, output)))
            * (len(_maps(output, known.has_calibration)) + may_map)
            for arrangement, outputs in self._found
            for output in outputs
        )
        """The length of the list."""

    def ways(self) -> Iterator[Way]:
        """The likeliest first. The calibration set is put to the suspect only as far as the next way needs."""
        if self._calibration is None:
            return map(self.way, self.fixed_callings())
        return self._calibrated_ways(self._calibration)

    def way(self, calling: Calling) -> Way:
        return Way(self._model, calling, self._known.task, self._classes)

    def fixed_callings(self) -> list[Calling]:
        """Those that anyone can arrive at, from the statement and the suspect alone."""
        return self._callings(None)

    def could_calibrate(self, calling: Calling) -> bool:
        """Whether some calibration set could have given this, which is all that can be said without the set."""
        bare = [output.calling for _, outputs in self._found for output in outputs]
        return calling.is_calibrated and replace(calling, scaling=None, class_map=None) in bare

    @property
    def is_readable(self) -> bool:
        """Whether its labels mean anything without a calibration set."""
        return any(output.maps for _, outputs in self._found for output in outputs)

    def require_readable(self) -> None:
        if not (self._known.has_calibration and self._known.calibration):
            require_readable([output for _, outputs in self._found for output in outputs], self._classes)

    @property
    def doubt(self) -> str | None:
        """Once no way has shown the mark. A copy that is fed or read wrongly looks unrelated too."""
        return self._doubt.cause if self._doubt else None

    def require_no_doubt(self) -> None:
        if self._doubt:
            raise self._doubt

    @cached_property
    def _doubt(self) -> SuspectFailed | None:
        calibration, title = self._calibration, self._model.title
        if calibration is None:
            return None
        if partial := calibration.partial_map:
            mapped = len(partial.labels) - partial.labels.count(None)
            return SuspectFailed(
                f"{title} has its classes in another order, and your calibration set places only {mapped} of"
                f" {len(partial.labels)}",
                _SAY_CLASSES,
            )
        if self._override.sets_scaling:
            return None
        if best := calibration.failure:
            return SuspectFailed(
                f"{title} gets at most {best.accuracy:.0%} of your calibration set right, however it is called,"
                " so it does another task or wants other inputs",
                _SAY_INPUTS,
            )
        if self._found[0][0].channels and (better := calibration.better_off_the_list()):
            return SuspectFailed(
                f"{title} gets {better.accuracy:.0%} of your calibration set right with pixels in a scale that is not"
                f" in the list, against {better.chance:.0%} at best in the list, so it wants other inputs",
                _SAY_INPUTS,
            )
        return None

    @cached_property
    def _calibration(self) -> Calibration | None:
        known = self._known
        return Calibration(*known.calibration()) if known.has_calibration and known.calibration else None

    def _calibrated_ways(self, calibration: Calibration) -> Iterator[Way]:
        is_empty = True
        for way in calibration.ranked([*map(self.way, self._callings(calibration))]):
            is_empty = False
            yield way
        if is_empty:
            raise SuspectFailed(
                f"{self._model.title} gives no class that can be read for your calibration set",
                "check that it is a model for this mark's task",
            )

    def _callings(self, calibration: Calibration | None) -> list[Calling]:
        callings = []
        for arrangement, outputs in self._found:
            for output in outputs:
                scalings, maps = self._fixed(arrangement, output), _maps(output, calibration is not None)
                if calibration:
                    targets = self._measured(arrangement, output)
                    measured = [measured_scaling(target, arrangement, calibration.inputs) for target in targets]
                    scalings += [one for one in measured if not any(is_near(one, other) for other in scalings)]
                callings += [
                    (place, replace(output.calling, scaling=scaling, class_map=class_map))
                    for place, scaling in enumerate(scalings)
                    for class_map in maps
                ]
        return [calling for _, calling in sorted(callings, key=lambda pair: pair[0])]

    def _fixed(self, arrangement: Arrangement, output: Output) -> list[Scaling | None]:
        if self._override.sets_scaling:
            return [self._override.scaling(arrangement)]
        normalisation = self._model.declared.normalisation
        declared = Space("the suspect's own normalisation", *normalisation) if normalisation else None
        return fixed_scalings(arrangement, self._known.task.input_dtype, output.calling.dtype, declared)

    def _measured(self, arrangement: Arrangement, output: Output) -> list[Space]:
        is_open = self._known.has_calibration and not self._override.sets_scaling
        return measured_targets(arrangement, output.calling.dtype) if is_open else []


def _maps(output: Output, has_calibration: bool) -> tuple[ClassMap | None, ...]:
    """Labels that meant nothing on made-up inputs may turn out to be the mark's own on real ones."""
    return output.maps or ((None,) if has_calibration else ())


def likely_tries(known: Known) -> int:
    """The charge for a suspect that is not at hand, if it takes the inputs in the mark's own shape and type."""
    own, dtype = arrangements(known.task.input_shape, None)[0], known.task.input_dtype
    fixed = len(fixed_scalings(own, dtype, dtype))
    return 2 * (fixed + len(measured_targets(own, dtype))) if known.has_calibration else fixed


def fit_suspect(model: Model, known: Known, override: Override | None = None) -> Fit:
    """Raises DoesNotFit if the suspect cannot be called for this mark. It is sent only made-up inputs."""
    fit = Fit(model, known, override or Override())
    fit.require_readable()
    return fit
