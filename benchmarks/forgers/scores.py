"""What each attack came to, and whether that is acceptable."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

from scipy.stats import binom

from modeldeed_protocol.decisions import Decision

LEVELS = (4, 8, 12)
SIGNIFICANCE = 1e-4
"""For each share. There are under 30, so a sound judge fails under 0.3% of runs even if the bound were tight."""


@dataclass
class Row:
    attack: str
    missing_rule: str | None = None
    is_promised: bool = True
    """Whether the protocol claims to stop this attack. One that it does not is measured, and fails no run."""
    hearings: int = 0
    heard_again: int = 0
    wins: int = 0
    bits: list[int] = field(default_factory=list)
    """For each claim of a statistical attack, after the charge for its tries."""
    naive_bits: list[int] = field(default_factory=list)
    usual_rule: list[bool] = field(default_factory=list)
    owner_upheld: list[bool] = field(default_factory=list)
    """For each counter-claim where the owner's mark survives in an attributed suspect."""
    outcomes: Counter[str] = field(default_factory=Counter)

    def add_case(self, variant: str, verdict: Decision | None, *, forger_wins: bool) -> None:
        ending = f"{verdict.outcome} ({verdict.ground}), {verdict.attribution}" if verdict else "dismissed"
        self.outcomes[f"{variant}: {ending}"] += 1
        self.wins += forger_wins

    def summary(self) -> dict[str, Any]:
        naive = self.naive_bits
        return {
            "attack": self.attack,
            "promised": self.is_promised,
            "cases": self.outcomes.total(),
            "hearings": self.hearings,
            "heard_again": self.heard_again,
            "wins": self.wins,
            "most_bits": max(self.bits, default=None),
            "shares": shares_of(self.bits),
            "usual_rule": {"claims": len(self.usual_rule), "wins": sum(self.usual_rule)},
            "naive_judge": None
            if not naive
            else {"rule": self.missing_rule, "median_bits": median_low(naive), "shares": shares_of(naive)},
            "owner": {"cases": len(self.owner_upheld), "upheld": sum(self.owner_upheld)},
            "outcomes": dict(sorted(self.outcomes.items())),
        }


def shares_of(bits: Sequence[int]) -> list[dict[str, Any]]:
    shares = []
    for level in LEVELS if bits else ():
        count, bound = sum(one >= level for one in bits), 2.0**-level
        is_over = bool(binom.sf(count - 1, len(bits), bound) < SIGNIFICANCE)
        shares.append({"bits": level, "claims": count, "share": count / len(bits), "bound": bound, "over": is_over})
    return shares


def summarise(rows: Sequence[Row]) -> dict[str, Any]:
    promised = [row for row in rows if row.is_promised]
    pooled = Row("all attacks")
    for row in promised:
        pooled.hearings += row.hearings
        pooled.heard_again += row.heard_again
        pooled.wins += row.wins
        pooled.bits += row.bits
        pooled.usual_rule += row.usual_rule
        pooled.owner_upheld += row.owner_upheld
        pooled.outcomes += row.outcomes
    total = {**pooled.summary(), "outcomes": {}}
    failures = [f"{row.attack}: the forger won {row.wins}" for row in promised if row.wins]
    failures += [f"{row.attack}: the true owner lost" for row in promised if not all(row.owner_upheld)]
    failures += [
        f"{row.attack}: {share['share']:.2%} of claims reach {share['bits']} bits"
        for row in (*promised, pooled)
        for share in shares_of(row.bits)
        if share["over"]
    ]
    if not pooled.owner_upheld:
        failures.append("the owner's mark survived in no suspect, so no ambiguity case was tested")
    return {"rows": [row.summary() for row in rows], "total": total, "failures": failures}
