"""Filling, reading and damaging a log, without a server."""

from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.registration import verify_draw
from modeldeed_registry.marks import Drawing
from modeldeed_registry.replay import submission_of
from modeldeed_registry.sequencer import Sequencer
from support import messages


def submit(log, signed):
    """A statement, a seal or a notice."""
    return Receipted(signed, Sequencer(log).submit(submission_of(signed)))


def drawn(log, signed=None):
    return verify_draw(submit(log, signed or messages.statement(log.key)))


def grow(log, count):
    statements = [messages.statement(log.key) for _ in range(count)]
    receipts = Sequencer(log).submit_all([Drawing(signed) for signed in statements])
    return [Receipted(*pair) for pair in zip(statements, receipts, strict=True)]


def size(log):
    with log.reading() as view:
        return view.size


def checkpoint(log):
    with log.reading() as view:
        return view.head.checkpoint


def sql(log, query, *parameters):
    with log.store.writing() as tables:
        return tables.session.run(query, parameters)


def database_option(database):
    return [f"--database={database}"] if database else []
