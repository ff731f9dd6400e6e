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
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        rows = json.loads(body)
        if not isinstance(rows, list):
            raise ValueError("send a list of rows, or define input_fn")
        return numpy.array(rows)
    if content_type in JSON_LINES:
        return numpy.array([json.loads(line) for line in body.split("\n") if line.strip()])
    if content_type != CSV:
        raise Unsupported(f"send {CSV}, {JSON} or {NPY}, not '{content_type}'; or define input_fn")
    rows = [row for row in csv.reader(io.StringIO(body)) if row]
    return numpy.array([[float(field or "nan") for field in row] for row in rows])


def read_libsvm(body: str, width: int) -> Any:
    """What a line leaves out is missing, and its label is dropped."""
    lines = [line.split() for line in body.splitlines() if line.strip()]
    rows = load("numpy").full((len(lines), width), float("nan"))
    for row, words in enumerate(lines):
        for column, _, value in (word.partition(":") for word in words if ":" in word):
            rows[row, int(column)] = float(value)
    return rows


def read_matrix(body: Any, content_type: str, booster: Any) -> Any:
    """XGBoost itself would take the columns that a row lacks for missing values."""
    width = booster.num_features()
    is_libsvm = content_type.endswith("libsvm")
    rows = read_libsvm(body, width) if is_libsvm else read_rows(body, content_type)
    rows = rows.reshape(1, -1) if rows.ndim == 1 else rows
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(f"the model takes rows of {width} numbers, not the shape {rows.shape}")
    return load("xgboost").DMatrix(rows, feature_names=booster.feature_names)


class Requests(list):  # type: ignore[type-arg]
    """Several requests for a Hugging Face pipeline, each of which gets an answer."""


def read_requests(body: Any, content_type: str) -> Any:
    if content_type == JSON:
        return json.loads(body)
    if content_type not in JSON_LINES:
        raise Unsupported(f"send {JSON} or {JSON_LINES[0]}, not '{content_type}'")
    return Requests(json.loads(line) for line in body.split("\n") if line.strip())


def default_input_fn(body: Any, content_type: str, model: Any) -> Any:
    kind = bare(content_type)
    if not body.strip():
        raise ValueError("the request is empty")
    if comes_from(model, "transformers"):
        return read_requests(body, kind)
    if comes_from(model, "xgboost") and not hasattr(model, "fit"):
        return read_matrix(body, kind, model)
    rows = read_rows(body, kind)
    if comes_from(model, "torch"):
        tensor = load("torch").from_numpy(rows)
        return tensor if kind == NPY and rows.dtype != "float64" else tensor.float()
    return rows


def default_predict_fn(data: Any, model: Any) -> Any:
    if isinstance(data, Requests):
        return [default_predict_fn(request, model) for request in data]
    if comes_from(model, "transformers"):
        data = data if isinstance(data, dict) else {"inputs": data}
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
    writer = csv.writer(text, lineterminator="\n")
    rows = result.tolist() if hasattr(result, "tolist") else result
    for row in rows if isinstance(rows, list) else [rows]:
        fields = row if isinstance(row, (list, tuple)) else [row]
        if any(isinstance(field, (dict, list)) for field in fields):
            raise Unsupported(f"this answer has no form in CSV; accept {JSON}")
        writer.writerow(fields)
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
        self.caller: tuple[int, float] | None = None  # The thread whose turn it is, and since when.

    @contextmanager
    def timed(self) -> Iterator[None]:
        self.caller = (threading.get_ident(), time.monotonic())
        try:
            yield
        finally:
            self.caller = None

    def end_if_stuck(self, limit: float) -> None:
        """Every later call would wait behind one that never returns, so the endpoint restarts."""
        caller = self.caller
        if caller and time.monotonic() - caller[1] > limit:
            frames = traceback.extract_stack(sys._current_frames().get(caller[0]))
            reason = f"a call has run for more than {limit:g}s{place_among(frames)}"
            print(f"{reason}:", *frames.format(), sep="\n", file=sys.stderr, flush=True)
            Path("/opt/ml/output/failure").write_text(reason)
            os._exit(1)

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
        with self.turn, self.timed():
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


def place_among(frames: traceback.StackSummary) -> str:
    """The innermost line of the model's own code."""
    own = [frame for frame in frames if frame.filename.startswith(os.getcwd() + "/")]
    return f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""


def describe(error: BaseException) -> str:
    return (
        f"{type(error).__name__}: {error}{place_among(traceback.extract_tb(error.__traceback__))}"
    )


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024

    def service_actions(self) -> None:
        if os.environ.get("SAGEMAKER_BATCH") != "true":  # A transform has a limit of its own.
            Handler.model.end_if_stuck(float(os.environ.get("SAGEMAKER_MODEL_SERVER_TIMEOUT", 60)))

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            traceback.print_exc()


if __name__ == "__main__":
    os.environ.setdefault("SM_MODEL_DIR", str(MODEL_DIR))
    Handler.model = Model()
    Server(os.environ["SPOTTER_MODEL_SOCKET"], Handler).serve_forever()
