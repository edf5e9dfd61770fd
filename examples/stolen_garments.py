"""A stolen Fashion-MNIST classifier, from marking to audit, through a served registry.

    python examples/stolen_garments.py FOLDER [--keep DIR]

FOLDER holds the data set's four idx files. The owner, the arbiter and the auditor each have a home of their own,
and each of their steps is a separate `modeldeed` process. The figures come last, as JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import garments
import numpy as np
import onnxruntime
import torch

import modeldeed
from modeldeed.serving import served
from modeldeed_marks.attacks import fine_tune, prune
from modeldeed_marks.training import export_onnx

HALF = 30_000
THIEFS_LABELS = 6_000


class Party:
    """Someone at their own terminal."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.home = name, folder, folder / name
        self.key = self("init", "--name", name)["key"]

    def __call__(self, *command: str) -> Any:
        print(f"{self.name}$ modeldeed {' '.join(command)}", file=sys.stderr)
        environment = os.environ | {"MODELDEED_HOME": str(self.home), "MODELDEED_REGISTRY": ""}
        arguments = [sys.executable, "-m", "modeldeed", *command, "--json"]
        return json.loads(subprocess.check_output(arguments, cwd=self.folder, env=environment))


def save_onnx(model: torch.nn.Module, path: Path) -> None:
    export_onnx(model, (1, garments.SIDE, garments.SIDE), "float32", path)


def accuracy(path: Path, images: torch.Tensor, labels: torch.Tensor) -> float:
    session = onnxruntime.InferenceSession(path)
    scores = session.run(None, {session.get_inputs()[0].name: images.numpy()})[0]
    return round(100 * float((scores.argmax(1) == labels.numpy()).mean()), 2)


def take_to_court(owner: Party, arbiter: Party, auditor: Party, suspect: str) -> dict[str, Any]:
    case = owner("dispute", "open", "garments-v1", f"{suspect}.onnx", "--arbiter", arbiter.key)["case"]
    while arbiter("arbiter", "hear", case)["to_move"] == "claimant":
        owner("dispute", "reveal", case, "--share")
    verdict = arbiter("arbiter", "decide", case, "-o", f"{suspect}.case")["verdict"]
    return {**verdict, "audit_follows": auditor("audit", "case", f"{suspect}.case")["follows"]}


def play(data: Path, folder: Path) -> dict[str, Any]:
    (images, labels), test = garments.load(data, "train"), garments.load(data, "t10k")
    (own_images, other_images), (own_labels, other_labels) = images.split(HALF), labels.split(HALF)
    owner, arbiter, auditor = (Party(name, folder) for name in ("owner", "arbiter", "auditor"))

    print("Training the owner's model, and an independent one on the other half of the data", file=sys.stderr)
    base = fine_tune(garments.cnn(), own_images, own_labels, epochs=6, rate=3e-3)
    save_onnx(base, folder / "base.onnx")
    save_onnx(fine_tune(garments.cnn(), other_images, other_labels, epochs=6, rate=3e-3), folder / "independent.onnx")
    torch.save(base.state_dict(), folder / "base.pt")
    np.savez(folder / "train.npz", x=own_images.numpy(), y=own_labels.numpy())

    with served(folder / "registry", [arbiter.key]) as registry:
        for party in (owner, arbiter):
            party("init", "--registry", registry.url)
        for party in (owner, arbiter, auditor):
            party("trust", "registry", registry.key)
        auditor("trust", "arbiter", arbiter.key)

        model = [f"{Path(garments.__file__).resolve()}:cnn", "--weights", "base.pt"]
        owner("protect", *model, "--data", "train.npz", "--name", "garments-v1", "-o", "marked.onnx")

        print("A thief prunes 60% of the weights, and fine-tunes on images of their own", file=sys.stderr)
        leaked = modeldeed.load("garments-v1", home=modeldeed.Home(owner.home)).model
        few = other_images[:THIEFS_LABELS], other_labels[:THIEFS_LABELS]
        save_onnx(fine_tune(prune(leaked, 0.6), *few, epochs=5, rate=1e-3), folder / "stolen.onnx")

        verdicts = {suspect: take_to_court(owner, arbiter, auditor, suspect) for suspect in ("stolen", "independent")}
    models = ("base", "marked", "stolen", "independent")
    return {"test_accuracy": {name: accuracy(folder / f"{name}.onnx", *test) for name in models}, **verdicts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to keep every file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch) / "story").resolve()
        folder.mkdir(parents=True)
        print(json.dumps(play(options.folder, folder), indent=2))


if __name__ == "__main__":
    main()
