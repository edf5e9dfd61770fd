"""Real servers that are killed, starved of disk, overloaded, run side by side, or lose their database."""

import errno
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
import pytest
from nacl.signing import SigningKey

from modeldeed_protocol.signing import Identity, sign
from modeldeed_protocol.wire import Batch
from modeldeed_registry.keyfile import KEY_FILE
from modeldeed_registry.log import Log
from modeldeed_registry.sequencer import MAX_BESIDE, MAX_WAITING
from support import postgres
from support.hosting import high_water_of, hosted
from support.load import Load, server, wait_until, workers
from support.promises import HTTP, Promises


@pytest.mark.parametrize("name", ["sqlite", "postgres"])
def test_kills_under_load_lose_nothing(name):
    if name == "postgres" and not postgres.PROGRAMS:
        pytest.skip("PostgreSQL is not installed")
    command = [sys.executable, Path(__file__).parents[2] / "benchmarks/faults.py", "--kills=3", f"--database={name}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "lost 0," in done.stdout and "forked 0," in done.stdout and "audit holds" in done.stdout


def test_servers_side_by_side_give_one_order(folder, database, tmp_path):
    """On SQLite they share a folder and a high-water file. On PostgreSQL, as on three machines, only the key."""
    Log(folder, database=database).close()
    folders = [folder, tmp_path / "second", tmp_path / "third"] if database else [folder, folder]
    for other in set(folders) - {folder}:
        other.mkdir()
        (other / KEY_FILE).write_bytes((folder / KEY_FILE).read_bytes())
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        servers = list(pool.map(lambda one: stack.enter_context(server(one, database)), folders))
        urls, promises = [one.url for one in servers], Promises(servers[0].key)
        with Load(promises).on(*urls, clients=6) as load:
            load.wait_for(300)
            for signed in (promises.statement() for _ in range(10)):
                answers = pool.map(promises.post, urls, [signed] * len(urls))
                assert len({answer.raise_for_status().json()["entry"]["draw"] for answer in answers}) == 1
        assert set(load.statuses) == {200}
        order = {receipt.index: body.digest for body, receipt in promises.receipts}
        assert len(set(order.values())) == len(order) == promises.require_kept(urls[-1]).entries


def test_a_server_outlives_a_crash_of_postgres(folder):
    if not postgres.PROGRAMS:
        pytest.skip("PostgreSQL is not installed")
    with postgres.cluster() as cluster, server(folder, cluster.new_database()) as registry:
        promises = Promises(registry.key)
        with Load(promises).on(registry.url) as load:
            for _ in range(2):
                load.wait_for(50)
                refused = load.statuses[503]
                cluster.stop()
                wait_until(lambda refused=refused: load.statuses[503] > refused)
                assert HTTP.get(f"{registry.url}/alive").is_success
                cluster.start()
            load.wait_for(50, seconds=20)
        assert set(load.statuses) == {200, 503}
        promises.require_kept(registry.url)


def test_an_idle_server_does_not_notice_a_restart_of_postgres(folder, cluster):
    database = cluster.new_database()
    with hosted(folder, database) as registry:
        promises = Promises(registry.log.key)
        with Load(promises).on(registry.url) as load:
            load.wait_for(20)
        for ask in (lambda: promises.look(registry.url), lambda: {promises.post(registry.url).status_code}):
            with psycopg.connect(database, autocommit=True) as connection:
                others = "datname = current_database() AND pid <> pg_backend_pid()"
                connection.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
            assert ask() == {200}
        promises.require_kept(registry.url)


@pytest.fixture
def small_disk():
    """A folder on 16 MiB of its own, or None where that cannot be mounted."""
    with tempfile.TemporaryDirectory(prefix="small-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=16m,mode=0700", "tmpfs", folder]
        if os.geteuid() or subprocess.run(mount, capture_output=True, check=False).returncode:
            yield None
            return
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled_up(disk):
    with (disk / "ballast").open("wb", buffering=0) as ballast, pytest.raises(OSError) as full:
        while True:
            ballast.write(bytes(2**16))
    assert full.value.errno == errno.ENOSPC
    yield
    (disk / "ballast").unlink()


@contextmanager
def files_cannot_grow(running, folder):
    largest, pids = max(path.stat().st_size for path in folder.iterdir()), workers(running)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (largest, before[1]))
    yield
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def database_on(disk, cluster):
    """Its tables are on that disk, and the cluster's write-ahead log is not."""
    os.chown(disk, cluster.folder.stat().st_uid, -1)
    with psycopg.connect(cluster.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
        connection.execute("CREATE DATABASE cramped TABLESPACE small")
        try:
            yield cluster.url("cramped")
        finally:
            connection.execute("DROP DATABASE cramped WITH (FORCE)")
            connection.execute("DROP TABLESPACE small")


@pytest.mark.parametrize("way", ["sqlite on a full disk", "sqlite past a limit of size", "postgres on a full disk"])
def test_a_full_disk_stops_writes_and_nothing_else(folder, small_disk, way, request):
    with ExitStack() as stack:
        if "full disk" in way and not small_disk:
            pytest.skip("only root can mount a small disk")
        if "limit" in way and not hasattr(resource, "prlimit"):
            pytest.skip("this system cannot limit another process")
        folder, database = small_disk / "registry" if "full disk" in way else folder, None
        if "postgres" in way:
            database = stack.enter_context(database_on(small_disk, request.getfixturevalue("cluster")))
        with server(folder, database) as registry:
            promises, url = Promises(registry.key), registry.url
            promises.grow(url, 40)
            with filled_up(small_disk) if "full disk" in way else files_cannot_grow(registry, folder):
                # Room that a database has already taken lasts for a few more entries.
                with Load(promises).on(url, clients=4) as load:
                    wait_until(lambda: load.statuses[503] >= 20)
                assert set(load.statuses) <= {200, 503}
                batch = Batch(tuple(promises.statement() for _ in range(256)))
                assert promises.post(url, batch, "/v1/batch").status_code == 503
                assert promises.look(url) == {200} and HTTP.get(f"{url}/v1/proofs/0.tlog-proof").is_success
                promises.require_kept(url)
            promises.post(url, batch, "/v1/batch").raise_for_status()
        with hosted(folder, database, high_water_of(folder)) as restarted:
            promises.require_kept(restarted.url)


def test_overload_turns_new_writes_away_and_keeps_the_rest(folder, database):
    def send(number):
        is_identity = number >= MAX_WAITING + extra
        path = "/v1/identities" if is_identity else "/v1/statements"
        body = sign(Identity("name", "00" * 32), SigningKey.generate()) if is_identity else promises.statement()
        # From many addresses, so that no one of them is past its share.
        return promises.post(registry.url, body, path, {"X-Forwarded-For": f"192.0.2.{number % 250}"})

    extra = 10
    count = MAX_WAITING + MAX_BESIDE + 2 * extra
    with server(folder, database, "--proxies=1") as registry, ThreadPoolExecutor(count) as pool:
        promises = Promises(registry.key)
        promises.grow(registry.url, 1)
        with closing(Log(folder, database=database)) as other, other.store.writing():
            sent = [pool.submit(send, number) for number in range(count)]
            wait_until(lambda: sum(one.done() for one in sent) >= 2 * extra, 15)
            assert promises.look(registry.url) == {200} and HTTP.get(f"{registry.url}/health").is_success
            shed = [one.result() for one in sent if one.done()]
        assert {(one.status_code, one.headers["Retry-After"]) for one in shed} == {(503, "1")}
        assert sum(one.result().is_success for one in sent) == MAX_WAITING + MAX_BESIDE
        assert send(0).is_success
        reckoning = promises.require_kept(registry.url)
        assert reckoning.entries == reckoning.acknowledged
