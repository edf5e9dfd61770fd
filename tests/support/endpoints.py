"""Loopback servers that follow each convention's specification, around a function on numpy arrays.

with serve(predict) as server:
    modeldeed.check("mark", server.url)
"""

import base64
import io
import json
import os
import socket
import subprocess
import threading
from collections import namedtuple
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np

Request = namedtuple("Request", "method path query headers body")
Reply = namedtuple("Reply", "status body headers", defaults=(200, b"", {}))

PATHS = {
    "open-inference": "/v2/models/net/infer",
    "tensorflow": "/v1/models/net:predict",
    "mlflow": "/invocations",
    "openai": "/v1/chat/completions",
    "json": "/api/classify",
}
DATATYPES = {"FP16": "float16", "FP32": "float32", "FP64": "float64", "UINT8": "uint8", "INT64": "int64"}
DATATYPE_OF = {dtype: datatype for datatype, dtype in DATATYPES.items()}
TENSORFLOW_TYPES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "uint8": "DT_UINT8", "int64": "DT_INT64"}
JSON_LENGTH = "Inference-Header-Content-Length"


@contextmanager
def listen(respond):
    """Serve `respond(request) -> Reply`, whose body is bytes, JSON values, or a generator of bytes."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *arguments):
            pass

        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(request := Request(self.command, url.path, url.query, self.headers, body))
            reply = respond(request)
            if reply is None:
                self.close_connection = True
                return
            content = json.dumps(reply.body).encode() if isinstance(reply.body, dict | list) else reply.body
            self.send_response_only(reply.status)
            framing = {"Content-Length": len(content)} if isinstance(content, bytes) else {"Connection": "close"}
            for name, value in (framing | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [content] if isinstance(content, bytes) else content:
                self.wfile.write(chunk)

        do_POST = do_GET

    class Server(ThreadingHTTPServer):
        def handle_error(self, request, address):
            """Clients hang up on purpose."""

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.root = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve(function, convention="open-inference", *, shape=None, dtype="float32", before=lambda request: None):
    """Serve a function from a batch to an array, or to a dict of arrays.

    `shape`, with -1 for an open size, is declared where the convention has metadata. `before` may answer a request
    in the model's place. The server has `url`, `requests`, and the `batches` and `inputs` that reached the function.
    """

    def predict(batch):
        batch = np.asarray(batch, dtype)
        if shape and (batch.ndim != len(shape) or any(want not in (-1, got) for want, got in zip(shape, batch.shape))):  # noqa: B905
            raise ValueError(f"unexpected shape {batch.shape}")
        server.batches.append(batch)
        server.inputs.extend(batch)
        return function(batch)

    def respond(request):
        try:
            reply = before(request) or _CONVENTIONS[convention](request, predict, shape, dtype)
        except Exception as error:
            return Reply(400, {"error": str(error)})
        return reply or Reply(404, {"error": "not found"})

    with listen(respond) as server:
        server.url, server.batches, server.inputs = server.root + PATHS[convention], [], []
        yield server


def description_of(server):
    """What describes a server of the "json" convention."""
    return {"url": server.url, "request": {"data": {"rows": "{{inputs}}"}}, "answer": "results[*].value"}


def _open_inference(request, predict, shape, dtype):
    if (request.method, request.path) == ("GET", "/v2"):
        return Reply(200, {"name": "server", "version": "1", "extensions": ["binary_tensor_data", "model_repository"]})
    if (request.method, request.path) == ("POST", "/v2/repository/index"):
        return Reply(200, [{"name": "net", "version": "1", "state": "READY"}])
    if (request.method, request.path) == ("GET", "/v2/models/net"):
        inputs = [{"name": "pixels", "datatype": DATATYPE_OF[dtype], "shape": list(shape)}] if shape else []
        return Reply(200, {"name": "net", "platform": "onnx_onnxv1", "inputs": inputs, "outputs": []})
    if (request.method, request.path) != ("POST", PATHS["open-inference"]):
        return None
    length = int(request.headers.get(JSON_LENGTH, len(request.body)))
    (tensor,) = json.loads(request.body[:length])["inputs"]
    assert not shape or (tensor["name"], tensor["datatype"]) == ("pixels", DATATYPE_OF[dtype]), "unexpected input"
    assert "data" not in tensor or tensor["datatype"] != "FP16", "FP16 cannot be sent as JSON"
    values = tensor["data"] if "data" in tensor else np.frombuffer(request.body[length:], DATATYPES[tensor["datatype"]])
    outputs = [
        {"name": name, "datatype": DATATYPE_OF.get(rows.dtype.name, "BYTES"), "shape": rows.shape}
        | {"data": rows.ravel().tolist()}
        for name, rows in _named(predict(np.reshape(values, tensor["shape"]))).items()
    ]
    return Reply(200, {"model_name": "net", "outputs": outputs})


def _tensorflow(request, predict, shape, dtype):
    if (request.method, request.path) == ("GET", "/v1/models/net/metadata"):
        sizes = {"dim": [{"size": str(size), "name": ""} for size in shape or ()], "unknown_rank": not shape}
        inputs = {"pixels": {"dtype": TENSORFLOW_TYPES[dtype], "tensor_shape": sizes, "name": "pixels:0"}}
        signatures = {"__saved_model_init_op": {"inputs": {}}, "serving_default": {"inputs": inputs}}
        return Reply(200, {"model_spec": {"name": "net"}, "metadata": {"signature_def": {"signature_def": signatures}}})
    if (request.method, request.path) != ("POST", PATHS["tensorflow"]):
        return None
    body = json.loads(request.body)
    if "inputs" in body:
        return Reply(200, {"outputs": np.asarray(predict(body["inputs"])).tolist()})
    outputs = {name: rows.tolist() for name, rows in _named(predict(body["instances"])).items()}
    rows = [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]
    return Reply(200, {"predictions": rows if len(outputs) > 1 else next(iter(outputs.values()))})


def _mlflow(request, predict, shape, dtype):
    if request.method == "GET":
        return {"/ping": Reply(200, b"\n"), "/version": Reply(200, b"3.1.0")}.get(request.path)
    if request.path != PATHS["mlflow"]:
        return None
    response = predict(json.loads(request.body)["inputs"])
    lists = {name: rows.tolist() for name, rows in _named(response).items()}
    return Reply(200, {"predictions": lists if isinstance(response, dict) else lists["scores"]})


def _openai(request, predict, shape, dtype):
    """The function gets a row of numbers, or a picture's pixels as Pillow reads them, and its class is the reply."""
    if (request.method, request.path) == ("GET", "/v1/models"):
        return Reply(200, {"object": "list", "data": [{"id": "net", "object": "model"}]})
    if (request.method, request.path) != ("POST", PATHS["openai"]):
        return None
    body = json.loads(request.body)
    assert body["model"] == "net", "no such model"
    content = body["messages"][-1]["content"]
    row = (
        json.loads(content.splitlines()[-1]) if isinstance(content, str) else pixels_of(content[-1]["image_url"]["url"])
    )
    (answer,) = np.asarray(predict([row]))
    message = {"role": "assistant", "content": str(answer.argmax() if np.ndim(answer) else answer), "refusal": None}
    return Reply(200, {"object": "chat.completion", "choices": [{"index": 0, "message": message}]})


def _json(request, predict, shape, dtype):
    if (request.method, request.path) != ("POST", PATHS["json"]):
        return None
    rows = np.asarray(predict(json.loads(request.body)["data"]["rows"])).tolist()
    return Reply(200, {"took": 0.01, "results": [{"value": row} for row in rows]})


def pixels_of(text):
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text.removeprefix("data:image/png;base64,")))))


def _named(response):
    return {
        name: np.asarray(rows)
        for name, rows in (response if isinstance(response, dict) else {"scores": response}).items()
    }


_CONVENTIONS = {
    "open-inference": _open_inference,
    "tensorflow": _tensorflow,
    "mlflow": _mlflow,
    "openai": _openai,
    "json": _json,
}


@contextmanager
def real_server(python, name, model):
    """One of `real_servers.py`, under that interpreter. Yields its root URL once it answers."""
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "OTEL_SDK_DISABLED": "true"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        root, script = f"http://127.0.0.1:{listener.getsockname()[1]}", Path(__file__).with_name("real_servers.py")
        command = [python, "-I", script, name, str(listener.fileno()), model]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], env=os.environ | quiet, cwd=model.parent)
    try:
        httpx.get(root, timeout=120, trust_env=False)
        yield root
    finally:
        process.kill()
        process.wait()
