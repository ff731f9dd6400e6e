"""Stands in for a framework's model server, where the job has no image.

It loads /opt/ml/model with the functions of the model's script, or with the usual defaults, and
answers /ping and /invocations on a Unix socket. It needs only the standard library, and Python 3.8.
"""

from __future__ import annotations

import csv
import importlib
import importlib.util
import inspect
import io
import json
import os
import socketserver
import sys
import threading
import traceback
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

MODEL_DIR = Path("/opt/ml/model")
JSON, CSV, NPY, LIBSVM = "application/json", "text/csv", "application/x-npy", "text/libsvm"
JSON_LINES = ("application/jsonlines", "application/jsonl", "application/x-ndjson")
TEXTS = (JSON, CSV, LIBSVM, "text/x-libsvm", *JSON_LINES)

load = importlib.import_module


class Unsupported(Exception):
    """The caller has named a type that the default functions do not know."""


def bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def comes_from(model: Any, package: str) -> bool:
    return any(cls.__module__.partition(".")[0] == package for cls in type(model).__mro__)


def load_torch(path: Path) -> Any:
    torch = load("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if path.suffix == ".pt2":
        return torch.export.load(str(path)).module().to(device)
    try:
        return torch.jit.load(str(path), map_location=device).eval()
    except RuntimeError:
        model = torch.load(path, map_location=device, weights_only=False)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{path.name} has only weights; define model_fn to build the network")
    return model.eval()


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return load("joblib" if importlib.util.find_spec("joblib") else "pickle").load(file)


def load_xgboost(path: Path) -> Any:
    with path.open("rb") as file:
        is_pickle = file.read(1) == b"\x80"
    return load_pickle(path) if is_pickle else load("xgboost").Booster(model_file=str(path))


def default_model_fn(folder: str) -> Any:
    task, name = os.environ.get("HF_TASK"), os.environ.get("HF_MODEL_ID")
    if name or (Path(folder, "config.json").exists() and is_hugging_face(Path(folder))):
        return load("transformers").pipeline(task or task_of(name or folder), name or folder)
    loaders: list[tuple[list[str], Callable[[Path], Any]]] = [
        (["*.joblib", "*.pkl", "*.pickle"], load_pickle),
        (["*.pt", "*.pth", "*.pt2"], load_torch),
        (["xgboost-model*", "*.ubj", "*.xgb", "*.bst", "model.json"], load_xgboost),
    ]
    found = {
        path: loader
        for patterns, loader in loaders
        for pattern in patterns
        for path in Path(folder).glob(pattern)
    }
    chosen = [path for path in found if path.stem == "model"] or list(found)
    if len(chosen) != 1:
        held = ", ".join(sorted(os.listdir(folder))[:10]) or "nothing"
        raise ValueError(f"which file is the model? It holds {held}; define model_fn to load it")
    return found[chosen[0]](chosen[0])


def is_hugging_face(folder: Path) -> bool:
    return "model_type" in json.loads((folder / "config.json").read_bytes())


def task_of(name: str) -> str:
    tasks = {
        "SequenceClassification": "text-classification",
        "TokenClassification": "token-classification",
        "QuestionAnswering": "question-answering",
        "ImageClassification": "image-classification",
        "MaskedLM": "fill-mask",
        "CausalLM": "text-generation",
        "LMHeadModel": "text-generation",
        "ConditionalGeneration": "text2text-generation",
        "Model": "feature-extraction",
    }
    for architecture in load("transformers").AutoConfig.from_pretrained(name).architectures or []:
        for ending, task in tasks.items():
            if architecture.endswith(ending):
                return task
    raise ValueError("the model's task cannot be told; set the variable HF_TASK")


def read_rows(body: Any, content_type: str) -> Any:
    numpy = load("numpy")
    if content_type == NPY:
        return numpy.load(io.BytesIO(body), allow_pickle=False)
    if content_type == JSON:
        return numpy.array(json.loads(body))
    if content_type in JSON_LINES:
        return numpy.array([json.loads(line) for line in body.split("\n") if line.strip()])
    if content_type != CSV:
        raise Unsupported(f"send {CSV}, {JSON} or {NPY}, not '{content_type}'; or define input_fn")
    rows = [row for row in csv.reader(io.StringIO(body)) if row]
    return numpy.array([[float(field or "nan") for field in row] for row in rows])


def default_input_fn(body: Any, content_type: str, model: Any) -> Any:
    kind = bare(content_type)
    if comes_from(model, "transformers") and kind == JSON:
        return json.loads(body)
    is_booster = comes_from(model, "xgboost") and not hasattr(model, "fit")
    if is_booster and kind.endswith("libsvm"):
        source = io.BytesIO(body.encode())
        options = {"n_features": model.num_features(), "zero_based": True}
        rows = load("sklearn.datasets").load_svmlight_file(source, **options)[0]
    else:
        rows = read_rows(body, kind)
    if is_booster:
        rows = rows.reshape(1, -1) if rows.ndim == 1 else rows
        return load("xgboost").DMatrix(rows, feature_names=model.feature_names)
    if comes_from(model, "torch"):
        tensor = load("torch").from_numpy(rows)
        return tensor if kind == NPY and rows.dtype != "float64" else tensor.float()
    return rows


def default_predict_fn(data: Any, model: Any) -> Any:
    if comes_from(model, "transformers") and isinstance(data, dict):
        parameters = data.pop("parameters", None) or {}
        return model(data.get("inputs", data), **parameters)
    if comes_from(model, "torch"):
        torch = load("torch")
        weights = next(model.parameters(), None)
        with torch.no_grad():
            is_movable = weights is not None and torch.is_tensor(data)
            return model(data.to(weights.device) if is_movable else data)  # type: ignore[union-attr]
    return model.predict(data)


def plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} has no form in JSON; define output_fn")
    return value.tolist()


def default_output_fn(result: Any, accept: str) -> Any:
    kind = bare(accept)
    if hasattr(result, "detach"):
        result = result.detach().cpu().numpy()
    if hasattr(result, "to_numpy"):
        result = result.to_numpy()
    if kind == JSON:
        return json.dumps(result, default=plain)
    if kind in JSON_LINES:
        return "".join(json.dumps(row, default=plain) + "\n" for row in result)
    if kind == NPY:
        packed = io.BytesIO()
        load("numpy").save(packed, result)
        return packed.getvalue()
    if kind != CSV:
        raise Unsupported(f"accept {CSV}, {JSON} or {NPY}, not '{accept}'; or define output_fn")
    text = io.StringIO()
    rows = result.tolist() if hasattr(result, "tolist") else result
    csv.writer(text, lineterminator="\n").writerows(
        row if isinstance(row, (list, tuple)) else [row]
        for row in (rows if isinstance(rows, list) else [rows])
    )
    return text.getvalue()


def import_script() -> Any:
    """The job starts in the folder that has the model's code."""
    named = os.environ.get("SAGEMAKER_PROGRAM")
    path = Path(named or "inference.py").absolute()
    if not named and not path.exists():
        return None
    sys.path.insert(0, str(path.parent))
    sys.argv[:] = [str(path)]
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not spec or not spec.loader or not path.is_file():
        raise FileNotFoundError(f"the model's code has no Python file {named}")
    script = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


class Model:
    def __init__(self) -> None:
        self.script = import_script()
        steps = [hasattr(self.script, f"{step}_fn") for step in ("input", "predict", "output")]
        if hasattr(self.script, "transform_fn") and any(steps):
            raise ValueError(
                "transform_fn replaces input_fn, predict_fn and output_fn; keep one way"
            )
        self.model = (self.own("model_fn", 1) or default_model_fn)(str(MODEL_DIR))
        self.transform = self.own("transform_fn", 4)
        self.decode = self.own("input_fn", 2) or (
            lambda body, kind: default_input_fn(body, kind, self.model)
        )
        self.predict = self.own("predict_fn", 2) or default_predict_fn
        self.encode = self.own("output_fn", 2) or default_output_fn
        self.turn = threading.Lock()  # Scripts are written for workers that have one thread.

    def own(self, name: str, count: int) -> Any:
        """The script's function. One that also wants TorchServe's context gets None for it."""
        function = getattr(self.script, name, None)
        if function:
            try:
                inspect.signature(function).bind(*[None] * count)
            except TypeError:
                return lambda *given: function(*given, None)
        return function

    def invoke(self, sent: bytes, content_type: str, accept: str) -> tuple[bytes, str]:
        body = sent.decode("utf-8-sig") if bare(content_type) in TEXTS else sent
        with self.turn:
            if self.transform:
                answer = self.transform(self.model, body, content_type, accept)
            else:
                answer = self.encode(
                    self.predict(self.decode(body, content_type), self.model), accept
                )
        if isinstance(answer, tuple):
            answer, accept = answer
        if hasattr(answer, "get_data"):  # The scikit-learn toolkit's scripts give a Flask response.
            answer, accept = answer.get_data(), answer.content_type
        if not isinstance(answer, (str, bytes, bytearray)):
            answer = json.dumps(answer, default=plain)
        return answer.encode() if isinstance(answer, str) else bytes(answer), accept

    def example(self) -> str:
        """A row of CSV that the default functions take, or nothing."""
        if hasattr(self.script, "input_fn") or self.transform:
            return ""
        width = getattr(self.model, "n_features_in_", 0)
        if comes_from(self.model, "xgboost") and not width:
            width = self.model.num_features()
        if comes_from(self.model, "torch"):
            shape: Any = getattr(next(self.model.parameters(), None), "shape", ())
            width = shape[1] if len(shape) == 2 else 0
        return ",".join("0" * width)


class Handler(BaseHTTPRequestHandler):
    model: Model

    def reply(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        if self.path == "/example":
            self.reply(200, self.model.example().encode())
        else:
            self.reply(200 if self.path == "/ping" else 404, b"")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        accept = self.headers.get("Accept", "").partition(",")[0].strip()
        if bare(accept) in ("", "*/*"):
            accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", JSON)
        try:
            answer, accept = self.model.invoke(body, self.headers.get("Content-Type", ""), accept)
        except Unsupported as error:
            self.reply(415, str(error).encode())
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self.reply(500, describe(error).encode(errors="replace"))
        else:
            self.reply(200, answer, accept)


def describe(error: BaseException) -> str:
    """The exception, and the last line of the model's own code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(os.getcwd() + "/")]
    place = f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            traceback.print_exc()


if __name__ == "__main__":
    os.environ.setdefault("SM_MODEL_DIR", str(MODEL_DIR))
    Handler.model = Model()
    Server(os.environ["SPOTTER_MODEL_SOCKET"], Handler).serve_forever()
