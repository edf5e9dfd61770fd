"""Group commit: whatever arrives while one transaction is being written goes into the next, under one checkpoint."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from modeldeed_protocol import merkle
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.errors import ModeldeedError
from modeldeed_protocol.receipts import MAX_ENTRY_BYTES, Receipt
from modeldeed_registry.errors import Overloaded, StorageFailed, TooLarge
from modeldeed_registry.ledger import Ledger
from modeldeed_registry.limits import Limits, Meter, Quotas, effort
from modeldeed_registry.log import Log
from modeldeed_registry.submissions import Submission

MAX_WAITING = 128
"""Requests, counting those being written. Past it, new ones are turned away."""
MAX_BESIDE = 16
"""Of the writes that add no entry."""
MAX_GROUP = 1024
GATHER_SECONDS = 0.004
"""The least time from a shared group to the next, which gathers company. A lone writer never waits."""
WRITER_PRICE = 4
"""Everyone waits for the one writer, so its time costs a sender this many times more."""

Outcome: TypeAlias = Receipt | ModeldeedError


@dataclass
class _Job:
    submissions: Sequence[Submission]
    address: str
    placed: list[int | ModeldeedError] = field(default_factory=list)
    fresh: dict[int, Receipt] | None = None
    """The receipts of the whole group. Set only once the group is durable."""
    failure: ModeldeedError | None = None
    seconds: float = 0
    """Of the writer's time."""
    called: threading.Lock = field(default_factory=threading.Lock)
    """Released when the job is finished, or is to write the next group."""


class Sequencer:
    """It has no thread of its own: the first request to wait writes the group, and hands the turn on."""

    def __init__(self, log: Log, limits: Limits | None = None, *, max_group: int = MAX_GROUP) -> None:
        self.log, self._max_group = log, max_group
        self.quotas = Quotas(limits, log.secret("usage")) if limits else None
        self.commits = self.failed_commits = 0
        self._beside = threading.Semaphore(MAX_BESIDE)
        self._lock, self._queue, self._gather_until = threading.Lock(), list[_Job](), 0.0

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def submit(self, submission: Submission, address: str = "") -> Receipt:
        (outcome,) = self.submit_all([submission], address)
        if isinstance(outcome, ModeldeedError):
            raise outcome
        return outcome

    def submit_all(self, submissions: Sequence[Submission], address: str = "") -> list[Outcome]:
        """One refusal does not stop the others."""
        job = _Job(submissions, address)
        job.called.acquire()
        with self._lock:
            if len(self._queue) >= MAX_WAITING:
                raise _overloaded()
            self._queue.append(job)
            is_first = len(self._queue) == 1
        if not is_first:
            job.called.acquire()
        if job.fresh is None and job.failure is None:
            started = time.thread_time()
            self._lead()
            effort.adjust(started - time.thread_time())
        effort.adjust(WRITER_PRICE * job.seconds)
        if job.fresh is None:
            assert job.failure
            raise type(job.failure)(job.failure.cause, job.failure.hint)
        return self._outcomes(job.placed, job.fresh)

    def write_beside(self, write: Callable[[Ledger], None]) -> None:
        """For what is kept beside the log, and gets no receipt."""
        if not self._beside.acquire(blocking=False):
            raise _overloaded()
        try:
            self.log.extend(write)
        finally:
            self._beside.release()

    def _lead(self) -> None:
        group = self._queue[:1]
        failure: ModeldeedError = StorageFailed("the registry failed while writing", "try again later")
        try:
            if (wait := self._gather_until - time.monotonic()) > 0:
                time.sleep(wait)
            group = self._next_group()
            self._gather_until = time.monotonic() + GATHER_SECONDS * (len(group) > 1)
            fresh = self._write(group)
            self.commits += 1
            for job in group:
                job.fresh = fresh
        except Exception as error:
            self.failed_commits += 1
            if isinstance(error, ModeldeedError):
                failure = error
            else:
                logging.getLogger(__name__).exception("a group of entries was not written")
        finally:
            with self._lock:
                del self._queue[: len(group)]
                successor = self._queue[:1]
            for job in group:
                job.failure = failure if job.fresh is None else None
            for job in (*successor, *group[1:]):
                job.called.release()

    def _next_group(self) -> list[_Job]:
        group, size = list[_Job](), 0
        for job in self._queue[:]:
            size += len(job.submissions)
            if group and size > self._max_group:
                break
            group.append(job)
        return group

    def _write(self, group: Sequence[_Job]) -> dict[int, Receipt]:
        appended: list[bytes] = []

        def fill(ledger: Ledger) -> None:
            submissions = [submission for job in group for submission in job.submissions]
            ledger.look_up(topic for submission in submissions for topic in submission.consults)
            spenders = {job.address for job in group} | {submission.signed.signer for submission in submissions}
            meter = self.quotas.meter(ledger, spenders) if self.quotas else None
            for job in group:
                started = time.thread_time()
                job.placed = [_place(ledger, meter, submission, job.address) for submission in job.submissions]
                job.seconds = time.thread_time() - started
            if meter:
                meter.save()
            appended.extend(ledger.appended)

        head = self.log.extend(fill)
        positions = range(head.edge.size - len(appended), head.edge.size)
        proofs = merkle.prove_inclusions(positions, head.edge.size, head.edge.subtree)
        return dict(zip(positions, map(head.receipt, appended, positions, proofs), strict=True))

    def _outcomes(self, placed: Sequence[int | ModeldeedError], fresh: dict[int, Receipt]) -> list[Outcome]:
        if earlier := sorted({one for one in placed if isinstance(one, int) and one not in fresh}):
            with self.log.reading() as view:
                fresh = fresh | {position: view.receipt(position) for position in earlier}
        return [fresh[one] if isinstance(one, int) else one for one in placed]


def _overloaded() -> Overloaded:
    return Overloaded("the registry has more to write than it can take", 0)


def _place(ledger: Ledger, meter: Meter | None, submission: Submission, address: str) -> int | ModeldeedError:
    try:
        if (known := submission.admit(ledger)) is not None:
            return known
        entry = encode(submission.entry(ledger.time))
        if len(entry) > MAX_ENTRY_BYTES:
            raise TooLarge(f"a log entry is at most {MAX_ENTRY_BYTES} bytes")
        payer = submission.payer(ledger)
        if meter:
            meter.charge(address, payer, len(entry) + submission.bytes_beside)
    except ModeldeedError as refusal:
        return refusal
    position = ledger.append(entry, submission.filed_under)
    submission.keep(ledger, position)
    return position
