"""A flipped bit in what is stored, and a clock that steps back."""

import secrets
from functools import partial

import pytest

from modeldeed_protocol.checkpoints import Checkpoint
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.errors import Damaged, ModeldeedError
from modeldeed_protocol.receipts import Receipt, Receipted, StepEntry, decode_entry
from modeldeed_protocol.registration import verify_draw
from modeldeed_protocol.tiles import WIDTH, Tile
from modeldeed_protocol.witnessing import cosignatures
from modeldeed_registry import copying
from modeldeed_registry.attesting import Attester
from modeldeed_registry.log import Log
from support import messages
from support.commands import run_json
from support.hosting import high_water_of, hosted, hosted_witness
from support.logs import checkpoint, database_option, size, sql
from support.promises import HTTP, Promises


def flip(log, table, column, where, offset, bit=0):
    ((value,),) = sql(log, f"SELECT {column} FROM {table} WHERE {where}")
    content = bytearray(value.encode() if isinstance(value, str) else value)
    content[offset] ^= 1 << bit
    sql(
        log,
        f"UPDATE {table} SET {column} = ? WHERE {where}",
        content.decode() if isinstance(value, str) else bytes(content),
    )


def flip_tile(log, tile):
    flip(log, "tiles", "hashes", f"level = {tile.level} AND position = {tile.index}", 5)


def pad(log, count):
    """With steps of cases, the entries that are cheapest to make and to audit."""

    def fill(ledger):
        for _ in range(count):
            ledger.append(encode(StepEntry(ledger.time, secrets.token_hex(16), "00" * 32)), ())

    log.extend(fill)


def test_a_flipped_hash_at_any_level_is_never_served_or_built_on(folder, database):
    with hosted(folder, database) as running:
        promises, log = Promises(running.log.key), running.log
        promises.grow(running.url, 1)
        pad(log, WIDTH**2 + 2 * WIDTH)
        promises.grow(running.url, 1)
        partials = [Tile(0, WIDTH + 2, 2), Tile(1, 1, 2), Tile(2, 0, 1)]
        paths = [f"/tile/{tile.level}/{tile.address}" for tile in (*partials, Tile(0, 0), Tile(1, 0))]
        paths += ["/tile/entries/000", "/v1/proofs/0.tlog-proof", f"/v1/consistency/1/{size(log)}", "/checkpoint"]
        truth = {path: HTTP.get(running.url + path).raise_for_status().content for path in paths}

        def refused_by(url):
            answers = {path: HTTP.get(url + path) for path in paths}
            assert all(one.content == truth[path] or one.status_code == 500 for path, one in answers.items())
            return {path for path, answer in answers.items() if answer.status_code == 500}

        for tile in partials:
            flip_tile(log, tile)
            # A running server has them in memory. One that reads them checks them.
            refused_by(running.url)
            with pytest.raises(Damaged, match="hashes are damaged"):
                Log(folder, database=database)
            flip_tile(log, tile)
        for tile in (Tile(0, 0), Tile(1, 0)):
            flip_tile(log, tile)
            with hosted(folder, database) as restarted:
                for url in (running.url, restarted.url):
                    # The running server still has the upper tile in memory, since its last group filled it.
                    assert refused_by(url) >= {"/tile/0/000", "/tile/entries/000"} or (tile.level, url) == (
                        1,
                        running.url,
                    )
                assert f"/tile/{tile.level}/000" in refused_by(restarted.url)
                assert promises.post(restarted.url, promises.receipts[0][0]).status_code == 500
            flip_tile(log, tile)
        for tile in partials:
            flip_tile(log, tile)
        promises.post(running.url).raise_for_status()
        for tile in partials[1:]:
            flip_tile(log, tile)
    with hosted(folder, database) as restarted:
        promises.require_kept(restarted.url)


def test_backup_and_restore_mend_damaged_hashes(folder, database, tmp_path, request):
    with hosted(folder, database) as first, hosted(folder, database) as second:
        promises = Promises(first.log.key)
        promises.grow(first.url, WIDTH + 10)
        for tile in (Tile(0, 0), Tile(0, 1), Tile(1, 0)):
            flip_tile(first.log, tile)
        assert promises.post(second.url).status_code == 500 and promises.look(second.url) == {500}
        assert "backup" in HTTP.get(f"{second.url}/health").json()["hint"]
        assert size(first.log) == WIDTH + 10
    mended = request.getfixturevalue("cluster").new_database() if database else None
    run_json("registry", "backup", "backup", "--data", folder, *database_option(database))
    run_json("registry", "restore", "backup", "--data", "mended", *database_option(mended))
    with hosted(tmp_path / "mended", mended, high_water_of(folder)) as registry:
        promises.grow(registry.url, 1)
        promises.require_kept(registry.url)


def test_a_flipped_entry_is_never_served_copied_or_sealed(folder, database, tmp_path):
    with hosted(folder, database) as registry:
        promises, url = Promises(registry.log.key), registry.url
        promises.grow(url, 3)
        signed, receipt = promises.receipts[1]
        mark, entry = verify_draw(Receipted(signed, receipt)), bytes(receipt.entry)
        # So that the draw is still hex, and the entry still reads.
        offset = entry.index(mark.draw.encode()) + next(at for at, digit in enumerate(mark.draw) if digit.isdigit())
        damage = partial(flip, registry.log, "entries", "entry", "position = 1", offset)
        damage()
        ((damaged,),) = sql(registry.log, "SELECT entry FROM entries WHERE position = 1")
        for path in ("/tile/entries/000.p/3", "/v1/proofs/1.tlog-proof"):
            assert HTTP.get(url + path).status_code == 500
        assert promises.post(url, signed).status_code == 500
        for seal in (messages.seal(mark, draw=decode_entry(damaged).draw), messages.seal(mark)):
            assert promises.post(url, seal, "/v1/seals").status_code == 500
        with pytest.raises(Damaged, match="damaged"):
            copying.back_up(folder, database, tmp_path / "backup")
        assert not (tmp_path / "backup").exists()
        promises.grow(url, 1)
        damage()
        promises.require_kept(url)


def test_a_flipped_head_stops_the_log(folder, database):
    with hosted(folder, database) as registry:
        promises, log = Promises(registry.log.key), registry.log
        promises.grow(registry.url, 3)
        note = checkpoint(log)
        for offset in (at for at, byte in enumerate(note.encode()) if byte < 0x80):
            flip(log, "head", "checkpoint", "1 = 1", offset)
            with pytest.raises(Damaged):
                size(log)
            if offset % 50 == 0:
                assert promises.post(registry.url).status_code == 500 and promises.look(registry.url) == {500}
                with pytest.raises(Damaged):
                    Log(folder, database=database)
            sql(log, "UPDATE head SET checkpoint = ?", note)
        assert promises.require_kept(registry.url).entries == 3


@pytest.mark.parametrize("part", ["root", "cosignature"])
def test_a_flipped_attestation_is_asked_for_again(folder, database, tmp_path, part):
    with hosted(folder, database) as first, hosted_witness(tmp_path / "witness", first.log.key) as witness:
        promises, attester = Promises(first.log.key), Attester(first.log, [witness])
        promises.grow(first.url, 3)
        attester.attest()
        flip(first.log, "cosigned", "checkpoint", "size = 3", len(promises.key.origin) + 9 if part == "root" else -20)
        with hosted(folder, database, witnesses=[witness]) as shown:
            assert Checkpoint.open(HTTP.get(f"{shown.url}/checkpoint").text, promises.key).size == 3
            attester.attest()
            assert len(cosignatures(HTTP.get(f"{shown.url}/checkpoint").text, [witness.key])) == 1
            promises.require_kept(shown.url)


def test_a_flipped_high_water_file_stops_the_log(folder):
    with hosted(folder) as registry:
        Promises(registry.log.key).grow(registry.url, 3)
        content = high_water_of(folder).read_bytes()
        for offset in range(len(content)):
            high_water_of(folder).write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
            with pytest.raises(ModeldeedError, match="high-water file is damaged"):
                registry.log.extend(pytest.fail)


def test_times_never_step_back(folder, database):
    now = [2_000_000_000]

    def times(url):
        entry = decode_entry(decode(promises.post(url).raise_for_status().content, Receipt).entry)
        return entry.time - 2_000_000_000, HTTP.get(f"{url}/v1/about").json()["time"] - 2_000_000_000

    with hosted(folder, database, clock=lambda: now[0]) as first:
        promises = Promises(first.log.key)
        assert times(first.url) == (0, 0)
        now[0] -= 3 * 86_400
        assert times(first.url) == (0, 0)
    with (
        hosted(folder, database, clock=lambda: now[0]) as behind,
        hosted(folder, database, clock=lambda: 2_000_000_100) as ahead,
    ):
        assert [times(one.url) for one in (behind, ahead, behind)] == [(0, 0), (100, 100), (100, 100)]
        now[0] = 2_000_000_200
        assert [times(one.url) for one in (behind, ahead)] == [(200, 200), (200, 200)]
        promises.require_kept(ahead.url)


def test_a_witnesss_times_never_step_back(folder, tmp_path):
    times = []
    with hosted(folder) as registry:
        for now in (2000, 1000, 3000):
            with hosted_witness(tmp_path / "witness", registry.log.key, clock=partial(int, now)) as witness:
                pad(registry.log, 1)
                Attester(registry.log, [witness]).attest()
            with registry.log.reading() as view:
                times += [one.time for one in cosignatures(view.cosigned()[0].checkpoint, [witness.key])]
    assert times == [2000, 2000, 3000]
