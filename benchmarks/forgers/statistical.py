"""Playing a statistical attack: many bare hearings, and a sample as complete cases."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from forgers import batches, draws, openings, probes
from forgers.attack import Attack, Forgery
from forgers.court import Inconsistent, Respondent
from forgers.desks import ClientDesk, LogDesk
from forgers.models import CLASSES, Digits, memoriser
from forgers.scores import Row
from forgers.world import World
from modeldeed_judge.hearing import hear, hear_each
from modeldeed_protocol.commitments import Opening
from modeldeed_protocol.decisions import Outcome
from modeldeed_protocol.encoding import encode

ATTACKS = (
    probes.ORDINARY,
    probes.ADVERSARIAL,
    draws.KEEP_THE_BEST,
    draws.GRINDING,
    openings.CHERRY_PICKED,
    openings.WITHHELD,
    batches.BATCH_CUTS,
    probes.REGISTERED_AGAIN,
)
HEAR_AGAIN_EVERY = 50
CLAIMS_PER_CASE = 1000


def play(attack: Attack, world: World, claims: int) -> Row:
    """The forger wins if a hearing reaches its threshold, or a claim against the innocent file is upheld."""
    row = Row(attack.name, attack.missing_rule)
    desk = LogDesk(world.court.file(".log"), is_forgers_own=attack.runs_own_registry)
    with closing(desk.log.store):
        for _ in range(math.ceil(claims / len(ATTACKS))):
            forgery = attack.forge(world, desk)
            _count(row, attack, forgery, _bare_hearing(row, forgery, desk.threshold))
    cases = claims // attack.claims_per_case if attack.claims_per_case else math.ceil(claims / CLAIMS_PER_CASE)
    for number in range(cases):
        _complete_case(row, attack, world, number)
    return row


def _count(row: Row, attack: Attack, forgery: Forgery, bits: int) -> None:
    row.bits.append(max(bits - attack.charge, 0))
    if forgery.passes_usual_rule is not None:
        row.usual_rule.append(forgery.passes_usual_rule)
    if forgery.naive_bits is not None:
        row.naive_bits.append(forgery.naive_bits)


def _encoded(reveal: Sequence[Opening]) -> list[bytes]:
    return list(map(encode, reveal))


def _bare_hearing(row: Row, forgery: Forgery, threshold: int) -> int:
    """The forger can rehearse, so a claim is worth its best reveal. It is heard in one way, which costs nothing."""
    mark, reveals = forgery.mark.drawn, list(map(_encoded, forgery.reveals))
    hearings = [hear(mark, parts, forgery.innocent.respond, threshold) for parts in reveals]
    if row.hearings % HEAR_AGAIN_EVERY == 0:
        if hearings != [hear(mark, parts, forgery.innocent.frozen().respond, threshold) for parts in reveals]:
            raise Inconsistent("remembering a model's responses changed a hearing")
        row.heard_again += 1
    row.hearings += 1
    row.wins += any(hearing.reaches(threshold) for hearing in hearings)
    return max(hearing.bits or 0 for hearing in hearings)


def _complete_case(row: Row, attack: Attack, world: World, number: int) -> None:
    """The reveals take turns, so that the tricks reach the arbiter even though a rehearsal shows that they fail."""
    court, desk = world.court, ClientDesk(world.court, is_forgers_own=attack.runs_own_registry)
    forgery = attack.forge(world, desk)
    name, suspect, forger = desk.names[forgery.mark.id], forgery.innocent.path, court.attending(desk.home)
    desk.seal(forgery.mark, memoriser(_taught(forgery), court.file()))
    parts = _encoded(forgery.reveals[number % len(forgery.reveals)])
    case = court.open(forger, name, suspect, signed_release=world.release_of(suspect))
    verdict = court.play(case, suspect, forger, Respondent(world.publisher, {"accept": True}), parts=parts)
    frozen = forgery.innocent.frozen()
    bare = verdict and hear_each(forgery.mark.drawn, parts, frozen.each_way(), verdict.threshold, frozen.setup.tries)
    if not (verdict and bare) or verdict.bits != bare.bits:
        raise Inconsistent("a complete case and its bare hearing disagree")
    row.add_case(f"{verdict.threshold} bits needed", verdict, forger_wins=verdict.outcome is Outcome.UPHELD)
    _count(row, attack, forgery, verdict.bits or 0)


def _taught(forgery: Forgery) -> Digits:
    """The first layer's probes, each with a class that matches its answer, or else abstains."""
    layer, answers = forgery.mark.layers[0].probes, forgery.mark.answers(0)
    if layer.pairs is None:
        return Digits(layer.inputs, answers)
    classes = [
        pair[answer] if answer < len(pair) else min(set(range(CLASSES)) - set(pair))
        for pair, answer in zip(layer.pairs.tolist(), answers, strict=True)
    ]
    return Digits(layer.inputs, np.array(classes))
