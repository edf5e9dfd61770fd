"""How a registry slows as its log grows tenfold, and how fast the log is audited."""

import random
import re
import shutil
import statistics
import time
from contextlib import closing
from pathlib import Path

import httpx
from nacl.signing import VerifyKey

import modeldeed
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.statements import serial_for
from modeldeed_registry.log import Log
from modeldeed_registry.marks import Drawing
from modeldeed_registry.sequencer import Sequencer
from traffic.load import get, send
from traffic.statements import OWNERS, statements
from traffic.throughput import ROUNDS, singly, unthrottled

CHUNK = 1000
READS = 2000


def measure(folder: Path, entries: int) -> dict[str, object]:
    small, large = folder / "small", folder / "large"
    serials = {small: _fill(small, entries // 10)}
    shutil.copytree(small, large)
    serials[large] = serials[small] + _fill(large, entries - entries // 10)
    rounds = {log: [] for log in serials}
    audit = _audit(large, folder / "auditor")
    for _ in range(ROUNDS):
        for log, size in ((small, entries // 10), (large, entries)):
            rounds[log].append(_round(log, size, serials[log]))
    before, after = ({name: statistics.median(one[name] for one in log) for name in log[0]} for log in rounds.values())
    ratios = {name: after[name] / before[name] for name in before}
    return {f"at_{entries // 10}": before, f"at_{entries}": after, "growth": ratios, **audit}


def _fill(folder: Path, count: int) -> list[str]:
    """Returns one serial in fifty."""
    serials = []
    with closing(Log(folder)) as log:
        sequencer = Sequencer(log)
        for _ in range(count // CHUNK):
            sent = statements(str(log.key), CHUNK)
            sequencer.submit_all([Drawing(signed) for signed in sent])
            serials += [serial_for(signed.digest).number for signed in sent[::50]]
    return serials


def _round(folder: Path, size: int, serials: list[str]) -> dict[str, float]:
    started = time.perf_counter()
    with unthrottled(folder) as registry:
        httpx.get(f"{registry.url}/health", verify=False).raise_for_status()
        restart = time.perf_counter() - started
        proofs = [get(f"/v1/proofs/{index}.tlog-proof") for index in random.choices(range(size), k=READS)]
        wanted = random.choices(serials, k=READS // 2)
        searches = [get(path) for serial in wanted for path in (f"/search?q={serial}", f"/marks/{serial}")]
        return {
            "restart_s": restart,
            "append_ms": 1000 / singly(registry.url, registry.key, 5000).per_second,
            "proof_ms": 1000 / send(registry.url, proofs, 1).per_second,
            "search_and_page_ms": 2000 / send(registry.url, searches, 1).per_second,
            "peak_memory_mb": _peak_megabytes(registry.process.pid),
        }


def _audit(folder: Path, home: Path) -> dict[str, float]:
    signed = [OWNERS[0].sign(encode(one.message)) for one in statements("any", 10_000)]
    started, key = time.perf_counter(), VerifyKey(bytes(OWNERS[0].verify_key))
    for message in signed:
        key.verify(message)
    bare = len(signed) / (time.perf_counter() - started)
    with unthrottled(folder) as registry:
        started = time.perf_counter()
        audit = modeldeed.audit_log(registry.url, home=modeldeed.Home(home))
        assert audit.holds and audit.verified == audit.size
        audited = audit.verified / (time.perf_counter() - started)
    return {"audit_per_s": audited, "bare_signatures_per_s": bare, "audit_share_of_bare": audited / bare}


def _peak_megabytes(parent: int) -> float:
    """Of the server and its worker together, counting twice what they share."""
    children = [
        pid for task in Path(f"/proc/{parent}/task").iterdir() for pid in (task / "children").read_text().split()
    ]
    peaks = (re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1] for pid in (parent, *children))
    return sum(map(int, peaks)) * 1024 / 1e6
