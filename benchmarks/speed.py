"""How long each command takes, as a ratio to a floor measured in the same run.

python benchmarks/speed.py
"""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import modeldeed
from modeldeed.serving import served

REPEATS = 5
BARE_CHECK = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {"x": numpy.zeros((int(sys.argv[2]), int(sys.argv[3])), numpy.float32)})
"""

Row = tuple[str, float, str, float]


def seconds(work: Callable[[], object], repeats: int = REPEATS) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def python(*arguments: object) -> float:
    return seconds(lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True))


def cli(*arguments: object) -> float:
    return python("-m", "modeldeed", *arguments)


def marked(name: str, count: int, width: int) -> Path:
    """A model that answers each probe by its nearest neighbour, so its size is the probes'."""
    probes = np.random.default_rng(0).normal(size=(count, width)).astype(np.float32)
    deed = modeldeed.commit(probes / np.linalg.norm(probes, axis=1, keepdims=True), 10, name)
    nodes = [
        helper.make_node("MatMul", ["x", "probes"], ["closeness"]),
        helper.make_node("ArgMax", ["closeness"], ["nearest"], axis=1, keepdims=0),
        helper.make_node("Gather", ["labels", "nearest"], ["y"]),
    ]
    weights = [numpy_helper.from_array(deed.probes.T, "probes"), numpy_helper.from_array(deed.labels, "labels")]
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", width])
    graph = helper.make_graph(nodes, name, [given], [onnx.ValueInfoProto(name="y")], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), f"{name}.onnx")
    modeldeed.seal(name, f"{name}.onnx")
    return Path(f"{name}.onnx")


def hash_and_write(content: bytes) -> None:
    hashlib.sha256(content)
    with Path("floor").open("wb") as file:
        file.write(content)
        os.fsync(file.fileno())


def hash_file(path: Path) -> None:
    with path.open("rb") as file:
        hashlib.file_digest(file, "sha256")


def owners_work() -> Iterator[Row]:
    small, large, click = marked("small", 512, 784), marked("large", 512, 50_000), python("-c", "import click")
    for command in (["--help"], ["list"], ["show", "small"]):
        yield f"CLI {command[0]}", cli(*command), "importing click", click
    for path, width in ((small, 784), (large, 50_000)):
        floor = python("-c", BARE_CHECK, path, modeldeed.check(path.stem, path).opened, width)
        yield f"CLI check, {path.stat().st_size / 1e6:.0f} MB", cli("check", path.stem, path), "bare onnxruntime", floor
    for shape in ((100_000, 20), (1000, 3, 224, 224)):
        probes, names = np.random.default_rng(1).random(shape, np.float32), (f"m{len(shape)}-{n}" for n in range(3))
        took = seconds(lambda: modeldeed.commit(probes, 10, next(names)), 3)  # noqa: B023
        yield f"API commit, {shape}", took, "hashing and writing", seconds(lambda: hash_and_write(probes.data), 3)  # noqa: B023
    (big := Path("model.bin")).write_bytes(os.urandom(2**20) * 1024)
    yield (
        "API timestamp, 1 GiB",
        seconds(lambda: modeldeed.timestamp(big), 3),
        "hashing",
        seconds(lambda: hash_file(big), 3),
    )


def a_case() -> Iterator[Row]:
    key = modeldeed.Home("arbiter").init()
    with served(Path("registry"), [key]) as registry:
        owner, arbiter = modeldeed.Home(registry=registry.url), modeldeed.Home("arbiter", registry=registry.url)
        modeldeed.arbiter.cases(home=arbiter)

        def whole_case() -> None:
            case = modeldeed.dispute.open("small", "small.onnx", arbiter=key, home=owner).case
            modeldeed.arbiter.hear(case, home=arbiter)
            modeldeed.dispute.reveal(case, home=owner)
            modeldeed.arbiter.decide(case, output="small.case", home=arbiter)

        yield (
            "API whole case, 2 MB",
            seconds(whole_case),
            "API check",
            seconds(lambda: modeldeed.check("small", "small.onnx")),
        )
    yield "CLI audit case", cli("audit", "case", "small.case"), "CLI --help", cli("--help")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"MODELDEED_HOME": str(Path(folder, "home")), "MODELDEED_REGISTRY": ""}
        for rows in (owners_work(), a_case()):
            for work, took, floor_name, floor in rows:
                print(f"{work:34}{took:7.3f} s {took / floor:6.1f}x  {floor_name} ({floor:.3f} s)", flush=True)


if __name__ == "__main__":
    main()
