"""A database that has gone back in time would fork the log, so a registry refuses to sign with it."""

import shutil
from collections import namedtuple
from contextlib import closing

import pytest
from flask import Flask, request
from nacl.signing import SigningKey

from modeldeed.serving import running
from modeldeed_protocol.checkpoints import Checkpoint
from modeldeed_protocol.notes import Note
from modeldeed_protocol.witnessing import Cosignature, CosignRequest, WitnessKey
from modeldeed_registry import copying
from modeldeed_registry.attesting import Attester, Witness
from modeldeed_registry.high_water import HighWater
from modeldeed_registry.log import Log, Stale
from modeldeed_registry.store.tables import SCHEMA
from support.commands import refusal
from support.hosting import high_water_of, hosted, hosted_witness, listening
from support.logs import database_option, grow, size
from support.promises import Promises

Place = namedtuple("Place", "folder database")


@pytest.fixture
def live(folder, database):
    return Place(folder, database)


@pytest.fixture
def copy(live, tmp_path, request):
    """Backs the live log up as it is now, and restores that elsewhere."""

    def make():
        place = Place(tmp_path / "stale", live.database and request.getfixturevalue("cluster").new_database())
        copying.back_up(*live, tmp_path / "backup")
        copying.restore(tmp_path / "backup", *place)
        return place

    return make


def options(place):
    return ["--port=0", f"--data={place.folder}", *database_option(place.database)]


def outgrown(url, key, copy):
    """Five entries, and a copy that has three."""
    promises = Promises(key)
    promises.grow(url, 3)
    stale = copy()
    promises.grow(url, 2)
    return promises, stale


def test_the_default_high_water_file_refuses_it(live, copy):
    with running("serve", *options(live)) as registry:
        promises, stale = outgrown(registry.url, registry.key, copy)
        assert "holds 3 entries, and not the 5" in refusal("serve", *options(stale))
        promises.require_kept(registry.url)


def test_a_named_high_water_file_refuses_it_however_it_has_grown(live, copy):
    mark = high_water_of(live.folder)
    with hosted(*live) as registry:
        promises, stale = outgrown(registry.url, registry.log.key, copy)
    assert "holds 3 entries, and not the 5" in refusal("serve", *options(stale), f"--high-water={mark}")
    with closing(Log(stale.folder, database=stale.database)) as unguarded:
        for count in (2, 1):
            grow(unguarded, count)
            with pytest.raises(Stale, match="not the 5"), hosted(*stale, mark):
                pass
    with hosted(*live) as registry:
        promises.require_kept(registry.url)


def test_with_no_high_water_file_a_witness_refuses_it(live, copy, tmp_path):
    with hosted(*live) as registry:
        promises, stale = outgrown(registry.url, registry.log.key, copy)
        with hosted_witness(tmp_path / "witness", promises.key) as witness:
            Attester(registry.log, [witness]).attest()
            serve = ["serve", *options(stale), "--witness", witness.key, witness.url]
            for _ in range(2):
                assert "holds 3 entries, and not the 5" in refusal(*serve)
        assert "only the witnesses can say" in refusal(*serve)
        assert not list(tmp_path.glob("home/high-water/*")), "the next start would have believed that file"
        promises.require_kept(registry.url)


@pytest.mark.parametrize("is_listed", [True, False], ids=["cosigning", "no longer cosigning"])
def test_a_witness_refuses_it_however_it_has_grown(live, copy, tmp_path, is_listed):
    with hosted(*live) as registry:
        promises, stale = outgrown(registry.url, registry.log.key, copy)
        with hosted_witness(tmp_path / "witness", promises.key) as witness:
            Attester(registry.log, [witness]).attest()
        with hosted_witness(tmp_path / "witness", *[promises.key] * is_listed) as witness:
            for count in (0, 2, 1):
                with closing(Log(stale.folder, database=stale.database)) as log:
                    grow(log, count)
                    with pytest.raises(Stale, match="not the 5"):
                        Attester(log, [witness]).require_current(from_all=True)
            Attester(registry.log, [witness]).require_current(from_all=True)
        promises.require_kept(registry.url)


def test_a_running_server_that_a_witness_contradicts_stays_stopped(live, copy, tmp_path):
    with hosted(*live) as registry, hosted_witness(tmp_path / "witness", registry.log.key) as witness:
        promises, stale = outgrown(registry.url, registry.log.key, copy)
        Attester(registry.log, [witness]).attest()
        with hosted(*stale) as late:
            Attester(late.log, [witness]).attest()
            assert promises.post(late.url).status_code == 500 and promises.look(late.url) == {500}
        with pytest.raises(Stale), hosted(*stale):
            pass
        promises.require_kept(registry.url)


def test_a_witness_cannot_get_a_false_cosignature_published(log):
    app, secret = Flask(__name__), SigningKey.generate()

    @app.post("/add-checkpoint")
    def cosign_another_text():
        whole = Note(CosignRequest.parse(request.data).checkpoint, ())
        return "\n" + Cosignature.make(whole, "liar", secret, 1).line

    grow(log, 1)
    with listening(app) as url:
        Attester(log, [Witness(WitnessKey("liar", bytes(secret.verify_key)), url)]).attest()
    with log.reading() as view:
        assert view.cosigned() == []


def overwrite(log, source):
    """As a restore from a dump, or a failover to a replica that lags, does under a server."""
    with closing(Log(source.folder, database=source.database)) as other, other.store.reading() as old:
        rows = {name: old.session.run(f"SELECT * FROM {name}") for name in SCHEMA}
    with log.store.writing() as tables:
        for name in SCHEMA:
            tables.session.run(f"DELETE FROM {name}")
            for row in rows[name]:
                tables.session.run(f"INSERT INTO {name} VALUES ({','.join('?' * len(row))})", row)


def test_a_database_that_goes_back_under_a_running_server_stops_it(live, copy, tmp_path):
    with hosted(*live) as registry:
        promises, stale = outgrown(registry.url, registry.log.key, copy)
        copying.back_up(*live, tmp_path / "latest")
        with closing(Log(stale.folder, database=stale.database)) as unguarded:
            for count in (0, 2, 1):
                grow(unguarded, count)
                overwrite(registry.log, stale)
                assert promises.post(registry.url).status_code == 500 and promises.look(registry.url) == {500}
        overwrite(registry.log, Place(tmp_path / "latest", None))
        promises.grow(registry.url, 1)
        promises.require_kept(registry.url)


def test_a_server_whose_file_is_replaced_acknowledges_nothing_more(folder, tmp_path):
    with hosted(folder) as registry:
        promises = Promises(registry.log.key)
        promises.grow(registry.url, 3)
        copying.back_up(folder, None, tmp_path / "backup")
        shutil.rmtree(folder)
        copying.restore(tmp_path / "backup", folder, None)
        assert promises.post(registry.url).status_code == 500
        promises.look(registry.url)
    with hosted(folder) as restarted:
        promises.require_kept(restarted.url)


@pytest.mark.parametrize("counts", [(1, 1), (1, 2), (2, 1)])
def test_of_two_copies_that_commit_at_once_under_one_high_water_file_only_one_signs(live, copy, monkeypatch, counts):
    with hosted(*live) as registry:
        promises, raise_to = Promises(registry.log.key), HighWater.raise_to
        promises.grow(registry.url, 3)

        def overtaken(*arguments, **options):
            monkeypatch.setattr(HighWater, "raise_to", raise_to)
            promises.grow(registry.url, counts[0])
            return raise_to(*arguments, **options)

        with hosted(*copy(), high_water_of(live.folder)) as twin:
            monkeypatch.setattr(HighWater, "raise_to", overtaken)
            with pytest.raises(Stale):
                grow(twin.log, counts[1])
            assert promises.look(twin.url) == {500}
        mark = Checkpoint.open(high_water_of(live.folder).read_text().rstrip(" "), promises.key)
        assert mark.size == size(registry.log) == 3 + counts[0]
        promises.require_kept(registry.url)
