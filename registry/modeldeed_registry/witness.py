"""A C2SP witness: it cosigns a log's checkpoint only if that extends the last one that it cosigned."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from flask import Flask, Response, request
from werkzeug.exceptions import Forbidden, HTTPException, UnprocessableEntity

from modeldeed_protocol.checkpoints import EMPTY, Checkpoint, LogKey
from modeldeed_protocol.encoding import Message, decode, encode
from modeldeed_protocol.errors import BadInput, Damaged, Invalid, ModeldeedError, NotFound
from modeldeed_protocol.notes import Note
from modeldeed_protocol.proofs import Fork
from modeldeed_protocol.wire import MAX_MESSAGE_BYTES
from modeldeed_protocol.witnessing import SIZE_MEDIA_TYPE, Cosignature, CosignRequest, WitnessKey, origin_hash
from modeldeed_registry import durable
from modeldeed_registry.api import problems
from modeldeed_registry.api.bodies import read_body
from modeldeed_registry.errors import StorageFailed
from modeldeed_registry.founding import locked
from modeldeed_registry.keyfile import WitnessKeyFile

KEY_FILE = "witness-key.json"
MEMORY_FILE = "cosigned.json"


class _Memory(Message, frozen=True, tag="modeldeed/witness-memory/v1"):
    """One file for every log, so that losing it cannot pass for never having seen one."""

    checkpoints: dict[str, str]
    """By origin."""


class Cosigner:
    def __init__(
        self, folder: Path, logs: Sequence[LogKey], name: str | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self._folder, self._clock, self._logs = folder, clock, {key.origin: key for key in logs}
        if len(self._logs) != len(set(logs)):
            raise BadInput("two of those keys have one name", "give one key for each log")
        with locked(folder):
            if not (folder / KEY_FILE).exists():
                key_file = WitnessKeyFile.generate(name)
                durable.write(folder / MEMORY_FILE, encode(_Memory({})))
                durable.write(folder / KEY_FILE, encode(key_file))
            key_file = WitnessKeyFile.read(folder / KEY_FILE)
            self._remembered()
        self._signing_key = key_file.signing_key()
        self.key = WitnessKey(key_file.origin, bytes(self._signing_key.verify_key))
        if name not in (None, self.key.name):
            raise BadInput(f"the witness in {folder} is named {self.key.name}, for good", "leave --name out")

    def cosign(self, asked: CosignRequest) -> Cosignature | int:
        """The cosignature, or else the size that the proof has to start from."""
        note = Note.parse(asked.checkpoint)
        key = self._logs.get(note.text.partition("\n")[0])
        if key is None:
            raise NotFound("this witness does not know that log", "its operator adds one with `witness --log KEY`")
        try:
            new = Checkpoint.open(asked.checkpoint, key)
        except Invalid as error:
            raise Forbidden(error.cause) from error
        if asked.old_size > new.size:
            raise Invalid("the old size is larger than the checkpoint's")
        signed = note.signed_only_by(key)
        # The comparison and the write are one step, across processes too.
        with _storage(), locked(self._folder):
            checkpoints = self._remembered()
            last = checkpoints.get(key.origin)
            old = _read_back(last, key) if last else EMPTY
            if asked.old_size != old.size:
                return old.size
            try:
                new.verify_extends(old, asked.proof)
            except Invalid as error:
                if last and 0 < old.size == new.size and old != new:
                    fork = Fork.between(key, last, signed)
                    durable.write(self._folder / f"fork-{origin_hash(key.origin)[:16]}.json", encode(fork))
                raise UnprocessableEntity(error.cause) from error
            # Times never go backwards, whatever the clock does.
            now = max(int(self._clock()), self._time_of(last) if last else 1)
            cosignature = Cosignature.make(note, self.key.name, self._signing_key, now)
            memory = _Memory(checkpoints | {key.origin: signed + cosignature.line})
            durable.write(self._folder / MEMORY_FILE, encode(memory))
        return cosignature

    def last_cosigned(self, hashed_origin: str) -> str:
        with _storage(), locked(self._folder):
            checkpoints = self._remembered()
            # Whoever wrote the file may have failed before its name was on disk.
            durable.sync(self._folder)
        for origin, checkpoint in checkpoints.items():
            if origin_hash(origin) == hashed_origin:
                return checkpoint
        raise NotFound("this witness has cosigned nothing for that log")

    def _remembered(self) -> dict[str, str]:
        try:
            return decode((self._folder / MEMORY_FILE).read_bytes(), _Memory).checkpoints
        except (FileNotFoundError, Invalid) as error:
            raise _forgot() from error

    def _time_of(self, cosigned: str) -> int:
        with suppress(Invalid):
            if cosignature := self.key.cosignature(Note.parse(cosigned)):
                return cosignature.time
        return 1


def create_app(cosigner: Cosigner) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.post("/add-checkpoint")
    def add_checkpoint() -> Response:
        answer = cosigner.cosign(CosignRequest.parse(read_body(request.environ, MAX_MESSAGE_BYTES)))
        if isinstance(answer, int):
            return Response(f"{answer}\n", HTTPStatus.CONFLICT, content_type=SIZE_MEDIA_TYPE)
        return Response(answer.line, mimetype="text/plain")

    @app.get("/<hashed_origin>/checkpoint")
    def checkpoint(hashed_origin: str) -> Response:
        return Response(cosigner.last_cosigned(hashed_origin), 200, {"Cache-Control": "no-cache"}, "text/plain")

    for kind in (ModeldeedError, HTTPException):
        app.register_error_handler(kind, problems.respond)
    return app


@contextmanager
def _storage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageFailed(f"the witness's storage failed ({error.strerror})", "try again later") from error


def _read_back(checkpoint: str, key: LogKey) -> Checkpoint:
    try:
        return Checkpoint.open(checkpoint, key)
    except Invalid as error:
        raise _forgot() from error


def _forgot() -> Damaged:
    return Damaged(
        f"the witness's {MEMORY_FILE} is missing, damaged, or of another key for this log",
        "it could cosign two histories, so start a new witness in a new folder",
    )
