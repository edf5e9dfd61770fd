"""The first two steps of a mark: committing to its probes, and getting the draw."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from modeldeed import stored
from modeldeed.connection import Connection
from modeldeed.holding import read_grant
from modeldeed.layers import SecretLayer
from modeldeed.registries import connect_to
from modeldeed.vault import (
    BASE_MODEL,
    CALIBRATION,
    DRAW_RECEIPT,
    PARENT,
    RECORD,
    MarkRecord,
    Salted,
    StoredMark,
    Vault,
    Version,
    layer_file,
    material_file,
    threshold_at,
)
from modeldeed_judge.material import SharedMaterial
from modeldeed_marks.files import describe
from modeldeed_marks.probes import Array, ProbeSet
from modeldeed_marks.suspects.fitting import Known, likely_tries
from modeldeed_protocol.encoding import Digest
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_protocol.evidence import fewest_probes
from modeldeed_protocol.registration import open_statement, verify_draw
from modeldeed_protocol.statements import Classification, ClassNames, Dtype, Statement
from modeldeed_registry import durable


def register(
    name: str,
    registry: Connection,
    probe_sets: Sequence[ProbeSet],
    *,
    classes: int,
    class_names: tuple[str | int, ...] = (),
    calibration: tuple[Array, Array] | None = None,
    base_model: tuple[Digest, Callable[[Path], None]] | None = None,
    licence: stored.PathLike | None = None,
    earlier: tuple[Version, ...] = (),
) -> StoredMark:
    """Store a new mark, and only then send its statement. `base_model` is a fingerprint and a way to save it."""
    home, vault = registry.home, Vault(registry.home)
    if probe_sets[0].material is not None:
        raise BadInput("a mark's first layer cannot be graded", "put a layer of inputs before it")
    _require_enough(probe_sets, threshold_at(home, registry.about.key, registry.url), classes, bool(calibration))
    keys, inputs = home.keys(), probe_sets[0].inputs
    delegation = home.settings.delegation
    owner = delegation.signer if delegation else keys.public
    parent = read_grant(licence, home, owner) if licence else None
    with durable.draft_folder(vault.folder(name)) as draft:
        if calibration:
            np.savez(draft / CALIBRATION, allow_pickle=False, inputs=calibration[0], labels=calibration[1])
        if base_model:
            base_model[1](draft / BASE_MODEL)
        if parent:
            stored.write(draft / PARENT, parent)
        shared = {index: one.material.packed() for index, one in enumerate(probe_sets) if one.material is not None}
        for index, content in shared.items():
            (draft / material_file(index)).write_bytes(content)
        files = {path.name: describe(path).sha256 for path in draft.iterdir()}
        materials = {index: Salted(stored.new_salt(), files[material_file(index)]) for index in shared}
        layers = [SecretLayer.salted(probes, materials.get(index)) for index, probes in enumerate(probe_sets)]
        names = ClassNames(stored.new_salt(), class_names) if class_names else None
        base = Salted(stored.new_salt(), base_model[0]) if base_model else None
        examples = Salted(stored.new_salt(), files[CALIBRATION]) if calibration else None
        statement = Statement(
            mark=stored.new_id(),
            owner=owner,
            registry=registry.about.key,
            task=Classification(
                classes, cast(Dtype, inputs.dtype.name), inputs.shape[1:], names.commitment if names else None
            ),
            layers=tuple(layer.public for layer in layers),
            base_model=base.commitment if base else None,
            calibration=examples.commitment if examples else None,
            parent=parent.licence.signed if parent else None,
            delegation=delegation,
        )
        for index, content in shared.items():
            # Material that an arbiter could not use is refused before it is committed to.
            SharedMaterial(content, materials[index].salt).opened(statement, index)
        for index, layer in enumerate(layers):
            layer.save(draft / layer_file(index))
        signed = keys.sign(statement)
        record = MarkRecord(
            signed, registry.url, stored.new_salt(), files, names, base, examples, earlier, (*materials.values(),)
        )
        stored.write(draft / RECORD, record)
        # Reading it back refuses a statement that is past the protocol's limits before it takes the name.
        open_statement(signed)
        durable.publish(draft, vault.folder(name))
    mark = StoredMark(home, vault.folder(name), layers)
    _draw(mark, registry)
    return mark


def resume(mark: StoredMark) -> None:
    """The registry gives the same statement the same draw, so asking again is safe."""
    if not mark.is_drawn:
        with registry_of(mark) as registry:
            _draw(mark, registry)


def registry_of(mark: StoredMark) -> Connection:
    return connect_to(mark.home, mark.statement.registry, mark.record.registry_url)


def _draw(mark: StoredMark, registry: Connection) -> None:
    logged = registry.submit("/v1/statements", mark.record.statement)
    verify_draw(logged)
    stored.write(mark.folder / DRAW_RECEIPT, logged.receipt)


def _require_enough(probe_sets: Sequence[ProbeSet], threshold: int, classes: int, has_calibration: bool) -> None:
    size, first = sum(map(len, probe_sets)), probe_sets[0]
    task = Classification(classes, cast(Dtype, first.inputs.dtype.name), first.inputs.shape[1:])
    tries = likely_tries(Known(task, has_calibration=has_calibration))
    # What a graded layer is worth hangs on its stakes, so it cannot be counted on.
    if first.labels is None and all(
        len(probes) < fewest_probes(probes.outcomes, threshold, size, tries)
        for probes in probe_sets
        if probes.material is None
    ):
        needed = fewest_probes(first.outcomes, threshold, tries=tries)
        raise Refused(
            f"{size} probes over {first.outcomes} classes can never reach the {threshold} bits that a case needs",
            f"give at least {needed}, and several times that to survive changes to the model",
        )
