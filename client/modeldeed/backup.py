"""Backing a home up, and restoring it. A restore adds and mends, and never deletes."""

import os
import shutil
import tarfile
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from modeldeed import stored
from modeldeed.connection import Contact, LastSeen
from modeldeed.deed import require_destination
from modeldeed.home import Home
from modeldeed.passphrase import decrypt, encrypt
from modeldeed.spending import Spent
from modeldeed.vault import SPENT, StoredMark, Vault
from modeldeed_marks.files import describe
from modeldeed_protocol.errors import BadInput, Damaged
from modeldeed_registry import durable
from modeldeed_registry.log import DATABASE_FILE, KEY_FILE, Log

MIN_PASSPHRASE_LENGTH = 8

_SMALL_FILES = ("settings.json", "trust.json", "keys/*.json", "logs/*.json")


@dataclass(frozen=True)
class Backup:
    marks: dict[str, str]
    """What became of each mark."""


def export_vault(path: str | os.PathLike[str], passphrase: str, *, home: Home | None = None) -> Backup:
    """Write your keys, marks, cases, trust and local registry to one encrypted file."""
    vault, path = Vault(home), require_destination(Path(path))
    home = vault.home
    if len(passphrase) < MIN_PASSPHRASE_LENGTH:
        raise BadInput("the passphrase is too short", f"use {MIN_PASSPHRASE_LENGTH} characters or more")
    if not home.public_keys():
        raise BadInput(f"{home.path} holds no keys or marks", "set MODELDEED_HOME to the folder that you use")
    with home.lock("backup"), tempfile.TemporaryFile(dir=home.path) as plain:
        marks = {name: "damaged" if _is_damaged(home, vault.folder(name)) else "saved" for name in vault.names()}
        if "damaged" in marks.values() and path.exists():
            raise Damaged(
                f"the vault has damaged marks, and {path} may be their last good copy",
                "restore them with `modeldeed vault import`, or export to a new file",
            )
        with tarfile.open(fileobj=plain, mode="w", dereference=True) as archive:
            _pack(home, archive)
        plain.seek(0)
        with durable.replacing(path) as file:
            encrypt(plain, file, passphrase)
    return Backup(marks)


def import_vault(path: str | os.PathLike[str], passphrase: str, *, home: Home | None = None) -> Backup:
    """Merge a backup into a home. What the home already holds stays, unless it is damaged or the backup is ahead."""
    home = home or Home()
    if not Path(path).is_file():
        raise BadInput(f"there is no file {path}", "give a file from `modeldeed vault export`")
    with home.lock("backup"), durable.draft_folder(home.path / "import") as draft:
        with Path(path).open("rb") as file, tempfile.TemporaryFile(dir=home.path) as plain:
            decrypt(file, plain, passphrase)
            plain.seek(0)
            with tarfile.open(fileobj=plain) as archive:
                archive.extractall(draft, filter="data")
        _restore_small_files(draft, home)
        for folder in sorted(draft.glob("registries/*")):
            _restore_registry(folder, home)
        for folder in sorted(draft.glob("cases/*")):
            _restore_case(folder, home)
        marks = {folder.name: _restore_mark(folder, home) for folder in sorted(draft.glob("vault/*"))}
    return Backup(marks)


def _pack(home: Home, archive: tarfile.TarFile) -> None:
    def add(path: Path) -> None:
        name = path.relative_to(home.path).as_posix()
        archive.add(path, name, filter=lambda item: None if "/.draft-" in item.name else item)

    # The registry goes last, so that it is never behind a receipt or a checkpoint in the same backup.
    for pattern in (*_SMALL_FILES, "cases/[!.]*", "vault/[!.]*"):
        for path in sorted(home.path.glob(pattern)):
            add(path)
    for folder in sorted(home.path.glob("registries/[!.]*")):
        with closing(Log(folder).store) as store, durable.draft_folder(home.path / "export") as draft:
            store.copy_to(draft / DATABASE_FILE)
            add(folder / KEY_FILE)
            archive.add(draft / DATABASE_FILE, f"registries/{folder.name}/{DATABASE_FILE}")


def _restore_small_files(backup: Path, home: Home) -> None:
    for source in (path for pattern in _SMALL_FILES for path in backup.glob(pattern)):
        target = home.path / source.relative_to(backup)
        if target.exists() and not _reads(home, target):
            _set_aside(target, home)
        if not target.exists():
            durable.make_private_folder(target.parent)
            durable.write(target, source.read_bytes())


def _reads(home: Home, path: Path) -> bool:
    try:
        if path.parent.name == "keys":
            home.keys(path.stem)
        elif path.parent.name == "logs":
            stored.read(path, LastSeen if path.name.startswith("log-") else Contact)
        else:
            _ = home.settings if path.stem == "settings" else home.trusted
    except Damaged:
        return False
    return True


def _restore_registry(source: Path, home: Home) -> None:
    key, folders = describe(source / KEY_FILE).sha256, home.path / "registries"
    target = folders / (source.name if not (folders / source.name).exists() else key[:16])
    for known in folders.glob(f"[!.]*/{KEY_FILE}"):
        if describe(known).sha256 == key:
            target = known.parent
    for folder in {target, folders / source.name}:
        try:
            if folder.exists():
                Log(folder).store.close()
        except Damaged:
            _set_aside(folder, home)
    if not target.exists():
        _move_in(source, target)


def _restore_case(source: Path, home: Home) -> None:
    if not (target := home.path / "cases" / source.name).exists():
        _move_in(source, target)


def _restore_mark(source: Path, home: Home) -> str:
    vault = Vault(home)
    if _is_damaged(home, source):
        return "damaged in the backup, so left out"
    theirs, name = StoredMark(home, source), source.name
    if _is_another_mark(vault, name, theirs):
        name = f"{name[:50]}-{theirs.statement.mark[:12]}"
    with vault.lock(name):
        target, outcome = vault.folder(name), "restored" if name == source.name else f"restored as {name}"
        if target.exists():
            damaged = _is_damaged(home, target)
            if not damaged and _progress(ours := vault.open(name)) >= _progress(theirs):
                ours.spend(*theirs.spent())
                return "already here"
            with suppress(Damaged):
                theirs.spend(*(stored.read_if_present(target / SPENT, Spent) or Spent()).spans)
            outcome = f"{outcome}; the copy that was here is now in {_set_aside(target, home)}"
        _move_in(source, target)
    return outcome


def _is_another_mark(vault: Vault, name: str, mark: StoredMark) -> bool:
    try:
        existing = vault.find(name)
    except Damaged:
        return False
    return existing is not None and existing.statement.mark != mark.statement.mark


def _progress(mark: StoredMark) -> tuple[bool, bool, bool]:
    return mark.is_sealed, mark.has_seal, mark.is_drawn


def _is_damaged(home: Home, folder: Path) -> bool:
    try:
        StoredMark(home, folder).verify()
    except Damaged:
        return True
    return False


def _move_in(source: Path, target: Path) -> None:
    durable.make_private_folder(target.parent)
    durable.publish(source, target)


def _set_aside(path: Path, home: Home) -> Path:
    folder = home.path / "set-aside" / stored.new_id()[:8]
    durable.make_private_folder(folder)
    return Path(shutil.move(path, folder))
