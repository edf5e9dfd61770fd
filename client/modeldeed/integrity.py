"""Telling whether a part of a home is damaged."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from modeldeed import stored
from modeldeed.connection import Contact, LastSeen
from modeldeed.docket import Invitation
from modeldeed.holding import read_notice
from modeldeed.home import Home, Settings, Trust
from modeldeed.keys import read_key_file
from modeldeed.vault import StoredMark
from modeldeed_judge.claims import verify_stamp
from modeldeed_judge.record import Stamp
from modeldeed_protocol.errors import Damaged, Invalid
from modeldeed_protocol.proofs import Fork
from modeldeed_registry.log import Log

LOOSE_FILES: dict[str, Callable[[Path], object]] = {
    "settings.json": lambda path: stored.read_if_present(path, Settings),
    "trust.json": lambda path: stored.read(path, Trust),
    "keys/*.json": read_key_file,
    "logs/contact-*.json": lambda path: stored.read(path, Contact),
    "logs/log-*.json": lambda path: stored.read(path, LastSeen),
    "forks/*.json": lambda path: stored.read(path, Fork).verify(),
    "notices/*.json": read_notice,
    "stamps/*.json": lambda path: verify_stamp(stored.read(path, Stamp)),
    "invitations/*.json": lambda path: stored.read(path, Invitation),
}
"""The files of a home that stand alone, and how each is read."""


def is_damaged(home: Home, path: Path) -> bool:
    """For a loose file, or the folder of a mark, a case or a local registry."""
    readers: dict[str, Callable[[Path], object]] = {
        "vault/*": lambda folder: StoredMark(home, folder).verify(),
        "registries/*": lambda folder: Log(folder).close(),
        "cases/*": _read_case,
        **LOOSE_FILES,
    }
    try:
        next(read for pattern, read in readers.items() if path.match(pattern))(path)
    except (Damaged, Invalid, msgspec.DecodeError, UnicodeDecodeError):
        return True
    return False


def _read_case(folder: Path) -> None:
    # No deeper: the models' folders hold files that an opponent named.
    for file in [*folder.glob("*.json"), *folder.glob("*/*.json")]:
        if file.parent.name != "suspect":
            msgspec.json.decode(file.read_bytes())
