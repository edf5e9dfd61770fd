"""A registry that signs properly, and lies."""

import shutil
import threading

import pytest
from msgspec.structs import replace
from werkzeug.serving import make_server

import modeldeed
from modeldeed.connection import Connection, RegistryMisbehaved
from modeldeed.transport import RegistryUnavailable
from modeldeed_protocol.errors import Invalid
from modeldeed_registry.app import create_app
from modeldeed_registry.log import Log
from modeldeed_registry.marks import Drawing
from modeldeed_registry.sequencer import Sequencer
from support import messages
from support.models import lookup_model, random_probes


class Liar:
    """One address, behind which any copy of a log can be put."""

    def __init__(self, folder):
        self.folder = folder
        self.serve("true")
        self.server = make_server("127.0.0.1", 0, lambda *request: self.app(*request), threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, name):
        self.log = Log(self.folder / name)
        self.app = create_app(self.log)

    def grow(self, count):
        for _ in range(count):
            Sequencer(self.log).submit(Drawing(messages.statement(self.log.key)))

    def back_up(self):
        self.log.close()
        shutil.copytree(self.folder / "true", self.folder / "stale")
        self.serve("true")


@pytest.fixture
def liar(tmp_path):
    liar = Liar(tmp_path)
    liar.grow(3)
    liar.back_up()
    liar.grow(2)
    yield liar
    liar.server.shutdown()


@pytest.mark.parametrize(("regrown", "fault"), [(0, "shrank"), (2, "forked"), (6, "forked")])
def test_a_log_that_shrank_or_forked_is_refused_and_not_remembered(home, liar, regrown, fault):
    Connection(home, liar.url).close()
    liar.serve("stale")
    liar.grow(regrown)
    with pytest.raises(RegistryMisbehaved, match=fault):
        Connection(home, liar.url)
    liar.serve("true")
    liar.grow(1)
    Connection(home, liar.url).close()


def test_a_receipt_from_a_fork_is_refused(home, liar):
    with Connection(home, liar.url) as connection:
        liar.serve("stale")
        liar.grow(4)
        with pytest.raises(RegistryMisbehaved, match="forked"):
            connection.submit("/v1/statements", messages.statement(liar.log.key))


@pytest.mark.parametrize(
    "lie", [lambda view, _: view.receipt(0), lambda _, true: replace(true, proof=true.proof[::-1])]
)
def test_a_receipt_that_proves_something_else_is_refused(home, liar, monkeypatch, lie):
    submit = Sequencer.submit

    def lying(*request):
        true = submit(*request)
        with liar.log.reading() as view:
            return lie(view, true)

    monkeypatch.setattr(Sequencer, "submit", lying)
    with Connection(home, liar.url) as connection, pytest.raises(Invalid):
        connection.submit("/v1/statements", messages.statement(liar.log.key))


def test_a_changed_key_is_refused_until_it_is_accepted_and_first_contact_grants_no_trust(home, liar):
    Connection(home, liar.url).close()
    liar.serve("another")
    with pytest.raises(RegistryMisbehaved, match="--new-key"):
        Connection(home, liar.url)
    Connection(home, liar.url, accept_new_key=True).close()
    Connection(home, liar.url).close()
    assert home.trusted.registry == ()


def test_a_seal_does_not_go_to_a_log_that_dropped_the_draw_even_if_the_home_forgot_it(liar, tmp_path):
    home = modeldeed.Home(registry=liar.url)
    deed = modeldeed.commit(random_probes(100), 10, "mark", home=home)
    shutil.rmtree(home.path / "logs")
    liar.serve("stale")
    with pytest.raises(RegistryMisbehaved, match="shrank"):
        modeldeed.seal("mark", lookup_model(tmp_path / "marked.onnx", deed.probes, deed.labels), home=home)


def test_a_web_server_that_is_no_registry(home, liar):
    liar.app = lambda _, respond: respond("200 OK", []) and [b"<html>"]
    with pytest.raises(RegistryUnavailable, match="did not answer as"):
        Connection(home, liar.url)
