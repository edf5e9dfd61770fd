"""A witness, held to C2SP's protocol."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from nacl.signing import SigningKey

import modeldeed
from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.errors import Damaged, Invalid
from modeldeed_protocol.notes import Note
from modeldeed_protocol.witnessing import Cosignature, CosignRequest, WitnessKey, cosignatures, origin_hash
from modeldeed_registry.witness import MEMORY_FILE, Cosigner, create_app

SEED, WITNESS_SEED = SigningKey(bytes(range(32))), SigningKey(bytes(range(32, 64)))
KEY = LogKey("example.test/log", bytes(SEED.verify_key))
TREES = {
    name: merkle.in_memory([merkle.leaf_hash(word.encode()) for word in words.split()])
    for name, words in {"true": "alpha beta gamma delta epsilon", "other": "alpha beta zeta eta theta"}.items()
}


def note(size, tree="true", seed=SEED, origin=KEY.origin):
    return Checkpoint(size, merkle.root(size, TREES[tree])).sign(origin, seed)


def request(old, size, tree="true"):
    return CosignRequest(old, merkle.prove_consistency(old, size, TREES[tree]) if old else [], note(size, tree))


@pytest.fixture
def post(folder):
    """To a witness that has just been restarted."""
    return lambda body: create_app(Cosigner(folder, [KEY])).test_client().post("/add-checkpoint", data=bytes(body))


def test_a_known_cosignature():
    cosignature = Cosignature.make(Note.parse(note(3)), "example.test/witness", WITNESS_SEED, 1_700_000_000)
    assert str(cosignature.witness) == "example.test/witness+7463f42b+BCmsuuFBvMrwsi4alNNNC8c2HlJtC/4SyJeUvJMilm3X"
    assert cosignature.line == (
        "— example.test/witness dGP0KwAAAABlU/EAjmR+PiX6UfJ/1hfTLvOioFykuZPfNsNZu3y+B/wVLFejr9K1H0g1bt7ffgr2"
        "iZxdESj6n49o8KY+mh1NbK3IBA==\n"
    )


def test_a_cosignature_counts_once_and_only_for_its_own_checkpoint():
    one, alias = (Cosignature.make(Note.parse(note(3)), name, WITNESS_SEED, 5) for name in ("one", "alias"))
    assert len(cosignatures(note(3) + one.line * 2 + alias.line, [one.witness, alias.witness])) == 1
    assert cosignatures(note(3) + alias.line, [one.witness]) == []
    with pytest.raises(Invalid):
        cosignatures(note(4) + one.line, [one.witness])
    with pytest.raises(Invalid):
        WitnessKey.parse(str(KEY))


def test_it_follows_one_history_and_shows_the_last_that_it_cosigned(post, folder):
    cosigner = Cosigner(folder, [KEY])
    monitor = lambda: create_app(cosigner).test_client().get(f"/{origin_hash(KEY.origin)}/checkpoint")  # noqa: E731
    assert monitor().status_code == 404
    for old, size in ((0, 0), (0, 1), (1, 3), (3, 3), (3, 5)):
        response = post(request(old, size))
        assert response.status_code == 200 and cosignatures(note(size) + response.text, [cosigner.key])
        assert monitor().text == note(size) + response.text


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (CosignRequest(3, [], note(3, origin="elsewhere")), 404),
        (CosignRequest(9, [], note(3, seed=WITNESS_SEED)), 403),
        (CosignRequest(4, [], note(3)), 400),
        (b"old 03\n\n" + note(3).encode(), 400),
        (CosignRequest(3, [bytes(32)] * 64, note(5)), 400),
        (request(0, 5), 409),
        (request(2, 5), 409),
        (request(4, 5), 409),
        (CosignRequest(3, [], note(5)), 422),
        (CosignRequest(3, [bytes(32)], note(3)), 422),
        (request(3, 5, "other"), 422),
        (request(3, 3, "other"), 422),
        (b" " * 40_000, 413),
    ],
    ids=range(13),
)
def test_what_it_refuses_changes_nothing(post, body, status):
    assert post(request(0, 3)).status_code == 200
    response = post(body)
    assert response.status_code == status
    if status == 409:
        assert (response.text, response.content_type) == ("3\n", "text/x.tlog.size")
    assert post(request(3, 4)).status_code == 200


def test_the_empty_tree_has_one_root_and_no_proof(post):
    assert post(CosignRequest(0, [], Checkpoint(0, bytes(32)).sign(KEY.origin, SEED))).status_code == 422
    assert post(CosignRequest(0, [bytes(32)], note(3))).status_code == 422


def test_of_two_histories_sent_at_once_it_cosigns_one(post):
    post(request(0, 2))
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(post, [request(2, 4, tree) for tree in TREES] * 4))
    assert sorted(response.status_code for response in responses) == [200] + [409] * 7


def test_it_keeps_the_proof_of_a_fork(post, folder):
    post(request(0, 3))
    post(request(3, 3, "other"))
    (proof,) = folder.glob("fork-*.json")
    assert modeldeed.audit_fork(proof).holds
    proof.write_text(json.dumps(json.loads(proof.read_text()) | {"smaller": note(3, "other")}))
    assert not modeldeed.audit_fork(proof).holds


def test_a_witness_that_lost_its_memory_does_not_start_afresh(post, folder):
    post(request(0, 3))
    (folder / MEMORY_FILE).unlink()
    with pytest.raises(Damaged):
        Cosigner(folder, [KEY])
