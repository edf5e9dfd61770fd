"""The log's latest checkpoint, and how much of it others have vouched for."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from modeldeed_protocol.errors import Damaged, Invalid
from modeldeed_protocol.witnessing import Cosignature, WitnessKey, cosignatures
from modeldeed_registry.view import View


@dataclass(frozen=True)
class State:
    root: str
    witnesses: list[tuple[WitnessKey, Cosignature | None]]
    witnessed_size: int
    """Of the checkpoint that the witnesses were last shown."""
    timestamped_size: int | None


def state_of(view: View, witnesses: Sequence[WitnessKey]) -> State:
    attested, timestamped = view.tables.last_attested(), view.tables.last_timestamped()
    try:
        found = {one.witness.public: one for one in cosignatures(attested.checkpoint, witnesses)} if attested else {}
    except Invalid as error:
        raise Damaged(f"the log's stored cosignatures are damaged ({error.cause})") from error
    return State(
        root=b64encode(view.head.edge.checkpoint.root).decode(),
        witnesses=[(key, found.get(key.public)) for key in witnesses],
        witnessed_size=attested.size if attested else 0,
        timestamped_size=timestamped.size if timestamped else None,
    )
