"""Writes the test vectors from docs/protocol.md alone: no modeldeed code, and other libraries than it uses."""

import hashlib
import hmac
import json
import struct
from base64 import b32encode, b64encode
from fractions import Fraction
from pathlib import Path

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

OWNER, LOG, STRANGER = (Ed25519PrivateKey.from_private_bytes(bytes([number]) * 32) for number in (1, 2, 3))
ORIGIN = "example.test/log"
STAKES = [Fraction(share) for share in ("1", ".9", ".75", ".5", ".3", ".2", ".1", ".05")]


def sha(data):
    return hashlib.sha256(data).digest()


def u64(*numbers):
    return struct.pack(f">{len(numbers)}Q", *numbers)


def frame(*fields):
    return b"".join(u64(len(field)) + field for field in fields)


def base64(data):
    return b64encode(data).decode()


def public(key):
    return key.public_key().public_bytes_raw()


def signed_bytes(signer, message):
    return frame(b"modeldeed/signed/v1", signer, rfc8785.dumps(message))


def sign(message, key=OWNER):
    signature = key.sign(signed_bytes(public(key), message))
    return {"message": message, "signer": public(key).hex(), "signature": signature.hex()}


def digest_of(signed):
    return sha(signed_bytes(bytes.fromhex(signed["signer"]), signed["message"]))


def root_and_path(leaves, index=0):
    if len(leaves) == 1:
        return sha(b"\0" + leaves[0]), []
    half = 2 ** ((len(leaves) - 1).bit_length() - 1)
    (left, left_path), (right, right_path) = (
        root_and_path(leaves[:half], index),
        root_and_path(leaves[half:], index - half),
    )
    return sha(b"\1" + left + right), [*left_path, right.hex()] if index < half else [*right_path, left.hex()]


def key_id(key):
    return sha(ORIGIN.encode() + b"\n\1" + public(key))[:4]


def receipted(signed, entries, index, key=LOG):
    root, path = root_and_path([rfc8785.dumps(entry) for entry in entries], index)
    text = f"{ORIGIN}\n{len(entries)}\n{base64(root)}\n"
    note = f"{text}\n— {ORIGIN} {base64(key_id(key) + key.sign(text.encode()))}\n"
    receipt = {
        "type": "modeldeed/receipt/v1",
        "entry": entries[index],
        "index": index,
        "proof": path,
        "checkpoint": note,
    }
    return {"type": "modeldeed/receipted/v1", "signed": signed, "receipt": receipt}


def evidence():
    cases = []
    for outcomes, size, results in [
        (10, 1024, "m" * 23),
        (10, 1024, "m" * 24),
        (2, 1024, "m" * 76),
        (2, 1024, "m" * 77),
        (1000, 1024, "m" * 8),
        (10, 512, "mxm-" * 30),
        (2, 2048, "mmmx-" * 20),
        (3, 5, "xxxxx"),
        (10, 100, ""),
    ]:
        held = [Fraction(1)] * 8
        for result in results:
            factors = [{"m": 1 + (outcomes - 1) * stake, "x": 1 - stake, "-": 1}[result] for stake in STAKES]
            held = [amount * factor for amount, factor in zip(held, factors, strict=True)]
        wealth = sum(held) / 8
        bits = max([b for b in range(1000) if wealth >= size * 2**b], default=0)
        cases.append(
            {"outcomes": outcomes, "size": size, "results": results, "wealth": str(wealth), "whole_bits": bits}
        )
    return cases


def mark():
    salts = [sha(b"salt %d" % index) for index in range(5)]
    rows = [struct.pack("<4f", index, 0.5, -1, 2) for index in range(5)]
    pairs = [[index, (index + 3) % 10] for index in range(5)]
    leaves = [
        frame(
            b"modeldeed/probe/v1", u64(index), salts[index], b"float32", u64(2, 2), rows[index], u64(*pairs[index]), b""
        )
        for index in range(5)
    ]
    layer = {"scheme": "boundary/v1", "reading": "pair/v1", "outcomes": 2, "size": 5, "answers": "drawn"}
    statement = sign(
        {
            "type": "modeldeed/statement/v1",
            "mark": "ab" * 16,
            "owner": public(OWNER).hex(),
            "registry": f"{ORIGIN}+{key_id(LOG).hex()}+{base64(bytes([1]) + public(LOG))}",
            "task": {
                "type": "modeldeed/task/classification/v1",
                "classes": 10,
                "input_dtype": "float32",
                "input_shape": [2, 2],
            },
            "layers": [layer | {"root": root_and_path(leaves)[0].hex()}],
        }
    )
    draw, digest = sha(b"draw"), digest_of(statement)
    letters = b32encode(digest[:15]).decode()
    number = "-".join(["MD", letters[:6], letters[6:12], letters[12:18], letters[18:]])
    serial = {"type": "modeldeed/serial/v1", "number": number, "statement": digest.hex()}
    seal = {"type": "modeldeed/seal/v1", "mark": "ab" * 16, "statement": digest.hex(), "draw": draw.hex()}
    seal |= {"serial": sign(serial), "model": sha(b"model").hex()}
    drawn = {"type": "modeldeed/entry/draw/v1", "time": 1800000000, "signed": statement, "draw": draw.hex()}

    def registration(name, valid, seal=sign(seal), first=False, log=LOG, **receipt_changes):  # noqa: B008
        entry = {"type": "modeldeed/entry/public/v1", "time": 1800000060, "signed": seal}
        entries = [entry, drawn] if first else [drawn, entry]
        logged = receipted(statement, entries, int(first), log)
        logged["receipt"] |= receipt_changes
        return {"name": name, "valid": valid, "statement": logged, "seal": receipted(seal, entries, 1 - first, log)}

    def opened(name, valid, index=2, salt=salts[2], **changes):
        probe = {"dtype": "float32", "shape": [2, 2], "data": base64(rows[2]), "pair": pairs[2]} | changes
        content = {"probe": probe, "salt": base64(salt), "proof": root_and_path(leaves, 2)[1]}
        return {"name": name, "valid": valid, "index": index, "opened": content}

    def answer(layer, index, outcomes):
        message = frame(b"modeldeed/answer/v1", digest, draw, u64(layer)) + u64(index, 0)
        value = int(hmac.new(salts[index], message, "sha256").hexdigest(), 16)
        assert value < 2**256 - 2**256 % outcomes
        return {
            "layer": layer,
            "index": index,
            "salt": salts[index].hex(),
            "outcomes": outcomes,
            "answer": value % outcomes,
        }

    return {
        "statement_digest": digest.hex(),
        "draw": draw.hex(),
        "serial": number,
        "registrations": [
            registration("as logged", True),
            registration("another draw than was logged", False, entry=drawn | {"draw": "00" * 32}),
            registration("another place in the log", False, index=1),
            registration("logged by a registry that the statement does not name", False, log=STRANGER),
            registration("sealed before the draw", False, first=True),
            registration("sealed by a stranger", False, sign(seal, STRANGER)),
            registration("a seal over another draw", False, sign(seal | {"draw": "00" * 32})),
            registration("a stranger's serial", False, sign(seal | {"serial": sign(serial, STRANGER)})),
            registration("another number", False, sign(seal | {"serial": sign(serial | {"number": "MD-1"})})),
            registration("a later version", False, sign(seal | {"type": "modeldeed/seal/v2"})),
            registration("an unknown field", False, sign(seal | {"extra": 1})),
        ],
        "openings": [
            opened("as committed", True),
            opened("another position", False, index=3),
            opened("another salt", False, salt=salts[3]),
            opened("other bytes", False, data=base64(rows[3])),
            opened("another type", False, dtype="int32"),
            opened("another shape", False, shape=[4]),
            opened("the pair reversed", False, pair=pairs[2][::-1]),
            opened("a label added", False, label=0),
        ],
        "answers": [answer(layer, index, k) for layer in (0, 1) for index in (0, 4) for k in (2, 10, 1000)],
    }


def graded():
    """Stakes come from a hash. `material` is a layer's digest of the file b"material"."""
    runs = []
    for size, tries, results in [(4, 1, "mx-m"), (600, 1, "m" * 160), (2816, 28, "mmmmmmmx-" * 30), (9, 1, "xxx")]:
        stakes = [
            [sha(u64(index, bettor))[0] * (bettor + 1) * 1000 // 2040 for bettor in range(8)]
            for index in range(len(results))
        ]
        held = [Fraction(1)] * 8
        for result, row in zip(results, stakes, strict=True):
            sign = {"m": 1, "x": -1, "-": 0}[result]
            held = [one * (1 + sign * Fraction(stake, 1000)) for one, stake in zip(held, row, strict=True)]
        wealth = sum(held) / 8
        bits = max(bits for bits in range(1000) if bits == 0 or wealth >= size * tries * 2**bits)
        rows = [" ".join(map(str, row)) for row in stakes]
        runs.append(
            {
                "size": size,
                "tries": tries,
                "results": results,
                "stakes": rows,
                "wealth": str(wealth),
                "whole_bits": bits,
            }
        )
    salt = bytes(range(32))
    material = sha(frame(b"modeldeed/salted/v1", salt, sha(b"material")))
    return {"salt": salt.hex(), "material": material.hex(), "runs": runs}


VECTORS = {"evidence.json": evidence, "graded.json": graded, "mark.json": mark}

if __name__ == "__main__":
    for name, make in VECTORS.items():
        Path(__file__).with_name(name).write_text(json.dumps(make(), indent=1) + "\n")
