"""The verdict as one self-contained HTML document."""

from modeldeed_judge.page.document import render

__all__ = ["render"]
