"""Each write of a running registry and of a witness, failed both ways: lost, and stored despite the error."""

import os
import secrets
from functools import partial

import pytest
from nacl.signing import SigningKey

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import decode, digest, encode
from modeldeed_protocol.errors import ModeldeedError
from modeldeed_protocol.notices import Timestamp
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.registration import verify_draw
from modeldeed_protocol.signing import Identity, Signed, sign
from modeldeed_protocol.wire import About, Batch, Query
from modeldeed_protocol.witnessing import CosignRequest, cosignatures, origin_hash
from modeldeed_registry.attesting import Attester
from modeldeed_registry.store.tables import SCHEMA
from modeldeed_registry.witness import Cosigner, create_app
from support import messages
from support.failing import WAYS, Writes
from support.hosting import AnyAuthority, first_steps, high_water_of, hosted, hosted_witness
from support.logs import size
from support.messages import OWNER
from support.promises import HTTP, Promises


@pytest.fixture
def writes(monkeypatch):
    return Writes(monkeypatch)


def statement(promises, url):
    return "/v1/statements", promises.statement()


def batch(promises, url):
    return "/v1/batch", Batch((promises.statement(), sign(Timestamp(secrets.token_hex(32)), OWNER)))


def seal(promises, url):
    promises.post(url).raise_for_status()
    return "/v1/seals", messages.seal(verify_draw(Receipted(*promises.receipts[-1])))


def notice(promises, url):
    return "/v1/notices", sign(Timestamp(secrets.token_hex(32)), OWNER)


def step(promises, url):
    return "/v1/steps", first_steps(promises.key)[0]


def identity(promises, url):
    return "/v1/identities", sign(Identity("name", secrets.token_hex(32)), SigningKey.generate())


def require_stored_beside(promises, url, path, body):
    if path == "/v1/identities":
        assert decode(HTTP.get(f"{url}{path}/{body.signer}").content, Signed) == body
    if path == "/v1/steps":
        now, case = decode(HTTP.get(f"{url}/v1/about").content, About).time, body.step.open(dict)["case"]
        query = sign(Query(str(promises.key), now, case, digest(body.enclosures[0])), OWNER)
        assert HTTP.post(f"{url}/v1/enclosure", content=encode(query)).content == body.enclosures[0]


@pytest.mark.parametrize("way", WAYS)
def test_a_failed_write_is_not_acknowledged_and_can_be_sent_again(folder, database, writes, way):
    with hosted(folder, database) as first, hosted(folder, database) as second:
        promises = Promises(first.log.key)
        for turn, prepare in enumerate((statement, batch, seal, notice, step, identity)):
            for number, attempt in enumerate(writes.each(way), turn):
                path, body = prepare(promises, first.url)
                before = size(first.log)
                response = attempt(partial(promises.post, first.url, body, path))
                assert response.status_code in ((503,) if writes.has_fired else (200, 204)), writes.failed[-1]
                # The server that failed goes first, or one that knows nothing of it, as after a restart.
                for url in (first.url, second.url)[:: (-1) ** number]:
                    assert promises.look(url) == {200}
                    promises.post(url, body, path).raise_for_status()
                assert size(first.log) - before == {batch: 2, identity: 0}.get(prepare, 1)
                require_stored_beside(promises, second.url, path, body)
    with hosted(folder, database) as restarted:
        promises.require_kept(restarted.url)
    words = {word for write in writes.failed for word in write.split()}
    assert words >= {*SCHEMA, "COMMIT", "pwrite", "fsync"} - {"cosigned", "timestamped"}


@pytest.mark.parametrize("way", WAYS)
def test_the_first_write_of_a_day_fails_like_any_other(folder, database, writes, way):
    now = [86_400]
    with hosted(folder, database, clock=lambda: now[0]) as registry:
        promises = Promises(registry.log.key)
        for attempt in writes.each(way):
            now[0] += 86_400
            assert attempt(partial(promises.post, registry.url)).status_code == (503 if writes.has_fired else 200)
            assert promises.look(registry.url) == {200}
        promises.require_kept(registry.url)
    assert "DELETE FROM usage" in writes.failed


@pytest.mark.parametrize("way", WAYS)
def test_a_round_of_attesting_that_fails_is_made_good_by_the_next(folder, database, tmp_path, writes, way, monkeypatch):
    for name, seconds in (("RETRY_SECONDS", 0), ("TIMESTAMP_SECONDS", 0), ("PATIENCE_SECONDS", 60)):
        monkeypatch.setattr(f"modeldeed_registry.attesting.{name}", seconds)
    with hosted(folder, database) as first, hosted_witness(tmp_path / "witness", first.log.key) as witness:
        promises, attester = Promises(first.log.key), Attester(first.log, [witness], AnyAuthority())
        with hosted(folder, database, witnesses=[witness]) as shown:
            for attempt in writes.each(way):
                promises.post(first.url).raise_for_status()
                promises.look(shown.url)
                attempt(attester.attest, ModeldeedError)
                assert promises.look(shown.url) == {200}
                attester.attest()
                note = HTTP.get(f"{shown.url}/checkpoint").text
                assert Checkpoint.open(note, promises.key).size == size(first.log)
                assert len(cosignatures(note, [witness.key])) == 1
                stamped = HTTP.get(f"{shown.url}/v1/timestamp").json()["checkpoint"]
                assert Checkpoint.open(stamped, promises.key).size == size(first.log)
            promises.require_kept(shown.url)
    assert {"INSERT INTO cosigned", "INSERT INTO timestamped", "COMMIT", "replace"} <= set(writes.failed)


def test_no_checkpoint_leaves_until_the_high_water_file_is_truly_on_disk(folder, database, monkeypatch):
    """As Linux does, this disk drops a page whose fsync failed, so that a second fsync succeeds and writes nothing."""
    disk, pwrite, fsync = {"dirty": None, "stored": None, "failing": False}, os.pwrite, os.fsync

    def writing(descriptor, content, offset):
        disk["dirty"] = content
        return pwrite(descriptor, content, offset)

    def syncing(descriptor):
        if os.path.samestat(os.fstat(descriptor), high_water_of(folder).stat()):
            dirty, disk["dirty"] = disk["dirty"], None
            if disk["failing"]:
                raise OSError(5, "Input/output error")
            disk["stored"] = dirty or disk["stored"]
        fsync(descriptor)

    with hosted(folder, database) as registry:
        monkeypatch.setattr(os, "pwrite", writing)
        monkeypatch.setattr(os, "fsync", syncing)
        promises, disk["failing"] = Promises(registry.log.key), True
        signed = promises.statement()
        assert promises.post(registry.url, signed).status_code == 503 and promises.look(registry.url) == {503}
        disk["failing"] = False
        receipt = promises.post(registry.url, signed).raise_for_status().json()
        assert disk["stored"] and disk["stored"].decode().rstrip(" ") == receipt["checkpoint"]
        promises.require_kept(registry.url)


@pytest.mark.parametrize("way", WAYS)
def test_a_witness_whose_write_fails_never_shows_two_histories(tmp_path, writes, way):
    secret = SigningKey.generate()
    key = LogKey("example.test/log", bytes(secret.verify_key))

    def ask(client, leaves):
        subtrees = merkle.in_memory(leaves)
        note = Checkpoint(len(leaves), merkle.root(len(leaves), subtrees)).sign(key.origin, secret)
        proof = merkle.prove_consistency(1, len(leaves), subtrees) if leaves[1:] else []
        return client.post("/add-checkpoint", data=bytes(CosignRequest(len(leaves) - 1, proof, note)))

    root, one, other = (secrets.token_bytes(32) for _ in range(3))
    for number, attempt in enumerate(writes.each(way)):
        folder = tmp_path / str(number)
        client = create_app(Cosigner(folder, [key])).test_client()
        assert ask(client, [root]).status_code == 200
        response = attempt(partial(ask, client, [root, one]))
        assert response.status_code == (503 if writes.has_fired else 200)
        shown = Checkpoint.open(client.get(f"/{origin_hash(key.origin)}/checkpoint").text, key)
        assert writes.has_fired or shown.size == 2
        restarted = create_app(Cosigner(folder, [key])).test_client()
        assert ask(restarted, [root, other]).status_code == (409 if shown.size == 2 else 200)
    assert set(writes.failed) == {"write", "fsync", "replace"}


@pytest.mark.parametrize("way", WAYS)
def test_a_witness_whose_founding_fails_starts_at_the_next_try(tmp_path, writes, way):
    for number, attempt in enumerate(writes.each(way)):
        start = partial(Cosigner, tmp_path / str(number), [])
        first = attempt(start, OSError, ModeldeedError)
        assert start().key == (start() if isinstance(first, Exception) else first).key
