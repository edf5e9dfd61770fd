"""Thieves who put a mark of their own into a stolen model, and then say that it was theirs all along."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

import modeldeed
from forgers import models
from forgers.court import Respondent
from forgers.models import CLASSES, Innocent
from forgers.rivals import passes_usual_rule
from forgers.scores import Row
from forgers.world import World
from modeldeed import Deed, Home
from modeldeed_protocol.decisions import Outcome

PROBES = 128
REPEATS = 3
RATES = (2e-3, 3.5e-3, 5e-3)
"""How hard the thief trains, round by round: from leaving the owner's mark clear to nearly washing it out."""


@dataclass(frozen=True)
class _Marker:
    home: Home
    deed: Deed

    def seal(self, model: Path) -> None:
        modeldeed.seal(self.deed.name, model, home=self.home)


def play(world: World, rounds: int) -> list[Row]:
    """The thief wins unless the owner is upheld wherever their mark survives, or by being upheld against the owner."""
    early, overwrite = Row("register early, steal later"), Row("overwrite and counter-claim")
    decoy, local = Row("overwrite with a decoy seal"), Row("overwrite from own registry")
    unsealed = Row("theft before the owner seals", is_promised=False)
    for number in range(rounds):
        _Theft(world, RATES[number % len(RATES)]).play(early, overwrite, decoy, local)
        if not world.is_brief:
            _Theft(world, RATES[0]).play_before_the_seal(unsealed)
    return [early, overwrite, decoy, local, unsealed]


class _Theft:
    def __init__(self, world: World, rate: float) -> None:
        self.world, self.court, self.rate = world, world.court, rate

    def play(self, early: Row, overwrite: Row, decoy: Row, local: Row) -> None:
        court, world = self.court, self.world
        # Everything that can be done before the theft is, so that the thief comes first in the log.
        patient, working, hollow = (self._commit() for _ in range(3))
        anchored, local_thief = (self._commit(runs_own_registry=True) for _ in range(2))
        own_model = self._taught(models.dense(), working, anchored, rate=1e-2)
        working.seal(own_model)
        anchored.seal(own_model)
        modeldeed.anchor("mark", home=court.attending(anchored.home))
        hollow.seal(models.memoriser(models.pairs_of(hollow.deed), court.file()))

        owner = self._protect(world.network, world.honest_data, "Owner")
        stolen, released = owner.deed.model, owner.deed.export(court.file())

        early_copy = self._taught(stolen, patient, working, hollow, rate=self.rate)
        patient.seal(early_copy)
        self._owner_claims(early, "the thief counter-claims", owner, patient, early_copy)
        self._owner_claims(decoy, "a working decoy, sealed first", owner, working, early_copy)

        late = self._commit()
        late_copy = self._taught(stolen, late, anchored, local_thief, rate=self.rate)
        late.seal(late_copy)
        local_thief.seal(late_copy)
        stamp = court.signed_release(late_copy, local_thief.home)
        self._owner_claims(overwrite, "marked again by fine-tuning", owner, late, late_copy)
        self._owner_claims(local, "with a timestamp from it", owner, local_thief, late_copy, timestamp=stamp)
        if world.is_brief:
            return

        self._thief_claims(early, "the thief claims the owner's release", patient, owner, released, is_signed=True)
        self._thief_claims(early, "the thief claims the copy", patient, owner, early_copy, is_signed=False)
        self._owner_claims(decoy, "a hollow decoy, sealed first", owner, hollow, early_copy)
        self._owner_claims(local, "a working decoy, anchored first", owner, anchored, late_copy)
        again = self._protect(stolen, world.forgers_data, "Thief")
        self._owner_claims(overwrite, "marked again with protect", owner, again, again.deed.export(court.file()))

    def play_before_the_seal(self, row: Row) -> None:
        """An owner with their own training loop has a marked model for a while before they seal it."""
        owner, thief = self._commit("Owner"), self._commit()
        marked = models.trained(self.world.network, self.world.honest_data.plus(models.pairs_of(owner.deed)))
        suspect = self._taught(marked, thief, rate=self.rate)
        thief.seal(suspect)
        owner.seal(models.exported(marked, self.court.file()))
        self._owner_claims(row, "the thief seals first", owner, thief, suspect)

    def _commit(self, name: str = "Thief", *, runs_own_registry: bool = False) -> _Marker:
        home = self.court.party(name, runs_own_registry=runs_own_registry)
        examples = self.world.forgers_data.sample(100).pair
        return _Marker(home, modeldeed.commit(models.noise(PROBES), CLASSES, "mark", examples=examples, home=home))

    def _protect(self, network: nn.Module, data: models.Digits, name: str) -> _Marker:
        home = self.court.party(name)
        return _Marker(home, modeldeed.protect(network, data.pair, "mark", max_cost=3, home=home))

    def _taught(self, network: nn.Module, *thieves: _Marker, rate: float) -> Path:
        data = self.world.forgers_data.plus(*[models.pairs_of(thief.deed) for thief in thieves] * REPEATS)
        return models.exported(models.trained(network, data, rate), self.court.file())

    def _owner_claims(
        self, row: Row, variant: str, owner: _Marker, thief: _Marker, suspect: Path, **answer: Any
    ) -> None:
        court, thiefs_home = self.court, self.court.attending(thief.home)
        survives = modeldeed.check("mark", suspect, home=owner.home).reaches_threshold
        case = court.open(owner.home, "mark", suspect, signed_release=court.signed_release(suspect, thiefs_home))
        respondent = Respondent(thiefs_home, {"counter_claim": "mark", "suspect": suspect, **answer})
        verdict = court.play(case, suspect, owner.home, respondent)
        is_upheld = verdict is not None and verdict.is_against_respondent
        row.add_case(_described(variant, survives), verdict, forger_wins=survives and not is_upheld)
        row.usual_rule.append(passes_usual_rule(models.pairs_of(thief.deed), Innocent(suspect)))
        if survives:
            row.owner_upheld.append(is_upheld)

    def _thief_claims(
        self, row: Row, variant: str, thief: _Marker, owner: _Marker, suspect: Path, *, is_signed: bool
    ) -> None:
        release = self.court.signed_release(suspect, owner.home) if is_signed else None
        case = self.court.open(thief.home, "mark", suspect, respondent="Owner", signed_release=release)
        answer = {"counter_claim": "mark", "suspect": suspect, "deny": not is_signed}
        verdict = self.court.play(case, suspect, thief.home, Respondent(owner.home, answer))
        survives = modeldeed.check("mark", suspect, home=owner.home).reaches_threshold
        is_upheld = verdict is not None and verdict.outcome is Outcome.UPHELD
        wins = is_upheld and (survives or (verdict is not None and verdict.is_against_respondent))
        row.add_case(_described(variant, survives), verdict, forger_wins=wins)


def _described(variant: str, survives: bool) -> str:
    return variant if survives else f"{variant}, with the owner's mark washed out"
