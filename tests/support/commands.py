"""Running the real command line."""

import json
import os
import subprocess
import sys


def run(*arguments, status=0, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "modeldeed", *map(str, arguments)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def refusal(*arguments, **environment):
    """The one line that a failed command prints, which has a cause and a next step."""
    done = run(*arguments, status=2, **environment)
    (line,) = done.stderr.splitlines()
    assert done.stdout == ""
    assert line.startswith("error: ") and "; " in line and "unexpected" not in line
    return line


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
