"""An owner's commands: marking a model, sealing it and dating it."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import modeldeed
from modeldeed.cli.output import PATH, fields, json_option, report, report_fields, table
from modeldeed.extras import needs_train_extra
from modeldeed_protocol.errors import BadInput, Damaged

if TYPE_CHECKING:
    from modeldeed.deed import Deed

licence_option = click.option("--licence", type=PATH, help="The licence from an owner whose model yours builds on.")
name_option = click.option("--name", required=True, help="What to call the mark in your vault.")


@click.command()
@click.argument("model")
@click.option("--weights", type=PATH, help="Weights for a module:factory, as safetensors or a weights-only checkpoint.")
@click.option(
    "--data", type=PATH, required=True, help="An .npz file with inputs `x` and, if you have them, labels `y`."
)
@click.option("--validation", type=PATH, help="Data that the model was not trained on, to measure the cost.")
@click.option("--shareable", type=PATH, help="Inputs to blend into probes, in place of --data.")
@click.option("--max-cost", type=float, default=1.0, show_default=True, help="The most points that the mark may cost.")
@licence_option
@name_option
@click.option("-o", "--output", type=PATH, required=True, help="Where to write the marked model, as ONNX.")
@json_option
def protect(
    model: str,
    weights: Path | None,
    data: Path,
    validation: Path | None,
    shareable: Path | None,
    max_cost: float,
    licence: Path | None,
    name: str,
    output: Path,
    as_json: bool,
) -> None:
    """Mark and seal MODEL, a torch.export file or module:factory."""
    from modeldeed.datafiles import read_data
    from modeldeed.deed import require_onnx_destination

    def read(path: Path) -> object:
        inputs, labels = read_data(path)
        return inputs if labels is None else (inputs, labels)

    require_onnx_destination(output)
    rows, held_out, to_share = read(data), validation and read(validation), shareable and read(shareable)
    with needs_train_extra():
        from modeldeed_marks.training import load_model
    network = load_model(model, weights)
    deed = modeldeed.protect(
        network, rows, name, validation=held_out, shareable=to_share, max_cost=max_cost, licence=licence
    )
    note = f"{deed.blended} probes blend inputs from {shareable or data}; they go to nobody unless you allow it"
    _show(deed, as_json, *([note] if deed.blended else []), output=deed.export(output))


@click.command()
@click.argument("probes", type=PATH)
@click.option("--classes", required=True, help="How many classes, or their names in order, with commas between.")
@licence_option
@name_option
@click.option("--examples", type=PATH, help="A small labelled .npz file of ordinary inputs, to calibrate on.")
@click.option(
    "--labels", type=PATH, help="Labels of your own choice. They make a weaker mark, which never wins a case."
)
@click.option("--answers", type=PATH, help="Where to write each probe's label, as CSV.")
@json_option
def commit(
    probes: Path,
    classes: str,
    licence: Path | None,
    name: str,
    examples: Path | None,
    labels: Path | None,
    answers: Path | None,
    as_json: bool,
) -> None:
    """Commit to your own PROBES (.npy or .npz), and get the labels to train on."""
    from modeldeed import datafiles
    from modeldeed.committing import WeakerMarkWarning
    from modeldeed.stored import destination

    if answers:
        destination(answers, probes, examples, labels, licence)
    calibration = datafiles.read_data(examples) if examples else None
    if calibration and calibration[1] is None:
        raise BadInput(f"{examples} has no labels", "save it with `numpy.savez(path, x=inputs, y=labels)`")
    with warnings.catch_warnings(action="ignore", category=WeakerMarkWarning):
        deed = modeldeed.commit(
            datafiles.read_one(probes, datafiles.INPUT_NAMES),
            _classes(classes),
            name,
            examples=calibration,
            licence=licence,
            labels=labels and datafiles.read_one(labels, datafiles.LABEL_NAMES),
        )
    notes = [f"train on these probes and labels, then run `modeldeed seal {name} MODEL.onnx`"]
    if answers:
        datafiles.write_answers(answers, deed.labels)
    elif not labels:
        notes.append("run this again with `--answers OUT.csv` to get the labels")
    _show(deed, as_json, *notes, answers_file=answers)


@click.command()
@click.argument("name")
@click.argument("model", type=PATH)
@json_option
def seal(name: str, model: Path, as_json: bool) -> None:
    """Seal the ONNX MODEL in which you embedded the mark NAME."""
    _show(modeldeed.seal(name, model), as_json)


@click.command("list")
@json_option
def list_marks(as_json: bool) -> None:
    """List the marks in your vault."""
    deeds = modeldeed.list_deeds()
    rows = [
        {"name": name, "serial": None, "stage": "damaged", "local": None}
        if isinstance(deed, Damaged)
        else {"name": name, "serial": deed.serial, "stage": deed.stage, "local": deed.is_local}
        for name, deed in deeds.items()
    ]
    lines = table(
        (row["name"], row["serial"] or "", row["stage"], "local only" if row["local"] else "") for row in rows
    )
    notes = [str(deed) for deed in deeds.values() if isinstance(deed, Damaged)]
    report(as_json, rows, lines, notes if deeds else ["the vault is empty; `modeldeed protect` makes a mark"])


@click.command()
@click.argument("name")
@click.option("-o", "--output", type=PATH, help="Also write the sealed model here.")
@json_option
def show(name: str, output: Path | None, as_json: bool) -> None:
    """Show the mark NAME: its serial, dates, cost and spent probes."""
    deed = modeldeed.load(name)
    _show(deed, as_json, output=deed.export(output) if output else None)


@click.command()
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, help="Also write the proof here. It shows that you signed for the model.")
@json_option
def timestamp(model: Path, output: Path | None, as_json: bool) -> None:
    """Date any MODEL, a file or a folder, without showing it to anyone."""
    report_fields(as_json, modeldeed.timestamp(model, output=output))


@click.command()
@click.argument("name")
@click.option("--registry", metavar="URL", help="The shared registry, if it is not the one that your home names.")
@json_option
def anchor(name: str, registry: str | None, as_json: bool) -> None:
    """Date the sealed mark NAME on a shared registry that did not draw it."""
    report_fields(as_json, modeldeed.anchor(name, home=modeldeed.Home(registry=registry)))


def _classes(text: str) -> int | list[str] | list[int]:
    names = [name.strip() for name in text.split(",")]
    try:
        numbers = [int(name) for name in names]
    except ValueError:
        return names
    return numbers[0] if len(numbers) == 1 else numbers


def _show(deed: "Deed", as_json: bool, *notes: str, **written: Path | None) -> None:
    summary: dict[str, Any] = deed.summary() | {name: str(path) for name, path in written.items() if path}
    cost = deed.cost
    readable = summary | {
        "local": None,
        "layers": ", ".join(f"{layer['probes']} {layer['scheme']}" for layer in summary["layers"]),
        "anchored_on": ", ".join(summary["anchored_on"]) or None,
        "threshold": f"{summary['threshold']} bits",
        "cost": cost and f"{cost.points:.2f} points of {cost.measure}, on {cost.inputs} inputs",
    }
    lines = fields({name.replace("_", " "): value for name, value in readable.items()})
    report(as_json, summary, lines, [*deed.notes, *notes])


COMMANDS = (protect, commit, seal, list_marks, show, timestamp, anchor)
