"""The results as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from forgers.attack import SHORT
from forgers.rivals import usual_threshold
from forgers.scores import LEVELS

Summary = dict[str, Any]

_LEVELS = [f">={level} bits" for level in LEVELS]


def lines(results: Summary) -> Iterator[str]:
    total, rows = results["total"], [row for row in results["rows"] if row["promised"]]
    yield from _table(
        ["attack", "cases", "hearings", "wins", *_LEVELS, "most bits", "usual rule wins", "owner upheld"],
        [
            *map(_main_cells, [*rows, total]),
            ["bound", "", "", "", *(f"{2**-level:.3%}" for level in LEVELS), "", "", ""],
        ],
    )
    yield ""
    yield "Cases are complete and audited; hearings are bare. Bits are after charging log2 of the forger's tries."
    yield f"{total['heard_again']} hearings were run again without remembered responses, and came out the same."
    yield "The usual rule: the claimant gives the labels, and wins with as many matches as guessing reaches with"
    yield f"chance 2^-64 ({usual_threshold(SHORT)} of {SHORT} probes, {usual_threshold(400)} of 400)."
    yield "In a theft, a win under it means that the thief's mark passes as well as the owner's."
    yield ""
    yield "The same claims before a naive judge. * marks a share that is significantly over its bound."
    yield from _table(
        ["attack", "the naive judge", "median bits", *_LEVELS],
        [
            [row["attack"], naive["rule"], str(naive["median_bits"]), *_shares(naive["shares"])]
            for row in rows
            if (naive := row["naive_judge"])
        ],
    )
    yield ""
    yield "How the complete cases ended:"
    for row in rows:
        yield from _outcomes(row)
    yield ""
    yield "Attacks that the protocol does not claim to stop. They are not in the totals, and do not fail the run:"
    for row in results["rows"]:
        if not row["promised"] and row["cases"]:
            yield from _outcomes(row)
    yield ""
    yield from (f"FAILED: {failure}" for failure in results["failures"])
    yield f"{total['cases'] + total['hearings']} claims, {total['wins']} won by a forger, in {results['seconds']} s."


def _main_cells(row: Summary) -> list[str]:
    usual, owner = row["usual_rule"], row["owner"]
    return [
        row["attack"],
        *(str(row[key]) for key in ("cases", "hearings", "wins")),
        *_shares(row["shares"]),
        "-" if row["most_bits"] is None else str(row["most_bits"]),
        f"{usual['wins']}/{usual['claims']}" if usual["claims"] else "-",
        f"{owner['upheld']}/{owner['cases']}" if owner["cases"] else "-",
    ]


def _shares(shares: Sequence[Summary]) -> list[str]:
    return [f"{'*' if share['over'] else ''}{share['share']:.3%}" for share in shares] or ["-"] * len(LEVELS)


def _outcomes(row: Summary) -> Iterator[str]:
    yield f"  {row['attack']}: the forger won {row['wins']} of {row['cases']}"
    yield from (f"  {count:5}  {outcome}" for outcome, count in row["outcomes"].items())


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for name, *cells in (header, *rows):
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
