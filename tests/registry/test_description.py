"""The OpenAPI description, health and metrics, against a real server."""

import time

import httpx
import jsonschema
import openapi_spec_validator
import pytest
from prometheus_client.parser import text_string_to_metric_families

from modeldeed.serving import served
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.notices import Revocation
from modeldeed_protocol.receipts import Receipt, Receipted
from modeldeed_protocol.registration import verify_draw
from modeldeed_protocol.signing import Identity, public_key, sign
from modeldeed_protocol.steps import open_step
from modeldeed_protocol.wire import Batch, Query
from support import messages
from support.hosting import first_steps
from support.messages import ARBITER, OWNER, STRANGER


class Described:
    """A client that holds each request and response to the description."""

    def __init__(self, url):
        self.http, self.called = httpx.Client(base_url=url), set()
        self.description = self.http.get("/openapi.json").json()

    def __call__(self, path, body=None, status=200, **parameters):
        ((method, operation),) = self.description["paths"][path].items()
        assert {one["name"] for one in operation["parameters"]} == set(parameters)
        response = self.http.request(method, path.format(**parameters), content=body and encode(body))
        assert response.status_code == status, response.text
        if body and response.is_success:
            self._validate(operation["requestBody"]["content"]["application/json"], decode(encode(body), dict))
        described = operation["responses"].get(str(status)) or operation["responses"][f"{status // 100}XX"]
        if response.content and (content := described["content"][response.headers["content-type"]]):
            self._validate(content, response.json())
        self.called.add(path)
        return response

    def _validate(self, content, value):
        jsonschema.validate(value, content["schema"] | {"components": self.description["components"]})


@pytest.fixture
def registry(tmp_path):
    with served(tmp_path / "registry", [public_key(ARBITER)]) as registry:
        yield registry


def test_every_operation_answers_as_described(registry):
    call, statement, filing = Described(registry.url), messages.statement(registry.key), first_steps(registry.key)[0]
    openapi_spec_validator.validate(call.description)
    mark = verify_draw(Receipted(statement, decode(call("/v1/statements", statement).content, Receipt)))
    step = open_step(filing.step)
    query = Query(registry.key, int(time.time()), step.case, step.enclosures[0])
    call("/v1/seals", messages.seal(mark))
    call("/v1/seals", messages.seal(mark), 409)
    call("/v1/batch", Batch((statement, messages.statement("elsewhere"))))
    call("/v1/identities", sign(Identity("Arbiter", "00" * 32), ARBITER), 204)
    call("/v1/identities/{key}", key=public_key(ARBITER))
    call("/v1/steps", filing)
    assert call("/v1/docket", sign(query, OWNER)).json()["cases"]
    assert call("/v1/enclosure", sign(query, ARBITER)).content == filing.enclosures[0]
    assert call("/v1/docket", sign(query, STRANGER)).json()["cases"] == []
    call("/v1/enclosure", sign(query, STRANGER), 404)
    call("/v1/notices", sign(Revocation(public_key(OWNER)), OWNER))
    assert call("/v1/history/{key}", key=public_key(OWNER)).json()["notices"]
    call("/v1/consistency/{old_size}/{size}", old_size=1, size=3)
    call("/v1/proofs/{index}.tlog-proof", index=0)
    call("/v1/timestamp", status=404)
    call("/tile/{level}/{address}", level=0, address="000.p/4")
    call("/tile/entries/{address}", address="000.p/4")
    call("/alive", status=204)
    for path in ("/checkpoint", "/v1/about", "/v1/cosigned", "/health", "/metrics", "/openapi.json"):
        assert call(path).headers["x-content-type-options"] == "nosniff"
    assert call.called == set(call.description["paths"])


def test_no_post_is_taken_unsigned_and_no_wrong_method_at_all(registry):
    call, forged = (
        Described(registry.url),
        encode(messages.statement(registry.key)).replace(b'"size":100', b'"size":101'),
    )
    bodies = {"/v1/steps": b'{"enclosures":[],"step":%s,"type":"modeldeed/posting/v1"}' % forged}
    for path in (path for path, methods in call.description["paths"].items() if "post" in methods):
        assert call.http.post(path, content=bodies.get(path, forged)).status_code == 400
        wrong = call.http.get(path)
        assert wrong.json()["status"] == 405 and "POST" in wrong.headers["allow"]
    assert call("/checkpoint").text.split("\n")[1] == "0"


def test_metrics_count_what_happened(registry):
    for body in (encode(messages.statement(registry.key)), b"{", b"{"):
        httpx.post(f"{registry.url}/v1/statements", content=body)
    families = text_string_to_metric_families(httpx.get(f"{registry.url}/metrics").text)
    found = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert found["modeldeed_request_seconds_count", "post", "400"] == 2
    assert [found[(f"modeldeed_{name}",)] for name in ("log_entries", "commits_total", "log_healthy")] == [1, 1, 1]
