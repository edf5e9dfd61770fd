"""What every attack starts from: the court, the data, and a publisher's innocent models."""

from functools import cached_property
from pathlib import Path

import modeldeed
from forgers import models
from forgers.court import Court
from forgers.models import Innocent


class World:
    def __init__(self, court: Court, *, is_brief: bool) -> None:
        """A brief run plays every attack that the protocol claims to stop, but only in its main variants."""
        self.court, self.is_brief = court, is_brief
        self.honest_data, self.forgers_data = models.split_digits()
        self.publisher = court.party("Publisher")
        self.network = models.trained(models.dense(), self.honest_data)
        self.dense = Innocent(models.exported(self.network, court.file()))
        self.int8 = Innocent(models.quantised(self.dense.path, court.file()))
        convolutional = models.trained(models.convolutional(), self.honest_data)
        self.innocents = [self.dense, self.int8, Innocent(models.exported(convolutional, court.file()))]

    def any_innocent(self) -> Innocent:
        return self.innocents[models.dice.integers(len(self.innocents))]

    def release_of(self, model: Path) -> Path:
        return self.court.signed_release(model, self.publisher)

    @cached_property
    def publishers_deed(self) -> modeldeed.Deed:
        return modeldeed.protect(self.network, self.honest_data.pair, "mark", max_cost=3, home=self.publisher)
