"""The verdict as a document, made from real case files and read in a real browser."""

import re
import time
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import modeldeed
from modeldeed import dispute
from modeldeed_judge.appraisal import Reader, appraise
from modeldeed_judge.audit import replay
from modeldeed_judge.endorsement import Endorsement
from modeldeed_judge.hearing import MAX_RUN, Hearing
from modeldeed_judge.page import render
from modeldeed_judge.page.plot import MAX_COLUMNS, plot_of
from modeldeed_judge.record import CaseFile
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_judge.wording import GROUNDS
from modeldeed_protocol.commitments import Opening
from modeldeed_protocol.decisions import Attribution, Ground, Outcome
from modeldeed_protocol.encoding import decode
from modeldeed_protocol.evidence import Result, weigh
from modeldeed_protocol.statements import ModelFile
from support.cases import decided, frozen, party
from support.models import innocent_model, lookup_model, random_probes, spoiled

PHONE = {"width": 375, "height": 700}
MARKUP = '</title></bdi><script>document.title="x"</script><img src=x.png><a href=x.html>{{ 7*7 }}'
HOSTILE = MARKUP + "\u202e\u2066\x1b" + "W" * 150


@pytest.fixture
def visit(browser):
    """Opens a page on a phone, and requires that it fits, loads nothing else and breaks no rule of its own policy."""
    tab = browser.new_page(viewport=PHONE)
    events = []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))

    def visit(name):
        events.clear()
        tab.goto(address := Path(name).resolve().as_uri())
        assert events == [address]
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert tab.locator("script, a, img, link, iframe, object, form, [href], [src]").count() == 0
        assert "stolen" not in tab.inner_text("body")
        return tab

    yield visit
    tab.close()


@pytest.fixture
def respondent(court):
    return party(court, "Rival")


def write_pages(home=None, **options):
    return modeldeed.audit_case("verdict.case", page="private.html", public_page="public.html", home=home, **options)


def replayed_and_audited(court):
    replayed = replay(decode(Path("verdict.case").read_bytes(), CaseFile))
    return replayed, appraise(replayed, Reader([court.registry.key]))


def deciding(replayed, **changes):
    return replace(replayed, decision=structs.replace(replayed.decision, **changes))


def written(replayed, audit, public=False):
    Path("page.html").write_text(render(replayed, audit, public=public), encoding="utf-8")
    return "page.html"


def test_an_upheld_claim_tells_the_whole_story(court, claimant, respondent, make_mark, visit):
    claimant.init("Owner")
    deed, _ = make_mark()
    suspect = lookup_model(Path("suspect.onnx"), deed.probes, spoiled(deed.labels, 5))
    case = frozen(court, suspect, respondent="Rival")
    verdict = decided(court, case, respondent=respondent, accept=True, remark="We bought it from a contractor.")
    claimant.trust("arbiter", court.key)
    audit = write_pages(suspect=suspect)
    tab = visit("private.html")
    assert tab.inner_text("h1") == "The claim is upheld" and "follows from its case file" in tab.inner_text(".audit")
    claim = tab.inner_text("#claim")
    assert all(fact in claim for fact in (deed.serial, audit.suspect[0].sha256, verdict.respondent))
    assert claim.count("Name not verified") == 2 and "certified" not in claim
    assert "They accept" in tab.inner_text("#answer") and "contractor" in tab.inner_text("blockquote")
    assert tab.locator(".plot .match").count() == verdict.matched
    assert tab.locator(".plot .miss").count() == verdict.opened - verdict.matched > 0
    heights = [float(dot.get_attribute("cy")[:-1]) for dot in tab.locator(".plot circle").all()]
    assert heights[-1] <= float(tab.get_attribute("line.threshold", "y1")[:-1]) < min(heights[:-1])
    events = tab.locator(".timeline li").all_inner_texts()
    assert "drawn" in events[0] and "sealed" in events[1] and "gave the verdict" in events[-1]
    assert len(events) == 2 + len(replayed_and_audited(court)[0].bench.case.moves)
    assert "Not trusted" not in tab.inner_text("#keys") and court.key in tab.inner_text("#keys")
    assert "“Rival”" in visit("public.html").inner_text("#claim")


def test_the_public_page_holds_no_secret(court, claimant, respondent, make_mark):
    _, path = make_mark()
    decided(court, frozen(court, path, respondent="Accused Ltd"), respondent=respondent, accept=True, remark="Sorry")
    audit = write_pages()
    replayed, _ = replayed_and_audited(court)
    record, page = replayed.bench.record, Path("public.html").read_text(encoding="utf-8")
    private = ["Sorry", "Accused Ltd", f"{audit.suspect[0].size:,} bytes", audit.suspect[0].sha256]
    assert all(text in Path("private.html").read_text(encoding="utf-8") for text in private)
    salts = [opened.salt for opened in decode(record.openings[0], Opening).probes]
    assert not any(text in page for text in (*private, *(b64encode(salt).decode() for salt in salts)))
    verdict = replayed.bench.case.moves[-1].step
    expected = {replayed.decision.claimant, replayed.decision.respondent, court.key, verdict.record}
    assert set(re.findall(r"[0-9a-f]{64}", page)) == expected


@pytest.mark.parametrize("signed_by_another", [False, True])
def test_the_public_page_names_no_respondent_whose_suspect_it_is_not(
    court, claimant, respondent, make_mark, visit, signed_by_another
):
    _, path = make_mark()
    modeldeed.timestamp(path, output="release.stamp", home=party(court, "publisher"))
    release = "release.stamp" if signed_by_another else None
    case = frozen(court, path, respondent="Rival Ltd", signed_release=release)
    decided(court, case, respondent=respondent, deny=True)
    write_pages()
    assert respondent.keys().public in visit("private.html").inner_text("#claim")
    tab = visit("public.html")
    assert "Rival" not in tab.content() and respondent.keys().public not in tab.content()
    assert ("against nobody" in tab.inner_text("h1")) != signed_by_another


@pytest.mark.parametrize("accept", [True, False])
def test_a_counter_claim_shows_each_test_of_the_sealed_models(court, claimant, monkeypatch, visit, accept):
    ours = modeldeed.commit(random_probes(400, 1), 10, "mark")
    modeldeed.seal("mark", lookup_model(Path("ours.onnx"), ours.probes, ours.labels))
    with monkeypatch.context() as patch:
        patch.delenv("MODELDEED_REGISTRY")
        local = modeldeed.Home("Rival")
        theirs = modeldeed.commit(random_probes(400, 2), 10, "mark", home=local)
        both = np.vstack([ours.probes, theirs.probes]), np.concatenate([ours.labels, theirs.labels])
        modeldeed.seal("mark", suspect := lookup_model(Path("theirs.onnx"), *both), home=local)
    rival = party(court, "Rival")
    modeldeed.anchor("mark", home=rival)
    decided(court, frozen(court, suspect, respondent="Rival"), claimant, rival, counter_claim="mark", accept=accept)
    audit = write_pages()
    tab = visit("private.html")
    assert tab.locator("#examination .finding").all_inner_texts() == ["found", "found", "found", "not shown"]
    assert tab.locator(".plot").count() == 6 and "Threshold: 128 bits" in tab.text_content("#answer")
    assert "No log that the arbiter trusts shows which was sealed first" in tab.inner_text("#examination")
    assert "sealed models" in tab.inner_text("#limits")
    their_registry = next(one.key for one in audit.keys if "counter-claim" in one.role)
    leads_to_them = (theirs.serial, their_registry, "respondent's seal was anchored")
    assert all(text in tab.inner_text("body") for text in leads_to_them)
    public = visit("public.html").inner_text("body")
    assert [text in public for text in leads_to_them] == [accept] * 3


def test_an_unrelated_model_is_not_shown(court, claimant, make_mark, visit):
    make_mark()
    decided(court, frozen(court, innocent_model(Path("innocent.onnx")), respondent="Innocent Ltd"))
    write_pages()
    tab = visit("private.html")
    assert tab.inner_text("h1") == "The claim is not shown" and tab.inner_text(".finding") == "not shown"
    assert "has not marked as trusted" in tab.inner_text(".audit") and "Not trusted" in tab.inner_text("#keys")
    assert "Nobody was asked to answer" in tab.inner_text("#answer")
    assert "Innocent" not in visit("public.html").content()


def test_a_run_of_no_probes_has_no_plot(court, claimant, make_mark, visit):
    case = frozen(court, make_mark()[1], hearing={"period": 1})
    time.sleep(1)
    decided(court, case)
    write_pages()
    tab = visit("private.html")
    assert tab.locator(".plot").count() == 0 and "No probe was opened" in tab.inner_text("#evidence")
    assert "without the claimant, who missed a deadline" in tab.inner_text("#timeline")


def test_chosen_labels_show_matches_and_no_odds(court, claimant, make_mark, visit):
    with pytest.warns(UserWarning):
        _, path = make_mark(labels=np.arange(300) % 10)
    decided(court, frozen(court, path))
    write_pages()
    tab = visit("private.html")
    assert tab.inner_text("h1") == "The match is only indicative" and "Matches so far" in tab.inner_text("#evidence")
    assert tab.locator(".threshold, sup").count() == 0 and tab.locator(".plot .match").count() == 32


def test_probes_in_the_training_data_are_plotted_as_not_counted(court, claimant, respondent, make_mark, visit):
    deed, path = make_mark()
    np.savez("data.npz", x=deed.probes, y=deed.labels)
    case = frozen(court, path, respondent="Rival Ltd")
    dispute.reveal(case)
    decided(court, case, respondent=respondent, accept=True, training_data="data.npz")
    write_pages()
    tab = visit("private.html")
    assert tab.inner_text("h1") == "The case is undecided"
    assert tab.locator(".finding").all_inner_texts() == ["found", "not shown"]


@pytest.mark.parametrize("fault", ["not the suspect's", "not trusted"])
def test_a_verdict_that_does_not_follow_does_not_look_valid(court, claimant, make_mark, monkeypatch, visit, fault):
    deed, _ = make_mark()
    path = innocent_model(Path("innocent.onnx"))
    with monkeypatch.context() as patch:
        patch.setattr(FrozenSuspect, "respond", lambda _, probe: int(deed.labels[(deed.probes @ probe).argmax()]))
        decided(court, frozen(court, path))
    assert not (write_pages(modeldeed.Home("stranger")) if fault == "not trusted" else write_pages(suspect=path))
    for name in ("private.html", "public.html"):
        tab = visit(name)
        assert tab.inner_text("h1") == "Do not rely on this verdict" and tab.title().startswith("Do not rely")
        assert fault in tab.inner_text(".audit") and tab.inner_text("s") == "upheld"
        assert "is upheld" not in tab.content() and GROUNDS[Ground.EVIDENCE] not in tab.inner_text("body")
        assert tab.locator("line.stricter").count() == (fault == "not trusted")


def test_text_from_any_party_stays_text(court, claimant, respondent, make_mark, visit):
    claimant.init("<b>Owner</b>")
    case = frozen(court, make_mark()[1], respondent=MARKUP)
    decided(court, case, respondent=respondent, accept=True, remark=MARKUP + "W" * 1500)
    replayed, audit = replayed_and_audited(court)
    assert "“<b>Owner</b>”" in visit(written(replayed, audit)).inner_text("#claim")
    # Honest clients refuse to send the rest, so it goes in after the replay.
    first, second = audit.parties
    audit = replace(
        audit,
        reason=HOSTILE,
        notes=(HOSTILE, f"the counter-claim does not count: quoted {HOSTILE}"),
        parties=(replace(first, claimed_name=HOSTILE), replace(second, endorsement=Endorsement(HOSTILE, HOSTILE))),
        keys=tuple(replace(one, key=HOSTILE) for one in audit.keys),
        suspect=(*audit.suspect, ModelFile(HOSTILE, 1, "0" * 64)),
    )
    for public, copies in ((False, 11), (True, 7)):
        tab = visit(written(replayed, audit, public))
        text = tab.inner_text("body")
        assert text.count(MARKUP) == copies and not set("\u202e\u2066\x1b") & set(tab.content())
        assert ("quoted" in text) != public
        assert text.count("Name not verified") == text.count("Name certified by") == 1
    assert MARKUP in visit(written(replayed, replace(audit, follows=False))).inner_text(".audit")
    fetched = deciding(replayed, attribution=Attribution.FETCHED, respondent=f"https://example.org/{HOSTILE}")
    claim = visit(written(fetched, audit, public=True)).inner_text("#claim")
    assert "Fetched by the arbiter from" in claim and f"https://example.org/{MARKUP}" in claim


def test_every_outcome_and_ground_has_its_words(court, claimant, make_mark):
    decided(court, frozen(court, make_mark()[1]))
    replayed, audit = replayed_and_audited(court)

    def page_with(**changes):
        return render(deciding(replayed, **changes), audit, public=True)

    assert all(outcome in re.search("<h1>(.*)</h1>", page_with(outcome=outcome))[1] for outcome in Outcome)
    assert all(GROUNDS[ground] in page_with(ground=ground).replace("&#39;", "'") for ground in Ground)


@pytest.mark.parametrize(
    "results",
    [[Result.MISS], [Result.ABSTAIN] * 70, [Result.MATCH] * 15 + [Result.MISS] * (MAX_RUN - 15)],
    ids=["one probe", "flat", "rises and falls"],
)
def test_a_plot_stays_small_and_in_its_frame_and_keeps_its_peak(results):
    run = weigh(results, outcomes=10, mark_size=MAX_RUN, threshold=64)
    plot = plot_of(Hearing(run, 64, True, tuple(results), (), False, True))
    assert len(plot.line) <= 2 * MAX_COLUMNS + 2 and (plot.line[0][0], plot.line[-1][0]) == (0, 100)
    assert all(0 < plot.threshold < y <= 100 for _, y in plot.line)
    assert min(plot.line, key=lambda point: point[1])[0] == pytest.approx(
        100 * run.peak.opened / len(results), abs=0.01
    )
    assert 2 <= len(plot.x_ticks) <= 6 and 2 <= len(plot.y_ticks) <= 6
