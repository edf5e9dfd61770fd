"""Scores in the mark's class order, and how carriers are put to a suspect."""

import numpy as np
import pytest

from modeldeed_marks.probes import ProbeSet
from modeldeed_marks.readings import LABEL, PAIR
from modeldeed_marks.suspects import Calling, SuspectFailed, Way, open_suspect
from modeldeed_marks.suspects.calling import ClassMap
from modeldeed_marks.suspects.carrying import MOST_WAYS, SAMPLE, Carrying, gradings, most_queries
from modeldeed_marks.suspects.responses import Classes
from modeldeed_marks.weighing import strongest_run
from modeldeed_protocol.evidence import Tally
from modeldeed_protocol.statements import Classification
from support.tilts import Table, small_material, tilted_logits

NAN, INF = np.nan, np.inf
PLAIN = Calling("", "float32", None, "0", "scores")


@pytest.mark.parametrize(
    ("form", "class_map", "response", "expected"),
    [
        ("scores", None, [[1, 5, -2], [0, NAN, 1]], [[1, 5, -2], [NAN] * 3]),
        ("scores", ClassMap("name", (2, 0, 1)), [[1, 5, -2]], [[-2, 1, 5]]),
        ("scores", ClassMap("calibration", (1, None, 0)), [[1, 5, -2], [0, 1, 7]], [[1, 0, 0], [NAN] * 3]),
        ("probability", None, [[0.25], [1.004]], [[0.75, 0.25], [0, 1]]),
        ("probability", ClassMap("calibration", (1, 0)), [[0.25]], [[0.25, 0.75]]),
        ("logit", None, [[np.log(3)], [-1e9], [NAN]], [[0.25, 0.75], [1, 0], [NAN] * 2]),
        ("label", None, ["c", "A", "unsure"], [[0, 0, 1], [1, 0, 0], [NAN] * 3]),
        ("label", None, [1, -1], [[0, 1, 0], [NAN] * 3]),
        ("label", None, [{"c": 0.5, "a": 0.3}, {"a": NAN}], [[0.3, 0, 0.5], [NAN] * 3]),
        ("label", None, [{"c": 4.0, "b": -1.0}], [[-INF, -1, 4]]),
        ("label", ClassMap("position", ("x", "y", "z")), [{"z": 0.1, "y": 0.2, "x": 0.7}], [[0.7, 0.2, 0.1]]),
    ],
)
def test_scores_come_in_the_marks_order(form, class_map, response, expected):
    count, calling = len(expected[0]), Calling("", "float32", None, "0", form, class_map=class_map)
    task, classes = Classification(count, "float32", (1,)), Classes(count, tuple("abc"[:count]))
    way = Way(open_suspect(lambda inputs: response), calling, task, classes)
    np.testing.assert_allclose(way.scores(np.zeros((len(response), 1), np.float32)), expected)


@pytest.fixture(scope="module")
def tilt():
    material, answers = small_material(carriers=1000), np.random.default_rng(0).integers(2, size=256)
    return material, answers, Table(material.carriers, tilted_logits(material, answers))


@pytest.mark.parametrize(("fixed", "size"), [(None, 64), (1, 64), (24, 48), (100, 100)])
def test_carriers_go_once_in_their_order_in_batches_that_only_the_calling_decides(tilt, fixed, size):
    material, _, model = tilt
    batches = []
    way = Carrying(material, Calling("", "float32", fixed, "0", "scores"), lambda x: batches.append(x) or model(x))
    assert list(gradings([way])) == [(0, material.grades(model.logits))]
    assert {len(batch) for batch in batches[:-1]} == {size} and (np.concatenate(batches) == material.carriers).all()


def test_one_failed_batch_leaves_no_grades_at_all(tilt):
    material, _, model = tilt

    def fails_late(batch):
        if (batch[-1] == material.carriers[-1]).all():
            raise SuspectFailed("no", "no")
        return model(batch)

    assert [place for place, _ in gradings([Carrying(material, PLAIN, one) for one in (fails_late, model)])] == [1]


def test_only_a_few_ways_that_do_the_task_get_more_than_the_sample(tilt):
    material, _, model = tilt
    models = [lambda batch: -model(batch)] * 3 + [model] * 6
    ways = [Carrying(material, PLAIN, one) for one in models]
    assert [place for place, _ in gradings(ways)] == list(range(3, 3 + MOST_WAYS))
    assert sum(len(way.predicted) for way in ways) == most_queries(1000, 9) == 4000 + 5 * SAMPLE
    assert not list(gradings([Carrying(material, PLAIN, models[0])]))


def test_the_strongest_run_of_each_kind_of_layer(tilt):
    material, answers, model = tilt
    layer = ProbeSet.graded("tilt/v1", material)
    assert strongest_run(layer, answers, model, mark_size=600).reaches(128)
    assert strongest_run(layer, answers[::-1], model, mark_size=600).bits < 20
    given, scores_of = np.array([0] * 20 + [1] * 100 + [2] * 30), lambda inputs: np.eye(3)[inputs]
    labels = strongest_run(ProbeSet("", LABEL, 3, given), np.ones(150, int), scores_of, mark_size=600, tries=7)
    assert (labels.start, labels.peak, labels.match_rate) == (20, Tally(3, 600, 100, tries=7), 2 / 3)
    pairs = ProbeSet("", PAIR, 2, given, np.tile([1, 0], (150, 1)))
    found = strongest_run(pairs, np.zeros(150, int), scores_of, mark_size=600)
    assert (found.peak, found.match_rate) == (Tally(2, 600, 100), 2 / 3)
