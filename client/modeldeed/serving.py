"""A served registry or witness that lasts as long as a `with` block, for demonstrations and tests."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from modeldeed_protocol.errors import ModeldeedError


@dataclass(frozen=True)
class Served:
    url: str
    key: str
    process: "subprocess.Popen[bytes]"


def served(
    folder: Path, arbiters: Sequence[str] = (), port: int = 0, options: Sequence[str] = ()
) -> AbstractContextManager[Served]:
    """It writes only in and beside the folder."""
    listed = (f"--arbiter={key}" for key in arbiters)
    return running(
        "serve", f"--port={port}", f"--data={folder}", f"--high-water={folder}.high-water", *listed, *options
    )


@contextmanager
def running(command: str, *options: str) -> Iterator[Served]:
    arguments = [sys.executable, "-m", "modeldeed", command, "--json", *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        try:
            announcement = process.stdout and process.stdout.readline()
            if not announcement:
                raise ModeldeedError("the server did not start", f"run `modeldeed {command}` to see why")
            facts = json.loads(announcement)
            yield Served(facts["url"], facts["key"], process)
        finally:
            process.terminate()
