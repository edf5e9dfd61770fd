"""When a run is not worth going on with. Stopping early can only lose evidence, so the bound does not rest on this."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from modeldeed_protocol.evidence import Tally


def chance_of_reaching(tally: Tally, threshold: int, remaining: int) -> float:
    """The chance that the run ends at the threshold, if its match rate could at first have been anything."""
    matched, missed = tally.matched, tally.missed
    # A generous guess at how many of the rest will not abstain.
    count = min(remaining, 2 * (matched + missed + 2) * remaining // max(tally.opened, 1))

    def is_enough(more: int) -> bool:
        return replace(tally, matched=matched + more, missed=missed + count - more).bits >= threshold

    needed = bisect_left(range(count + 1), True, key=is_enough)
    # Further matches are beta-binomial, and each term follows from the one before.
    more = np.arange(count)
    steps = np.log((count - more) * (matched + 1 + more) / ((more + 1) * (missed + count - more)))
    logs = np.concatenate([[0], np.cumsum(steps)])
    weights = np.exp(logs - logs.max())
    return float(weights[needed:].sum() / weights.sum())
