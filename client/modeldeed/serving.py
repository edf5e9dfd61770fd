"""A served registry that lasts as long as a `with` block, for demonstrations and tests."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from modeldeed_protocol.errors import ModeldeedError


@dataclass(frozen=True)
class Served:
    url: str
    key: str
    process: "subprocess.Popen[bytes]"


@contextmanager
def served(folder: Path, arbiters: Sequence[str] = (), port: int = 0) -> Iterator[Served]:
    command = [sys.executable, "-m", "modeldeed", "serve", "--json", f"--port={port}", f"--data={folder}"]
    with subprocess.Popen([*command, *(f"--arbiter={key}" for key in arbiters)], stdout=subprocess.PIPE) as process:
        try:
            announcement = process.stdout and process.stdout.readline()
            if not announcement:
                raise ModeldeedError("the registry did not start", "run `modeldeed serve` to see why")
            facts = json.loads(announcement)
            yield Served(facts["url"], facts["key"], process)
        finally:
            process.terminate()
