"""Noticing a copy whose classes are in another order, where no calibration set can say which."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from modeldeed_marks.errors import SuspectFailed
from modeldeed_protocol.evidence import Result, compare, weigh

DOUBT_BITS = 32


def require_same_order(
    predicted: Sequence[int | None], answers: Sequence[int], classes: int, what: str = "the mark's answers"
) -> None:
    """Refuse to call "not shown" a suspect whose classes foretell the answers. This can never make a finding."""

    def foretold() -> Iterator[Result]:
        seen: defaultdict[int | None, Counter[int]] = defaultdict(Counter)
        for given, answer in zip(predicted, answers, strict=False):
            guess = seen[given].most_common(1)[0][0] if seen[given] and given is not None else None
            # A faint mark in the right order is no cause for doubt.
            yield compare(None if guess == given else guess, answer)
            seen[given][answer] += 1

    if weigh(foretold(), outcomes=classes, mark_size=1, threshold=DOUBT_BITS).peak.reaches(DOUBT_BITS):
        raise SuspectFailed(
            f"the suspect's classes follow {what}, but in another order, which no calibration set settles",
            "list its classes in the mark's order with --adapt classes=A,B,...",
        )
