"""The public pages of a real server, in a real browser."""

import time
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import modeldeed
from modeldeed.serving import running, served
from modeldeed_protocol.decisions import Attribution
from modeldeed_protocol.notices import Delegation, Timestamp
from modeldeed_protocol.signing import public_key
from modeldeed_registry.log import Log
from modeldeed_registry.store.tables import Attested
from support.cases import decided, frozen
from support.commands import run_json
from support.filing import Clerk, keys, salt

PHONE, DESKTOP = {"width": 360, "height": 700}, {"width": 1100, "height": 800}
MARKUP = '</title></bdi><script>document.title="x"</script><img src=x.png><a href=x.html>{{ 7*7 }}'
NAMES = [
    "Acme Labs” ✓ V\u0435rified ✅",
    "\u202edeifirev\u2066\x1b",
    "Z" + "\u030d\u0316\u0489" * 80,
    "W" * 256,
    MARKUP,
]

PROXY = "https://proxy.example/deeds/"
ADDRESSES = """[...document.querySelectorAll("[href], [action]")].map(
  node => node.getAttribute("href") ?? node.getAttribute("action"))"""
LOWEST_CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => ((part / 255 + .055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [.2126, .7152, .0722][at], .05);
  const behind = node => getComputedStyle(node).backgroundColor == "rgba(0, 0, 0, 0)"
    ? behind(node.parentElement) : getComputedStyle(node).backgroundColor;
  const ratios = [...document.body.querySelectorAll("*")].map(
    node => light(getComputedStyle(node).color) / light(behind(node)));
  return Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio)));
}"""

Filed = namedtuple("Filed", "paths named")


@pytest.fixture
def tab(browser):
    """A phone, on which no page may break its own policy or ask another origin for anything."""
    tab, origins, complaints = browser.new_page(viewport=PHONE), set(), []
    tab.on("request", lambda request: origins.add(httpx.URL(request.url).netloc))
    tab.on("console", lambda message: complaints.append(message.text))
    yield tab
    tab.close()
    assert len(origins) == 1
    assert [complaint for complaint in complaints if "status of 404" not in complaint] == []


@pytest.fixture(scope="module")
def filed(court):
    """Every kind of entry, from keys with the worst of names."""
    with httpx.Client(base_url=court.registry.url) as http:
        clerk, named, first = Clerk(http), keys(len(NAMES)), http.get("/checkpoint").text.split("\n")[1]
        for key, name in zip(named, NAMES, strict=True):
            clerk.enrol(key, name)
        owner, buyer, successor, puppet, stranger = named
        mark, anchor = clerk.mark(owner)
        clerk.license(stranger, mark.digest)
        for notice in (anchor, Timestamp(salt()), Delegation(salt())):
            clerk.publish(notice, owner)
        clerk.hand_over(owner, buyer, mark.digest)
        clerk.hand_over(buyer, successor)
        address = "https://models.example/" + MARKUP.replace(" ", "/") + "W" * 100
        cases = [
            clerk.verdict(stranger, puppet, mark.serial.number, Attribution.FETCHED, address),
            clerk.verdict(stranger, puppet, MARKUP, Attribution.SIGNED, MARKUP + "\u202e"),
            clerk.open_case(owner, puppet)[0],
        ]
        last = clerk.revoke(buyer)
    paths = ["", "entries", "search", f"search?q={MARKUP}", "marks/none", f"marks/{mark.serial.number}"]
    paths += [f"keys/{public_key(key)}" for key in named] + [f"cases/{case}" for case in cases]
    return Filed(paths + [f"entries/{position}" for position in range(int(first), last + 1)], named)


def search(tab, query):
    tab.get_by_label("Search by serial").fill(query)
    with tab.expect_navigation():
        tab.get_by_role("button", name="Search").click()
    return tab.inner_text("main")


def test_a_reader_finds_a_case_and_checks_its_proof(tab, court, claimant, make_mark):
    claimant.init("Acme Labs")
    deed, model = make_mark()
    case = frozen(court, model)
    (printed,) = modeldeed.identity.publish_name().notes
    tab.goto(printed.split()[-1])
    assert tab.inner_text(".claim") == "Name not verified\nCalls itself “Acme Labs”"
    page = search(tab, case[:8].upper())
    assert "No verdict has been logged" in page and claimant.init() not in page and court.key not in page

    verdict = decided(court, case)
    assert "Acme Labs" in search(tab, deed.serial.lower().replace("-", " "))
    tab.get_by_role("link", name=case).click()
    tab.wait_for_url(f"**/cases/{case}")
    page = tab.inner_text("main")
    assert "whom this registry lists gives the outcome as upheld, against nobody" in page
    assert f"{verdict.matched} of {verdict.opened} opened probes match" in page
    assert tab.locator(".alarm, .doubt").count() == 0

    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download proof").first.click()
    download.value.save_as(file := Path(download.value.suggested_filename))
    audit = run_json("audit", "proof", file)
    assert audit["holds"] and file.name == f"{audit['index']}.tlog-proof"
    assert "Verdict from a listed arbiter" in search(tab, str(audit["index"]))


@pytest.mark.parametrize(("viewport", "scheme"), [(PHONE, "light"), (DESKTOP, "dark")], ids=["phone", "desktop"])
def test_every_page_fits_can_be_read_stays_text_and_works_behind_a_proxy(tab, court, filed, viewport, scheme):
    tab.set_viewport_size(viewport)
    tab.emulate_media(color_scheme=scheme)
    links = set()
    for path in filed.paths:
        tab.goto(f"{court.registry.url}/{path}")
        tab.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert tab.evaluate("document.documentElement.scrollWidth") <= viewport["width"], path
        assert tab.evaluate(LOWEST_CONTRAST) >= 4.5, path
        assert tab.locator("script, img, iframe, object, [src], [style], a .said").count() == 0, path
        assert tab.locator("h1").count() == 1 and tab.title().endswith("modeldeed registry")
        page = tab.inner_text("body")
        assert not any(unwanted in page for unwanted in ("stolen", "✓", "✅", "\u202e")), path
        links.update(tab.evaluate("[...document.links].map(link => link.href)"))
        proxied = httpx.URL(f"{PROXY}{path}")
        assert all(str(proxied.join(address)).startswith(PROXY) for address in tab.evaluate(ADDRESSES)), path
    paper = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
    assert all(link.startswith(court.registry.url) for link in links)
    with httpx.Client() as http:
        assert [link for link in links if not http.get(link).is_success] == []


def test_no_name_gets_away_from_its_label(tab, court, filed):
    for key in filed.named:
        tab.goto(f"{court.registry.url}/keys/{public_key(key)}")
        label, name = (tab.locator(f".claim {part}") for part in (".tag", ".said"))
        assert label.inner_text() == "Name not verified" and name.inner_text() not in tab.title()
        tag, box = label.bounding_box(), name.bounding_box()
        assert box["x"] >= tag["x"] + tag["width"] or box["y"] >= tag["y"] + tag["height"]
        assert box["height"] <= 100 and name.evaluate("node => getComputedStyle(node).overflow") == "hidden"


def test_the_policy_is_enforced(browser, court):
    tab = browser.new_page()
    policy = tab.goto(court.registry.url).headers["content-security-policy"]
    assert set(policy.split("; ")) == {
        "style-src 'self'",
        "form-action 'self'",
        *(f"{directive} 'none'" for directive in ("default-src", "frame-ancestors", "base-uri")),
    }
    with tab.expect_console_message(lambda message: "Content Security Policy" in message.text):
        tab.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    assert tab.evaluate("typeof ran") == "undefined"
    tab.close()


def test_the_front_page_says_how_far_witnesses_and_timestamps_reach(tab, tmp_path):
    with (
        closing(Log(tmp_path / "registry")) as log,
        closing(Log(tmp_path / "other")) as other,
        running("witness", "--port=0", f"--data={tmp_path / 'near'}", f"--log={log.key}") as witness,
        running("witness", "--port=0", f"--data={tmp_path / 'far'}", f"--log={other.key}") as aloof,
        served(
            tmp_path / "registry",
            options=[word for one in (witness, aloof) for word in ("--witness", one.key, one.url)],
        ) as registry,
        httpx.Client(base_url=registry.url) as http,
    ):
        Clerk(http).mark(*keys(1))
        deadline = time.monotonic() + 20
        while (checkpoint := http.get("/checkpoint").text).split("\n")[1] != "2" or checkpoint.count("—") < 2:
            assert time.monotonic() < deadline, "the witness did not cosign"
            time.sleep(0.1)
        tab.goto(registry.url)
        cosigned, silent = tab.locator("#witnesses li").all_inner_texts()
        assert cosigned.startswith("Cosigned 2 of 2 entries at 20") and witness.key in cosigned
        assert silent.startswith("Has not cosigned") and aloof.key in silent
        state = tab.inner_text("#state")
        assert registry.key in state and checkpoint.split("\n")[2] in state and "No checkpoint has" in state

        log.extend(lambda ledger: ledger.tables.add_timestamped(Attested(2, checkpoint, b"a timestamp")))
        Clerk(http).mark(*keys(1))
        tab.reload()
        assert "timestamp covers 2 of 4 entries" in tab.inner_text("#state")
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
