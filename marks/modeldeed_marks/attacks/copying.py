"""Training a new model on the stolen one's responses. None of its weights carry over."""

from torch import nn

from modeldeed_marks.attacks.anatomy import reinitialised
from modeldeed_marks.attacks.architectures import other_architecture
from modeldeed_marks.attacks.thief import Thief


def student(thief: Thief, share: float, *, labels_only: bool, other: bool) -> nn.Module:
    """Taught on that share of the thief's inputs: by probabilities, which is distillation, or by labels alone."""

    def taught() -> nn.Module:
        rows = queries(thief, share)
        logits = thief.stolen_logits[:rows].float()
        model = other_architecture(thief) if other else reinitialised(thief.model)
        return thief.from_scratch(model, thief.inputs[:rows], logits.argmax(1) if labels_only else logits.softmax(1))

    return thief.once(f"student {labels_only} {other}", taught) if share == 1 else taught()


def queries(thief: Thief, share: float) -> int:
    return max(2, round(share * len(thief.inputs)))
