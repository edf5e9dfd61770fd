"""The check that follows every fault can fail, in each of its parts."""

import pytest

from modeldeed_protocol.encoding import encode
from modeldeed_registry import copying
from modeldeed_registry.marks import Drawing
from support.hosting import hosted
from support.logs import sql
from support.promises import Promises


@pytest.fixture
def promises(folder, tmp_path):
    """For three entries, of which `backup` has the first two."""
    with hosted(folder) as registry:
        promises = Promises(registry.log.key)
        promises.grow(registry.url, 2)
        copying.back_up(folder, None, tmp_path / "backup")
        promises.grow(registry.url, 1)
        assert promises.require_kept(registry.url).acknowledged == 3
    return promises


def test_it_sees_a_lost_entry(promises, tmp_path):
    with hosted(tmp_path / "backup") as stale:
        reckoning = promises.reckon(stale.url)
        assert (reckoning.lost, reckoning.forked, reckoning.audit_failure) == ([2], [3], None)
        with pytest.raises(AssertionError, match=r"lost=\[2\]"):
            promises.require_kept(stale.url)


def test_it_sees_a_second_draw_at_the_same_index(promises, tmp_path):
    with hosted(tmp_path / "backup") as stale:
        Promises(promises.key).post(stale.url, promises.receipts[2][0]).raise_for_status()
        assert promises.reckon(stale.url).lost == [2]


def test_it_sees_a_second_history_that_was_only_shown(promises, folder, tmp_path):
    with hosted(tmp_path / "backup") as stale:
        Promises(promises.key).grow(stale.url, 1)
        promises.look(stale.url)
    with hosted(folder) as registry:
        reckoning = promises.reckon(registry.url)
    assert (reckoning.lost, reckoning.forked, reckoning.holds) == ([], [3], False)


def test_it_sees_an_entry_that_does_not_come_back(promises, folder):
    with hosted(folder) as registry:
        sql(registry.log, "DELETE FROM topics WHERE position = 1")
        reckoning = promises.reckon(registry.url)
    assert (reckoning.lost, reckoning.forked) == ([1], [])


def test_it_sees_a_broken_rule(promises, folder):
    again = Drawing(promises.receipts[0][0])
    with hosted(folder) as registry:
        registry.log.extend(lambda ledger: ledger.append(encode(again.entry(ledger.time)), ()))
        reckoning = promises.reckon(registry.url)
    assert (reckoning.lost, reckoning.forked, reckoning.holds) == ([], [], False)
    assert "repeats entry 0" in reckoning.audit_failure
