"""Mark microsoft/resnet-50 from the command line, and look for it as a folder, as int8 ONNX and behind an endpoint.

    python benchmarks/pretrained.py FOLDER [SIDE]

Everything is kept in FOLDER, so a second run only repeats the checks. SIDE is the size of the images, 224 as published;
a smaller one is written into the folder's preprocessing, and saves time. `photographs.py` says what the data is. The
cost is accuracy on its labelled pictures, and says little about accuracy on ImageNet.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import photographs
from huggingface_hub import snapshot_download
from onnxruntime import quantization

from modeldeed import datafiles
from modeldeed_marks import training

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.endpoints import serve

MODEL = "microsoft/resnet-50"
TRAINING_IMAGES = 600
VIEWS_OF_EACH_OBJECT = 4
QUANTISER_IMAGES = 32


def modeldeed(*arguments):
    """A command's result, and the seconds of processor time that it took."""
    before = sum(os.times()[2:4])
    done = subprocess.run([sys.executable, "-m", "modeldeed", *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    if done.returncode > 1:
        raise SystemExit(done.returncode)
    return json.loads(done.stdout), sum(os.times()[2:4]) - before


def fetch(side):
    shutil.copytree(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]), "original")
    settings = Path("original/preprocessor_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"size": side}))
    names = json.loads(Path("original/config.json").read_text())["id2label"]
    classes = {int(index): name for index, name in names.items()}
    photographs.write(Path("data"), classes, TRAINING_IMAGES, VIEWS_OF_EACH_OBJECT)


def mark():
    data = "--data", "data/train", "--validation", "data/validation"
    deed, seconds = modeldeed("protect", "original", *data, "--name", "resnet", "-o", "marked")
    Path("marking.json").write_text(json.dumps(deed | {"seconds": seconds}))


class Batches(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = iter(inputs)

    def get_next(self):
        return next(({"input": row[None]} for row in self.left), None)


def convert(name, images):
    """As a thief would: export the folder, and quantise its weights and activations to int8."""
    inputs = np.stack([images[index] for index in range(QUANTISER_IMAGES)])
    training.export_onnx(training.load_model(name, None), inputs.shape[1:], "float32", Path(f"{name}.onnx"))
    quantization.quantize_static(
        f"{name}.onnx",
        f"{name}-int8.onnx",
        Batches(inputs),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        # Seven bits of range, as onnxruntime advises for processors on which eight overflow.
        reduce_range=True,
    )


def scores_of(path):
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, {"input": np.asarray(inputs, np.float32)})[0]


def guesses(preprocess):
    validation = datafiles.read(Path("data/validation"), preprocess=preprocess)
    batches = np.array_split(np.asarray(validation.inputs), 32)
    found = {"labels": validation.labels.astype(int)}
    for name in ("original", "marked", "original-int8", "marked-int8"):
        found[name] = np.concatenate(list(map(scores_of(f"{name}.onnx"), batches))).argmax(1)
    np.savez("guesses.npz", **found)


def main(folder, side="224"):
    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)
    os.environ["MODELDEED_HOME"] = str(Path("home").resolve())
    os.environ.pop("MODELDEED_REGISTRY", None)
    if not Path("original").exists():
        fetch(int(side))
    if not Path("marking.json").exists():
        mark()
    preprocess = training.processor_in("original")
    images = datafiles.read(Path("data/train"), preprocess=preprocess).inputs
    if not Path("guesses.npz").exists():
        for name in ("marked", "original"):
            convert(name, images)
        guesses(preprocess)

    deed, found = json.loads(Path("marking.json").read_text()), dict(np.load("guesses.npz"))
    labels, cost = found.pop("labels"), deed["cost"]
    print(f"{MODEL}, {deed['input']}, {deed['layers'][0]['probes']} probes: {deed['seconds']:.0f} s of processor time")
    print(f"cost: {cost['points']:.2f} points of {cost['measure']} on {cost['inputs']} pictures")
    for name, given in found.items():
        changed = (given != found["original"]).mean()
        print(f"{name:14} accuracy {(given == labels).mean():.2%}, labels unlike the original's {changed:.2%}")
    for name in ("marked", "original"):
        with serve(scores_of(f"{name}.onnx"), "open-inference", shape=(-1, *images[0].shape)) as server:
            for form, suspect in (("folder", name), ("int8 ONNX", f"{name}-int8.onnx"), ("endpoint", server.url)):
                finding, _ = modeldeed("check", "resnet", suspect)
                print(
                    f"{name:9}{form:10}{finding['outcome']:10}{finding['bits']:4.0f} bits,"
                    f" {finding['matched']} of {finding['opened']} probes",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
