import time
from types import SimpleNamespace

import pytest

from modeldeed_marks.endpoints import line


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that each wait would have taken. The clock moves on by them at once."""
    waited = []
    clock = SimpleNamespace(sleep=waited.append, monotonic=lambda: sum(waited), time=time.time)
    monkeypatch.setattr(line, "time", clock)
    return waited
