import shutil
import stat

import numpy as np
import pytest

import modeldeed
from modeldeed import passphrase
from modeldeed_protocol.errors import BadInput, Damaged
from support.commands import snapshot
from support.models import lookup_function, lookup_model, random_probes, spoiled

PASSPHRASE = "correct horse"


def test_a_lost_home_is_restored_whole_and_its_unsealed_mark_can_be_sealed(make_mark, home, tmp_path):
    (sealed, _), (_, pending) = make_mark("sealed"), make_mark("pending", seal=False)
    key, summary = home.keys().public, sealed.summary()
    modeldeed.export_vault("backup", PASSPHRASE)
    backup = tmp_path / "backup"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert b"sealed" not in backup.read_bytes() and sealed.probes[0].tobytes() not in backup.read_bytes()
    shutil.rmtree(home.path)
    assert modeldeed.import_vault(backup, PASSPHRASE).marks == {"pending": "restored", "sealed": "restored"}
    assert (home.keys().public, modeldeed.load("sealed").summary()) == (key, summary)
    assert modeldeed.seal("pending", pending).stage == "sealed"
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.path.rglob("*")} == {0o600, 0o700}


def test_importing_into_a_home_in_use_loses_neither_side(make_mark, tmp_path):
    theirs, path = make_mark(seal=False)
    modeldeed.export_vault("backup", PASSPHRASE)
    other = modeldeed.Home(tmp_path / "other")
    ours, key = modeldeed.commit(random_probes(100, seed=3), 10, "mark", home=other), other.keys().public
    name = modeldeed.import_vault("backup", PASSPHRASE, home=other).marks["mark"].removeprefix("restored as ")
    assert (modeldeed.load("mark", home=other).serial, other.keys().public) == (ours.serial, key)
    assert modeldeed.seal(name, path, home=other).serial == theirs.serial


def test_an_old_backup_undoes_nothing(make_mark, home):
    deed, path = make_mark(seal=False)
    modeldeed.export_vault("backup", PASSPHRASE)
    modeldeed.seal("mark", path)
    modeldeed.check("mark", lookup_function(deed.probes, deed.labels))
    before = modeldeed.load("mark").summary()
    assert modeldeed.import_vault("backup", PASSPHRASE).marks == {"mark": "already here"}
    assert modeldeed.load("mark").summary() == before
    assert make_mark("next")[0].stage == "sealed"


def test_damage_to_any_file_is_noticed_and_mended(make_mark, home, monkeypatch):
    monkeypatch.setattr(passphrase.argon2id, "kdf", lambda size, *_, **__: bytes(size))
    deed, _ = make_mark(examples=(random_probes(20), np.arange(20) % 10))
    modeldeed.check("mark", lookup_function(deed.probes, deed.labels))
    modeldeed.export_vault("backup", PASSPHRASE)
    files = snapshot(home.path / "vault") | snapshot(home.path / "keys")
    assert len(files) == 9
    for path, content in files.items():
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        with pytest.raises(Damaged, match="vault import"):
            modeldeed.Home().keys()
            modeldeed.load("mark")._mark.verify()
        modeldeed.import_vault("backup", PASSPHRASE)
        assert path.read_bytes() == content


def test_a_damaged_vault_does_not_overwrite_its_last_good_backup(make_mark, home, tmp_path):
    make_mark()
    modeldeed.export_vault("backup", PASSPHRASE)
    good = (tmp_path / "backup").read_bytes()
    (home.path / "vault" / "mark" / "layer-0.npz").unlink()
    with pytest.raises(Damaged, match="last good copy"):
        modeldeed.export_vault("backup", PASSPHRASE)
    assert (tmp_path / "backup").read_bytes() == good


def test_a_wrong_passphrase_or_a_cut_backup_restores_nothing(make_mark, tmp_path, monkeypatch):
    monkeypatch.setattr(passphrase, "CHUNK_BYTES", 4096)
    make_mark()
    modeldeed.export_vault("backup", PASSPHRASE)
    content, other = (tmp_path / "backup").read_bytes(), modeldeed.Home(tmp_path / "other")
    (tmp_path / "cut").write_bytes(content[: content.index(b"\n") + 1 + 3 * (4096 + 17)])
    for file, words, message in [
        ("backup", "wrong horse", "passphrase"),
        ("cut", PASSPHRASE, "cut off"),
        ("mark.onnx", "", "not a backup"),
    ]:
        with pytest.raises(BadInput, match=message):
            modeldeed.import_vault(file, words, home=other)
    assert other.public_keys() == [] and modeldeed.list_deeds(home=other) == {}


def test_a_backup_from_before_the_seal_recovers_the_same_seal(claimant, make_mark, tmp_path):
    deed, path = make_mark(seal=False)
    modeldeed.export_vault("backup", PASSPHRASE)
    sealed, other = modeldeed.seal("mark", path).summary(), modeldeed.Home(tmp_path / "other")
    modeldeed.import_vault("backup", PASSPHRASE, home=other)
    with pytest.raises(modeldeed.ModeldeedError, match="the very file"):
        modeldeed.seal("mark", lookup_model(tmp_path / "new.onnx", deed.probes, spoiled(deed.labels, 50)), home=other)
    assert modeldeed.seal("mark", path, home=other).summary() == sealed


def test_mending_one_file_from_an_old_backup_keeps_the_later_seal(make_mark, home):
    _, path = make_mark(seal=False)
    modeldeed.export_vault("backup", PASSPHRASE)
    modeldeed.seal("mark", path)
    (home.path / "vault" / "mark" / "spent.json").write_bytes(b"?")
    (home.path / "vault" / "mark" / "draw-receipt.json").unlink()
    assert modeldeed.import_vault("backup", PASSPHRASE).marks == {"mark": "restored"}
    assert modeldeed.load("mark").summary()["stage"] == "sealed"


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_a_damaged_key_does_not_overwrite_its_last_good_backup(make_mark, home, harm):
    make_mark()
    modeldeed.export_vault("backup", PASSPHRASE)
    harm(home.key_path(home.settings.key))
    with pytest.raises(Damaged, match="last good copy"):
        modeldeed.export_vault("backup", PASSPHRASE)


def test_the_local_registry_is_usable_after_any_order_of_restores(make_mark, home, tmp_path):
    make_mark("first")
    modeldeed.export_vault("older", PASSPHRASE)
    _, pending = make_mark("pending", seal=False)
    modeldeed.export_vault("newer", PASSPHRASE)
    other = modeldeed.Home(tmp_path / "other")
    for backup in ("older", "newer"):
        modeldeed.import_vault(backup, PASSPHRASE, home=other)
    assert modeldeed.seal("pending", pending, home=other).stage == "sealed"
    (home.path / "registries" / "local" / "log.sqlite").write_bytes(b"damage" * 100)
    assert "new marks will use a new one" in modeldeed.import_vault("older", PASSPHRASE).notes[0]
    assert make_mark("next")[0].stage == "sealed"


def test_one_mark_is_not_exported_over_a_whole_backup(make_mark):
    make_mark()
    modeldeed.export_vault("backup", PASSPHRASE)
    with pytest.raises(BadInput, match="name a new file"):
        modeldeed.export_vault("backup", PASSPHRASE, marks=["mark"])
