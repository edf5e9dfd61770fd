"""The owner's side of the evidence test: choosing a run of a mark's probes, and putting it to a suspect."""

from collections.abc import Iterator
from dataclasses import dataclass

from modeldeed.spending import Span, fresh_stretches
from modeldeed.vault import StoredMark
from modeldeed_marks.readings import reading_named
from modeldeed_marks.suspects import Classifier
from modeldeed_marks.suspects.responses import FAILED
from modeldeed_protocol.evidence import Result, Run, best_start, compare, fewest_probes, weigh

LOCAL_BATCH = 32
ENDPOINT_BATCH = 8
ENDPOINT_SHARE = 10
"""An endpoint sees at most one probe in this many."""
NOISE_BITS = 20
"""Below this, the strongest run is only the luckiest, and its match rate would mislead; the first is reported."""


@dataclass(frozen=True)
class Trial:
    layer: int
    start: int
    run: Run


class LayerReader:
    """One layer's results against one suspect. Probes go to it a batch at a time, once, and only when needed."""

    def __init__(self, mark: StoredMark, layer: int, classify: Classifier, *, is_endpoint: bool = False) -> None:
        self.mark, self.layer, self._classify, self._is_endpoint = mark, layer, classify, is_endpoint
        self._known: dict[int, Result] = {}

    def results(self, run: range) -> Iterator[Result]:
        for index in run:
            if index not in self._known:
                self._read(index, min(index + (ENDPOINT_BATCH if self._is_endpoint else LOCAL_BATCH), run.stop))
            yield self._known[index]

    def trial(self, run: range, threshold: int) -> Trial:
        statement, budget = self.mark.statement, len(run) if self._is_endpoint else None
        outcomes = statement.layers[self.layer].outcomes
        weighed = weigh(
            self.results(run), outcomes=outcomes, mark_size=statement.size, threshold=threshold, budget=budget
        )
        return Trial(self.layer, run.start, weighed)

    def _read(self, start: int, stop: int) -> None:
        probes = self.mark.layer(self.layer).probes
        if self._is_endpoint:
            self.mark.spend(Span(self.layer, start, stop, "exposed"))
        read, predictions = reading_named(probes.reading), self._classify(probes.inputs[start:stop])
        answers = self.mark.answers(self.layer, start, stop)
        for index, predicted, answer in zip(range(start, stop), predictions, answers, strict=True):
            pair = None if probes.pairs is None else probes.pairs[index].tolist()
            reading = None if predicted is None else read(predicted, pair)
            self._known.setdefault(index, Result.MISS if predicted == FAILED else compare(reading, answer))


def best_run(
    mark: StoredMark, classify: Classifier, threshold: int, *, is_endpoint: bool = False, share: bool = True
) -> Trial:
    """The first run to reach the threshold, or else the strongest. Runs are never added together.

    Without `share`, layers made of real inputs are left out.
    """
    layers = (
        index for index in range(len(mark.statement.layers)) if share or not mark.layer(index).probes.reveals_data
    )
    readers = (LayerReader(mark, index, classify, is_endpoint=is_endpoint) for index in layers)
    trials = []
    for reader, run in _endpoint_runs(readers, threshold) if is_endpoint else _local_runs(readers):
        trials.append(reader.trial(run, threshold))
        if trials[-1].run.end.reaches(threshold):
            return trials[-1]
    return max(trials, key=lambda trial: max(trial.run.peak.bits, NOISE_BITS))


def endpoint_run(mark: StoredMark, index: int, threshold: int) -> range:
    """A tenth of the layer, fresh if possible; more only where a tenth would leave a true copy no room for a miss."""
    layer = mark.statement.layers[index]
    room = 2 * fewest_probes(layer.outcomes, threshold, mark.statement.size)
    return fresh_run(mark, index, max(layer.size // ENDPOINT_SHARE, room))


def fresh_run(mark: StoredMark, index: int, length: int) -> range:
    size = mark.statement.layers[index].size
    fresh = (stretch for stretch in fresh_stretches(mark.spent(), index, size) if len(stretch) >= length)
    return next(fresh, range(size))[:length]


def _endpoint_runs(readers: Iterator[LayerReader], threshold: int) -> Iterator[tuple[LayerReader, range]]:
    return ((reader, endpoint_run(reader.mark, reader.layer, threshold)) for reader in readers)


def _local_runs(readers: Iterator[LayerReader]) -> Iterator[tuple[LayerReader, range]]:
    """Fresh probes come first, because an opponent may know the spent ones, and may have trained them away."""
    whole_layers = []
    for reader in readers:
        size = reader.mark.statement.layers[reader.layer].size
        fresh = fresh_stretches(reader.mark.spent(), reader.layer, size)
        for stretch in fresh:
            yield from _runs_within(reader, stretch)
        if fresh != [range(size)]:
            whole_layers.append((reader, range(size)))
    for reader, whole in whole_layers:
        yield from _runs_within(reader, whole)


def _runs_within(reader: LayerReader, stretch: range) -> Iterator[tuple[LayerReader, range]]:
    yield reader, stretch
    if start := best_start(list(reader.results(stretch)), reader.mark.statement.layers[reader.layer].outcomes):
        yield reader, stretch[start:]
