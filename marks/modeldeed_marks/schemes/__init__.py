"""The ways to make a layer of probes."""

from modeldeed_marks.schemes import boundary, triggers
from modeldeed_marks.schemes.scheme import Scheme

SCHEMES: dict[str, Scheme] = {scheme.NAME: scheme for scheme in (triggers, boundary)}
"""Those whose probes are inputs, in the order of the default mark. A tilt is taught through ordinary inputs instead."""
