"""What an endpoint adds to a call of its model, and how fast a transform feeds one."""

import http.client
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from harness import ROOT, Spotter
from models import add_model, deploy, transform_request
from serving import Serving
from table import Row, show

CALLS = 2000
LINE = b"0.123456," * 10 + b"123456789\n"
BATCH = LINE * ((6 << 20) // len(LINE))
BATCHES = (1 << 30) // len(BATCH) + 1
# About the least work that a model can do for each row.
SCRIPT = """
    def model_fn(folder):
        return None

    def transform_fn(model, body, content_type, accept):
        return "".join([row[-1] + "\\n" for row in body.splitlines()])
"""


def post(connection: http.client.HTTPConnection, path: str, body: bytes, **headers: str) -> None:
    connection.request("POST", path, body, {"Content-Type": "text/csv"} | headers)
    answer = connection.getresponse()
    if answer.status != 200 or not answer.read():
        raise RuntimeError(f"{path} answered {answer.status}")


def call_directly(folder: Path, body: bytes) -> None:
    with closing(http.client.HTTPConnection("model")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(folder / "model"))
        post(connection, "/invocations", body)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def invoke(server: Serving, folder: Path) -> Row:
    """The request is signed once, since signing is the client's work."""
    path = "/endpoints/live/invocations"
    request = AWSRequest("POST", server.url + path, {"Content-Type": "text/csv"}, LINE)
    key = Credentials(server.env["AWS_ACCESS_KEY_ID"], server.env["AWS_SECRET_ACCESS_KEY"])
    SigV4Auth(key, "sagemaker", "us-east-1").add_auth(request)
    headers = dict(request.headers)
    with closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as connection:
        pairs = [
            (
                seconds(lambda: post(connection, path, LINE, **headers)),
                seconds(lambda: call_directly(folder, LINE)),
            )
            for _ in range(CALLS)
        ]
    ours, direct = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    detail = f"{ours:.2f} ms; directly {direct:.2f}"
    return Row("InvokeEndpoint", "ms added at the median", ours - direct, 1, detail=detail)


def transform(server: Serving, folder: Path) -> Row:
    with (server.spotter.home / "store/spotter/rows.csv").open("wb") as rows:
        rows.writelines(BATCH for _ in range(BATCHES))
    direct = sum(seconds(lambda: call_directly(folder, BATCH)) for _ in range(BATCHES))
    start = time.perf_counter()
    server.sagemaker.create_transform_job(**transform_request("batch", "model", "rows.csv"))
    server.spotter("wait", "batch")
    ours = time.perf_counter() - start
    detail = f"the whole job {ours:.1f} s; the model alone {direct:.1f}"
    return Row("Transform of 1 GiB", "rate / the model's own", direct / ours, 0.8, False, detail)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Spotter(Path(folder))) as spotter:
        spotter.prefix = [ROOT / "build/static/spotter"]
        server = Serving(spotter)
        add_model(server, "model", SCRIPT)
        deploy(server, "live", "model")
        output = spotter.home / "jobs/live/attempt-1/algo-1/ml/output"
        show([invoke(server, output), transform(server, output)])


if __name__ == "__main__":
    main()
