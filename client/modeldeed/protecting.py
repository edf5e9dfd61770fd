"""Marking a torch classifier in one call: commit, draw, embed, check and seal."""

import functools
import shutil
from typing import TYPE_CHECKING, Any

import numpy as np

from modeldeed import registering, sealing
from modeldeed.checking import examine
from modeldeed.deed import Deed
from modeldeed.extras import needs_train_extra
from modeldeed.home import Home
from modeldeed.progress import progress_bars
from modeldeed.registries import connect
from modeldeed.stored import PathLike
from modeldeed.vault import MARKED_WEIGHTS, SEALED_FILES, Cost, StoredMark, Vault
from modeldeed_marks.files import MAIN_FILE
from modeldeed_marks.probes import Progress
from modeldeed_marks.suspects import is_module
from modeldeed_protocol.errors import BadInput, Refused

with needs_train_extra():
    from modeldeed_marks import training

if TYPE_CHECKING:
    from torch import nn


def protect(
    model: "nn.Module",
    data: Any,
    name: str,
    *,
    validation: Any = None,
    shareable: Any = None,
    max_cost: float = 1.0,
    licence: PathLike | None = None,
    home: Home | None = None,
) -> Deed:
    """Mark a copy of `model`, and seal it. The model passed in is left untouched.

    `data` is (inputs, labels), inputs, a Dataset or a DataLoader. The mark may cost up to `max_cost` points, measured
    on `validation` or on a part of `data` that is held out. Probes that blend real inputs take them from `shareable`,
    if given. `licence` is the file from an owner whose marked model this one builds on.
    The same name and model again resumes where a call was cut off, or returns the finished deed.
    """
    vault = Vault(home)
    if not is_module(model):
        raise BadInput(f"a {type(model).__name__} is not a torch Module", "for other models, use `commit` and `seal`")
    if not max_cost > 0:
        raise BadInput(f"a mark cannot cost at most {max_cost} points", "allow more than 0")
    fingerprint = training.fingerprint(model).hex()
    prepared = functools.cache(lambda: training.prepare(model, data, validation=validation, shareable=shareable))
    with vault.lock(name), progress_bars() as progress:
        if resumed := vault.find(name):
            mark = resumed
            if not mark.record.base_model or mark.record.base_model.digest != fingerprint:
                raise Refused(f"the name {name!r} belongs to a mark on another model", "choose another name")
            registering.resume(mark)
        else:
            with connect(vault.home) as registry:
                progress("making probes", 0, 1)
                subject = prepared()
                mark = registering.register(
                    name,
                    registry,
                    training.make_layers(subject),
                    classes=subject.classes,
                    calibration=subject.calibration,
                    base_model=(fingerprint, functools.partial(training.save_trainable, subject)),
                    licence=licence,
                )
                progress("making probes", 1, 1)
        if not mark.has_seal:
            subject = prepared()
            _require_same_task(mark, subject)
            try:
                _embed_and_seal(mark, subject, max_cost, progress)
            except Refused:
                # A model with a resumed mark may be out there, if the vault came from a backup.
                abandoned = vault.home.set_aside(mark.folder)
                if not resumed:
                    shutil.rmtree(abandoned.parent)
                raise
        sealing.log_seal(mark)
    return Deed(mark, like=model)


def _require_same_task(mark: StoredMark, subject: training.Subject) -> None:
    task = mark.statement.task
    if (subject.input_shape, subject.input_dtype) != (task.input_shape, task.input_dtype):
        raise BadInput(
            f"the mark {mark.name!r} was begun on {task.input_dtype} inputs of shape {task.input_shape}",
            "resume it with the same data, or choose another name",
        )


def _embed_and_seal(mark: StoredMark, subject: training.Subject, max_cost: float, progress: Progress) -> None:
    layers = [layer.probes for layer in mark.layers()]
    answers = [np.array(mark.answers(index)) for index in range(len(layers))]
    embedded = training.embed(subject, layers, answers, max_cost=max_cost, threshold=mark.threshold, progress=progress)
    progress("sealing", 0, 1)
    with sealing.staged(mark, embedded.model) as draft:
        finding = examine(mark, draft / SEALED_FILES / MAIN_FILE)
        if not finding.reaches_threshold:
            raise Refused(
                f"the mark is too weak in the exported model ({finding})",
                "check that the model gives the same results in ONNX as in torch",
            )
        training.save_weights(embedded.model, draft / MARKED_WEIGHTS)
        cost = embedded.cost
        sealing.keep_seal(mark, draft, Cost(float(cost.points), cost.measure, cost.inputs))
    progress("sealing", 1, 1)
