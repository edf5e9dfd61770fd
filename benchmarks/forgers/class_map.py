"""A forger who says what the suspect's labels mean only after seeing the answers."""

import numpy as np
from msgspec.structs import replace
from scipy.optimize import linear_sum_assignment

import modeldeed
from forgers import models
from forgers.attack import SHORT
from forgers.court import Respondent
from forgers.desks import Mark
from forgers.models import CLASSES, TASK, Digits
from forgers.rivals import bits_heard, passes_usual_rule
from forgers.runs import Stretch, best_opening, best_stretch
from forgers.scores import Row
from forgers.world import World
from modeldeed import stored
from modeldeed.holding import holding_of
from modeldeed.vault import Vault
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.probes import Array
from modeldeed_protocol.decisions import Outcome
from modeldeed_protocol.encoding import encode
from modeldeed_protocol.statements import ClassNames

WINDOWS = (8, 10, 12, 16, 24, SHORT)


def play(world: World, rounds: int) -> list[Row]:
    """The forger wins if the claim against the innocent file is upheld."""
    row = Row("chosen class map", "takes the map from the claim")
    for _ in range(rounds):
        for commits_names in (True, False):
            _claim(row, world, commits_names)
    return [row]


def _claim(row: Row, world: World, commits_names: bool) -> None:
    court, forger, chosen = world.court, world.court.party("Forger"), _classes_in_turn(world)
    suspect = models.labelling(world.dense.path, court.file())
    deed = modeldeed.commit(chosen.inputs, list(range(CLASSES)) if commits_names else CLASSES, "mark", home=forger)
    modeldeed.seal("mark", models.memoriser(models.pairs_of(deed), court.file()), home=forger)
    kept = Vault(forger).open("mark")
    mark, holding = Mark(kept.record.statement, kept.drawn, kept.layers()), holding_of(kept)
    stretch, names = _best_map(world.dense.classes(chosen.inputs), deed.labels)
    row.naive_bits.append(bits_heard(mark.drawn, [stretch.opening(mark)], FrozenSuspect(suspect, TASK, names).respond))
    row.usual_rule.append(passes_usual_rule(chosen, world.dense))
    salt = holding.class_names.salt if holding.class_names else stored.new_salt()
    variant = "names swapped after the draw" if commits_names else "names added after the draw"
    for said, shown, opening in (
        (variant, replace(holding, class_names=ClassNames(salt, names)), stretch.opening(mark)),
        ("the committed map", holding, best_opening(mark, world.dense)),
    ):
        case = court.open_unchecked(forger, shown, suspect, "Publisher", world.release_of(suspect))
        publisher = Respondent(world.publisher, {"accept": True})
        verdict = court.play(case, suspect, forger, publisher, parts=[encode(opening)])
        row.add_case(said, verdict, forger_wins=verdict is not None and verdict.outcome is Outcome.UPHELD)


def _classes_in_turn(world: World) -> Digits:
    """Any ten probes in a row get ten different classes, so a map can serve each of them."""
    data = world.forgers_data.sample(len(world.forgers_data.labels))
    given = world.dense.classes(data.inputs)
    rows = [np.flatnonzero(given == place % CLASSES)[place // CLASSES] for place in range(SHORT)]
    return Digits(data.inputs[rows], data.labels[rows])


def _best_map(given: Array, answers: Array) -> tuple[Stretch, tuple[int, ...]]:
    """Of the maps that suit some window best, the one with the best run, as the label that stands for each answer."""
    found = []
    for length in WINDOWS:
        for start in range(len(given) - length + 1):
            counts = np.zeros((CLASSES, CLASSES))
            np.add.at(counts, (answers[start : start + length], given[start : start + length]), 1)
            names = linear_sum_assignment(counts, maximize=True)[1]
            found.append((best_stretch(np.argsort(names)[given], answers, CLASSES), tuple(names.tolist())))
    return max(found)
