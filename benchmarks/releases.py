"""What twelve successive releases cost in all, and whether the last still holds every mark.

    python benchmarks/releases.py FOLDER [retrained|unchanged]

FOLDER has Fashion-MNIST, or is `digits` for a small dense model on scikit-learn's digits. Each release is marked with
the one before as its parent. Between releases the model is either left unchanged, so that nothing wins back what a mark
cost, or retrained for an epoch on other data. The control gets the same retraining and no marks. Accuracy is on a test
set that neither training nor `protect` sees.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import modeldeed
from modeldeed_marks.attacks import fine_tune

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import garments

RELEASES = 12


def task(folder):
    """A trained model; and its training, validation, test and later data."""
    if folder == "digits":
        pixels, labels = load_digits(return_X_y=True)
        order = torch.randperm(len(labels))
        x, y = torch.tensor(pixels / 16).float()[order], torch.tensor(labels)[order]
        train, validation, test = zip(x.split([900, 300, 597]), y.split([900, 300, 597]), strict=True)
        model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
        return fine_tune(model, *train, epochs=30, rate=1e-2), train, validation, test, train
    sizes = [30_000, 3000, 27_000]
    train, validation, later = zip(*(part.split(sizes) for part in garments.load(folder, "train")), strict=True)
    model = fine_tune(garments.cnn(), *train, epochs=6, rate=3e-3)
    return model, train, validation, garments.load(folder, "test"), later


def main(folder, between="unchanged"):
    torch.manual_seed(0)
    model, train, validation, test, later = task(folder)
    control, parent = model, None
    print("release  control %  marked %  cost in all  probes  seconds")
    with tempfile.TemporaryDirectory() as scratch:
        home = modeldeed.Home(Path(scratch) / "home")
        for release in range(1, RELEASES + 1):
            if parent and between == "retrained":
                rows = torch.randperm(len(later[0]))[:6000]
                model, control = (retrained(one, later[0][rows], later[1][rows]) for one in (model, control))
            start = time.process_time()
            parent = modeldeed.protect(model, train, f"v{release}", validation=validation, parent=parent, home=home)
            model, seconds = parent.model, time.process_time() - start
            before, after = (100 * garments.accuracy(one, *test) for one in (control, model))
            print(
                f"{release:7}{before:11.2f}{after:10.2f}{before - after:13.2f}{len(parent.probes):8}{seconds:9.0f}",
                flush=True,
            )
        last = parent.export(Path(scratch) / "last.onnx")
        for release in range(1, RELEASES + 1):
            found, innocent = (modeldeed.check(f"v{release}", suspect, home=home) for suspect in (last, control))
            print(f"v{release} in the last release: {found}. In the control: {innocent.outcome}")


def retrained(model, x, y):
    with torch.random.fork_rng():
        return fine_tune(model, x, y, epochs=1, rate=5e-4)


if __name__ == "__main__":
    main(*sys.argv[1:])
