"""Real servers under concurrent load, and killing them."""

import os
import random
import signal
import socket
import subprocess
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx

from modeldeed.serving import served
from modeldeed_protocol.wire import Batch
from support.logs import database_option
from support.promises import Promises

NO_LIMITS = [f"--{name}=1000000" for name in ("address-rate", "key-rate", "address-storage", "key-storage")]
VICTIMS = ("worker", "parent", "both")


def server(folder, database=None, *options, arbiters=()):
    return served(folder, arbiters, options=[*NO_LIMITS, *database_option(database), *options])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"it did not happen within {seconds} s"
        time.sleep(0.005)


def workers(running):
    listed = subprocess.run(["pgrep", "-P", str(running.process.pid)], capture_output=True, check=True)
    return [int(pid) for pid in listed.stdout.split()]


class Load:
    """Clients that write and read without pause, and send again whatever got no receipt."""

    def __init__(self, promises):
        self.promises, self.statuses, self.unanswered = promises, Counter(), deque()
        self._lock = threading.Lock()

    @contextmanager
    def on(self, *urls, clients=8):
        stop = threading.Event()
        with ThreadPoolExecutor(clients + len(urls)) as pool:
            self._clients = [pool.submit(self._write, urls[number % len(urls)], stop) for number in range(clients)]
            self._clients += [pool.submit(self._read, url, stop) for url in urls]
            try:
                yield self
            finally:
                stop.set()
        for client in self._clients:
            client.result()

    def wait_for(self, count, seconds=60):
        """That many more receipts."""
        target = len(self.promises.receipts) + count
        wait_until(lambda: len(self.promises.receipts) >= target or any(one.done() for one in self._clients), seconds)

    def _write(self, url, stop):
        while not stop.is_set():
            try:
                body = self.unanswered.popleft()
            except IndexError:
                statements = tuple(self.promises.statement() for _ in range(8 if random.random() < 0.1 else 1))
                body = Batch(statements) if statements[1:] else statements[0]
            status = None
            with suppress(httpx.TransportError):
                path = "/v1/batch" if isinstance(body, Batch) else "/v1/statements"
                status = self.promises.post(url, body, path).status_code
            with self._lock:
                self.statuses[status] += 1
            if status != 200:
                self.unanswered.append(body)
                stop.wait(0.02)

    def _read(self, url, stop):
        while not stop.wait(0.005):
            with suppress(httpx.TransportError):
                statuses = self.promises.look(url)
                with self._lock:
                    self.statuses.update(statuses - {200})


def kill_under_load(folder, database, kills, seed=0):
    """Kill one log's server that many times, each at a random moment, and then see what it kept."""
    dice, load = random.Random(seed), None
    for number in range(kills):
        with server(folder, database) as running:
            load = load or Load(Promises(running.key))
            with load.on(running.url):
                load.wait_for(1)
                victim = VICTIMS[number % len(VICTIMS)]
                pids = [running.process.pid] * (victim != "worker") + workers(running) * (victim != "parent")
                time.sleep(dice.uniform(0, 0.3))
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                # Neither may outlive the other.
                running.process.wait(60)
                wait_until(lambda: not _is_listening(running.url))
    with server(folder, database) as running:
        return load.promises.reckon(running.url), load.statuses


def _is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0
