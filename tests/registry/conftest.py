from contextlib import ExitStack, closing

import pytest

from modeldeed_registry.log import Log
from support import postgres


@pytest.fixture(scope="session")
def cluster():
    if not postgres.PROGRAMS:
        pytest.skip("PostgreSQL is not installed")
    with postgres.cluster() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """The URL of an empty database, or None for SQLite. A test that takes it runs on both."""
    return request.getfixturevalue("cluster").new_database() if request.param == "postgres" else None


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "registry"


@pytest.fixture
def open_log(folder, database):
    """Opens the test's log once more, as another server would."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Log(folder, database=database, **options)))


@pytest.fixture
def log(open_log):
    return open_log()
