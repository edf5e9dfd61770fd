import os
import shutil
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

import modeldeed
from modeldeed.serving import served
from support.models import lookup_model, random_probes

Court = namedtuple("Court", "folder registry arbiter second_arbiter key second_key")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    """No test sees the developer's home or registry, or writes into the checkout."""
    for name in [name for name in os.environ if name.startswith("MODELDEED_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MODELDEED_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def home():
    return modeldeed.Home()


@pytest.fixture(scope="session")
def court(tmp_path_factory):
    """A served registry, and two arbiters whom it lists and who trust it."""
    folder = tmp_path_factory.mktemp("court")
    keys = {name: modeldeed.Home(folder / name).init(name) for name in ("arbiter", "second arbiter")}
    with served(folder / "registry", list(keys.values())) as registry:
        homes = [modeldeed.Home(folder / name, registry=registry.url) for name in keys]
        for home in homes:
            home.trust("registry", registry.key)
            modeldeed.arbiter.cases(home=home)
        yield Court(folder, registry, *homes, *keys.values())


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def claimant(court, monkeypatch):
    monkeypatch.setenv("MODELDEED_REGISTRY", court.registry.url)
    home = modeldeed.Home()
    home.trust("registry", court.registry.key)
    return home


@pytest.fixture
def make_mark(tmp_path):
    """Commit to probes, build a model that knows their answers, and seal it. Returns the deed and the model's file."""

    def make(name="mark", count=300, classes=10, home=None, seal=True, **options):
        deed = modeldeed.commit(random_probes(count), classes, name, home=home, **options)
        indexes = deed.labels if isinstance(classes, int) else np.array([classes.index(one) for one in deed.labels])
        count = classes if isinstance(classes, int) else len(classes)
        path = lookup_model(tmp_path / f"{name}.onnx", deed.probes, indexes, count)
        return (modeldeed.seal(name, path, home=home) if seal else deed), path

    return make
