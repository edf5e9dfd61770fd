"""KServe's runtime and MLflow's scoring server, around a model that gives the nearest probe's label.

This runs in an environment of their own, as `python real_servers.py kserve|mlflow SOCKET MODEL.npz`, on a listening
socket that it inherits, because KServe would otherwise listen on every interface.
"""

import socket
import sys
from pathlib import Path

import numpy as np

SHAPE = (3, 2, 2)


def scores(inputs):
    known = np.load(sys.argv[3])
    rows = np.asarray(inputs, np.float32).reshape(len(inputs), -1)
    return np.eye(10, dtype=np.float32)[known["labels"][(rows @ known["probes"].T).argmax(1)]]


def run_kserve(listener):
    import kserve
    from kserve.model_server import FASTAPI_APP_IMPORT_STRING
    from kserve.protocol.rest.server import RESTServer
    from kserve.utils.utils import get_predict_input, get_predict_response

    class Undeclared(kserve.Model):
        def predict(self, payload, headers=None):
            return get_predict_response(payload, scores(get_predict_input(payload)), self.name)

    class Half(kserve.Model):
        async def get_input_types(self):
            return [{"name": "pixels", "datatype": "FP16", "shape": [-1, *SHAPE]}]

        def predict(self, payload, headers=None):
            rows = scores(payload.get_input_by_name("pixels").as_numpy())
            outputs = []
            for name, datatype, values in [
                ("label", "BYTES", rows.argmax(1).astype(str).astype(object)),
                ("scores", "FP16", rows.astype(np.float16)),
            ]:
                outputs.append(kserve.InferOutput(name, list(values.shape), datatype))
                outputs[-1].set_data_from_numpy(values, binary_data=True)
            return kserve.InferResponse(payload.id, self.name, outputs, use_binary_outputs=payload.use_binary_outputs)

    server = kserve.ModelServer(enable_grpc=False)
    for model in (Undeclared("net"), Half("half")):
        model.ready = True
        server.register_model(model)
    RESTServer(FASTAPI_APP_IMPORT_STRING, server.dataplane, server.model_repository_extension, 0).run([listener])


def run_mlflow(listener):
    import mlflow.pyfunc
    import pandas as pd
    import uvicorn
    from fastapi import FastAPI
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import scoring_server
    from mlflow.types import ColSpec, Schema, TensorSpec

    class Model(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            if isinstance(model_input, pd.DataFrame):
                return pd.DataFrame({"label": scores(model_input).argmax(1), "confidence": 0.75})
            if isinstance(model_input, dict):
                return {"scores": scores(model_input["pixels"])}
            return scores(model_input)

    schemas = {
        "/table": Schema([ColSpec("double", f"it's column {12 - index}") for index in range(12)]),
        "/named": Schema([TensorSpec(np.dtype("float32"), (-1, *SHAPE), "pixels")]),
        "/unsigned": None,
        "": Schema([TensorSpec(np.dtype("float32"), (-1, 12))]),
    }
    app = FastAPI()
    for index, (prefix, schema) in enumerate(schemas.items()):
        folder, signature = Path(sys.argv[3]).parent / f"mlflow-{index}", schema and ModelSignature(schema)
        mlflow.pyfunc.save_model(folder, python_model=Model(), signature=signature, pip_requirements=[])
        app.mount(prefix, scoring_server.init(mlflow.pyfunc.load_model(str(folder))))
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    run, descriptor = {"kserve": run_kserve, "mlflow": run_mlflow}[sys.argv[1]], int(sys.argv[2])
    run(socket.socket(fileno=descriptor))
