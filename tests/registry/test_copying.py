"""Founding, upgrading, backing up, restoring and moving a log: each write failed both ways, and under load."""

import shutil
import sqlite3
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
import pytest

from modeldeed.passphrase import decrypt
from modeldeed_protocol.encoding import decode, digest, encode
from modeldeed_protocol.errors import ModeldeedError, Refused
from modeldeed_protocol.receipts import decode_entry
from modeldeed_protocol.signing import Identity, sign
from modeldeed_protocol.wire import About, Query
from modeldeed_registry import copying
from modeldeed_registry.attesting import Attester
from modeldeed_registry.log import Log, Stale
from modeldeed_registry.store import DATABASE_FILE
from modeldeed_registry.store.tables import SCHEMA
from support.commands import refusal, run_json
from support.failing import WAYS, Writes
from support.hosting import AnyAuthority, first_steps, high_water_of, hosted, hosted_witness
from support.load import Load
from support.logs import checkpoint, database_option, drawn, size
from support.messages import ARBITER, OWNER
from support.promises import HTTP, Promises

FAILURES = (ModeldeedError, OSError)


@pytest.fixture
def writes(monkeypatch):
    return Writes(monkeypatch)


def empty(folder, database=None):
    shutil.rmtree(folder, ignore_errors=True)
    if database:
        with psycopg.connect(database, autocommit=True) as connection:
            connection.execute("SET synchronous_commit = off; DROP SCHEMA public CASCADE; CREATE SCHEMA public")


def contents(folder, database=None):
    """Two logs that have the same keep the same promises. A copy leaves today's usage behind."""
    with closing(Log(folder, database=database)) as log, log.reading() as view:
        rows = {name: sorted(view.tables.session.run(f"SELECT * FROM {name}")) for name in SCHEMA if name != "usage"}
        return log.key, rows


def filled(folder, database=None):
    """With a row in every table."""
    with hosted(folder, database) as registry, hosted_witness(folder.with_name("witness"), registry.log.key) as witness:
        promises = Promises(registry.log.key)
        promises.grow(registry.url, 2)
        promises.post(registry.url, first_steps(promises.key)[0], "/v1/steps").raise_for_status()
        promises.post(registry.url, sign(Identity("name", "00" * 32), ARBITER), "/v1/identities").raise_for_status()
        Attester(registry.log, [witness], AnyAuthority()).attest()
    assert all(contents(folder, database)[1].values())
    return promises


def require_kept(promises, folder, database, high_water):
    with hosted(folder, database, high_water) as registry:
        promises.post(registry.url).raise_for_status()
        promises.require_kept(registry.url)


def can_sign(folder, database=None):
    try:
        Log(folder, database=database).close()
    except ModeldeedError:
        return False
    return True


@pytest.mark.parametrize("way", WAYS)
def test_a_founding_that_fails_is_finished_by_the_next_start(folder, database, writes, way):
    def start():
        with closing(Log(folder, database=database)) as log:
            log.keep_high_water(high_water_of(folder))
            return log.key

    for attempt in writes.each(way):
        empty(folder, database)
        high_water_of(folder).unlink(missing_ok=True)
        announced = attempt(start, *FAILURES)
        with closing(Log(folder, database=database)) as log:
            log.keep_high_water(high_water_of(folder))
            assert isinstance(announced, Exception) or announced == log.key
            assert drawn(log).place.index == 0
            assert high_water_of(folder).read_text().rstrip(" ") == checkpoint(log)
    require_kept(Promises(announced), folder, database, None)
    assert {"CREATE TABLE entries", "COMMIT", "write", "rename", "pwrite", "fsync"} <= set(writes.failed)


@pytest.mark.parametrize("way", WAYS)
def test_an_upgrade_that_fails_is_finished_by_the_next_start(folder, tmp_path, writes, way):
    with (Path(__file__).parents[1] / "stored/v1.backup").open("rb") as file, Path("plain").open("w+b") as plain:
        decrypt(file, plain, "for tests only")
        plain.seek(0)
        with tarfile.open(fileobj=plain) as archive:
            archive.extractall("v1", filter="data")
    (first,) = Path("v1/registries").iterdir()
    with closing(sqlite3.connect(first / DATABASE_FILE)) as old:
        assert old.execute("PRAGMA user_version").fetchall() == [(1,)]
        entries = old.execute("SELECT position, entry FROM entries ORDER BY position").fetchall()
        (signed,) = old.execute("SELECT checkpoint FROM head").fetchone()
    upgraded = []
    for attempt in writes.each(way):
        empty(folder)
        shutil.copytree(first, folder)
        attempt(lambda: Log(folder).close(), *FAILURES)
        upgraded.append(contents(folder))
    key, rows = upgraded[-1]
    assert all(one == (key, rows) for one in upgraded) and (rows["entries"], rows["head"]) == (entries, [(signed, 0)])
    promises = Promises(key)
    with closing(Log(folder)) as log, log.reading() as view:
        for position, entry in entries:
            promises.keep(decode_entry(entry).signed, view.receipt(position))
    require_kept(promises, folder, None, None)
    assert {"DROP TABLE subtrees", "INSERT INTO tiles", "COMMIT"} <= set(writes.failed)


@pytest.mark.parametrize("way", WAYS)
def test_a_backup_that_fails_is_whole_or_absent(folder, database, tmp_path, writes, way):
    promises, backup = filled(folder, database), tmp_path / "backup"
    original = contents(folder, database)
    for attempt in writes.each(way):
        empty(backup)
        outcome = attempt(partial(copying.back_up, folder, database, backup), *FAILURES)
        assert contents(backup) == original if backup.exists() else isinstance(outcome, Exception)
        assert not list(tmp_path.glob(".draft*/*")), "a copy of the secret key was left behind"
    assert contents(folder, database) == original
    require_kept(promises, backup, None, high_water_of(folder))
    assert {"INSERT INTO enclosures", "COMMIT", "rename"} <= set(writes.failed)


@pytest.mark.parametrize("way", WAYS)
def test_a_restore_that_fails_is_whole_or_can_be_run_again(folder, database, tmp_path, writes, way):
    backup = tmp_path / "backup"
    promises, restore = filled(backup), partial(copying.restore, backup, folder, database)
    original = contents(backup)
    for attempt in writes.each(way):
        empty(folder, database)
        if isinstance(attempt(restore, *FAILURES), Exception):
            try:
                restore()
            except Refused:
                assert (way, writes.failed[-1]) == ("stored", "COMMIT")
        assert contents(folder, database) == original
    assert contents(backup) == original
    require_kept(promises, folder, database, high_water_of(backup))
    assert {"INSERT INTO enclosures", "COMMIT", "replace"} <= set(writes.failed)


@pytest.mark.parametrize("way", WAYS)
def test_a_move_that_fails_never_leaves_two_databases_that_sign(folder, cluster, tmp_path, writes, way):
    promises, database = filled(tmp_path / "first"), cluster.new_database()
    original, move = contents(tmp_path / "first"), partial(copying.move, folder, database)
    for attempt in writes.each(way):
        empty(folder, database)
        shutil.copytree(tmp_path / "first", folder)
        outcome = attempt(move, *FAILURES)
        if not can_sign(folder, database):
            assert isinstance(outcome, Exception)
            move()
        assert not can_sign(folder) and contents(folder, database) == original
    require_kept(promises, folder, database, high_water_of(tmp_path / "first"))
    assert writes.failed.count("COMMIT") == 2


def test_a_backup_under_load_holds_all_that_was_acknowledged_before_it(folder, database, tmp_path):
    with hosted(folder, database) as registry:
        live, before = Promises(registry.log.key), Promises(registry.log.key)
        live.grow(registry.url, 300)
        with Load(live).on(registry.url, clients=3) as load:
            load.wait_for(10)
            for pair in live.receipts[:]:
                before.keep(*pair)
            copied = run_json("registry", "backup", "backup", "--data", folder, *database_option(database))["entries"]
            load.wait_for(10)
        assert set(load.statuses) == {200} and len(before.receipts) <= copied < size(registry.log)
        copying.restore(tmp_path / "backup", tmp_path / "restored", None)
        with hosted(tmp_path / "restored") as restored:
            before.require_kept(restored.url)
            live.look(restored.url)
        live.require_kept(registry.url)


def test_a_server_starts_while_a_backup_runs(folder, tmp_path, monkeypatch):
    filled(folder)
    copy, started = copying._copy, threading.Event()

    def slow_copy(*arguments):
        pool.submit(lambda: can_sign(folder) and started.set())
        assert started.wait(20)
        return copy(*arguments)

    monkeypatch.setattr(copying, "_copy", slow_copy)
    with ThreadPoolExecutor(1) as pool:
        copying.back_up(folder, None, tmp_path / "backup")


def test_a_case_goes_on_through_a_restore_and_a_move_under_load(folder, cluster, tmp_path):
    mark, restored, database = high_water_of(folder), tmp_path / "restored", cluster.new_database()
    with hosted(folder) as registry:
        promises = Promises(registry.log.key)
        opening, freeze, reveal = first_steps(promises.key)
        promises.grow(registry.url, 300)
        promises.post(registry.url, opening, "/v1/steps").raise_for_status()
        copying.back_up(folder, None, tmp_path / "backup")
    assert run_json("registry", "restore", "backup", "--data", restored)["entries"] == 301
    with hosted(restored, high_water=mark) as old:
        promises.post(old.url, freeze, "/v1/steps").raise_for_status()
        with Load(promises).on(old.url, clients=3) as load:
            load.wait_for(10)
            run_json("registry", "move", "--data", restored, "--database", database)
        assert "moved" in promises.post(old.url).json()["detail"] and promises.look(old.url) == {500}
    with hosted(restored, database, mark) as new:
        promises.post(new.url, reveal, "/v1/steps").raise_for_status()
        now, case = decode(HTTP.get(f"{new.url}/v1/about").content, About).time, opening.step.open(dict)["case"]
        for (enclosure,) in (opening.enclosures, reveal.enclosures):
            query = sign(Query(str(promises.key), now, case, digest(enclosure)), OWNER)
            assert HTTP.post(f"{new.url}/v1/enclosure", content=encode(query)).content == enclosure
        promises.require_kept(new.url)


def test_what_a_move_leaves_behind_never_signs_again(folder, cluster, tmp_path):
    promises, database = filled(folder), cluster.new_database()
    copying.move(folder, database)
    require_kept(promises, folder, database, None)
    assert "moved" in refusal("serve", "--port=0", "--data", folder)
    with pytest.raises(Refused, match="moved"):
        copying.back_up(folder, None, tmp_path / "backup")
    with pytest.raises(Refused, match="moved"):
        copying.restore(folder, tmp_path / "restored", None)
    # A move can be run again, since the first may have failed. That copy is as stale as an old backup.
    copying.move(folder, again := cluster.new_database())
    with pytest.raises(Stale), hosted(folder, again):
        pass
