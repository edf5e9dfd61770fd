"""Go's golang.org/x/mod/sumdb, which shares no code with us, verifies a served log and rejects a corrupted one."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from werkzeug import Request, Response

from modeldeed_registry.log import Log
from support.hosting import hosted_witness, listening
from support.load import server, wait_until
from support.promises import HTTP, Promises

GOPATH = Path("/usr/share/gocode")
SIZES = (1, 2, 3, 7, 255, 256, 257, 512, 600)


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    if not (shutil.which("go") and (GOPATH / "src/golang.org/x/mod/sumdb").is_dir()):
        pytest.skip("this needs Debian's golang-go and golang-golang-x-mod-dev")
    folder = tmp_path_factory.mktemp("go")
    settings = {"GO111MODULE": "off", "GOPATH": str(GOPATH)}
    source = Path(__file__).with_name("go") / "verify.go"
    subprocess.run(["go", "build", "-o", folder / "verify", source], env=os.environ | settings, check=True)
    return lambda *arguments: subprocess.run([folder / "verify", *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def witnessed(verify, tmp_path_factory):
    """A real server's URL and key, and a file for each checkpoint that it signed on the way."""
    folder = tmp_path_factory.mktemp("witnessed")
    with (
        closing(Log(folder / "registry", "example.test/log")) as log,
        hosted_witness(folder / "witness", log.key) as witness,
        server(folder / "registry", None, "--witness", str(witness.key), witness.url) as registry,
    ):
        promises = Promises(registry.key)
        for size in SIZES:
            promises.grow(registry.url, size - len(promises.receipts))
            (folder / str(size)).write_text(promises.receipts[-1][1].checkpoint)
        wait_until(lambda: f"\n{SIZES[-1]}\n" in HTTP.get(f"{registry.url}/checkpoint").text)
        yield registry.url, registry.key, *(folder / str(size) for size in SIZES)


def test_go_verifies_checkpoints_proofs_and_tiles(verify, witnessed):
    done = verify(*witnessed)
    assert done.returncode == 0, done.stderr
    checked = json.loads(done.stdout)
    assert checked.pop("inclusions") > 30
    assert checked == {"entries": SIZES[-1], "cosignatures": 1, "consistencies": len(SIZES)}


def flipped(content):
    return content[:100] + bytes([content[100] ^ 1]) + content[101:]


def swapped(pattern):
    """The two neighbouring hashes that a pattern finds."""
    return lambda content: re.sub(pattern, rb"\2\1", content, count=1)


@pytest.mark.parametrize(
    ("path", "corrupt", "complaint"),
    [
        ("/checkpoint", lambda note: note.replace(b"\n600\n", b"\n599\n"), "checkpoint: invalid signature"),
        ("/tile/entries/001", flipped, "root of the entries"),
        ("/tile/0/000", flipped, "tiles"),
        ("/tile/0/002.p/88", flipped, "tiles"),
        ("/tile/1/000.p/2", lambda tile: tile[32:] + tile[:32], "tiles"),
        ("/v1/proofs/599.tlog-proof", swapped(rb"(?m)^(.{43}=\n)(.{43}=\n)"), "inclusion"),
        ("/v1/consistency/257/600", swapped(rb'("\w{64}",)("\w{64}",)'), "consistency"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("/") else "",
)
def test_go_rejects_a_corrupted_log(verify, witnessed, path, corrupt, complaint):
    url, *rest = witnessed

    @Request.application
    def proxy(request):
        content = HTTP.get(url + request.path).raise_for_status().content
        return Response(corrupt(content) if request.path == path else content)

    with listening(proxy) as corrupted:
        done = verify(corrupted, *rest)
    assert done.returncode == 1 and complaint in done.stderr, done.stderr
