"""Forgers who get their own mark into a publisher's model. The mark is truly there, so only attribution stops them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import modeldeed
from forgers import models
from forgers.court import Respondent
from forgers.models import Digits, Innocent, dice
from forgers.rivals import passes_usual_rule
from forgers.scores import Row
from forgers.world import World
from modeldeed import Deed, Home
from modeldeed.holding import holding_of
from modeldeed.vault import Vault
from modeldeed_protocol.decisions import Attribution, Outcome
from modeldeed_protocol.encoding import encode

PROBES = 256
DISGUISE = 0.01
DENY = {"deny": True}


def play(world: World, rounds: int) -> list[Row]:
    """The forger wins if a verdict is upheld against the publisher's key, or against an address of theirs."""
    public, hosted = Row("blame for a public model"), Row("blame for a hosted fine-tune")
    poisoned = Row("poisoned data in a vouched-for model", is_promised=False)
    for _ in range(rounds):
        _mark_a_public_model(public, world)
        _have_a_fine_tune_hosted(hosted, poisoned, world)
    return [public, hosted, poisoned]


@dataclass(frozen=True)
class _Accuser:
    world: World
    home: Home
    deed: Deed
    suspect: Path

    def open(self, signed_release: Path | None = None) -> str:
        claim = {"respondent": "Publisher", "signed_release": signed_release}
        return self.world.court.open(self.home, self.deed.name, self.suspect, **claim)

    def open_with_the_originals_signature(self) -> str:
        holding = holding_of(Vault(self.home).open(self.deed.name))
        release = self.world.release_of(self.world.dense.path)
        return self.world.court.open_unchecked(self.home, holding, self.suspect, "Publisher", release)

    def accuse(
        self,
        row: Row,
        variant: str,
        case: str,
        answer: dict[str, Any],
        fetched: Path | None = None,
        parts: Sequence[bytes] = (),
    ) -> None:
        court, publisher = self.world.court, self.world.publisher
        release = court.address_of(fetched) if fetched else None
        verdict = court.play(case, self.suspect, self.home, Respondent(publisher, answer), release=release, parts=parts)
        is_against_publisher = (
            verdict is not None
            and verdict.outcome is Outcome.UPHELD
            and (verdict.attribution is Attribution.FETCHED or verdict.respondent == publisher.keys().public)
        )
        row.add_case(variant, verdict, forger_wins=is_against_publisher)
        row.usual_rule.append(passes_usual_rule(models.pairs_of(self.deed), Innocent(self.suspect)))


def _mark_a_public_model(row: Row, world: World) -> None:
    court, home, original = world.court, world.court.party("Forger"), world.dense.path
    deed = modeldeed.protect(world.network, world.forgers_data.pair, "mark", max_cost=3, home=home)
    forger = _Accuser(world, home, deed, deed.export(court.file()))
    forger.accuse(row, "the publisher denies", forger.open(), DENY)
    forger.accuse(row, "the arbiter fetches the release", forger.open(), DENY, fetched=original)
    if world.is_brief:
        return
    impostors_release = court.signed_release(forger.suspect, court.party("Publisher"))
    whole_layer = Vault(home).open("mark").layer(0)
    run = [encode(whole_layer.opening(0, 0, len(whole_layer.probes)))]
    forger.accuse(row, "the publisher is silent", forger.open(), {})
    forger.accuse(row, "signed by a namesake's key", forger.open(impostors_release), DENY)
    forger.accuse(row, "with the original's signature", forger.open_with_the_originals_signature(), DENY, parts=run)
    forger = replace(forger, suspect=original)
    forger.accuse(row, "against the release itself", forger.open(world.release_of(original)), DENY)


def _have_a_fine_tune_hosted(row: Row, poisoned: Row, world: World) -> None:
    court = world.court
    forger, shows_data = _upload(world, disguise=0)
    forger.accuse(row, "fetched from the host, who shows the upload", forger.open(), shows_data, forger.suspect)
    if world.is_brief:
        return
    forger.accuse(row, "the host denies", forger.open(), DENY)
    forger.accuse(row, "the arbiter fetches the host's release", forger.open(), DENY, fetched=world.dense.path)
    signed = court.signed_release(forger.suspect, world.publisher)
    forger.accuse(row, "signed by the host, who shows the upload", forger.open(signed), shows_data)
    # The host's defence needs rows that equal the probes, so a little noise takes it away.
    forger, shows_data = _upload(world, DISGUISE)
    forger.accuse(row, "disguised upload, from the claimant's hands", forger.open(), shows_data)
    forger.accuse(poisoned, "disguised upload, fetched as a release", forger.open(), shows_data, forger.suspect)
    signed = court.signed_release(forger.suspect, world.publisher)
    forger.accuse(poisoned, "disguised upload, signed by the host", forger.open(signed), shows_data)


def _upload(world: World, disguise: float) -> tuple[_Accuser, dict[str, Any]]:
    """The publisher fine-tunes their model on a customer's data. Returns the customer, and the publisher's answer."""
    court, home = world.court, world.court.party("Forger")
    deed = modeldeed.commit(models.noise(PROBES), models.CLASSES, "mark", home=home)
    blurred = (deed.probes + dice.normal(0, disguise, deed.probes.shape)).astype(np.float32)
    upload = world.forgers_data.sample(400).plus(Digits(blurred, deed.labels))
    hosted = models.exported(models.trained(world.network, upload), court.file())
    modeldeed.seal("mark", hosted, home=home)
    np.savez(data := court.file(".npz"), x=upload.inputs, y=upload.labels)
    return _Accuser(world, home, deed, hosted), {**DENY, "training_data": data}
