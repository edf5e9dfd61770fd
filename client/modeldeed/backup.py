"""Writing a home, or some of its marks, to one encrypted file."""

import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from modeldeed import stored
from modeldeed.holding import chain_from, notice_path
from modeldeed.home import Home
from modeldeed.integrity import LOOSE_FILES, is_damaged
from modeldeed.passphrase import encrypt
from modeldeed.vault import Vault
from modeldeed_protocol.errors import BadInput, Damaged
from modeldeed_registry import durable
from modeldeed_registry.copying import back_up


@dataclass(frozen=True)
class Backup:
    marks: dict[str, str]
    """What became of each mark."""
    notes: tuple[str, ...] = ()


def export_vault(
    path: stored.PathLike, passphrase: str, *, marks: Sequence[str] = (), home: Home | None = None
) -> Backup:
    """Back up your keys, marks, cases, trust and local registry. With `marks`, write only those, and no key."""
    vault, path = Vault(home), stored.destination(path)
    home = vault.home
    if not (home.public_keys() or vault.names()):
        raise BadInput(f"{home.path} holds no keys or marks", "set MODELDEED_HOME to the folder that you use")
    if marks and path.exists():
        raise BadInput(f"{path} exists, and may be a backup of more than these marks", "name a new file")
    items = _of_marks(vault, marks) if marks else _of_home(home)
    with home.lock("backup"), tempfile.TemporaryFile(dir=home.path) as plain:
        damaged = [item for item in items if is_damaged(home, item)]
        if damaged and path.exists():
            raise Damaged(
                f"{damaged[0]} is damaged, and {path} may be its last good copy",
                "mend it with `modeldeed vault import`, or export to a new file",
            )
        with tarfile.open(fileobj=plain, mode="w", dereference=True) as archive:
            for item in items:
                if item.exists():
                    _add(archive, item, home, item in damaged)
        plain.seek(0)
        with durable.replacing(path) as file:
            encrypt(plain, file, passphrase)
    saved = {item.name: "damaged" if item in damaged else "saved" for item in items if item.parent == vault.path}
    return Backup(saved, tuple(f"{item} is damaged" for item in damaged))


def _of_home(home: Home) -> list[Path]:
    # The registry goes last, so that it is never behind a receipt or a checkpoint in the same backup.
    patterns = (*LOOSE_FILES, "cases/[!.]*", "vault/[!.]*", "registries/[!.]*")
    items = [path for pattern in patterns for path in sorted(home.path.glob(pattern))]
    key = None if is_damaged(home, home.path / "settings.json") else home.settings.key
    return list(dict.fromkeys([*([home.key_path(key)] if key else []), *items]))


def _of_marks(vault: Vault, names: Sequence[str]) -> list[Path]:
    """Each mark, and the handovers that show who holds it."""
    marks, home = [vault.open(name) for name in names], vault.home
    chains = (chain_from(home, mark.statement.owner, mark.record.statement.digest) for mark in marks)
    return list(
        dict.fromkeys(
            [*(notice_path(home, link) for chain in chains for link in chain), *(mark.folder for mark in marks)]
        )
    )


def _add(archive: tarfile.TarFile, path: Path, home: Home, damaged: bool) -> None:
    name = path.relative_to(home.path).as_posix()
    if path.parent.name == "registries" and not damaged:
        with durable.draft_folder(home.path / "export") as draft:
            back_up(path, None, draft / path.name)
            archive.add(draft / path.name, name)
    else:
        archive.add(path, name, filter=lambda item: None if "/.draft-" in item.name else item)
