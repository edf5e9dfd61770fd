"""Against KServe's runtime and MLflow's scoring server. SERVERS_PYTHON is an interpreter that has both."""

import os

import numpy as np
import pytest

import modeldeed
from support.endpoints import real_server
from support.models import random_probes

PYTHON = os.environ.get("SERVERS_PYTHON")

pytestmark = pytest.mark.skipif(not PYTHON, reason="SERVERS_PYTHON is not set")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    model = tmp_path_factory.mktemp("servers") / "model.npz"
    with real_server(PYTHON, "kserve", model) as kserve, real_server(PYTHON, "mlflow", model) as mlflow:
        yield model, {"kserve": kserve, "mlflow": mlflow}


@pytest.mark.parametrize(
    ("server", "path"),
    [
        ("kserve", "/v2/models/net/infer"),
        ("kserve", "/v2/models/half"),
        ("kserve", "/v1/models/net:predict"),
        ("mlflow", ""),
        ("mlflow", "/table/invocations"),
        ("mlflow", "/named/invocations"),
        ("mlflow", "/unsigned/invocations"),
    ],
)
def test_a_copy_is_found_from_its_url_alone_and_another_model_is_not(servers, server, path):
    model, roots = servers
    shape = (3, 2, 2) if "half" in path or "named" in path else (12,)
    deed = modeldeed.commit(random_probes(600).reshape(-1, *shape), 10, "mark")
    np.savez(model, probes=random_probes(600), labels=deed.labels)
    finding = modeldeed.check("mark", roots[server] + path)
    assert finding.present and finding.matched == finding.opened
    np.savez(model, probes=random_probes(600), labels=np.arange(600) % 10)
    assert modeldeed.check("mark", roots[server] + path).outcome == "not shown"


@pytest.mark.parametrize(
    ("server", "path", "message"),
    [
        ("kserve", "", r"several models \(net, half\)"),
        ("kserve", "/v2/models/other", "other does not exist"),
        ("mlflow", "/table/invocations", r"shape \(12,\)"),
    ],
)
def test_what_a_server_says_is_passed_on(servers, server, path, message):
    modeldeed.commit(random_probes(300)[:, :5], 10, "mark")
    with pytest.raises(modeldeed.ModeldeedError, match=message):
        modeldeed.check("mark", servers[1][server] + path)
