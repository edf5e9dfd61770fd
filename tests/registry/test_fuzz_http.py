"""Every operation of a registry and a witness, on spoilt requests: a problem document, and never a 5xx."""

import http.client
import socket
from contextlib import closing
from urllib.parse import quote, urlsplit

import httpx
import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nacl.signing import SigningKey

from modeldeed.serving import running
from modeldeed_protocol.checkpoints import EMPTY, Checkpoint
from modeldeed_protocol.decisions import Attribution, Decision, Ground, Outcome
from modeldeed_protocol.encoding import digest, encode
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notes import Note
from modeldeed_protocol.notices import Anchor, Delegation, Handover, Licence, Offer, Revocation, Timestamp
from modeldeed_protocol.receipts import Receipted
from modeldeed_protocol.registration import verify_draw
from modeldeed_protocol.signing import Identity, public_key, sign
from modeldeed_protocol.steps import Verdict
from modeldeed_protocol.wire import MAX_BATCH_BYTES, MAX_MESSAGE_BYTES, Batch, Posting, Query
from modeldeed_protocol.witnessing import CosignRequest, origin_hash
from modeldeed_registry import witness
from modeldeed_registry.log import Log
from support import messages, parsers
from support.hosting import app_of, first_steps, hosted
from support.load import server
from support.messages import ARBITER, OWNER, STRANGER
from support.mutations import canonical, mutated, reshaped
from support.promises import HTTP, Promises

fuzzing = settings(max_examples=300, suppress_health_check=list(HealthCheck))


def app_client(app):
    return httpx.Client(base_url="http://local", transport=httpx.WSGITransport(app))


def require_civil(response):
    assert response.status_code < 500, response.text
    if response.status_code >= 400 and response.headers["Content-Type"] != "text/x.tlog.size":
        assert response.json()["status"] == response.status_code


def signed_again(value, keys):
    """Every signed part of some JSON, innermost first, so that a spoilt message gets past its signature."""
    if isinstance(value, list):
        return [signed_again(inner, keys) for inner in value]
    if not isinstance(value, dict):
        return value
    value = {name: signed_again(inner, keys) for name, inner in value.items()}
    if value.keys() == {"message", "signer", "signature"} and (key := keys.get(str(value["signer"]))):
        value["signature"] = sign(msgspec.Raw(canonical(value["message"])), key).signature
    return value


class Requests:
    """Makes a valid body for each operation, afresh, since a spoilt one that is accepted uses its mark or case up."""

    KINDS = ("statement", "seal", "anchor", "handover", "notices", "identity", "open", "freeze", "verdict", "query")

    def __init__(self, promises, url):
        self.promises, self.url = promises, url
        self.keys = {public_key(key): key for key in (OWNER, ARBITER, STRANGER)}

    def make(self, kind):
        self.key = SigningKey.generate()
        self.keys[public_key(self.key)] = self.key
        return getattr(self, kind)()

    def logged(self, path, body):
        self.promises.post(self.url, body, path).raise_for_status()
        return Receipted(*self.promises.receipts[-1])

    def statement(self):
        statement = messages.statement(self.promises.key, key=self.key, owner=self.key).open(messages.Statement)
        parts = {"delegation": sign(Delegation(public_key(STRANGER)), self.key), "base_model": "01" * 32}
        parts["parent"] = sign(Licence("02" * 32, "03" * 32), OWNER)
        return ["/v1/statements"], sign(msgspec.structs.replace(statement, **parts), STRANGER)

    def seal(self):
        self.drawn = self.logged("/v1/statements", self.promises.statement())
        return ["/v1/seals"], messages.seal(verify_draw(self.drawn))

    def anchor(self):
        sealed = self.logged("/v1/seals", self.seal()[1])
        return ["/v1/notices"], sign(Anchor(self.drawn, sealed), self.key)

    def handover(self):
        return ["/v1/notices"], sign(
            Handover(sign(Offer("04" * 32, public_key(STRANGER), "05" * 32), self.key)), STRANGER
        )

    def notices(self):
        notices = Timestamp("06" * 32), Licence("07" * 32, "08" * 32), Revocation("09" * 32, "0a" * 32)
        return ["/v1/batch"], Batch(tuple(sign(notice, self.key) for notice in notices))

    def identity(self):
        return ["/v1/identities"], sign(Identity("name", "0b" * 32), self.key)

    def open(self, count=0):
        self.steps = first_steps(self.promises.key)
        for posting in self.steps[:count]:
            self.promises.post(self.url, posting, "/v1/steps").raise_for_status()
        self.case = self.steps[0].step.open(dict)["case"]
        return ["/v1/steps"], self.steps[count % 3]

    def freeze(self):
        return self.open(1)

    def verdict(self):
        self.open(3)
        facts = public_key(OWNER), None, "MD-AAAAAA-AAAAAA-AAAAAA-AAAAAA", 64, 70, 30, 30
        decision, last = Decision(Outcome.UPHELD, Ground.EVIDENCE, Attribution.NONE, *facts), self.steps[-1].step
        step = Verdict(case=self.case, salt="0c" * 32, previous=last.digest, decision=decision, record="0d" * 32)
        return ["/v1/steps"], Posting(sign(step, ARBITER), ())

    def query(self):
        self.open(1)
        now, enclosure = HTTP.get(f"{self.url}/v1/about").json()["time"], digest(self.steps[0].enclosures[0])
        return ["/v1/enclosure", "/v1/docket"], sign(Query(str(self.promises.key), now, self.case, enclosure), OWNER)


def test_spoilt_and_correctly_signed_bodies_leave_a_log_that_audits(folder, database):
    with hosted(folder, database) as registry:
        promises = Promises(registry.log.key)
        client = app_client(app_of(registry.log, folder))
        requests, statuses = Requests(promises, registry.url), set()
        valid = {kind: requests.make(kind) for kind in Requests.KINDS}
        for paths, body in valid.values():
            assert all(client.post(path, content=encode(body)).is_success for path in paths)
        described = client.get("/openapi.json").json()["paths"]
        posts = sorted(path for path, methods in described.items() if "post" in methods)
        assert posts == sorted({path for paths, _ in valid.values() for path in paths})
        valid = {kind: requests.make(kind) for kind in Requests.KINDS}

        @fuzzing
        @given(st.sampled_from(Requests.KINDS), st.sampled_from(["signed"] * 4 + ["bytes", "elsewhere"]), st.data())
        def check(kind, how, data):
            paths, body = valid[kind]
            if how == "bytes":
                content = data.draw(mutated([encode(body)]))
            else:
                content = canonical(signed_again(data.draw(reshaped(encode(body))), requests.keys))
            for path in posts if how == "elsewhere" else paths:
                require_civil(response := client.post(path, content=content))
                statuses.add(response.status_code)
                if path == "/v1/batch" and response.is_success:
                    assert all(one.get("problem", {"status": 0})["status"] < 500 for one in response.json()["results"])
                if response.is_success and kind in ("statement", "seal", "open", "freeze", "verdict"):
                    valid[kind] = requests.make(kind)

        check()
        assert statuses >= {200, 400, 409}
        for index in range(promises.require_kept(registry.url).entries):
            assert client.get(f"/v1/proofs/{index}.tlog-proof").is_success


@pytest.mark.parametrize("unit", [b"[", b'{"a":', b'"\\', b"\\", b'"', b'"",', b"[]"], ids=range(7))
def test_the_largest_body_of_one_repeated_token_is_refused(folder, unit):
    with closing(Log(folder)) as log:
        client = app_client(app_of(log, folder))
        for path, size in (("/v1/statements", MAX_MESSAGE_BYTES), ("/v1/batch", MAX_BATCH_BYTES)):
            assert client.post(path, content=(b'{"message":' + unit * size)[:size]).status_code in (400, 413)


def test_a_witness_cosigns_only_what_its_log_signed(tmp_path):
    cosigner = witness.Cosigner(tmp_path, [parsers.LOG])
    client = app_client(witness.create_app(cosigner))
    notes = [EMPTY.sign(parsers.LOG.origin, parsers.LOG_SECRET), parsers.NOTE]
    for note, status in ((notes[0], 200), (Checkpoint(0, bytes(32)).sign(parsers.LOG.origin, parsers.LOG_SECRET), 422)):
        assert client.post("/add-checkpoint", content=bytes(CosignRequest(0, [], note))).status_code == status
    blank = (tmp_path / witness.MEMORY_FILE).read_bytes()

    def signed(text):
        try:
            return b"old 0\n\n" + parsers.signed_by_the_log(text).encode()
        except Invalid:
            return text

    @fuzzing
    @given(
        mutated([bytes(CosignRequest(0, [], parsers.COSIGNED)), bytes(CosignRequest(2, [bytes(32)], parsers.NOTE))])
        | mutated([Note.parse(note).text.encode() for note in notes]).map(signed)
    )
    def check(body):
        (tmp_path / witness.MEMORY_FILE).write_bytes(blank)
        require_civil(response := client.post("/add-checkpoint", content=body))
        shown = client.get(f"/{origin_hash(parsers.LOG.origin)}/checkpoint").text
        if response.is_success:
            assert Checkpoint.open(shown, parsers.LOG) == Checkpoint.open(
                CosignRequest.parse(body).checkpoint, parsers.LOG
            )
            assert cosigner.key.cosignature(Note.parse(shown)).line == response.text
        else:
            assert Checkpoint.open(shown, parsers.LOG).size == 0

    check()


HEADERS = (
    *("Host", "Content-Length", "Content-Type", "Content-Encoding", "Transfer-Encoding", "X-Forwarded-For"),
    *("X-Forwarded-Host", "Range", "If-None-Match", "Accept", "Accept-Encoding", "Cookie", "Expect", "Upgrade"),
)
VALUES = (
    b"",
    b"-1",
    b"0",
    b"1",
    b"9" * 30,
    b"chunked",
    b"gzip",
    b"\xff\xfe",
    b"[::",
    b"a:b:c",
    b", ,",
    b'"',
    b"fe80::1%0",
)


def status_of(url, method, path, headers):
    """Of a request that no HTTP library would send. None if the server hangs up, as it may on one that is cut off."""
    lines = [
        b"%s %s HTTP/1.1" % (method, path),
        *(b"%s: %s" % (name.encode(), value) for name, value in headers.items()),
    ]
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as connection:
        body = b"1\r\n{\r\n0\r\n\r\n"
        connection.sendall(b"\r\n".join([*lines, b"", body]))
        with closing(http.client.HTTPResponse(connection)) as response:
            try:
                response.begin()
            except ConnectionError:
                return None
            return response.status


@pytest.mark.parametrize("command", ["serve", "witness"])
def test_a_real_server_takes_odd_paths_and_headers(folder, command):
    options = ["--port=0", f"--data={folder}", "--proxies=1", f"--log={parsers.LOG}"]
    with server(folder, None, "--proxies=1") if command == "serve" else running("witness", *options) as served:
        paths = ["/add-checkpoint", f"/{origin_hash(parsers.LOG.origin)}/checkpoint"]
        if command == "serve":
            Promises(served.key).grow(served.url, 3)
            examples = {
                "key": public_key(OWNER),
                "address": "000.p/3",
                "level": 0,
                "index": 1,
                "old_size": 1,
                "size": 3,
            }
            paths = [path.format(**examples) for path in HTTP.get(f"{served.url}/openapi.json").json()["paths"]]
            paths += [
                "/",
                "/search?q=MD-",
                "/entries?before=2",
                "/entries/1",
                f"/keys/{public_key(OWNER)}",
                "/marks/MD-A",
            ]
            paths += [
                f"/cases/{'0' * 32}",
                "/tile/63/x999/x999/x999/x999/x999/x999/999",
                f"/v1/proofs/{'9' * 16}.tlog-proof",
            ]
        paths = [path.encode() for path in paths]

        @fuzzing
        @given(
            st.sampled_from([b"GET", b"GET", b"POST", b"POST", b"HEAD", b"OPTIONS", b"PUT", b"BREW"]),
            st.sampled_from(paths) | mutated(paths) | mutated(paths).map(lambda path: quote(path, "/?=").encode()),
            st.dictionaries(st.sampled_from(HEADERS), st.sampled_from(VALUES), max_size=3),
        )
        def check(method, path, headers):
            assert (status_of(served.url, method, path, {"Host": b"local"} | headers) or 0) < 500

        check()
        assert status_of(served.url, b"GET", b"/nowhere", {"Host": b"local"}) in (404, 429)
