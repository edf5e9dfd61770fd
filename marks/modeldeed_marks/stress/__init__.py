"""What a mark withstands: every attack, swept in strength, with the bits and the accuracy that each step leaves."""

from modeldeed_marks.stress.catalogue import ATTACKS, KINDS, chosen
from modeldeed_marks.stress.measuring import Mark
from modeldeed_marks.stress.results import Report, Result, Step
from modeldeed_marks.stress.running import Stress
from modeldeed_marks.stress.staging import staged

__all__ = ["ATTACKS", "KINDS", "Mark", "Report", "Result", "Step", "Stress", "chosen", "staged"]
