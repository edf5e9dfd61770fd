"""The ways to make a layer of probes. The default mark has one layer from each, in this order."""

from modeldeed_marks.schemes import boundary, triggers
from modeldeed_marks.schemes.scheme import Scheme

SCHEMES: dict[str, Scheme] = {scheme.NAME: scheme for scheme in (triggers, boundary)}
