"""What the public pages say, whatever strangers have filed. Each test runs on both databases."""

import html
import re
from contextlib import closing, contextmanager
from random import Random

import httpx
import pytest
from msgspec import structs

from modeldeed_protocol.decisions import Attribution
from modeldeed_protocol.encoding import decode
from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notices import Delegation, Licence, Revocation
from modeldeed_protocol.receipts import Notarised, Receipted
from modeldeed_protocol.signing import public_key, sign
from modeldeed_protocol.statements import Statement, serial_for
from modeldeed_protocol.titles import History
from modeldeed_registry.app import create_app
from modeldeed_registry.log import Log
from modeldeed_registry.pages import add_pages, holding
from modeldeed_registry.pages.names import name_of
from modeldeed_registry.pages.reader import PAGE_ENTRIES, Reader
from modeldeed_registry.store import Tables
from modeldeed_registry.view import View
from support import logs, messages
from support.filing import Clerk, keys, salt
from support.messages import ARBITER, OWNER, STRANGER

NEVER_HELD = "never held the mark"
NOT_THEN = "did not hold the mark at the time"
UNLISTED = "does not list its arbiter"


@contextmanager
def clerk_of(log):
    app = create_app(log, [public_key(ARBITER)])
    add_pages(app, log, [public_key(ARBITER)], [])
    with httpx.Client(transport=httpx.WSGITransport(app), base_url="http://registry", follow_redirects=True) as http:
        yield Clerk(http)


@pytest.fixture
def clerk(log):
    with clerk_of(log) as clerk:
        yield clerk


@pytest.fixture
def mark(clerk):
    return clerk.mark(OWNER)[0]


def source(clerk, path, status=200):
    response = clerk.http.get(path)
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert response.headers["content-security-policy"].startswith("default-src 'none';")
    return response.text


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def text(clerk, path, status=200):
    return words(source(clerk, path, status))


def page_of(mark):
    return f"/marks/{mark.serial.number}"


def holder(clerk, mark):
    return words(re.search('<dd id="present-holder">(.*?)</dd>', source(clerk, page_of(mark)), re.DOTALL)[1])


def listed(markup):
    return [int(position) for position in re.findall(r'<li id="entry-(\d+)"', markup)]


def test_search_forgives_how_things_are_typed(clerk, mark):
    serial, key = mark.serial.number, public_key(OWNER)
    case, _ = clerk.open_case(OWNER, ARBITER, "abcdef" + "0" * 26)
    typed = {
        page_of(mark): [
            serial,
            f" {serial.lower()}\n",
            serial[3:].replace("-", ""),
            serial.replace("-", " \u2013 ").replace("O", "0"),
            f"“{serial}\u200b”",
            mark.statement.mark.upper(),
        ],
        f"/keys/{key}": [key, f"{key[:32]} {key[32:]}".upper()],
        f"/cases/{case}": [case, "ABCD", "abcde"],
        "/entries/1": ["1", "#1"],
    }
    for path, queries in typed.items():
        assert {clerk.http.get("/search", params={"q": query}).url.path for query in queries} == {path}
    assert clerk.http.get("/search?q=1", follow_redirects=False).headers["location"] == "./entries/1"


def test_search_offers_each_meaning_and_prefers_none(clerk, mark):
    squatter, _ = clerk.open_case(STRANGER, ARBITER, mark.statement.mark)
    page = source(clerk, f"/search?q={squatter}")
    assert f'href="./cases/{squatter}"' in page and f'href=".{page_of(mark)}"' in page
    cases = [clerk.open_case(OWNER, ARBITER, f"abcd{digit}".ljust(32, "f"))[0] for digit in "01234ef"]
    page = text(clerk, "/search?q=abcd")
    assert [case in page for case in cases] == [True] * 5 + [False] * 2 and "More cases may start so" in page
    assert clerk.http.get("/search?q=abcdf").url.path == f"/cases/{cases[-1]}"


def test_search_says_what_it_did_not_find(clerk, mark):
    clerk.enrol(OWNER, "Acme Labs")
    for query, said in {
        "Acme Labs": "not a whole serial",
        serial_for(salt()).number: "a mark with that serial",
        salt(): "nothing under that key",
        salt()[:32]: "no case or mark with that ID",
        "fffff": "no case whose ID starts so",
        "2": "no entry with that number",
        "9" * 5000: "not a whole serial",
        "%00²": "no entry with that number",
    }.items():
        page = text(clerk, f"/search?q={query}", 404)
        assert said in page and "Names cannot be searched" in page and "Acme" not in page
    assert "What can be searched" in text(clerk, "/search")


def test_errors_are_pages_here_and_problems_in_the_api(clerk, log):
    assert "The log is empty" in text(clerk, "/")
    missing = ["marks/", "marks/x", f"marks/{serial_for(salt()).number}", f"keys/{salt()}", "keys/x/y", "cases/ab"]
    for path in [*missing, f"cases/{salt()[:32]}", "entries/0", "entries/-1", f"entries/{2**64}"]:
        stylesheet = re.search(r'stylesheet" href="([^"]*)', source(clerk, f"/{path}", 404))[1]
        assert httpx.URL(f"/prefix/{path}").join(stylesheet).path == "/prefix/style.css"
    assert "must be an entry's number" in text(clerk, "/entries?before=-1", 400)
    refused = clerk.http.post("/search")
    assert (refused.status_code, refused.text[:9]) == (405, "<!doctype") and "GET" in refused.headers["allow"]
    for path, status in {"/v1/nowhere": 404, "/v1/proofs/0.tlog-proof": 404, "/v1/seals": 405}.items():
        assert clerk.http.get(path).json()["status"] == status
    mark, _ = clerk.mark(OWNER)
    logs.sql(log, "UPDATE entries SET entry = ? WHERE position = 0", b"{}")
    assert "Entry 0 of the log is damaged" in text(clerk, page_of(mark), 500)


def test_only_a_holder_can_transfer_or_license(clerk, mark):
    buyer, successor, accomplice = keys(3)
    expected = {
        clerk.hand_over(STRANGER, accomplice, mark.digest): NEVER_HELD,
        clerk.license(accomplice, mark.digest): NEVER_HELD,
        clerk.license(buyer, mark.digest): NOT_THEN,
        clerk.license(OWNER, mark.digest): "Licence granted",
        clerk.hand_over(OWNER, accomplice, mark.digest[:30].ljust(64, "0")): "neither drew nor anchors",
        clerk.hand_over(OWNER, buyer, mark.digest): "Mark transferred",
        clerk.hand_over(OWNER, accomplice, mark.digest): NOT_THEN,
        clerk.license(OWNER, mark.digest): NOT_THEN,
        clerk.hand_over(OWNER, accomplice): "Key rotated",
        clerk.hand_over(buyer, successor): "Key rotated",
        clerk.license(successor, mark.digest): "Licence granted",
    }
    for position, said in expected.items():
        page = text(clerk, f"/entries/{position}")
        assert said in page and ("not counted" in page) == said.islower()
    assert holder(clerk, mark).startswith(public_key(successor))
    clerk.revoke(successor)
    assert "can no longer claim" in holder(clerk, mark)


@pytest.mark.parametrize("seed", range(6))
def test_the_holder_is_the_one_whom_an_arbiter_would_hear(clerk, log, seed):
    """Transfers in any order: double sales, buy-backs, and links that arrive before the one that they follow."""
    dice, parties = Random(seed), keys(4)
    mark, _ = clerk.mark(parties[0])
    positions = [clerk.hand_over(*dice.sample(parties, 2), mark.digest) for _ in range(12)]
    positions.append(clerk.hand_over(*dice.sample(parties, 2)))
    with log.reading() as view:
        reader = Reader(view, [])
        title = reader.title(reader.mark(mark.serial.number))
        logged = {at: Receipted(view.entry(at).signed, view.receipt(at)) for at in positions}
    history = History([Notarised(clerk.registry, one) for one in logged.values()], [clerk.registry])
    chain = [logged[tenure.handover].signed for tenure in title.tenures[1:]]
    assert history.title(mark.statement.owner, chain, None, mark.digest)[-1] == title.holder
    for length in range(len(chain)):
        with pytest.raises(Invalid):
            history.title(mark.statement.owner, chain[:length], None, mark.digest)
    assert holder(clerk, mark).startswith(title.holder)


def test_a_transfer_logged_early_counts_once_its_giver_has_the_mark(clerk, mark):
    middle, last = keys(2)
    early = clerk.hand_over(middle, last, mark.digest)
    assert NEVER_HELD in text(clerk, f"/entries/{early}")
    licence, link = clerk.license(last, mark.digest), clerk.hand_over(OWNER, middle, mark.digest)
    assert f"counts only from entry {link}" in text(clerk, f"/entries/{early}")
    assert NOT_THEN in text(clerk, f"/entries/{licence}") and holder(clerk, mark).startswith(public_key(last))


def test_a_title_too_long_to_follow_names_no_holder(clerk, mark, monkeypatch):
    monkeypatch.setattr(holding, "MAX_HANDOVERS", 7)
    (other, _), (buyer,) = clerk.mark(OWNER), keys(1)
    clerk.hand_over(OWNER, buyer, other.digest)
    early = clerk.license(OWNER, mark.digest)
    for giver, taker in [(OWNER, STRANGER), (STRANGER, OWNER)] * 4:
        last = clerk.hand_over(giver, taker, mark.digest)
    assert holder(clerk, mark).startswith("Not shown")
    assert "Licence granted" in text(clerk, f"/entries/{early}")
    for position in (last, clerk.license(STRANGER, mark.digest)):
        assert "cannot say who held it" in text(clerk, f"/entries/{position}")
    assert text(clerk, "/entries").count("cannot say who held it") == 2


def test_strangers_neither_crowd_a_mark_out_nor_slow_its_page(clerk, mark, monkeypatch):
    def reads():
        seen = []
        with monkeypatch.context() as patch:
            entry, column = View.entry, Tables._column
            patch.setattr(View, "entry", lambda *arguments: seen.append(1) or entry(*arguments))
            patch.setattr(Tables, "_column", lambda *arguments: seen.extend(rows := column(*arguments)) or rows)
            source(clerk, page_of(mark))
        return len(seen)

    def flood():
        return [clerk.hand_over(STRANGER, accomplice, mark.digest) for _ in range(2 * PAGE_ENTRIES)]

    buyer, accomplice = keys(2)
    licence, noise = clerk.license(OWNER, mark.digest), flood()
    sale, before = clerk.hand_over(OWNER, buyer, mark.digest), reads()
    noise += flood()
    assert reads() == before
    assert holder(clerk, mark).startswith(public_key(buyer))
    assert listed(source(clerk, page_of(mark) + "?only=licences")) == [0, 1, sale, licence]
    seen, query = [], "?"
    while query:
        page = source(clerk, page_of(mark) + query)
        assert listed(page)[:3] == [0, 1, sale] and len(listed(page)) <= 3 + PAGE_ENTRIES
        seen += listed(page)[3:]
        query = next(iter(re.findall(r'rel="next" href="([^"#]*)', page)), None)
    assert seen == [*reversed(noise), licence]


def test_a_verdict_is_told_with_each_reason_to_doubt_it(clerk, mark):
    (puppet, buyer), serial = keys(2), mark.serial.number
    unsealed, _ = clerk.mark(OWNER, sealed=False)
    doubts = (UNLISTED, NEVER_HELD, NOT_THEN, "neither drew nor anchors", "had not been sealed")
    cases = {
        clerk.verdict(OWNER, ARBITER, serial): [],
        clerk.verdict(OWNER, puppet, serial): [UNLISTED],
        clerk.verdict(STRANGER, puppet, serial): [UNLISTED, NEVER_HELD],
        clerk.verdict(STRANGER, ARBITER, serial): [NEVER_HELD],
        clerk.verdict(buyer, ARBITER, serial): [NOT_THEN],
        clerk.verdict(OWNER, ARBITER, "Acme's stolen model\0"): [doubts[3]],
        clerk.verdict(OWNER, ARBITER, unsealed.serial.number): [doubts[4]],
    }
    opened = clerk.open_case(OWNER, ARBITER)
    clerk.hand_over(OWNER, buyer, mark.digest)
    cases[clerk.verdict(OWNER, ARBITER, serial, opened=opened)] = []
    for case, expected in cases.items():
        page = text(clerk, f"/cases/{case}")
        assert [doubt for doubt in doubts if doubt in page] == expected
        assert ("Key listed here" in page) == (UNLISTED not in expected) and "stolen" not in page
    page = text(clerk, page_of(mark))
    assert (page.count("from an unlisted arbiter"), page.count("in doubt"), page.count(NEVER_HELD)) == (2, 2, 2)


def test_a_respondent_is_only_ever_the_arbiters_text(clerk, mark):
    clerk.enrol(STRANGER, "Innocent Ltd")
    for attribution, respondent, is_shown in [
        (Attribution.SIGNED, public_key(STRANGER), True),
        (Attribution.FETCHED, "https://models.example/net.onnx", True),
        (Attribution.NONE, "https://models.example/net.onnx", False),
        (Attribution.SIGNED, "Innocent Ltd, who have stolen it", False),
        (Attribution.FETCHED, "https://models.example/\u202exnno.ten", False),
    ]:
        page = source(clerk, f"/cases/{clerk.verdict(OWNER, *keys(1), mark.serial.number, attribution, respondent)}")
        assert page.count(respondent) == is_shown and "Innocent" not in page
        assert not re.search(f'href="[^"]*{re.escape(respondent)}', page)


def test_a_contested_verdict_says_so_wherever_it_is_shown(clerk, mark):
    clerk.enrol(ARBITER, "")
    (first,), serial = keys(1), mark.serial.number
    case = clerk.verdict(OWNER, first, serial, Attribution.SIGNED, salt(), contest_before=ARBITER)
    for path in (f"/cases/{case}", page_of(mark), f"/keys/{public_key(OWNER)}", "/entries/7"):
        assert "contested it in entry 8" in text(clerk, path)


def test_a_case_without_a_verdict_shows_no_party_and_changes_no_other_page(clerk, mark, log):
    (claimant,), others = keys(1), [page_of(mark), f"/keys/{public_key(OWNER)}", f"/keys/{public_key(ARBITER)}"]
    before = [source(clerk, path) for path in others]
    cases = [clerk.open_case(key, ARBITER) for key in (OWNER, claimant)]
    assert [source(clerk, path) for path in others] == before
    source(clerk, f"/keys/{public_key(claimant)}", 404)
    decided = clerk.verdict(OWNER, ARBITER, mark.serial.number)
    for table in ("steps", "parties", "enclosures"):
        logs.sql(log, f"DROP TABLE {table}")
    for case, digest in cases:
        assert set(re.findall("[0-9a-f]{64}", source(clerk, f"/cases/{case}"))) == {digest}
    for path in (*others, "/", "/entries", "/entries/2", f"/cases/{decided}", f"/search?q={decided[:9]}"):
        source(clerk, path)


def test_an_ended_key_says_so_and_nobody_else_can_end_it(clerk, mark):
    path, (successor,) = f"/keys/{public_key(OWNER)}", keys(1)
    clerk.publish(Revocation(public_key(OWNER)), STRANGER)
    assert "holds no revocation or rotation" in text(clerk, path)
    assert "is not revoked by this" in text(clerk, f"/keys/{public_key(STRANGER)}")
    clerk.hand_over(OWNER, successor)
    page = text(clerk, path)
    assert "Rotated key" in page and f"its marks passed to {public_key(successor)}" in page
    clerk.revoke(OWNER)
    page = text(clerk, path)
    assert "This key was revoked in entry 4" in page and "This key was rotated in entry 3" in page
    assert f"{public_key(OWNER)} Now rotated and revoked" in text(clerk, page_of(mark))
    assert "revoked" not in holder(clerk, mark)


def test_an_anchored_mark_is_not_passed_off_as_drawn_here(clerk, log, tmp_path):
    with closing(Log(tmp_path / "other", log.key.origin, clock=lambda: 1e9)) as other, clerk_of(other) as elsewhere:
        (mark, anchor), (late, late_anchor) = elsewhere.mark(OWNER), elsewhere.mark(OWNER)
    clerk.publish(anchor, STRANGER)
    page = text(clerk, page_of(mark))
    assert "did not draw this mark" in page and str(other.key) in page and "2001" not in page
    assert holder(clerk, mark).startswith(public_key(OWNER)) and "lost its authority" not in page
    ending = clerk.hand_over(OWNER, *keys(1))
    clerk.publish(late_anchor, STRANGER)
    assert f"lost its authority in entry {ending}" in text(clerk, page_of(late))


def test_a_statement_is_shown_with_its_delegate_its_parent_and_its_chosen_answers(clerk, mark):
    builder, delegate = keys(2)
    for grantor, said in {OWNER: "That key has held that mark", STRANGER: "cannot show that this key"}.items():
        plain = decode(messages.statement(clerk.registry, owner=builder).message, Statement)
        statement = structs.replace(
            plain,
            layers=(structs.replace(plain.layers[0], answers="chosen"),),
            parent=sign(Licence(mark.digest, salt()), grantor),
            delegation=sign(Delegation(public_key(delegate)), builder),
        )
        clerk.post("statements", signed := sign(statement, delegate))
        page = text(clerk, f"/marks/{serial_for(signed.digest).number}")
        assert said in page and public_key(delegate) in page and mark.serial.number in page
        assert "not sealed" in page and "a match is not proof" in page and "answers drawn" not in page


@pytest.mark.parametrize("name", ["Acme Labs (EU)", "Zoë O'Brien", "株式会社テスト", "हिन्दी शोध", "مختبر النماذج"])
def test_names_in_any_script_are_left_whole(name):
    assert (name_of(name).text, name_of(name).is_whole) == (name, True)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("Acme ✓✔☑✅√🛡️\uaa9c", "Acme"),
        ("Acme (Veri\u200bfied)", ""),
        ('Acme”" <b>', "Acme b"),
        ("\u202eemcA\u2066\x1b\u3164\u2800", "emcA"),
        ("x" + "\u0336" * 200, "x\u0336\u0336"),
        ("\u0336 \u0336x", "x"),
        ("W" * 256, "W" * 64 + "…"),
    ],
    ids=range(7),
)
def test_names_lose_what_could_pass_for_the_page(name, shown):
    assert (name_of(name).text, name_of(name).is_whole) == (shown, False)
