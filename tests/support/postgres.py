"""A real PostgreSQL server of the tests' own."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

# Debian keeps the server's programs off the PATH.
_INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
PROGRAMS = _INITDB and Path(_INITDB).resolve().parent


class Cluster:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as trial:
            self.port = trial.getsockname()[1]
        # PostgreSQL refuses to run as root.
        self.folder, self._user = folder, "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._password = secrets.token_hex(16)
        (folder / "password").write_text(self._password)
        self._run("initdb", "--no-sync", "--username=tests", "--auth=password", f"--pwfile={folder}/password")

    def url(self, name):
        return f"postgresql://tests:{self._password}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"log_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -N 300"
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder}/log", f"--options={options}")

    def stop(self):
        """As a crash does, with no checkpoint."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [PROGRAMS / program, f"--pgdata={self.folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def cluster():
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        running = Cluster(Path(folder))
        running.start()
        try:
            yield running
        finally:
            running.stop()
