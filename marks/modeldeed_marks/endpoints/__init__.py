"""Suspects that are served over HTTP: how to reach one, and what it answers. `suspects` reads the answers."""

from modeldeed_marks.endpoints.budget import Budget
from modeldeed_marks.endpoints.conventions.base import Signature
from modeldeed_marks.endpoints.endpoint import Endpoint, is_endpoint
from modeldeed_marks.endpoints.errors import BudgetSpent, InputsRejected, Unavailable

__all__ = ["Budget", "BudgetSpent", "Endpoint", "InputsRejected", "Signature", "Unavailable", "is_endpoint"]
