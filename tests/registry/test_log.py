"""The log's rules, and the store's contract, on both databases."""

import secrets
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from nacl.signing import SigningKey

from modeldeed_protocol.errors import BadInput, Damaged, Invalid, NotFound, Refused
from modeldeed_protocol.notices import Delegation, Handover, Offer, Revocation
from modeldeed_protocol.registration import verify_draw, verify_seal
from modeldeed_protocol.signing import public_key, sign
from modeldeed_registry import notices
from modeldeed_registry.keyfile import KEY_FILE
from modeldeed_registry.log import Log
from modeldeed_registry.replay import submission_of
from modeldeed_registry.sequencer import Sequencer
from modeldeed_registry.store import DATABASE_FILE
from support import messages
from support.logs import drawn, grow, size, sql, submit
from support.messages import OWNER, STRANGER


@pytest.fixture
def other(tmp_path):
    with closing(Log(tmp_path / "other")) as log:
        yield log


def rotation(old, new):
    return sign(Handover(sign(Offer(secrets.token_hex(32), public_key(new)), old)), new)


def test_the_same_statement_gets_the_same_draw_even_after_a_restart(log, open_log):
    signed = messages.statement(log.key)
    first, other = drawn(log, signed), drawn(log)
    assert drawn(open_log(), signed) == first
    assert first.draw != other.draw and size(log) == 2


def test_statements_that_could_buy_a_second_draw_are_refused(log, other):
    taken = drawn(log).statement.mark
    with pytest.raises(Refused, match="taken"):
        drawn(log, messages.statement(log.key, mark=taken))
    with pytest.raises(Refused, match="another registry"):
        drawn(log, messages.statement(other.key))
    with pytest.raises(Invalid, match="owner"):
        drawn(log, messages.statement(log.key, key=STRANGER))
    assert size(log) == 1


def test_the_rules_hold_within_one_group(log):
    mark = secrets.token_hex(16)
    first, rival = (messages.statement(log.key, mark=mark) for _ in range(2))
    group = [first, first, rival, sign(Revocation(public_key(OWNER)), OWNER), messages.statement(log.key)]
    one, again, taken, revoked, late = Sequencer(log).submit_all([submission_of(signed) for signed in group])
    assert one == again and (one.index, revoked.index, size(log)) == (0, 1, 2)
    assert "taken" in taken.cause and "revoked" in late.cause


def test_a_statement_sent_to_several_servers_at_once_gets_one_draw(log, open_log):
    logs, statements = [log, open_log(), open_log()], [messages.statement(log.key) for _ in range(20)]
    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(lambda one: [drawn(one, signed) for signed in statements], logs))
    assert seen[0] == seen[1] == seen[2] and size(log) == 20


def test_only_the_owner_seals_and_only_once(log, other):
    mark = drawn(log)
    for forged in (
        messages.seal(mark, STRANGER),
        messages.seal(mark, draw="00" * 32),
        messages.seal(mark, serial=sign(drawn(log).serial, OWNER)),
    ):
        with pytest.raises(Invalid):
            submit(log, forged)
    seal = messages.seal(mark)
    with pytest.raises(NotFound):
        submit(other, seal)
    assert verify_seal(submit(log, seal), mark).place.index == submit(log, seal).receipt.index == 2
    with pytest.raises(Refused, match="already sealed"):
        submit(log, messages.seal(mark))


def test_a_key_that_has_ended_logs_nothing_but_its_revocation(log):
    submit(log, rotation(OWNER, STRANGER))
    for signed in (
        messages.statement(log.key),
        sign(Delegation(public_key(STRANGER)), OWNER),
        rotation(OWNER, STRANGER),
    ):
        with pytest.raises(Refused, match="revoked or rotated"):
            submit(log, signed)
    submit(log, sign(Revocation(public_key(OWNER)), OWNER))
    assert size(log) == 2


def test_a_history_cannot_be_made_unreadable_and_a_full_one_can_still_end(log, monkeypatch):
    monkeypatch.setattr(notices, "MAX_HISTORY", 3)
    revocations = [sign(Revocation(public_key(SigningKey.generate())), OWNER) for _ in range(4)]
    for signed in revocations[:3]:
        submit(log, signed)
    with pytest.raises(Refused, match="may log 3"):
        submit(log, revocations[3])
    submit(log, rotation(OWNER, STRANGER))
    submit(log, sign(Revocation(public_key(OWNER)), OWNER))
    with pytest.raises(Refused, match="may log 3"):
        submit(log, sign(Revocation(public_key(OWNER), "00" * 32), OWNER))


def test_receipts_hold_across_tiles_both_when_fresh_and_when_asked_for_again(log, open_log):
    logged = [item for count in (1, 254, 1, 1, 300) for item in grow(log, count)]
    assert [verify_draw(item).place.index for item in logged] == list(range(557))
    with open_log().reading() as view:
        for item in logged[::7]:
            assert view.receipt(item.receipt.index).verify(log.key, item.signed).checkpoint.size == 557


def test_a_reader_sees_one_snapshot_and_waits_for_no_writer(log):
    drawn(log)
    with log.reading() as view:
        drawn(log)
        assert view.tables.entries(range(9)) == [view.tables.entry(0)]
    writing, done = threading.Event(), threading.Event()

    def hold(ledger):
        writing.set()
        assert done.wait(20)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(log.extend, hold)
        assert writing.wait(20) and size(log) == 2
        done.set()
        writer.result()


def test_a_write_that_raises_leaves_nothing(log):
    with pytest.raises(ZeroDivisionError), log.store.writing() as tables:
        tables.add_entries(0, [b"half"])
        raise ZeroDivisionError
    assert drawn(log).place.index == 0


def test_commits_wait_for_the_disk(open_log, database):
    if database:
        sql(open_log(), f"ALTER DATABASE {database.rpartition('/')[2]} SET synchronous_commit = off")
    asked = ["SHOW synchronous_commit"] if database else ["PRAGMA synchronous", "PRAGMA journal_mode"]
    assert [sql(open_log(), query)[0][0] for query in asked] == (["on"] if database else [2, "wal"])


def test_files_are_private(log, folder):
    drawn(log)
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_key_without_its_log_does_not_start_afresh(log, folder, database, open_log, request):
    drawn(log)
    if database:
        with pytest.raises(Damaged, match="holds no log"):
            Log(folder, database=request.getfixturevalue("cluster").new_database())
    else:
        log.close()
        (folder / DATABASE_FILE).unlink()
    with pytest.raises(Damaged, match="holds no log"):
        Log(folder)


def test_a_log_without_its_key_or_with_another_does_not_open(log, folder, other, open_log):
    (folder / KEY_FILE).unlink()
    with pytest.raises(Damaged, match="missing"):
        open_log()
    (folder / KEY_FILE).write_bytes((folder.parent / "other" / KEY_FILE).read_bytes())
    with pytest.raises(Damaged, match="does not match its key"):
        open_log()


def test_a_database_from_a_later_version_is_left_alone(log, open_log):
    with log.store.writing() as tables:
        tables.session.set_format(99)
    with pytest.raises(Damaged, match="newer"):
        open_log()


def test_a_log_keeps_its_origin(tmp_path):
    assert Log(tmp_path / "named", "deeds.example.org").key.origin == "deeds.example.org"
    for folder, origin in (("named", "other.example.org"), ("new", "two words")):
        with pytest.raises(BadInput):
            Log(tmp_path / folder, origin)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://user:hunter2@host/name",
        "postgresql://user:hunter2@[/name",
        "postgresql://user:x@hunter2@127.0.0.1/name",
        "postgresql://127.0.0.1:hunter2/x@127.0.0.1/name",
        "wrong password",
    ],
)
def test_a_database_that_cannot_be_used_is_named_without_its_password(folder, url, cluster):
    if url == "wrong password":
        url = f"postgresql://tests:hunter2@127.0.0.1:{cluster.port}/postgres"
    with pytest.raises(BadInput) as raised:
        Log(folder, database=url)
    assert "hunter2" not in str(raised.value) and not (folder / KEY_FILE).exists()
