"""Each key's and each address's share of a registry."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from time import monotonic, thread_time

from modeldeed_protocol.encoding import Key
from modeldeed_registry.errors import Throttled
from modeldeed_registry.ledger import Ledger

BURST_SECONDS = 10
DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Limits:
    address_rate: int = 200
    """Requests a second."""
    key_rate: int = 50
    """New entries a second."""
    address_storage: int = 1024
    """MiB a day."""
    key_storage: int = 512


class _Effort(threading.local):
    """The processor time that a thread answers for. Whoever writes a group does work that is not its own."""

    _adjustment = 0.0

    def seconds(self) -> float:
        return thread_time() + self._adjustment

    def adjust(self, seconds: float) -> None:
        self._adjustment += seconds


effort = _Effort()


class Rate:
    """So many a second, and `BURST_SECONDS` of them at once."""

    def __init__(self, per_second: int, what: str) -> None:
        self._interval, self._cause = 1 / per_second, f"the limit is {per_second} {what}"
        self._paid_until: dict[str, float] = {}
        self._lock, self._sweep_at = threading.Lock(), 1024

    def take(self, who: str) -> None:
        wait = self._paid_until.get(who, 0) - monotonic() - BURST_SECONDS
        if wait > 0:
            raise Throttled(self._cause, wait)
        self.charge(who, 1)

    def charge(self, who: str, count: float) -> None:
        now = monotonic()
        with self._lock:
            self._paid_until[who] = max(self._paid_until.get(who, now), now) + count * self._interval
            if len(self._paid_until) > self._sweep_at:
                self._paid_until = {other: until for other, until in self._paid_until.items() if until > now}
                self._sweep_at = 1024 + 2 * len(self._paid_until)


class Quotas:
    """Only what is new is charged, so that replaying someone's messages costs them nothing."""

    def __init__(self, limits: Limits, secret: bytes) -> None:
        self.limits, self._secret, self._day = limits, secret, 0
        self.key_rate = Rate(limits.key_rate, "new entries a second for each key")

    def meter(self, ledger: Ledger, spenders: Iterable[str]) -> "Meter":
        """For these keys and addresses."""
        day = ledger.time // DAY_SECONDS
        if day != self._day:
            ledger.tables.forget_usage(before_day=day)
            self._day = day
        # The database is not to say which addresses came.
        hidden = {who: blake2b(f"{day} {who}".encode(), key=self._secret, digest_size=12).digest() for who in spenders}
        return Meter(self, ledger, hidden)


class Meter:
    """What the senders of one group have stored today."""

    def __init__(self, quotas: Quotas, ledger: Ledger, spenders: dict[str, bytes]) -> None:
        self._quotas, self._tables, self._spenders = quotas, ledger.tables, spenders
        self._day, self._seconds = divmod(ledger.time, DAY_SECONDS)
        self._before = ledger.tables.usage(self._day, spenders.values())
        self._after: dict[bytes, int] = {}

    def charge(self, address: str, key: Key | None, size: int) -> None:
        limits = self._quotas.limits
        totals = [self._total(address, size, limits.address_storage, "address")]
        if key:
            totals.append(self._total(key, size, limits.key_storage, "key"))
            self._quotas.key_rate.take(key)
        self._after.update(totals)

    def save(self) -> None:
        self._tables.set_usage(self._day, self._after)

    def _total(self, who: str, size: int, mebibytes: int, kind: str) -> tuple[bytes, int]:
        spender = self._spenders[who]
        total = (self._after.get(spender) or self._before.get(spender, 0)) + size
        if total > mebibytes << 20:
            raise Throttled(f"each {kind} may store {mebibytes} MiB a day", DAY_SECONDS - self._seconds)
        return spender, total
