"""Weighing a revealed run. The arbiter gets the responses from the suspect, and the auditor from the record."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from modeldeed_judge.record import Response
from modeldeed_marks.probes import Array, input_of
from modeldeed_marks.readings import reading_named
from modeldeed_protocol.cases import Case, Decision
from modeldeed_protocol.commitments import OpenedProbe, Opening, verify_probe
from modeldeed_protocol.encoding import decode, digest
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.evidence import Result, Run, compare, weigh
from modeldeed_protocol.registration import DrawnMark


@dataclass(frozen=True)
class Hearing:
    run: Run
    decision: Decision | None
    """None while the claimant may still open more."""
    responses: tuple[Response, ...]
    invalid: int
    unusable_part: bool

    @property
    def remarks(self) -> list[str]:
        counts = {
            "probes were withheld or did not match the commitment, and count as misses": self.invalid,
            "probes made the suspect fail, and count as misses": self.responses.count("failed"),
            "probes got NaN or no class from the suspect": self.responses.count("none"),
            "revealed part was unreadable or out of place, which ended the run": int(self.unusable_part),
        }
        return [f"{count} {remark}" for remark, count in counts.items() if count]


def hear(
    case: Case, mark: DrawnMark, openings: Sequence[bytes | None], respond: Callable[[Array], Response]
) -> Hearing:
    if case.freeze is None or not openings or len(openings) != len(case.reveals):
        raise Invalid("the openings are not those of the case's reveals")
    for reveal, content in zip(case.reveals, openings, strict=True):
        if content is not None and digest(content) != reveal.opening:
            raise Invalid("an opening is not the one that the claimant signed for")
    opening, usable_parts = _join(openings, mark)
    layer, threshold = mark.statement.layers[opening.layer], case.freeze.threshold
    read, answer = reading_named(layer.reading), mark.answer_key(opening.layer)
    responses: list[Response] = []

    def results() -> Iterator[Result]:
        for index, opened in enumerate(opening.probes, opening.start):
            # Skipping a probe, for any reason, would let a claimant hide a miss.
            if opened is None or (probe := _committed_input(mark, opening.layer, index, opened)) is None:
                yield Result.MISS
                continue
            responses.append(response := respond(probe))
            if response == "failed":
                yield Result.MISS
            else:
                reading = None if response == "none" else read(response, opened.probe.pair)
                yield compare(reading, answer(index, opened.salt))

    run = weigh(results(), outcomes=layer.outcomes, mark_size=mark.statement.size, threshold=threshold)
    upheld, unusable_part = run.end.reaches(threshold), usable_parts < len(openings)
    is_over = upheld or unusable_part or case.reveals[-1].last or opening.start + len(opening.probes) == layer.size
    decision = Decision(
        outcome="upheld" if upheld else "not shown",
        attribution="unattributed",
        claimant=case.claimant,
        serial=mark.serial.number,
        threshold=threshold,
        bits=run.peak.whole_bits,
        opened=run.end.opened,
        matched=run.end.matched,
    )
    return Hearing(run, decision if is_over else None, tuple(responses), run.end.opened - len(responses), unusable_part)


def _join(openings: Sequence[bytes | None], mark: DrawnMark) -> tuple[Opening, int]:
    """The one contiguous run that the leading parts make, and how many parts that is."""
    run, layers = Opening(0, 0, ()), mark.statement.layers
    for number, content in enumerate(openings):
        try:
            part = decode(content or b"", Opening)
        except Invalid:
            return run, number
        if number and (part.layer, part.start) != (run.layer, run.start + len(run.probes)):
            return run, number
        if part.layer >= len(layers) or not 0 < len(part.probes) <= layers[part.layer].size - part.start:
            return run, number
        run = Opening(part.layer, run.start, run.probes + part.probes) if number else part
    return run, len(openings)


def _committed_input(mark: DrawnMark, layer: int, index: int, opened: OpenedProbe) -> Array | None:
    task, probe = mark.statement.task, opened.probe
    if (probe.dtype, probe.shape) != (task.input_dtype, task.input_shape):
        return None
    try:
        verify_probe(mark.statement.layers[layer], index, opened)
        return input_of(probe)
    except (Invalid, ValueError):
        return None
