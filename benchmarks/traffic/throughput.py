"""Receipts a second, beside an empty route and a registry that commits each request alone."""

import multiprocessing
import statistics
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from modeldeed.serving import Served, served
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.receipts import Receipt
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.wire import MAX_BATCH_MESSAGES, Batch, BatchResults
from modeldeed_registry import server
from modeldeed_registry.limits import Limits
from modeldeed_registry.listening import Address
from traffic.load import Answers, get, post, send
from traffic.statements import statements

CONNECTIONS = 64
BATCH_CONNECTIONS = 8
ROUNDS = 3
# The limits are still kept and checked, but set where one address cannot reach them.
LIMITS = Limits(address_rate=10**7, key_rate=10**7, address_storage=10**7, key_storage=10**7)


def unthrottled(folder: Path, database: str | None = None) -> AbstractContextManager[Served]:
    options = [f"--{name.replace('_', '-')}={value}" for name, value in vars(LIMITS).items()]
    return served(folder, options=[*options, *([f"--database={database}"] if database else [])])


def singly(url: str, key: str, count: int) -> Answers:
    sent = statements(key, count)
    answers = send(url, [post("/v1/statements", encode(signed)) for signed in sent], CONNECTIONS)
    _verify(key, sent, [decode(body, Receipt) for body in answers.bodies])
    return answers


def in_batches(url: str, key: str, count: int) -> float:
    sent = statements(key, count)
    batches = [Batch(tuple(sent[start : start + MAX_BATCH_MESSAGES])) for start in range(0, count, MAX_BATCH_MESSAGES)]
    answers = send(url, [post("/v1/batch", encode(batch)) for batch in batches], BATCH_CONNECTIONS)
    _verify(key, sent, [result.receipt for body in answers.bodies for result in decode(body, BatchResults).results])
    return count / answers.seconds


def measure(folder: Path, database: str | None) -> dict[str, float]:
    """The median of each figure over rounds that take turns, so that a slow spell falls on all alike."""
    rounds = []
    with unthrottled(folder, database) as registry, _ungrouped(folder, database) as baseline:
        singly(registry.url, registry.key, 500)
        for _ in range(ROUNDS):
            grouped = singly(registry.url, registry.key, 10_000)
            rounds.append(
                {
                    "receipts_per_s": grouped.per_second,
                    "p99_ms": 1000 * statistics.quantiles(grouped.latencies, n=100)[98],
                    "baseline_per_s": singly(baseline, registry.key, 2000).per_second,
                    "empty_route_per_s": send(registry.url, [get("/alive")] * 20_000, CONNECTIONS).per_second,
                    "batch_receipts_per_s": in_batches(registry.url, registry.key, 80 * MAX_BATCH_MESSAGES),
                }
            )
    figures = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    return figures | {
        "share_of_empty_route": figures["receipts_per_s"] / figures["empty_route_per_s"],
        "times_baseline": figures["receipts_per_s"] / figures["baseline_per_s"],
        "batch_times_single": figures["batch_receipts_per_s"] / figures["receipts_per_s"],
    }


def _verify(key: str, sent: Sequence[Signed], receipts: Sequence[Receipt]) -> None:
    """Every receipt, after the clock has stopped."""
    log_key = LogKey.parse(key)
    places = {receipt.verify(log_key, signed).index for signed, receipt in zip(sent, receipts, strict=True)}
    assert len(places) == len(sent)


@contextmanager
def _ungrouped(folder: Path, database: str | None) -> Iterator[str]:
    """A second server of the same log, which gives each request a commit and a checkpoint of its own."""
    context, address = multiprocessing.get_context("spawn"), Address.free("127.0.0.1", 0)
    ready = context.Event()
    process = context.Process(target=_serve_ungrouped, args=(folder, database, address, ready))
    process.start()
    try:
        assert ready.wait(60)
        yield address.url
    finally:
        process.terminate()
        process.join()


def _serve_ungrouped(folder: Path, database: str | None, address: Address, ready) -> None:
    settings = server.Settings(folder, partial(_high_water, folder), database, limits=LIMITS, max_group=1)
    server.serve(settings, address, lambda _: ready.set())


def _high_water(folder: Path, _: LogKey) -> Path:
    return Path(f"{folder}.high-water")
