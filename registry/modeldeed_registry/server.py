"""A registry or a witness as a public server."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.middleware.proxy_fix import ProxyFix

from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import Key
from modeldeed_protocol.witnessing import WitnessKey
from modeldeed_registry import witness
from modeldeed_registry.api.guard import Guard
from modeldeed_registry.api.metrics import Metrics
from modeldeed_registry.app import create_api
from modeldeed_registry.attesting import Attester, Witness
from modeldeed_registry.keyfile import KEY_FILE
from modeldeed_registry.limits import Limits
from modeldeed_registry.listening import Address, listen
from modeldeed_registry.log import Log
from modeldeed_registry.pages import add_pages
from modeldeed_registry.sequencer import MAX_GROUP, Sequencer

if TYPE_CHECKING:
    from modeldeed_registry.timestamps import Authority

ALIVE = "/alive"


@dataclass(frozen=True)
class Settings:
    folder: Path
    high_water: Callable[[LogKey], Path]
    database: str | None = field(default=None, repr=False)
    origin: str | None = None
    arbiters: Sequence[Key] = ()
    witnesses: Sequence[Witness] = ()
    authority: "Authority | None" = None
    limits: Limits = field(default_factory=Limits)
    proxies: int = 0
    """How many of the operator's own proxies add to X-Forwarded-For."""
    max_group: int = MAX_GROUP

    def open_log(self) -> Log:
        return Log(self.folder, self.origin, database=self.database)


def serve(settings: Settings, address: Address, on_ready: Callable[[LogKey], None]) -> None:
    # Whatever is wrong with the log is raised here, where the operator sees it, and not in the worker.
    is_new = not (settings.folder / KEY_FILE).exists()
    with closing(settings.open_log()) as log:
        path = settings.high_water(log.key)
        if was_kept := path.exists() and path.stat().st_size > 0:
            log.keep_high_water(path)
        Attester(log, settings.witnesses).require_current(from_all=not (was_kept or is_new))
        log.keep_high_water(path)
    listen(address, partial(_running_app, settings), partial(on_ready, log.key))


def serve_witness(
    folder: Path,
    logs: Sequence[LogKey],
    name: str | None,
    proxies: int,
    address: Address,
    on_ready: Callable[[WitnessKey], None],
) -> None:
    key = witness.Cosigner(folder, logs, name).key
    listen(address, partial(_witness_app, folder, logs, proxies), partial(on_ready, key))


def public_app(log: Log, settings: Settings) -> WSGIApplication:
    """The API with its limits, the pages, health and metrics."""
    sequencer = Sequencer(log, settings.limits, max_group=settings.max_group)
    api = create_api(sequencer, settings.arbiters, is_witnessed=bool(settings.witnesses))
    add_pages(api.app, log, settings.arbiters, [one.key for one in settings.witnesses])
    guarded = Metrics(api, sequencer).timing(_guarded(api.app, settings.limits, settings.proxies))

    @api.operation(ALIVE)
    def alive() -> None:
        """Succeeds while the process does. It touches nothing, and counts against no limit."""

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return (api.app if environ["PATH_INFO"] == ALIVE else guarded)(environ, start_response)

    return app


def _running_app(settings: Settings) -> WSGIApplication:
    log = settings.open_log()
    log.keep_high_water(settings.high_water(log.key))
    if settings.witnesses or settings.authority:
        threading.Thread(target=Attester(log, settings.witnesses, settings.authority).run, daemon=True).start()
    return public_app(log, settings)


def _witness_app(folder: Path, logs: Sequence[LogKey], proxies: int) -> WSGIApplication:
    return _guarded(witness.create_app(witness.Cosigner(folder, logs)), Limits(), proxies)


def _guarded(app: WSGIApplication, limits: Limits, proxies: int) -> WSGIApplication:
    guard = Guard(app, limits)
    behind_proxies = ProxyFix(guard, x_for=proxies, x_proto=0) if proxies else guard

    def unsniffed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # A bundle holds strangers' text, which a browser must never take for a page.
        def start(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            return start_response(status, [*headers, ("X-Content-Type-Options", "nosniff")], *rest)

        return behind_proxies(environ, start)

    return unsniffed
