"""However an ONNX file was saved, it gives one finding; and what is not a model is an error that says what it is."""

import logging
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import modeldeed
from modeldeed_marks.files import manifest_of
from modeldeed_protocol.errors import BadInput
from support.commands import refusal
from support.models import node
from support.pictures import found_everywhere, marked

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"


def resaved(change=lambda model: None, path="copy.onnx", **options):
    change(model := onnx.load("mark.onnx"))
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, **options)
    return Path(path)


def with_external_data(path, location="weights.bin"):
    return resaved(path=path, save_as_external_data=True, location=location, size_threshold=0)


def pointing_at(location, path="folder/copy.onnx"):
    model = onnx.load(with_external_data(path), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)


def spread_out():
    """Probes far enough apart to survive coarse weights."""
    return marked((3, 6, 6), rows=0, space=lambda pixels: np.float32(np.sin(pixels * 1000) / 2 + 0.5))


def test_int8_weights(court, claimant):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    spread_out()
    logging.disable(logging.WARNING)
    try:
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic("mark.onnx", "copy.onnx", ["MatMul"], weight_type=QuantType.QUInt8, extra_options=options)
    finally:
        logging.disable(logging.NOTSET)
    assert "MatMulInteger" in {one.op_type for one in onnx.load("copy.onnx").graph.node}
    found_everywhere(court, "copy.onnx", cli=True)


def test_float16_weights(court, claimant):
    def halve(model):
        for tensor in model.graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
        model.graph.node[0].attribute[0].i = onnx.TensorProto.FLOAT16

    spread_out()
    found_everywhere(court, resaved(halve))


def test_initialisers_listed_as_inputs(court, claimant):
    def list_them(model):
        tensors = model.graph.initializer
        model.graph.input.extend(helper.make_tensor_value_info(one.name, one.data_type, one.dims) for one in tensors)

    marked(rows=0)
    assert found_everywhere(court, resaved(list_them)).adapted == ()


@pytest.mark.parametrize("opset", [6, 7, 11])
def test_an_old_opset(court, claimant, opset):
    original = marked((20,), rows=0)
    constants = {"known": original.known.T, "size": -(original.known**2).sum(1) / 2, "table": original.scores}
    nodes = [
        node("Gemm", "x known size", "closeness", **({"broadcast": 1} if opset < 7 else {})),
        node("Hardmax", "closeness", "nearest"),
        node("MatMul", "nearest table", "y"),
    ]
    shapes = {"x": [1, 20], **{name: value.shape for name, value in constants.items()}, "y": [1, 10]}
    *inputs, output = (helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items())
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "old", inputs, [output], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=3), "copy.onnx")
    found_everywhere(court, "copy.onnx")


def test_external_data_is_read_and_heard(court, claimant):
    marked(rows=0)
    found_everywhere(court, with_external_data("folder/copy.onnx", "copy.onnx.data"), cli=True)


def test_external_data_is_sealed():
    marked(rows=0, seal=False).save("mark.onnx")
    path = with_external_data("folder/copy.onnx")
    sealed = modeldeed.seal("mark", path)._mark.seal_record.manifest
    assert [file.name for file in sealed.files] == ["model.onnx", "weights.bin"]
    with Path("folder/weights.bin").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(modeldeed.ModeldeedError, match="another model"):
        modeldeed.seal("mark", path)


def test_a_graph_and_its_data_as_links_into_the_hubs_cache():
    marked(rows=0)
    plain = with_external_data("plain/copy.onnx")
    blobs, snapshot = Path("models--a/blobs"), Path("models--a/snapshots/main/onnx")
    for folder in (blobs, snapshot):
        folder.mkdir(parents=True)
    for number, file in enumerate(plain.parent.iterdir()):
        (blobs / str(number)).write_bytes(file.read_bytes())
        (snapshot / file.name).symlink_to(f"../../../blobs/{number}")
    assert manifest_of(snapshot / "copy.onnx") == manifest_of(plain)
    assert modeldeed.check("mark", snapshot / "copy.onnx").present
    blobs.symlink_to(blobs.rename("blobs").absolute())
    with pytest.raises(BadInput, match="outside its own folder"):
        manifest_of(snapshot / "copy.onnx")


@pytest.mark.parametrize("location", ["../weights.bin", "{cwd}/weights.bin", "link.bin", ".hidden", "x" * 300])
def test_external_data_outside_the_folder_is_refused_by_every_route(court, claimant, location):
    marked(rows=0, seal=False).save("mark.onnx")
    path = pointing_at(location.format(cwd=Path.cwd()))
    Path("folder/weights.bin").rename("weights.bin")
    Path("folder/link.bin").symlink_to("../weights.bin")
    Path("folder/.hidden").write_bytes(Path("weights.bin").read_bytes())
    assert "outside its own folder" in refusal("check", "mark", path)
    with pytest.raises(BadInput, match="outside its own folder"):
        modeldeed.seal("mark", path)
    modeldeed.seal("mark", "mark.onnx")
    with pytest.raises(BadInput, match="outside its own folder"):
        modeldeed.dispute.open("mark", path, arbiter=court.key)


@pytest.mark.parametrize(("content", "message"), [(None, "put that file beside"), (LFS_POINTER, "Git LFS pointer")])
def test_external_data_that_did_not_come(content, message):
    marked(rows=0)
    path, data = with_external_data("folder/copy.onnx"), Path("folder/weights.bin")
    data.write_bytes(content) if content else data.unlink()
    assert message in refusal("check", "mark", path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda model: LFS_POINTER, "Git LFS pointer"),
        (lambda model: b"", "is empty"),
        (lambda model: model[: len(model) // 2], "cut off"),
        (lambda model: b"\xef\xbb\xbf\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (lambda model: b"Entry not found", "not an ONNX model"),
        (lambda model: b"\x1f\x8b" + model, "an archive"),
    ],
)
def test_a_bad_download_is_named_by_every_route(court, claimant, content, message):
    marked(rows=0), marked(rows=0, name="other", seal=False)
    Path("copy.onnx").write_bytes(content(Path("mark.onnx").read_bytes()))
    assert message in refusal("check", "mark", "copy.onnx")
    for attempt in (
        lambda: modeldeed.seal("other", "copy.onnx"),
        lambda: modeldeed.dispute.open("mark", "copy.onnx", arbiter=court.key),
        lambda: modeldeed.timestamp("copy.onnx"),
    ):
        with pytest.raises(BadInput, match=f"^copy.onnx .*{message}"):
            attempt()


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").absolute(),)


@pytest.mark.parametrize("name", ["model.pt", "model.pkl", "renamed.onnx", "zipped.onnx"])
def test_a_pickle_is_never_loaded(name):
    marked(rows=0)
    Path(name).write_bytes(pickle.dumps(Trap()))
    if name == "zipped.onnx":
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(Trap()))
    line = refusal("check", "mark", name)
    assert "is a pickle" in line and "torch.onnx.export" in line and not Path("sprung").exists()
