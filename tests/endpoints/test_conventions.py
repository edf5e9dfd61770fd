import json
from pathlib import Path

import numpy as np
import pytest

from modeldeed_marks.endpoints import BudgetSpent, Endpoint, InputsRejected, Signature, is_endpoint
from modeldeed_protocol.errors import BadInput
from support.endpoints import Reply, description_of, listen, pixels_of, serve
from support.models import random_probes

INPUTS = random_probes(11)
NAN = float("nan")


def only(outputs):
    (rows,) = outputs.values()
    return rows


def answering(body):
    return listen(lambda request: Reply(200, body) if request.method == "POST" else Reply(404))


@pytest.mark.parametrize("convention", ["open-inference", "tensorflow", "mlflow", "json"])
def test_inputs_arrive_bit_for_bit_and_in_batches(convention):
    with serve(lambda batch: batch * 2, convention, shape=(-1, 12)) as server:
        endpoint = Endpoint(description_of(server) if convention == "json" else server.url)
        assert np.array_equal(only(endpoint(INPUTS)), INPUTS * 2) and endpoint.convention == convention
    assert [len(batch) for batch in server.batches] == [8, 3] and endpoint.budget.used == 11


@pytest.mark.parametrize(
    ("convention", "path"),
    [
        ("open-inference", ""),
        ("open-inference", "/v2/"),
        ("open-inference", "/v2/models/net"),
        ("tensorflow", "/v1/models/net"),
        ("mlflow", "/"),
        ("openai", ""),
        ("openai", "/v1"),
    ],
)
def test_part_of_a_url_is_enough(convention, path):
    with serve(lambda batch: batch.argmax(1), convention) as server:
        assert only(Endpoint(server.root + path)(INPUTS)).ravel().tolist() == INPUTS.argmax(1).tolist()


@pytest.mark.parametrize("reply", [Reply(404), Reply(200, b"<html>welcome</html>"), Reply(200, {"data": 5})])
def test_a_server_that_does_not_say_what_it_is_gets_no_input(reply):
    with listen(lambda request: reply) as server, pytest.raises(BadInput, match="does not say how to call it"):
        Endpoint(server.root + "/predict")(INPUTS)
    assert all(len(request.body) < 20 for request in server.requests)


@pytest.mark.parametrize("convention", ["open-inference", "tensorflow"])
@pytest.mark.parametrize("size", [1, 8])
def test_a_fixed_batch_is_filled_with_copies(convention, size):
    with serve(lambda batch: batch, convention, shape=(size, 12), dtype="float64") as server:
        endpoint = Endpoint(server.url)
        assert endpoint.signature == Signature("float64", (size, 12))
        assert np.array_equal(only(endpoint(INPUTS)), INPUTS) and endpoint.budget.used == 11
        endpoint(INPUTS[:1])
    assert np.array_equal(server.batches[-1], INPUTS[[0] * size])


@pytest.mark.parametrize("convention", ["open-inference", "tensorflow"])
def test_a_model_without_a_batch_dimension_gets_one_input_at_a_time(convention):
    with serve(lambda row: row * 2, convention, shape=(12,)) as server:
        assert np.array_equal(only(Endpoint(server.url)(INPUTS)), INPUTS * 2)


def test_half_precision_goes_as_binary():
    with serve(lambda batch: batch, shape=(-1, 12), dtype="float16") as server:
        assert np.array_equal(only(Endpoint(server.url)(INPUTS)), INPUTS.astype(np.float16))


def test_a_batch_that_is_too_large_is_halved_and_stays_so():
    def at_most_three(batch):
        assert len(batch) <= 3 and batch.shape[1] == 12
        return batch

    with serve(at_most_three) as server:
        endpoint = Endpoint(server.url)
        assert np.array_equal(only(endpoint(INPUTS)), INPUTS)
        with pytest.raises(InputsRejected):
            endpoint(INPUTS[:, :5])
        server.batches.clear()
        endpoint(INPUTS[:4])
    assert [len(batch) for batch in server.batches] == [2, 2]


def test_the_budget_is_never_passed():
    with serve(lambda batch: batch) as server:
        endpoint = Endpoint(server.url, budget=20)
        endpoint(INPUTS)
        with pytest.raises(BudgetSpent, match="budget of 20"):
            endpoint(INPUTS)
    assert len(server.inputs) == 11


@pytest.mark.parametrize("convention", ["open-inference", "tensorflow", "mlflow"])
def test_several_outputs_keep_their_names_and_nan_stays_nan(convention):
    def predict(batch):
        return {"label": np.where(batch[:, 0] > 0, "cat", "dog"), "scores": np.where(batch > 0, batch, NAN)}

    with serve(predict, convention) as server:
        outputs = Endpoint(server.url)(INPUTS)
    assert outputs["label"].ravel().tolist() == predict(INPUTS)["label"].tolist()
    assert np.array_equal(outputs["scores"], predict(INPUTS)["scores"], equal_nan=True)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([3, None], {"output": [3, -1]}),
        (["cat", None], {"output": ["cat", None]}),
        ([[0.5, None], None], {"output": [[0.5, NAN], [NAN, NAN]]}),
        ([[0, 1], [0.25, 0.75]], {"output": [[0.0, 1.0], [0.25, 0.75]]}),
        ([{"cat": 1, "dog": 0}] * 2, {"output": [{"cat": 1.0, "dog": 0.0}] * 2}),
        ([{"class": 1, "confidence": 0.5}] * 2, {"class": [1, 1], "confidence": [0.5, 0.5]}),
        ([{"y": 1, "score": 0.5}] * 2, {"y": [1, 1], "score": [0.5, 0.5]}),
        ([[{"class_id": n, "rank": 1, "prob": n / 4} for n in (3, 1)]] * 2, {"output": [{"3": 0.75, "1": 0.25}] * 2}),
        ([[["cat", 0.2], ["dog", 0.8]]] * 2, {"output": [{"cat": 0.2, "dog": 0.8}] * 2}),
        (
            [[{"score": 0.8, "label": "dog"}, {"score": 0.2, "label": "cat"}]] * 2,
            {"output": [{"dog": 0.8, "cat": 0.2}] * 2},
        ),
        ([{"top": {"name": "cat"}, "boxes": [1]}, {"top": {"name": "dog"}, "boxes": []}], {"top.name": ["cat", "dog"]}),
        ({"label": [1, 0], "model": "net"}, {"label": [1, 0]}),
    ],
)
def test_rows_are_read_as_services_write_them(rows, expected):
    with answering({"predictions": rows}) as server:
        outputs = Endpoint(server.root + "/v1/models/net:predict")(INPUTS[:2])
    assert repr({name: rows if isinstance(rows, list) else rows.tolist() for name, rows in outputs.items()}) == repr(
        expected
    )


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/invocations", b"<html>sign in</html>", "not answer with JSON"),
        ("/invocations", b"[" * 100_000, "not answer with JSON"),
        ("/invocations", {"result": [1, 2]}, "anything at `predictions`"),
        ("/invocations", {"predictions": []}, "a row for each"),
        ("/invocations", {"predictions": [[1], [1, 2]]}, "scores or a label"),
        ("/invocations", {"predictions": [10**30, 1]}, "scores or a label"),
        ("/v2/models/net", {"outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 10**12], "data": [1]}]}, "fit"),
        ("/v2/models/net", {"outputs": 5}, "an output with a row"),
        ("/v1/chat/completions", {"choices": []}, "anything at"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_answer_that_cannot_be_read_is_an_error(path, body, message):
    with answering(body) as server, pytest.raises(InputsRejected, match=message):
        Endpoint(server.root + path)(INPUTS[:2])


def test_a_wrong_number_of_rows_is_an_error_and_is_not_mended_by_sending_fewer():
    with answering({"predictions": [1, 2, 3]}) as server, pytest.raises(InputsRejected, match="a row for each"):
        Endpoint(server.root + "/invocations")(INPUTS[:2])


@pytest.mark.parametrize(
    ("text", "label"), [('"Ankle boot".\n', "Ankle boot"), (" 7", 7), ("**cat**", "cat"), ('{"label": "cat"}', "cat")]
)
def test_a_chat_reply_is_a_label(text, label):
    with answering({"choices": [{"message": {"content": text}}]}) as server:
        description = {"url": server.root + "/v1", "convention": "openai", "model": "m", "prompt": "Classify {{0}}."}
        assert only(Endpoint(description)(np.array([[1.5, 2]]))).tolist() == [label]
    assert json.loads(server.requests[-1].body) == {
        "model": "m",
        "temperature": 0,
        "messages": [{"role": "user", "content": "Classify 1.5."}],
    }


def test_token_ids_go_to_a_completions_api_as_they_are():
    with answering({"choices": [{"text": " positive"}]}) as server:
        assert only(Endpoint(server.root + "/v1/completions")(np.array([[5, 9]]))).tolist() == ["positive"]
    assert json.loads(server.requests[-1].body)["prompt"] == [5, 9]


def test_a_chat_server_with_several_models_must_be_told_which():
    listing = Reply(200, {"data": [{"id": "one"}, {"id": "two"}]})
    with listen(lambda request: listing) as server, pytest.raises(BadInput, match=r"several models \(one, two\)"):
        Endpoint(server.root + "/v1/chat/completions")(INPUTS)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x / 255, lambda x: np.moveaxis(x, 3, 1).astype(np.float32)])
def test_pictures_go_as_lossless_png(form):
    pictures = np.random.default_rng(0).integers(256, size=(2, 5, 7, 3), dtype=np.uint8)
    with serve(lambda batch: [0], "openai") as server:
        Endpoint(server.url)(form(pictures))
        with pytest.raises(InputsRejected, match="not pixels"):
            Endpoint(server.url)(form(pictures) - 300.0)
    assert np.array_equal(server.inputs, pictures)


def test_a_template_takes_columns_pictures_and_text():
    request = {"age": "{{0}}", "row": ["{{ input }}"], "note": 'a "{{1}}" {x}', "image": {"b64": "{{png}}"}, "top": 1}
    with answering({"odd.name": [{"label": "cat"}]}) as server:
        endpoint = Endpoint({"url": server.root, "request": request, "answer": '$["odd.name"].0.label'})
        assert only(endpoint(np.array([[[1, 2]], [[3, 4]]], np.uint8))).tolist() == ["cat", "cat"]
    sent = json.loads(server.requests[-1].body)
    assert pixels_of(sent.pop("image")["b64"]).tolist() == [[3, 4]]
    assert sent == {"age": 3, "row": [[[3, 4]]], "note": 'a "4" {x}', "top": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_description_is_read_however_it_was_saved(encoding):
    with serve(lambda batch: batch, "json") as server:
        text = json.dumps(description_of(server) | {"batch": "4"}, indent=2)
        Path("API.JSON").write_text(text, encoding, newline="\r\n")
        assert is_endpoint("API.JSON") and np.array_equal(only(Endpoint("API.JSON")(INPUTS)), INPUTS)
    assert len(server.batches) == 3 and not is_endpoint("model.onnx") and not is_endpoint(len)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ('{"url": "URL",\n}', "line 2"),
        ("[]", "Expected `object`"),
        ('{"architectures": []}', "does not describe an endpoint"),
        ('{"url": "URL", "anwser": "x"}', "anwser"),
        ('{"url": "URL", "url": "URL"}', "'url' twice"),
        ('{"url": "ftp://127.0.0.1/net"}', "not an http"),
        ('{"url": "URL", "batch": 0}', "batch"),
        ('{"url": "URL", "request": {"x": 1}}', "no place for the inputs"),
        ('{"url": "URL", "request": {"x": "{{rows}}"}}', "unknown place, {{rows}}"),
        ('{"url": "URL", "request": "{{inputs}}", "answer": "a[b"}', "not a path"),
        ('{"url": "URL/invocations", "prompt": "hello"}', "`prompt` means nothing"),
    ],
)
def test_a_bad_description_is_refused_before_anything_is_sent(text, message):
    with listen(lambda request: Reply(404)) as server, pytest.raises(BadInput) as refusal:
        Path("api.json").write_text(text.replace("URL", server.root))
        Endpoint("api.json")(INPUTS)
    assert message in str(refusal.value) and not server.requests
