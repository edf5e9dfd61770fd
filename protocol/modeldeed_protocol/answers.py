"""The answers that a draw assigns to committed probes."""

import hmac
from collections.abc import Callable

from modeldeed_protocol.encoding import Digest, frame, uint64

_BLOCK_VALUES = 2**256


def answer_key(statement: Digest, draw: Digest, layer: int, outcomes: int) -> Callable[[int, bytes], int]:
    """The function from a probe's index and salt to its answer, which is uniform over the outcomes."""
    context = frame(b"modeldeed/answer/v1", bytes.fromhex(statement), bytes.fromhex(draw), uint64(layer))
    # Values past the last whole multiple of K would favour the low answers.
    unbiased = _BLOCK_VALUES - _BLOCK_VALUES % outcomes

    def answer(index: int, salt: bytes) -> int:
        attempt = 0
        while True:
            value = int.from_bytes(hmac.digest(salt, context + uint64(index) + uint64(attempt), "sha256"), "big")
            if value < unbiased:
                return value % outcomes
            attempt += 1

    return answer
