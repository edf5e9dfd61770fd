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
    witnesses: list[tuple[WitnessKey, Cosignature | None, int]]
    """With the latest cosignature of each, and the size that it is for."""
    timestamped_size: int | None


def state_of(view: View, witnesses: Sequence[WitnessKey]) -> State:
    timestamped = view.tables.last_timestamped()
    try:
        found = {
            one.witness.public: (one.witness, one, attested.size)
            for attested in reversed(view.cosigned())
            for one in cosignatures(attested.checkpoint, witnesses)
        }
    except Invalid as error:
        raise Damaged(f"the log's stored cosignatures are damaged ({error.cause})") from error
    return State(
        root=b64encode(view.head.edge.checkpoint.root).decode(),
        witnesses=[found.get(key.public, (key, None, 0)) for key in witnesses],
        timestamped_size=timestamped.size if timestamped else None,
    )
