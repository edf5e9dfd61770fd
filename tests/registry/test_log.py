import sqlite3
import stat
from contextlib import closing

import pytest

from modeldeed_protocol.checkpoints import Checkpoint
from modeldeed_protocol.errors import BadInput, Damaged, Invalid, NotFound, Refused
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.registration import verify_draw, verify_seal
from modeldeed_protocol.signing import sign
from modeldeed_registry import marks
from modeldeed_registry.log import DATABASE_FILE, KEY_FILE, Log
from support import messages
from support.messages import STRANGER


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "registry")


def drawn(log, signed=None):
    signed = signed or messages.statement(log.key)
    return verify_draw(Receipted(signed, marks.draw(log, signed)))


def size(log):
    return Checkpoint.open(log.checkpoint(), log.key).size


def tamper(tmp_path, sql):
    with closing(sqlite3.connect(tmp_path / "registry" / DATABASE_FILE)) as database, database:
        database.execute(sql)


def test_the_same_statement_gets_the_same_draw_even_after_a_restart(log, tmp_path):
    signed = messages.statement(log.key)
    first, other = drawn(log, signed), drawn(log)
    assert drawn(Log(tmp_path / "registry"), signed) == first
    assert first.draw != other.draw and size(log) == 2


def test_statements_that_could_buy_a_second_draw_are_refused(log, tmp_path):
    taken = drawn(log).statement.mark
    with pytest.raises(Refused, match="taken"):
        drawn(log, messages.statement(log.key, mark=taken))
    with pytest.raises(Refused, match="another registry"):
        drawn(log, messages.statement(Log(tmp_path / "other").key))
    with pytest.raises(Invalid, match="owner"):
        drawn(log, messages.statement(log.key, key=STRANGER))
    assert size(log) == 1


def test_only_the_owner_seals_and_only_once(log, tmp_path):
    mark = drawn(log)
    for forged in (
        messages.seal(mark, STRANGER),
        messages.seal(mark, draw="00" * 32),
        messages.seal(mark, serial=sign(drawn(log).serial, messages.OWNER)),
    ):
        with pytest.raises(Invalid):
            marks.seal(log, forged)
    seal = messages.seal(mark)
    with pytest.raises(NotFound):
        marks.seal(Log(tmp_path / "other"), seal)
    assert verify_seal(Receipted(seal, marks.seal(log, seal)), mark).place.index == marks.seal(log, seal).index == 2
    with pytest.raises(Refused, match="already sealed"):
        marks.seal(log, messages.seal(mark))


@pytest.mark.parametrize("stored_anyway", [False, True])
def test_a_draw_does_not_leave_when_its_commit_fails(log, monkeypatch, stored_anyway):
    signed, commit = messages.statement(log.key), log.store._db.commit

    def failing():
        if stored_anyway:
            commit()
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patch, pytest.raises(sqlite3.OperationalError):
        patch.setattr(log.store._db, "commit", failing)
        marks.draw(log, signed)
    assert size(log) == stored_anyway
    assert drawn(log, signed).place.index == 0 and size(log) == 1


def test_commits_are_synchronous_and_files_private(log, tmp_path):
    drawn(log)
    assert log.store._db.journal_mode == "wal"
    assert log.store._db.execute("PRAGMA synchronous").fetchone() == (2,)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "registry").iterdir()} == {0o600}


def test_times_never_go_backwards(tmp_path):
    times = iter([2000, 1000, 3000])
    log = Log(tmp_path / "registry", clock=lambda: next(times))
    assert [drawn(log).place.time for _ in range(3)] == [2000, 2000, 3000]


def test_two_writers_make_one_history(log, tmp_path):
    logs = [log, Log(tmp_path / "registry")]
    assert [drawn(logs[number % 2]).place.index for number in range(6)] == list(range(6))


def test_a_flipped_hash_is_caught_before_anything_is_signed(log, tmp_path):
    for _ in range(3):
        drawn(log)
    before = log.checkpoint()
    tamper(tmp_path, "UPDATE subtrees SET hash = zeroblob(32) WHERE level = 1")
    with pytest.raises(Damaged):
        drawn(log)
    assert log.checkpoint() == before


@pytest.mark.parametrize("lost", [DATABASE_FILE, KEY_FILE])
def test_half_a_registry_does_not_start_afresh(log, tmp_path, lost):
    drawn(log)
    log.store.close()
    (tmp_path / "registry" / lost).unlink()
    with pytest.raises(Damaged):
        Log(tmp_path / "registry")


def test_a_database_from_a_later_version_is_left_alone(log, tmp_path):
    tamper(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(Damaged, match="newer"):
        Log(tmp_path / "registry")


def test_a_log_keeps_its_origin(tmp_path):
    assert Log(tmp_path / "named", "deeds.example.org").key.origin == "deeds.example.org"
    for folder, origin in (("named", "other.example.org"), ("new", "two words")):
        with pytest.raises(BadInput):
            Log(tmp_path / folder, origin)
