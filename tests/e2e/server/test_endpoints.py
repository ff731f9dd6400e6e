"""Endpoints and batch transform with the stand-in, through boto3 and `spotter deploy`."""

import gzip
import json
import os
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError
from harness import BINARY, wait_until
from models import add_model, deploy, settled, transform_request, transformed

BROKEN = """
    def model_fn(folder):
        return {}["weights"]
"""
FIT = """
    import joblib, os
    from sklearn.linear_model import LogisticRegression
    model = LogisticRegression().fit([[0, 0], [0, 1], [9, 9], [9, 8]], [3, 3, 7, 7])
    joblib.dump(model, os.environ["SM_MODEL_DIR"] + "/model.joblib")
"""


def caller(server, endpoint):
    runtime = server.client("sagemaker-runtime")

    def call(body, **fields):
        fields = {"ContentType": "text/csv"} | fields
        return runtime.invoke_endpoint(EndpointName=endpoint, Body=body, **fields)["Body"].read()

    return call


def refusal(call, *args, **fields):
    with pytest.raises(ClientError) as caught:
        call(*args, **fields)
    return caught.value.response


def test_an_endpoint_outlasts_an_update_a_crash_and_the_server(server, spotter):
    api, call = server.sagemaker, caller(server, "live")
    add_model(server, "double")
    add_model(server, "triple", slope=3)
    add_model(server, "broken", BROKEN)
    assert deploy(server, "live", "double")["EndpointStatus"] == "InService"
    assert call("5\n") == b"10\n"
    error = refusal(call, "five")
    assert (error["Error"]["Code"], error["OriginalStatusCode"]) == ("ModelError", 500)
    assert "ValueError" in error["OriginalMessage"] and "inference.py:" in error["OriginalMessage"]
    assert refusal(call, bytes(7 << 20))["ResponseMetadata"]["HTTPStatusCode"] == 413
    with pytest.raises(urllib.error.HTTPError, match="403"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"{server.url}/endpoints/live/invocations", b"5")

    gate = spotter.folder / "gate"
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(call, f"await {gate}")
        wait_until(gate.with_suffix(".begun").exists, "the slow call")
        api.update_endpoint(EndpointName="live", EndpointConfigName="triple")
        assert settled(server, "live")["EndpointConfigName"] == "triple"
        assert call("5") == b"15\n"
        assert spotter.describe("live")["EndpointJobStatus"] == "InProgress"
        gate.touch()
        assert under_way.result() == b"2\n"
    spotter("wait", "live", code=None)

    api.update_endpoint(EndpointName="live", EndpointConfigName="broken")
    kept = settled(server, "live")
    assert (kept["EndpointStatus"], kept["EndpointConfigName"]) == ("InService", "triple")
    assert "KeyError: 'weights'" in kept["FailureReason"]
    assert "inference.py:3" in kept["FailureReason"]

    api.delete_model(ModelName="triple")
    api.delete_endpoint_config(EndpointConfigName="triple")
    assert refusal(call, "crash")["Error"]["Code"] == "ModelError"
    spotter("wait", "live-2", code=None)
    assert "SIGABRT" in spotter.describe("live-2")["FailureReason"]
    assert call("1") == b"3\n"
    server.kill()
    server.start()
    assert caller(server, "live")("2") == b"6\n"

    api.delete_endpoint(EndpointName="live")
    assert refusal(caller(server, "live"), "1")["Error"]["Code"] == "ValidationError"
    assert "Could not find endpoint" in str(refusal(api.describe_endpoint, EndpointName="live"))
    spotter("wait", "live-4", code=None)


def test_a_call_that_hangs_restarts_the_endpoint_and_is_located(server, spotter):
    add_model(server, "hasty", SAGEMAKER_MODEL_SERVER_TIMEOUT="3")
    deploy(server, "live", "hasty")
    call = caller(server, "live")
    assert refusal(call, f"await {spotter.folder}/never")["Error"]["Code"] == "ModelError"
    spotter("wait", "live", code=None)
    assert "for more than 3s (inference.py:1" in spotter.describe("live")["FailureReason"]
    assert call("4") == b"8\n"


def test_a_transform_keeps_order_and_names_the_record_that_fails(server):
    add_model(server, "double")
    many = "".join(f"row{i},{i}\n" for i in range(200_000)).encode()
    for key, body in {
        "in/good/many.csv": many,
        "in/good/deep/windows.csv": b'\xef\xbb\xbf"a,b",1\r\n\r\nc,2',
        "in/good/empty.csv": b"",
        "in/bad/1.csv.gz": gzip.compress(b"1\n"),
        "in/bad/2.csv.gz": gzip.compress(b"1\n\n2\n3\nfour\n5\n"),
    }.items():
        server.s3.put_object(Bucket="spotter", Key=key, Body=body)
    join = {"InputFilter": "$[1:]", "JoinSource": "Input", "OutputFilter": "$[0,-1]"}
    for request in (
        transform_request(
            "good",
            "double",
            "in/good",
            MaxPayloadInMB=1,
            MaxConcurrentTransforms=3,
            DataProcessing=join,
        ),
        transform_request("bad", "double", "in/bad", given={"CompressionType": "Gzip"}),
    ):
        server.sagemaker.create_transform_job(**request)

    job, answers = transformed(server, "good")
    assert job["TransformJobStatus"] == "Completed", job
    assert answers == {
        "many.csv.out": "".join(f"row{i},{2 * i}\n" for i in range(200_000)).encode(),
        "deep/windows.csv.out": b'"a,b",2\nc,4\n',
        "empty.csv.out": b"",
    }
    job, answers = transformed(server, "bad")
    assert "2.csv.gz, line 5: the model answered 500: ValueError" in job["FailureReason"]
    assert answers == {"1.csv.gz.out": b"2\n"}


def test_deploy_prints_a_request_that_works_for_scikit_learn(server, spotter):
    debian = {"PATH": f"/usr/bin:/bin:{BINARY.parent}"}
    spotter("run", "--name", "fit", spotter.script(FIT), env=debian)
    request = spotter("deploy", "fit", env=debian).stdout
    shell = subprocess.run(
        ["bash", "-ec", request], env=spotter.env | debian, capture_output=True, text=True
    )
    assert shell.stdout == "[3]", shell.stderr
    call = caller(server, "fit-endpoint")
    assert call("0,0\r\n9,9\r\n", Accept="text/csv") == b"3\n7\n"
    assert json.loads(call("[[9, 9]]", ContentType="application/json")) == [7]
    assert refusal(call, "x", ContentType="image/png")["OriginalStatusCode"] == 415
    assert "spotter stop fit-endpoint" in spotter("deploy", "fit", code=2).stderr

    os.kill(spotter.pid_of("_keeper"), 9)
    wait_until(lambda: "fit-endpoint-2" in spotter("ls").stdout, "the restart")
    assert settled(server, "fit-endpoint")["EndpointStatus"] == "InService"
    assert call("9,9") == b"[7]"
    spotter("stop", "fit-endpoint-2")
    assert settled(server, "fit-endpoint")["EndpointStatus"] == "OutOfService"
