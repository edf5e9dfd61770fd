"""A sealed model, a calibration set or shared material, as an encrypted file for the arbiter, outside the relay."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from modeldeed import stored
from modeldeed.docket import LiveCase, arbiters_encryption_key, context
from modeldeed.keys import encrypt
from modeldeed.vault import CALIBRATION, SEALED, SEALED_FILES, Salted, StoredMark
from modeldeed_judge.calibration import SharedSet
from modeldeed_judge.claims import Admitted
from modeldeed_judge.material import SharedMaterial
from modeldeed_judge.performance import Score, score
from modeldeed_judge.record import Calibration, Exhibit
from modeldeed_judge.suspect import FrozenSuspect, set_up
from modeldeed_marks.files import manifest_of, model_in, pack, unpack
from modeldeed_protocol.cases import UNDER_WAY, Party
from modeldeed_protocol.encoding import SALT_BYTES, Count, Message, Salt, decode, digest, encode
from modeldeed_protocol.errors import BadInput, Invalid
from modeldeed_protocol.statements import Manifest
from modeldeed_registry import durable

KEPT_SET = "calibration"
MATERIAL = "material"


class Label(Message, frozen=True, tag="modeldeed/exhibit-label/v1"):
    """The first line of an exhibit. The calibration set's file follows, and then the model's files."""

    party: Literal["claimant", "respondent"]
    seal_salt: Salt
    manifest: Manifest
    calibration: Salted | None
    calibration_bytes: Count


def write_calibration(live: LiveCase, mark: StoredMark, path: Path) -> None:
    assert mark.record.calibration
    shared = SharedSet(mark.file(CALIBRATION).read_bytes(), mark.record.calibration.salt)
    _write(live, shared.packed, path, "calibration")


def receive_calibration(live: LiveCase, paths: Sequence[stored.PathLike], mark: Admitted) -> SharedSet | None:
    """It is used for the freeze, and not kept."""
    if not paths:
        return None
    if len(paths) > 1:
        raise BadInput("only one file is wanted now, the calibration set", "pass one --exhibit")
    if shared := SharedSet.unpacked(_read(live, path := Path(paths[0]), "calibration"), mark.statement):
        return shared
    raise BadInput(f"{path} is not the calibration set that the mark committed to", "ask for it again, or --go-on")


def write_material(live: LiveCase, mark: StoredMark, layer: int, path: Path) -> None:
    shared = mark.material(layer)
    _write(live, bytes.fromhex(shared.salt) + shared.content, path, MATERIAL)


def receive_material(
    live: LiveCase, paths: Sequence[stored.PathLike], party: Party, mark: Admitted, layer: int
) -> None:
    """It is kept until the case is over, since each hearing reads the run afresh."""
    if len(paths) > 1:
        raise BadInput(f"only one file is wanted now, the {party}'s shared material", "pass one --exhibit")
    packed = _read(live, path := Path(paths[0]), MATERIAL)
    try:
        _material_in(packed).opened(mark.statement, layer)
    except Invalid as error:
        hint = "they may send it again until the deadline, and then you can --go-on"
        raise BadInput(f"{path} is refused, since {error.cause}", hint) from error
    durable.write(_material_path(live, party), packed)


def kept_material(live: LiveCase, party: Party) -> SharedMaterial | None:
    path = _material_path(live, party)
    return _material_in(path.read_bytes()) if path.exists() else None


def forget_material(live: LiveCase) -> None:
    """It is a side's real data, and their whole layer."""
    if live.case.stage not in UNDER_WAY:
        for party in (Party.CLAIMANT, Party.RESPONDENT):
            _material_path(live, party).unlink(missing_ok=True)


def _material_in(packed: bytes) -> SharedMaterial:
    return SharedMaterial(packed[SALT_BYTES:], packed[:SALT_BYTES].hex())


def _material_path(live: LiveCase, party: Party) -> Path:
    return live.folder / f"{party}-{MATERIAL}"


def write_exhibit(live: LiveCase, mark: StoredMark, path: Path) -> None:
    record, manifest = mark.record, mark.seal_record.manifest
    examples = mark.file(CALIBRATION).read_bytes() if record.calibration else b""
    party: Literal["claimant", "respondent"] = "claimant" if live.role is Party.CLAIMANT else "respondent"
    label = encode(Label(party, record.seal_salt, manifest, record.calibration, len(examples)))
    mark.sealed_files()
    _write(live, b"".join([label, b"\n", examples, pack(model_in(mark.folder / SEALED / SEALED_FILES))]), path)


def receive_exhibit(live: LiveCase, path: Path, marks: dict[Party, Admitted]) -> None:
    """Keep an exhibit in the case's folder, if it is what a side sealed. A wrong one can be sent again."""
    first_line, _, rest = _read(live, path).partition(b"\n")
    try:
        label = decode(first_line, Label)
    except Invalid as error:
        raise _not_an_exhibit(path) from error
    party, examples = Party(label.party), rest[: label.calibration_bytes]
    own, other = marks[party], next(mark for side, mark in marks.items() if side is not party)
    folder, shown = _folder(live, party), label.calibration
    shared = SharedSet.if_committed(examples, shown.salt if shown else None, own.statement)
    with durable.draft_folder(folder) as draft:
        model = unpack(rest[label.calibration_bytes :], label.manifest, draft / "model")
        is_sealed = manifest_of(model).commitment(label.seal_salt) == own.sealed.seal.model
        if not is_sealed or bool(shared) != bool(own.statement.calibration):
            raise BadInput(f"{path} does not hold what the {party} sealed", "they may send it again until the deadline")
        setups = set_up(model, own, shared, must_run=False), set_up(model, other, must_run=False)
        calibration = None
        if shared:
            (draft / KEPT_SET).write_bytes(shared.packed)
        if shared and setups[0].calling:
            frozen = FrozenSuspect(model, own.statement.task, own.holding.names, setups[0])
            rows = shared.examples(own.statement.task)
            calibration = Calibration(shared.salt, digest(examples), **vars(score(frozen, *rows) if rows else Score()))
        stored.write(draft / "exhibit.json", Exhibit(label.seal_salt, *setups, calibration))
        if not folder.exists():
            durable.publish(draft, folder)


def received(live: LiveCase, party: Party) -> Exhibit | None:
    return stored.read_if_present(_folder(live, party) / "exhibit.json", Exhibit)


def calibrated_for_other(live: LiveCase, party: Party, exhibit: Exhibit, marks: dict[Party, Admitted]) -> Exhibit:
    """A thief may seal a copy with its classes shuffled, so the other side's calibration set is put to it too."""
    side, other = next((side, mark) for side, mark in marks.items() if side is not party)
    if not (kept := _folder(live, side) / KEPT_SET).exists():
        return exhibit
    shared = SharedSet.unpacked(kept.read_bytes(), other.statement)
    return replace(exhibit, for_other_mark=set_up(sealed_model(live, party), other, shared, must_run=False))


def sealed_model(live: LiveCase, party: Party) -> Path:
    return model_in(_folder(live, party) / "model")


def _folder(live: LiveCase, party: Party) -> Path:
    return live.folder / f"{party}-sealed"


def _write(live: LiveCase, content: bytes, path: Path, kind: str = "exhibit") -> None:
    to = arbiters_encryption_key(live.registry, live.case.arbiter)
    durable.write(path, encrypt(content, to, _context(live, kind)))


def _read(live: LiveCase, path: Path, kind: str = "exhibit") -> bytes:
    try:
        return live.keys.decrypt(stored.given_bytes(path, "a file from `dispute exhibit`"), _context(live, kind))
    except Invalid as error:
        raise _not_an_exhibit(path) from error


def _not_an_exhibit(path: Path) -> BadInput:
    return BadInput(f"{path} is not an exhibit for this case", "ask for the file from `dispute exhibit`")


def _context(live: LiveCase, kind: str) -> bytes:
    return context(live.registry, live.case.id, live.case.head, kind, 0)
