"""Where and when something was logged, as commands report it."""

from dataclasses import dataclass
from pathlib import Path

from modeldeed_judge.wording import iso_time
from modeldeed_protocol.receipts import Notarised


@dataclass(frozen=True)
class Dated:
    signer: str
    registry: str
    index: int
    time: str
    file: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, logged: Notarised, file: Path | None = None, *notes: str) -> "Dated":
        place, written = logged.place(), str(file) if file else None
        return cls(logged.signed.signer, place.registry, place.index, iso_time(place.time), written, notes)
