"""How a hearing and a published run call a file: in which ways, for how long, and how confined."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import modeldeed
from modeldeed import arbiter, dispute, stored
from modeldeed.arbiter import presiding, recording
from modeldeed.holding import holding_of
from modeldeed_judge.record import PublishedRun
from modeldeed_marks.files import manifest_of
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.evidence import fewest_probes
from support.cases import decided, frozen
from support.endpoints import serve
from support.models import node
from support.pictures import marked


def scaled(original):
    return original.save("scaled.onnx", [node("Div", "x most", "pictures")], most=np.float32(255))


def test_a_run_from_before_ways_were_charged_is_heard_uncharged_in_the_first_way_alone(claimant, tmp_path):
    original, stranger = marked(rows=0), modeldeed.Home("stranger")
    mark, length = modeldeed.load("mark")._mark, fewest_probes(10, 128, 300)
    run = holding_of(mark), manifest_of(tmp_path / "mark.onnx"), encode(mark.layer(0).opening(0, 0, length))
    stored.write(tmp_path / "old.run", PublishedRun(*run))
    stored.write(tmp_path / "new.run", PublishedRun(*run, each_way=True))
    assert b"each_way" not in (tmp_path / "old.run").read_bytes()
    assert modeldeed.audit_run("old.run", "mark.onnx", home=stranger).present
    assert not modeldeed.audit_run("old.run", scaled(original), home=stranger).present
    assert not modeldeed.audit_run("new.run", "mark.onnx", home=stranger).present


@pytest.mark.parametrize(("seconds", "outcome"), [(100, "upheld"), (200, "not shown")])
def test_each_way_has_an_hour_of_its_own(court, claimant, monkeypatch, seconds, outcome):
    """The run takes 23 probes, and shows only in a later way."""
    copy, clock = scaled(marked(rows=0)), itertools.count(0, seconds)
    monkeypatch.setattr(recording, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert decided(court, frozen(court, copy)).outcome == outcome


@pytest.mark.parametrize("is_confined", [False, True])
def test_an_arbiter_is_told_where_a_file_is_not_confined(court, claimant, monkeypatch, is_confined):
    monkeypatch.setattr(presiding, "has_landlock", lambda: is_confined)
    with serve(marked((20,), rows=0)) as server:
        for suspect, is_told in (("mark.onnx", not is_confined), (server.url, False)):
            case = dispute.open("mark", suspect, arbiter=court.key).case
            notes = arbiter.hear(case, suspect=suspect, home=court.arbiter).notes
            assert any("not confined" in note for note in notes) is is_told
