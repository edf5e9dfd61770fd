"""The owner's side of the evidence test: choosing a run of a mark's probes, and putting it to a suspect."""

from collections.abc import Iterator
from dataclasses import dataclass

from modeldeed.vault import Span, StoredMark
from modeldeed_marks.readings import reading_named
from modeldeed_marks.suspects import Classifier
from modeldeed_protocol.evidence import Result, Run, compare, fewest_probes, weigh

LOCAL_BATCH = 32
ENDPOINT_BATCH = 8
ENDPOINT_SHARE = 10
"""An endpoint sees at most one probe in this many."""


@dataclass(frozen=True)
class Trial:
    layer: int
    start: int
    run: Run


def best_run(
    mark: StoredMark, classify: Classifier, threshold: int, *, to_endpoint: bool = False, share: bool = True
) -> Trial:
    """The first run to reach the threshold, or else the strongest. Runs are never added together.

    Any start is fair, since all of them are charged. Without `share`, layers made of real inputs are left out.
    """
    trials = []
    for index, layer in enumerate(mark.statement.layers):
        if not share and mark.layer(index).probes.reveals_data:
            continue
        budget = endpoint_budget(mark, index, threshold) if to_endpoint else None
        fresh = max((span.stop for span in mark.spent() if span.layer == index), default=0)
        # Fresh probes come first, because an opponent may have trained the spent ones away.
        starts = [fresh, 0] if 0 < fresh <= layer.size - (budget or 1) else [0]
        for start in starts[:1] if to_endpoint else starts:
            results = results_of(
                mark, index, range(start, start + budget if budget else layer.size), classify, to_endpoint
            )
            run = weigh(
                results, outcomes=layer.outcomes, mark_size=mark.statement.size, threshold=threshold, budget=budget
            )
            trials.append(Trial(index, start, run))
            if run.end.reaches(threshold):
                return trials[-1]
    return max(trials, key=lambda trial: trial.run.peak.bits)


def endpoint_budget(mark: StoredMark, index: int, threshold: int) -> int:
    """A tenth of the layer; more only where a tenth would leave a true copy no room for a miss."""
    layer = mark.statement.layers[index]
    room = 2 * fewest_probes(layer.outcomes, threshold, mark.statement.size)
    return min(layer.size, max(layer.size // ENDPOINT_SHARE, room))


def results_of(mark: StoredMark, layer: int, run: range, classify: Classifier, to_endpoint: bool) -> Iterator[Result]:
    """Probes go to the suspect a batch at a time, and only as results are asked for."""
    probes = mark.layer(layer).probes
    read, batch = reading_named(probes.reading), ENDPOINT_BATCH if to_endpoint else LOCAL_BATCH
    for start in run[::batch]:
        stop = min(start + batch, run.stop)
        if to_endpoint:
            mark.spend(Span(layer, start, stop, "exposed"))
        pairs = [None] * (stop - start) if probes.pairs is None else probes.pairs[start:stop].tolist()
        predictions = classify(probes.inputs[start:stop])
        for predicted, pair, answer in zip(predictions, pairs, mark.answers(layer, start, stop), strict=True):
            yield compare(None if predicted is None else read(predicted, pair), answer)
