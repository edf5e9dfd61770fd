"""A sealed model and its calibration set, as one encrypted file that goes to the arbiter outside the relay."""

import io
import zipfile
from pathlib import Path
from typing import Literal

import numpy as np

from modeldeed import stored
from modeldeed.docket import LiveCase, arbiters_encryption_key, context
from modeldeed.keys import encrypt
from modeldeed.vault import CALIBRATION, Salted, StoredMark
from modeldeed_judge.claims import Admitted
from modeldeed_judge.record import Calibration, Exhibit
from modeldeed_judge.suspect import FrozenSuspect, set_up
from modeldeed_marks.files import MAIN_FILE, manifest_of, pack, unpack
from modeldeed_protocol.cases import Party
from modeldeed_protocol.encoding import Count, Message, Salt, decode, digest, encode
from modeldeed_protocol.errors import BadInput, Invalid
from modeldeed_protocol.statements import Manifest
from modeldeed_registry import durable

MAX_CALIBRATION_ROWS = 1000


class Label(Message, frozen=True, tag="modeldeed/exhibit-label/v1"):
    """The first line of an exhibit. The calibration set's file follows, and then the model's files."""

    party: Literal["claimant", "respondent"]
    seal_salt: Salt
    manifest: Manifest
    calibration: Salted | None
    calibration_bytes: Count


def write_exhibit(live: LiveCase, mark: StoredMark, path: Path) -> None:
    record, manifest = mark.record, mark.seal_record.manifest
    examples = mark.file(CALIBRATION).read_bytes() if record.calibration else b""
    party: Literal["claimant", "respondent"] = "claimant" if live.role is Party.CLAIMANT else "respondent"
    label = encode(Label(party, record.seal_salt, manifest, record.calibration, len(examples)))
    content = b"".join([label, b"\n", examples, pack(mark.sealed_files()[MAIN_FILE])])
    durable.write(path, encrypt(content, arbiters_encryption_key(live.registry, live.case.arbiter), _context(live)))


def receive_exhibit(live: LiveCase, path: Path, marks: dict[Party, Admitted]) -> None:
    """Keep an exhibit in the case's folder, if it is what a side sealed. A wrong one can be sent again."""
    try:
        content = live.keys.decrypt(stored.given_bytes(path, "a file from `dispute exhibit`"), _context(live))
        first_line, _, rest = content.partition(b"\n")
        label = decode(first_line, Label)
    except Invalid as error:
        raise BadInput(f"{path} is not an exhibit for this case", "ask for the file from `dispute exhibit`") from error
    party, examples = Party(label.party), rest[: label.calibration_bytes]
    own, other = marks[party], next(mark for side, mark in marks.items() if side is not party)
    folder, shown = live.folder / f"{party}-sealed", label.calibration
    with durable.draft_folder(folder) as draft:
        graph = unpack(rest[label.calibration_bytes :], label.manifest, draft / "model")
        is_sealed = manifest_of(graph).commitment(label.seal_salt) == own.sealed.seal.model
        is_committed = (shown.commitment if shown else None) == own.statement.calibration
        if not (is_sealed and is_committed and (not shown or shown.digest == digest(examples))):
            raise BadInput(f"{path} does not hold what the {party} sealed", "they may send it again until the deadline")
        setups = [set_up(graph, mark.statement.task, mark.holding.names, must_run=False) for mark in (own, other)]
        calibration = None
        if shown and setups[0].calling:
            model = FrozenSuspect(graph, own.statement.task, own.holding.names, setups[0])
            calibration = Calibration(shown.salt, shown.digest, *_score(model, examples))
        stored.write(draft / "exhibit.json", Exhibit(label.seal_salt, setups[0], setups[1], calibration))
        if not folder.exists():
            durable.publish(draft, folder)


def received(live: LiveCase, party: Party) -> Exhibit | None:
    return stored.read_if_present(live.folder / f"{party}-sealed" / "exhibit.json", Exhibit)


def sealed_model_folder(live: LiveCase, party: Party) -> Path:
    return live.folder / f"{party}-sealed" / "model"


def _score(model: FrozenSuspect, examples: bytes) -> tuple[int, int]:
    """How many calibration inputs the model gets right, and of how many. A set that cannot be read scores nothing."""
    try:
        with zipfile.ZipFile(io.BytesIO(examples)) as archive:
            if sum(item.file_size for item in archive.infolist()) > len(examples):
                return 0, 0
        arrays = np.load(io.BytesIO(examples), allow_pickle=False)
        inputs, labels = arrays["inputs"][:MAX_CALIBRATION_ROWS], arrays["labels"][:MAX_CALIBRATION_ROWS].tolist()
        return sum(one == label for one, label in zip(model.classify(inputs), labels, strict=True)), len(labels)
    except Exception:
        return 0, 0


def _context(live: LiveCase) -> bytes:
    return context(live.registry, live.case.id, live.case.head, "exhibit", 0)
