"""Merging a backup, or a colleague's marks, into a home. It adds and mends, and never deletes."""

import filecmp
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from modeldeed import stored
from modeldeed.backup import Backup
from modeldeed.connection import LastSeen, last_seen_path
from modeldeed.holding import chain_from
from modeldeed.home import Home
from modeldeed.integrity import LOOSE_FILES, is_damaged
from modeldeed.passphrase import decrypt
from modeldeed.spending import Spent
from modeldeed.vault import SEALED, SPENT, StoredMark, Vault
from modeldeed_protocol.errors import BadInput, Damaged
from modeldeed_registry import durable
from modeldeed_registry.keyfile import KEY_FILE
from modeldeed_registry.log import Log


def import_vault(path: stored.PathLike, passphrase: str, *, home: Home | None = None) -> Backup:
    """What the home already holds stays, unless it is damaged or the backup is ahead. Spent probes add up."""
    home = home or Home()
    if not Path(path).is_file():
        raise BadInput(f"there is no file {path}", "give a file from `modeldeed vault export`")
    with home.lock("backup"), durable.draft_folder(home.path / "import") as backup:
        with Path(path).open("rb") as file, tempfile.TemporaryFile(dir=home.path) as plain:
            decrypt(file, plain, passphrase)
            plain.seek(0)
            with tarfile.open(fileobj=plain) as archive:
                archive.extractall(backup, filter="data")
        notes = _restore_loose_files(backup, home)
        notes += [note for source in sorted(backup.glob("registries/*")) for note in _restore_registry(source, home)]
        marks = {source.name: _restore_mark(source, home) for source in sorted(backup.glob("vault/*"))}
    return Backup(marks, tuple(notes))


def _restore_loose_files(backup: Path, home: Home) -> list[str]:
    ours, theirs = set(home.public_keys()), set(Home(backup).public_keys())
    if not is_damaged(home, home.path / "settings.json") and home.settings.key:
        ours.add(home.settings.key)
    # A home with keys of its own takes no trust and no settings from what may be somebody else's backup.
    is_foreign = bool(ours) and not ours & theirs
    patterns = ("keys/*.json", "notices/*.json", "stamps/*.json") if is_foreign else tuple(LOOSE_FILES)
    notes = []
    for source in sorted(path for pattern in (*patterns, "cases/*") for path in backup.glob(pattern)):
        name = source.relative_to(backup)
        if is_damaged(home, source):
            notes.append(f"{name} is damaged in the backup, so it was left out")
        elif _merge(source, home.path / name, home) and name.parts[0] in ("keys", "settings.json", "trust.json"):
            notes.append(f"took {name} from the backup")
    if is_foreign and theirs:
        notes.append("the backup is of another key, so its trust and settings were left out")
    if (
        (key := home.settings.key)
        and (rotations := chain_from(home, key))
        and rotations[-1].signer in home.public_keys()
    ):
        home.configure(key=rotations[-1].signer, certificates="", delegation=None)
    return notes


def _merge(source: Path, target: Path, home: Home) -> bool:
    """Add the files that are missing and, if there is damage, replace those that differ. Says whether any were."""
    if source.is_dir() and not target.exists():
        _move_in(source, target)
        return True
    mends, changed = target.exists() and is_damaged(home, target), False
    for theirs in sorted(source.rglob("*")) if source.is_dir() else [source]:
        ours = target / theirs.relative_to(source)
        if mends and theirs.is_file() and ours.is_file() and not filecmp.cmp(ours, theirs, shallow=False):
            home.set_aside(ours)
        if theirs.exists() and not ours.exists():
            _move_in(theirs, ours)
            changed = True
    return changed


def _restore_mark(source: Path, home: Home) -> str:
    if is_damaged(home, source):
        return "damaged in the backup, so left out"
    vault, theirs, name = Vault(home), StoredMark(home, source), source.name
    if _is_another_mark(vault, name, theirs):
        name = f"{name[:50]}-{theirs.statement.mark[:12]}"
    with vault.lock(name):
        target, spent = vault.folder(name), list(theirs.spent())
        (source / SPENT).unlink(missing_ok=True)
        try:
            spent += (stored.read_if_present(target / SPENT, Spent) or Spent()).spans
        except Damaged:
            home.set_aside(target / SPENT)
        if theirs.is_sealed and (target / SEALED).exists() and _has_unlogged_seal(vault, name):
            home.set_aside(target / SEALED)
        changed = _merge(source, target, home)
        if is_damaged(home, target):
            return "still damaged, in files that this backup does not have"
        if spent:
            vault.open(name).spend(*spent)
    return "already here" if not changed else "restored" if name == source.name else f"restored as {name}"


def _is_another_mark(vault: Vault, name: str, mark: StoredMark) -> bool:
    with suppress(Damaged):
        existing = vault.find(name)
        return existing is not None and existing.statement.mark != mark.statement.mark
    return False


def _has_unlogged_seal(vault: Vault, name: str) -> bool:
    with suppress(Damaged):
        return not vault.open(name).is_sealed
    return False


def _restore_registry(source: Path, home: Home) -> list[str]:
    if is_damaged(home, source):
        return ["the local registry in the backup is damaged, so it was left out"]
    folders, (key, size) = home.path / "registries", _key_and_size(source)
    retired = folders / last_seen_path(home, key).stem
    for folder in sorted(folders.glob("[!.]*")):
        if is_damaged(home, folder):
            home.set_aside(folder)
    twins = (file.parent for file in folders.glob(f"[!.]*/{KEY_FILE}") if filecmp.cmp(file, source / KEY_FILE, False))
    target = next(twins, retired if (folders / source.name).exists() else folders / source.name)
    if target.exists() and _key_and_size(target)[1] < size:
        home.set_aside(target)
    if not target.exists():
        _move_in(source, target)
    seen = stored.read_if_present(last_seen_path(home, key), LastSeen)
    if seen and int(seen.checkpoint.split("\n")[1]) > _key_and_size(target)[1]:
        # Adding to it would sign a second history.
        target.rename(retired)
        return ["the backup's local registry is behind what it has signed since, so new marks will use a new one"]
    return []


def _key_and_size(folder: Path) -> tuple[str, int]:
    with closing(Log(folder)) as log, log.reading() as view:
        return str(log.key), view.size


def _move_in(source: Path, target: Path) -> None:
    durable.make_private_folder(target.parent)
    durable.publish(source, target)
