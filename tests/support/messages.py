"""Signed protocol messages, without a vault."""

import secrets

from nacl.signing import SigningKey

from modeldeed_protocol.signing import public_key, sign
from modeldeed_protocol.statements import Classification, Layer, Seal, Statement

OWNER, ARBITER, STRANGER = (SigningKey(bytes([number]) * 32) for number in (1, 2, 3))


def statement(registry, mark=None, key=OWNER, owner=OWNER):
    layer = Layer("own-probes/v1", "label/v1", 10, 100, secrets.token_hex(32), "drawn")
    task = Classification(10, "float32", (4,))
    return sign(Statement(mark or secrets.token_hex(16), public_key(owner), str(registry), task, (layer,)), key)


def seal(mark, key=OWNER, serial=None, draw=None):
    serial = serial or sign(mark.serial, key)
    return sign(Seal(mark.statement.mark, mark.digest, draw or mark.draw, serial, secrets.token_hex(32)), key)
