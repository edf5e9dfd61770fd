"""What a thief does to a model to shed its mark. Each attack leaves the model that it is given as it was."""

from modeldeed_marks.attacks.compressing import prune
from modeldeed_marks.training.learning import fine_tune

__all__ = ["fine_tune", "prune"]
