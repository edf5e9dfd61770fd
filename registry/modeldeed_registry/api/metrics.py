"""What an operator watches: health, and Prometheus metrics. Neither names a key, a case or an address."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from modeldeed_protocol.errors import ModeldeedError
from modeldeed_registry.api.operations import TEXT, Api
from modeldeed_registry.sequencer import Sequencer

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics:
    def __init__(self, api: Api, sequencer: Sequencer) -> None:
        self._sequencer, self._collectors = sequencer, CollectorRegistry(auto_describe=False)
        self._collectors.register(self)
        ProcessCollector(registry=self._collectors)
        seconds = Histogram(
            "modeldeed_request_seconds", "Requests.", ["kind", "status"], buckets=_BUCKETS, registry=self._collectors
        )
        self._histogram = cache(seconds.labels)

        @api.operation("/health", TEXT)
        def health() -> str:
            """Succeeds if the database answers, and holds all that this log has signed for."""
            with sequencer.log.reading():
                return "ok\n"

        @api.operation("/metrics", CONTENT_TYPE_PLAIN_0_0_4)
        def metrics() -> bytes:
            """This server's figures, for Prometheus."""
            return generate_latest(self._collectors)

    def timing(self, app: WSGIApplication) -> WSGIApplication:
        def timed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            started, kind = time.perf_counter(), "post" if environ["REQUEST_METHOD"] == "POST" else "get"

            def observing(status: str, *rest: Any) -> Any:
                self._histogram(kind, status[:3]).observe(time.perf_counter() - started)
                return start_response(status, *rest)

            return app(environ, observing)

        return timed

    def collect(self) -> Iterator[Metric]:
        sequencer, is_readable = self._sequencer, False
        yield CounterMetricFamily("modeldeed_commits", "Groups of entries written.", sequencer.commits)
        yield CounterMetricFamily("modeldeed_failed_commits", "Groups not acknowledged.", sequencer.failed_commits)
        yield GaugeMetricFamily("modeldeed_waiting_writes", "Requests waiting to be written.", sequencer.waiting)
        with suppress(ModeldeedError), sequencer.log.reading() as view:
            cosigned, timestamped = next(iter(view.cosigned()), None), view.tables.last_timestamped()
            is_readable = True
        yield GaugeMetricFamily("modeldeed_log_healthy", "1 if /health succeeds.", is_readable)
        if is_readable:
            yield GaugeMetricFamily("modeldeed_log_entries", "Entries in the log.", view.size)
            for name, known in (("cosigned", cosigned), ("timestamped", timestamped)):
                yield GaugeMetricFamily(f"modeldeed_log_{name}_entries", f"Entries {name}.", known.size if known else 0)
