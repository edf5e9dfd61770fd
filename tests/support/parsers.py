"""Each parser as a function of bytes, with valid inputs to start from. It may raise only our own errors."""

import os
import subprocess
import tempfile
from base64 import b64encode
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec
from nacl.signing import SigningKey

from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notes import Note, decode_text
from modeldeed_protocol.notices import Timestamp
from modeldeed_protocol.proofs import EntryProof, Fork
from modeldeed_protocol.receipts import DrawEntry, PublicEntry, Receipt, StepEntry, decode_entry
from modeldeed_protocol.signing import Signed, sign
from modeldeed_protocol.statements import Classification, Layer, Statement
from modeldeed_protocol.tiles import Edge, Tile, Tree, pack_bundle, unpack_bundle
from modeldeed_protocol.wire import MAX_NESTING, About, Batch, BatchResult, BatchResults, Posting, Problem
from modeldeed_protocol.witnessing import Cosignature, CosignRequest, WitnessKey
from modeldeed_registry.api.bodies import within_nesting
from modeldeed_registry.errors import TooLarge
from modeldeed_registry.high_water import SECTOR_BYTES, HighWater
from modeldeed_registry.replay import open_entry
from modeldeed_registry.timestamps import verify_timestamp
from support.messages import OWNER

LOG_SECRET, WITNESS_SECRET = SigningKey(bytes(range(32))), SigningKey(bytes(range(32, 64)))
LOG = LogKey("example.test/log", bytes(LOG_SECRET.verify_key))
WITNESS = WitnessKey("example.test/witness", bytes(WITNESS_SECRET.verify_key))

_LAYER = Layer("own-probes/v1", "label/v1", 10, 100, "ab" * 32, "drawn")
_STATEMENT = Statement(
    "01" * 16, bytes(OWNER.verify_key).hex(), str(LOG), Classification(10, "float32", (4,)), (_LAYER,)
)
SIGNED = sign(_STATEMENT, OWNER)
ENTRIES = [
    encode(DrawEntry(5, SIGNED, "cd" * 32)),
    encode(PublicEntry(6, sign(Timestamp("ef" * 32), OWNER))),
    encode(StepEntry(7, "02" * 16, "03" * 32)),
]
_EDGE = Edge().grown([merkle.leaf_hash(entry) for entry in ENTRIES])
NOTE = _EDGE.checkpoint.sign(LOG.origin, LOG_SECRET)
_COSIGNATURE = Cosignature.make(Note.parse(NOTE), WITNESS.name, WITNESS_SECRET, 1_700_000_000)
COSIGNED = NOTE + _COSIGNATURE.line
_RECEIPT = Receipt(msgspec.Raw(ENTRIES[0]), 0, tuple(map(bytes.hex, merkle.prove_inclusion(0, 3, _EDGE.subtree))), NOTE)
_RIVAL = Checkpoint(2, bytes(32))
_FORK = Fork.between(LOG, _RIVAL.sign(LOG.origin, LOG_SECRET), NOTE, Tree(_EDGE, None))
_MESSAGES = (
    SIGNED,
    _STATEMENT,
    _RECEIPT,
    About(str(LOG), ("04" * 32,), NOTE, 9),
    Batch((SIGNED,)),
    BatchResults((BatchResult(_RECEIPT), BatchResult(problem=Problem(409, "Conflict", "taken")))),
    Posting(SIGNED, (b"secret",)),
)

_AUTHORITY = """[tsa]
default_tsa=t
[t]
serial=serial
signer_digest=sha256
default_policy=1.2.3.4
digests=sha256
ess_cert_id_alg=sha256
"""


def note(content):
    parsed = Note.parse(decode_text(content))
    lines = "".join(f"— {name} {b64encode(signed).decode()}\n" for name, signed in parsed.signatures)
    assert f"{parsed.text}\n{lines}".encode() == content
    assert min(content.replace(b"\n", b" ")) >= 0x20 and all(len(signed) > 4 for _, signed in parsed.signatures)


def key(content):
    text = decode_text(content)
    assert str((WitnessKey if "witness" in text else LogKey).parse(text)) == text


def checkpoint(content):
    """Nothing but what the log signed can open."""
    assert Checkpoint.open(decode_text(content), LOG) == _EDGE.checkpoint
    assert Note.parse(content.decode()).signed_only_by(LOG) == NOTE


def signed_text(content):
    """Whatever a log's own key may sign."""
    opened = Checkpoint.open(signed_by_the_log(content), LOG)
    assert content.startswith(Note.parse(opened.sign(LOG.origin, LOG_SECRET)).text.encode())


def signed_by_the_log(text):
    return f"{decode_text(text)}\n{LOG.line(LOG_SECRET.sign(text).signature)}"


def cosignature(content):
    found = WITNESS.cosignature(Note.parse(decode_text(content)))
    assert found is None or (found == _COSIGNATURE and found.line.encode() in content)


def cosign_request(content):
    assert bytes(CosignRequest.parse(content)) == content


def tile_address(content):
    tile = Tile.parse(0, decode_text(content))
    assert tile.address.encode() == content and 0 < tile.width <= 256


def bundle(content):
    assert pack_bundle(unpack_bundle(content, len(ENTRIES))) == content


def entry_proof(content):
    proof = EntryProof.parse(content)
    assert bytes(proof) == content
    logged = proof.receipt.open(LogKey.parse(proof.registry))
    assert encode(logged.entry) == ENTRIES[logged.index]


def fork(content):
    proof = decode(content, Fork)
    assert encode(proof) == content and proof.verify() == (_RIVAL, _EDGE.checkpoint)


def entry(content):
    decoded = decode_entry(content)
    assert encode(decoded) == content
    open_entry(decoded)


def message(content):
    accepted = []
    for kind in map(type, _MESSAGES):
        with suppress(Invalid):
            accepted.append(decode(content, kind))
    if not accepted:
        raise Invalid("it is no message")
    (decoded,) = accepted
    assert encode(decoded) == content
    if isinstance(decoded, Signed):
        assert decoded.open(Statement) == _STATEMENT


def nesting(content):
    """Against a walk of one byte at a time. A backslash before a newline is not JSON, so either answer will do."""
    depth = deepest = 0
    is_quoted = is_escaped = False
    for character in content.decode("latin-1"):
        if is_escaped or (is_quoted and character == "\\"):
            is_escaped = not is_escaped
        elif character == '"':
            is_quoted = not is_quoted
        elif not is_quoted:
            depth += (character in "[{") - (character in "]}")
            deepest = max(deepest, depth)

    def fail():
        raise Invalid("malformed")

    try:
        within_nesting(fail, content)
    except (Invalid, TooLarge) as error:
        assert isinstance(error, TooLarge) == (deepest > MAX_NESTING) or b"\\\n" in content


def high_water(path, content):
    path.write_bytes(content)
    before = _lowest_free_descriptor()
    try:
        with closing(HighWater(LOG, path)) as mark:
            assert mark.known == _EDGE.checkpoint or not content
    finally:
        assert _lowest_free_descriptor() == before


def timestamp(root, time, content):
    assert verify_timestamp(content, NOTE, [root]) == time


def _lowest_free_descriptor():
    os.close(descriptor := os.open(tempfile.gettempdir(), os.O_RDONLY))
    return descriptor


def _timestamped(folder):
    (folder / "tsa.cnf").write_text(_AUTHORITY)
    (folder / "text").write_text(Note.parse(NOTE).text)
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=tsa -keyout tsa.key -out tsa.pem"
        " -addext extendedKeyUsage=critical,timeStamping",
        "ts -query -data text -sha256 -cert -out query",
        "ts -reply -config tsa.cnf -signer tsa.pem -inkey tsa.key -queryfile query -out reply",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    root, reply = (folder / "tsa.pem").read_text(), (folder / "reply").read_bytes()
    return partial(timestamp, root, verify_timestamp(reply, NOTE, [root])), [reply]


def _in_memory(parse, *valid):
    return lambda folder: (parse, [one.encode() if isinstance(one, str) else bytes(one) for one in valid])


TARGETS = {
    "note": _in_memory(note, NOTE, COSIGNED, "text\n\nmore\n\n— é AAAAAAA=\n"),
    "key": _in_memory(key, str(LOG), str(WITNESS)),
    "checkpoint": _in_memory(checkpoint, NOTE, COSIGNED),
    "signed text": _in_memory(signed_text, Note.parse(NOTE).text, Note.parse(NOTE).text + "extension\n"),
    "cosignature": _in_memory(cosignature, COSIGNED),
    "add-checkpoint": _in_memory(cosign_request, CosignRequest(2, [bytes(32)] * 2, NOTE), CosignRequest(0, [], NOTE)),
    "tile address": _in_memory(tile_address, "005", "x001/x234/067.p/255"),
    "bundle": _in_memory(bundle, pack_bundle([b"alpha", b"", bytes(300)])),
    "proof": _in_memory(entry_proof, EntryProof(str(LOG), _RECEIPT), EntryProof(str(LOG), _RECEIPT, b"reply")),
    "fork": _in_memory(fork, encode(_FORK)),
    "entry": _in_memory(entry, *ENTRIES),
    "message": _in_memory(message, *map(encode, _MESSAGES)),
    "nesting": _in_memory(nesting, "[" * MAX_NESTING + '"[\\"[",' + "]" * MAX_NESTING, '{"a":' * MAX_NESTING + "[]"),
    "high-water file": lambda folder: (partial(high_water, Path(folder) / "mark"), [NOTE.encode().ljust(SECTOR_BYTES)]),
    "timestamp": _timestamped,
}
"""Given a folder to work in, each gives its parser and its valid inputs."""
