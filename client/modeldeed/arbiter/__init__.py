"""The arbiter's side of a case."""

from modeldeed.arbiter.presiding import cases, decide, dismiss, hear

__all__ = ["cases", "decide", "dismiss", "hear"]
