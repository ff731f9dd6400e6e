"""Endpoints, transforms and pipelines through the real SDKs, and in a real container."""

import json
import subprocess

import pytest
from harness import ROOT, TOOLS, wait_until
from models import transformed
from sdks import CLIENTS, Client, serve

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

NETWORK = """
    exec python -c '
    import torch
    net = torch.nn.Linear(2, 1, bias=False)
    net.weight.data = torch.tensor([[2.0, 3.0]])
    torch.jit.script(net).save("/opt/ml/model/model.pt")'
"""
BOOSTER = """
    import numpy, xgboost
    rows = xgboost.DMatrix(numpy.array([[0, 0], [1, 0]] * 20), [0, 5] * 20)
    xgboost.train({"eta": 1}, rows, 5).save_model("/opt/ml/model/model.json")
"""
SERVE = """#!/bin/sh
    [ "$1" = serve ] && exec nc -ll -p 8080 -e /answer
"""
ANSWER = """#!/bin/sh
    while read -r line && [ ${#line} -gt 1 ]; do
        case $line in Content-Length:*) length=$(echo "$line" | tr -dc 0-9) ;; esac
    done
    text="$(cat /opt/ml/model/word) $(head -c "${length:-0}" | tr a-z A-Z) $(ls /sys/class/net)"
    printf 'HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s' ${#text} "$text"
"""


def test_the_example_goes_from_raw_data_to_a_prediction(spotter):
    server = serve(spotter)
    client = Client(server, "iris", TOOLS / "sdk2/bin/python", ROOT / "examples/pipeline/launch.py")
    assert "the species are [0, 2]" in client.output()
    server.stop()


def test_sdk_v3_serves_pytorch_with_the_default_functions(spotter):
    server = serve(spotter, python="torch")
    server.s3.put_object(Bucket="spotter", Key="rows/a.csv", Body=b"1,0\n0,1\n")
    server.submit("fit", NETWORK)
    model = server.wait("fit")["ModelArtifacts"]["S3ModelArtifacts"]
    client = Client(server, "v3", TOOLS / "sdk3/bin/python", CLIENTS / "sdk3_serving.py", model)
    assert "answer [[32.0]]" in client.output()
    assert transformed(server, "batch")[1] == {"a.csv.out": b"2.0\n3.0\n"}
    server.stop()


def test_xgboost_gets_only_whole_rows(spotter):
    server = serve(spotter)
    path = {"PATH": f"{TOOLS}/orbax-xgboost/bin:/usr/bin:/bin"}
    spotter("run", "--name", "fit", spotter.script(BOOSTER), env=path)
    spotter("deploy", "--name", "live", "fit", env=path)
    runtime = server.client("sagemaker-runtime")

    def call(body, kind):
        answer = runtime.invoke_endpoint(EndpointName="live", Body=body, ContentType=kind)
        return [round(value) for value in json.load(answer["Body"])]

    assert call("0,0\n1,0\n", "text/csv") == call("9 0:0 1:0\n9 0:1\n", "text/libsvm") == [0, 5]
    for body, words in [("1", "rows of 2 numbers"), ("\n", "is empty")]:
        with pytest.raises(runtime.exceptions.ModelError, match=words):
            call(body, "text/csv")
    server.stop()


@pytest.mark.parametrize("box", ["podman", "rootless"], indirect=True)
def test_an_image_is_served_without_a_network(box):
    spotter = box.spotter
    image = box.image('ENTRYPOINT ["/entry"]', files={"entry": SERVE, "answer": ANSWER})
    spotter.start("serve")
    spotter("run", "--name", "fit", spotter.script("echo hello > /opt/ml/model/word", "fit.sh"))
    request = spotter("deploy", "--name", "live", "--image", image, "fit").stdout
    (spotter.work / "request.json").write_text("world")
    program = spotter.prefix[-1]
    shell = subprocess.run(
        [*spotter.prefix[:-1], "bash", "-ec", f'spotter() {{ "{program}" "$@"; }}\n{request}'],
        env=spotter.env,
        capture_output=True,
        text=True,
    )
    assert shell.stdout == "hello WORLD lo", shell.stderr
    spotter("stop", "live")
    wait_until(lambda: not box.containers(), "the container's end")
