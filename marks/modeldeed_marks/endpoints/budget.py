"""Counting queries. A query is one input, however it is batched, padded or retried."""

from dataclasses import dataclass

from modeldeed_marks.endpoints.errors import BudgetSpent
from modeldeed_protocol.errors import BadInput


@dataclass
class Budget:
    limit: int | None = None
    used: int = 0

    def __post_init__(self) -> None:
        if self.limit is not None and not (isinstance(self.limit, int) and self.limit > 0):
            raise BadInput(f"{self.limit!r:.40} is not a query budget", "give a whole number above 0")

    def require(self, queries: int) -> None:
        if self.limit is not None and self.used + queries > self.limit:
            raise BudgetSpent(
                f"the budget of {self.limit} queries ran out, with {self.used} sent and {queries} more to go next",
                "run it again to carry on, or raise --budget",
            )

    def spend(self, queries: int) -> None:
        self.require(queries)
        self.used += queries
