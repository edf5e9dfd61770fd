"""Distinct signed statements, of the size that `protect` makes."""

import random
import secrets

from nacl.signing import SigningKey

from modeldeed_protocol.signing import Signed, public_key, sign
from modeldeed_protocol.statements import Classification, Layer, Statement

OWNERS = [SigningKey.generate() for _ in range(1000)]
TASK = Classification(10, "float32", (1, 28, 28))


def statements(registry: str, count: int) -> list[Signed]:
    return [_statement(registry, random.choice(OWNERS)) for _ in range(count)]


def _statement(registry: str, owner: SigningKey) -> Signed:
    layers = (
        Layer("triggers/v1", "label/v1", 10, 512, secrets.token_hex(32), "drawn"),
        Layer("boundary/v1", "pair/v1", 2, 1024, secrets.token_hex(32), "drawn"),
    )
    digests = secrets.token_hex(32), secrets.token_hex(32)
    return sign(Statement(secrets.token_hex(16), public_key(owner), registry, TASK, layers, *digests), owner)
