"""Looking for a mark in a suspect that keeps whatever it is sent: on few probes, among decoys."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from modeldeed.journal import Journal
from modeldeed.runs import LayerReader, Trial, fresh_run
from modeldeed.searching import HOPELESS, UNLIKELY, Attempt, Search
from modeldeed.spending import Span
from modeldeed.vault import StoredMark
from modeldeed_marks.endpoints.decoys import ask_among, decoys_like
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects import Classifier, Way
from modeldeed_protocol.errors import Refused
from modeldeed_protocol.evidence import TRUSTED_THRESHOLD, fewest_probes

ENDPOINT_BATCH = 8
USUAL_EXPOSURE = 0.1
ALLOW = "allow it with --share, or share=True"
ALLOW_CALIBRATION = 'allow it with --share-calibration, or share="calibration"'
CLASHES = 3
"""One class for two answers, this many times more often than for one, rules out a mere change of order."""


def run_lengths(mark: StoredMark, tries: int, exposure: float) -> list[int]:
    """That share of each layer; more only where it would leave a true copy no room for a miss."""
    statement = mark.statement
    rooms = [2 * fewest_probes(layer.outcomes, TRUSTED_THRESHOLD, statement.size, tries) for layer in statement.layers]
    sizes = [layer.size for layer in statement.layers]
    return [min(size, max(int(size * exposure), room)) for size, room in zip(sizes, rooms, strict=True)]


class EndpointSearch(Search):
    """Every way gets the same probes, and the layers that hold real data come last, or without `share` not at all."""

    def __init__(
        self,
        mark: StoredMark,
        ways: Iterable[Way],
        tries: int,
        journal: Journal,
        exposure: float,
        share: bool,
        real_inputs: Array | None,
    ) -> None:
        super().__init__(mark, ways, tries)
        self.goal, self._real_inputs = TRUSTED_THRESHOLD, real_inputs
        lengths = run_lengths(mark, tries, exposure)
        self._plan = journal.plan(mark, [fresh_run(mark, *place).start for place in enumerate(lengths)])
        runs = zip(self._plan.starts, lengths, mark.statement.layers, strict=True)
        self._runs = [range(start, layer.size)[:length] for start, length, layer in runs]
        is_real = [layer.probes.reveals_data for layer in mark.layers()]
        self._layers = [layer for layer in np.argsort(is_real, kind="stable").tolist() if share or not is_real[layer]]
        if not self._layers:
            raise Refused(f"every probe of {mark.name!r} is made of your real inputs", ALLOW)

    def _trials(self) -> Iterator[tuple[Attempt, Trial]]:
        for layer in self._layers:
            for attempt in self._each_way():
                yield from self._until_failure(attempt, self._trial(attempt, layer))

    def _trial(self, attempt: Attempt, layer: int) -> Iterator[Trial]:
        reader, run = self._reader(attempt, layer), self._runs[layer]
        if self.mark.statement.is_drawn:
            yield reader.trial(run, self.goal, hopeless=HOPELESS if attempt.is_first else UNLIKELY)
        else:
            yield self._match(reader, run)

    def _new_reader(self, layer: int, classify: Classifier) -> LayerReader:
        def ask(start: int, stop: int) -> list[int | None]:
            probes, real = self.mark.layer(layer).probes.inputs[start:stop], self._real_inputs
            dice = np.random.default_rng([int(self._plan.seed, 16), layer, start])
            if real is None:
                decoys = decoys_like(probes, dice)
            else:
                decoys = real[dice.choice(len(real), len(probes), replace=len(real) < len(probes))]
            self.mark.spend(Span(layer, start, stop, "exposed"))
            return ask_among(classify, probes, decoys, dice)

        return LayerReader(self.mark, layer, ask, ENDPOINT_BATCH, self.tries)

    def _require_same_order(self, attempt: Attempt, reader: LayerReader) -> None:
        """A run that is given up at once is too short to show that the classes are only in another order."""
        run = self._runs[reader.layer]
        super()._require_same_order(attempt, reader)
        if attempt.is_first and self._real_inputs is None and reader.empty.outcomes < len(run):
            answers = self.mark.answers(reader.layer, run.start, run.stop)
            while (known := len(reader.predicted)) < len(run) and _may_follow([*reader.predicted.values()], answers):
                next(reader.results(run[known:]))
                super()._require_same_order(attempt, reader)


def _may_follow(predicted: Sequence[int | None], answers: Sequence[int]) -> bool:
    """Whether each class may yet stand for one answer."""
    meant: dict[int, int] = {}
    is_same = Counter[bool]()
    for given, answer in zip(predicted, answers, strict=False):
        if given is None or given in meant:
            is_same[given is not None and meant[given] == answer] += 1
        else:
            meant[given] = answer
    return is_same[False] - is_same[True] < CLASHES
