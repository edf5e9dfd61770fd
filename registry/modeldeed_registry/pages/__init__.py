"""The registry's public pages. They show only what the log itself does, and the names that keys have enrolled."""

from collections.abc import Sequence

from flask import Flask

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.witnessing import WitnessKey
from modeldeed_registry.log import Log


def add_pages(app: Flask, log: Log, arbiters: Sequence[Key], witnesses: Sequence[WitnessKey]) -> None:
    pass
