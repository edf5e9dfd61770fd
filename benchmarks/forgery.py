"""Play false claims against innocent digit classifiers, and thieves' counter-claims against true owners.

Exits 1 if a forger wins, if a share of claims is significantly over its bound, or if a true owner loses.
The draws are the registry's own and cannot be seeded, so the figures vary from run to run.
"""

import argparse
import contextlib
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from forgers import blame, class_map, report, statistical, theft
from forgers.court import in_session
from forgers.scores import Row, summarise
from forgers.world import World

BRIEF_BELOW = 1000
CLAIMS_PER_ROUND = 3400
"""A round plays every variant of the attacks on the case itself, with new marks."""


def play(world: World, claims: int) -> Iterator[Row]:
    for attack in statistical.ATTACKS:
        yield statistical.play(attack, world, claims)
    for attacks in (class_map, blame, theft):
        yield from attacks.play(world, math.ceil(claims / CLAIMS_PER_ROUND))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--claims",
        type=int,
        default=10_000,
        help=f"bare hearings; complete cases come on top, in only their main variants below {BRIEF_BELOW}",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args()
    if options.claims < 1:
        parser.error("--claims must be at least 1")
    # No party may pick up the user's own registry or passphrase.
    for name in [name for name in os.environ if name.startswith("MODELDEED_")]:
        del os.environ[name]
    torch.set_num_threads(1)
    began, rows = time.monotonic(), []
    # Invitations and exhibits are written to the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), in_session(Path(folder)) as court:
        for row in play(World(court, is_brief=options.claims < BRIEF_BELOW), options.claims):
            print(f"{time.monotonic() - began:4.0f} s  {row.attack}", file=sys.stderr)
            rows.append(row)
    results = {**summarise(rows), "seconds": round(time.monotonic() - began)}
    print(json.dumps(results, indent=2) if options.json else "\n".join(report.lines(results)))
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
