"""How many probes a check exposes to an endpoint, and what giving up early costs: `python benchmarks/exposure.py`.

The endpoint is simulated, and matches each probe with a fixed chance. Each run is also followed to its end.
"""

import numpy as np

from modeldeed.exposing import ENDPOINT_BATCH, USUAL_EXPOSURE
from modeldeed.prospects import chance_of_reaching
from modeldeed.searching import HOPELESS
from modeldeed_protocol.evidence import TRUSTED_THRESHOLD, Result, Tally, fewest_probes

SIZE, RUNS = 1024, 2000
RATES = {2: (0.5, 0.9, 1), 10: (0.1, 0.5, 0.6, 0.8, 1), 1000: (0.001, 0.2, 0.5, 1)}


def follow(matches: np.ndarray, outcomes: int) -> tuple[int, bool, bool]:
    """The probes exposed, whether the mark was found, and whether it would have been without giving up."""
    tally, given_up = Tally(outcomes, SIZE), None
    for is_match in matches:
        tally = tally.after(Result.MATCH if is_match else Result.MISS)
        if is_match and tally.reaches(TRUSTED_THRESHOLD):
            return (
                given_up or min(-(-tally.opened // ENDPOINT_BATCH) * ENDPOINT_BATCH, len(matches)),
                not given_up,
                True,
            )
        may_stop = not given_up and tally.opened % ENDPOINT_BATCH == 0
        if may_stop and chance_of_reaching(tally, TRUSTED_THRESHOLD, len(matches) - tally.opened) < HOPELESS:
            given_up = tally.opened
    return given_up or len(matches), False, False


if __name__ == "__main__":
    dice = np.random.default_rng(0)
    print("| K | match rate | may expose | exposes (median) | found | found without giving up |\n" + "|---" * 6 + "|")
    for outcomes, rates in RATES.items():
        length = max(int(SIZE * USUAL_EXPOSURE), 2 * fewest_probes(outcomes, TRUSTED_THRESHOLD, SIZE))
        for rate in rates:
            exposed, found, findable = np.transpose(
                [follow(run, outcomes) for run in dice.random((RUNS, length)) < rate]
            )
            cells = (
                outcomes,
                f"{rate:.1%}",
                length,
                int(np.median(exposed)),
                f"{found.mean():.1%}",
                f"{findable.mean():.1%}",
            )
            print("|", " | ".join(map(str, cells)), "|")
