"""A registry on a real port but in the test's own process, where its clock and its disk can be reached."""

import secrets
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

from werkzeug.serving import WSGIRequestHandler, make_server

from modeldeed_protocol.encoding import digest
from modeldeed_protocol.signing import public_key, sign
from modeldeed_protocol.steps import Freeze, Open, Reveal
from modeldeed_protocol.wire import Posting
from modeldeed_registry import witness
from modeldeed_registry.attesting import Witness
from modeldeed_registry.limits import Limits
from modeldeed_registry.log import Log
from modeldeed_registry.server import Settings, public_app
from support.messages import ARBITER, OWNER

NO_LIMITS = Limits(10**6, 10**6, 10**6, 10**6)


class _Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


@contextmanager
def listening(app):
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
    thread = threading.Thread(target=server.serve_forever, args=(0.005,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()


@dataclass(frozen=True)
class Hosted:
    url: str
    log: Log


def app_of(log, folder, witnesses=()):
    return public_app(
        log, Settings(folder, None, arbiters=[public_key(ARBITER)], witnesses=witnesses, limits=NO_LIMITS)
    )


def high_water_of(folder):
    """Where `served` keeps it too."""
    return folder.with_name(f"{folder.name}.high-water")


@contextmanager
def hosted(folder, database=None, high_water=None, witnesses=(), **options):
    with closing(Log(folder, database=database, **options)) as log:
        log.keep_high_water(high_water or high_water_of(folder))
        with listening(app_of(log, folder, witnesses)) as url:
            yield Hosted(url, log)


@contextmanager
def hosted_witness(folder, *logs, **options):
    cosigner = witness.Cosigner(folder, logs, **options)
    with listening(witness.create_app(cosigner)) as url:
        yield Witness(cosigner.key, url)


class AnyAuthority:
    """For tests of storing a timestamp, which to the database is any bytes."""

    def timestamp(self, checkpoint):
        return b"timestamp"


def first_steps(registry):
    """A new case as far as its first reveal. The first step and the last have an enclosure each."""
    case, postings, anything = secrets.token_hex(16), [], secrets.token_hex(32)

    def take(kind, key, *enclosures, **fields):
        previous = postings[-1].step.digest if postings else None
        step = kind(case=case, salt=anything, previous=previous, enclosures=tuple(map(digest, enclosures)), **fields)
        postings.append(Posting(sign(step, key), enclosures))

    filing = {"registry": str(registry), "arbiter": public_key(ARBITER), "encryption_key": anything, "claim": anything}
    take(Open, OWNER, secrets.token_bytes(100), **filing)
    take(Freeze, ARBITER, plan=anything, threshold=64, period=3600)
    take(Reveal, OWNER, secrets.token_bytes(100), opening=anything, last=True)
    return postings
