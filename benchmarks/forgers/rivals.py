"""The judges that ours is compared with: the usual rule, and ours with one rule taken out."""

import functools
from collections.abc import Sequence

from forgers.models import CLASSES, Digits, Innocent
from modeldeed_judge.hearing import Respond, hear
from modeldeed_protocol.commitments import Opening
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.evidence import TRUSTED_THRESHOLD, Tally
from modeldeed_protocol.registration import DrawnMark

NEVER = 10_000
"""A threshold that stops no run, so that a leak shows in full."""


@functools.cache
def usual_threshold(count: int) -> int:
    """The fewest matches that guessing reaches with chance at most 2^-64.

    Trigger-set schemes set their threshold by this binomial tail. The level is ours, so both promise the same.
    """
    ways, term, matches = 0, 1, count
    while (ways + term) << TRUSTED_THRESHOLD <= CLASSES**count:
        ways += term
        term = term * matches * (CLASSES - 1) // (count - matches + 1)
        matches -= 1
    return matches + 1


def passes_usual_rule(claimed: Digits, suspect: Innocent) -> bool:
    """The claimant gives the probes and their labels, and wins if enough of them match."""
    return bool((suspect.classes(claimed.inputs) == claimed.labels).sum() >= usual_threshold(len(claimed.labels)))


def bits_heard(mark: DrawnMark, parts: Sequence[Opening], respond: Respond) -> int:
    return hear(mark, list(map(encode, parts)), respond, NEVER).bits or 0


def bits_for_matches_alone(mark: DrawnMark, matches: int) -> int:
    """From a judge who counts the probes that are shown, and not the gaps between them."""
    return Tally(mark.statement.layers[0].outcomes, mark.statement.size, matched=matches).whole_bits
