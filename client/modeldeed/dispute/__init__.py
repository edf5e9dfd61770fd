"""The two sides of a case: the claimant's commands, and the respondent's."""

from modeldeed.dispute.claiming import open, withdraw
from modeldeed.dispute.exhibiting import exhibit
from modeldeed.dispute.following import cases, rehear, status
from modeldeed.dispute.responding import agree, answer
from modeldeed.dispute.revealing import ConsentNeeded, publish, reveal

__all__ = [
    "ConsentNeeded",
    "agree",
    "answer",
    "cases",
    "exhibit",
    "open",
    "publish",
    "rehear",
    "reveal",
    "status",
    "withdraw",
]
