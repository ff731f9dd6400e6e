"""Only a request that is signed, whole and fresh gets an answer, and a job's key opens only S3."""

import datetime
import http.client
from unittest import mock

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

LIST = {"X-Amz-Target": "SageMaker.ListTrainingJobs", "Content-Type": "application/x-amz-json-1.1"}


def sign(server, service="sagemaker", method="POST", path="/", body=b"{}", secret=None):
    key = Credentials(
        server.env["AWS_ACCESS_KEY_ID"], secret or server.env["AWS_SECRET_ACCESS_KEY"]
    )
    request = AWSRequest(method, server.url + path, {} if service == "s3" else LIST, body)
    (S3SigV4Auth if service == "s3" else SigV4Auth)(key, service, "us-east-1").add_auth(request)
    return dict(request.headers)


def send(server, headers, method="POST", path="/", body=b"{}"):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return f"{response.status} {response.read().decode()}"
    finally:
        connection.close()


def test_a_request_must_be_the_one_that_was_signed(server):
    headers = sign(server)
    assert send(server, headers).startswith("200")
    assert "MissingAuthenticationToken" in send(server, LIST)
    assert "MissingAuthenticationToken" in send(
        server, LIST | {"Authorization": "AWS4-HMAC-SHA256 ,"}
    )
    assert "<Code>MissingAuthenticationToken" in send(server, {}, "GET", "/spotter/a", None)
    assert "SignatureDoesNotMatch" in send(server, sign(server, secret="another"))
    assert "SignatureDoesNotMatch" in send(server, headers, body=b'{"MaxResults": 1}')
    assert "SignatureDoesNotMatch" in send(server, headers, path="/?a=b")
    assert "SignatureDoesNotMatch" in send(server, headers | {"X-Amz-Target": "SageMaker.ListTags"})
    assert "must be signed" in send(server, headers | {"X-Amz-Content-Sha256": "UNSIGNED-PAYLOAD"})

    earlier = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=20)
    with mock.patch("botocore.auth.get_current_datetime", return_value=earlier):
        assert "RequestTimeTooSkewed" in send(server, sign(server))


def test_an_upload_whose_body_was_changed_is_not_stored(server):
    headers = sign(server, "s3", "PUT", "/spotter/a", b"signed")
    assert "XAmzContentSHA256Mismatch" in send(server, headers, "PUT", "/spotter/a", b"forged")
    assert not (server.spotter.home / "store/spotter/a").exists()
    assert send(server, headers, "PUT", "/spotter/a", b"signed").startswith("200")


@pytest.mark.parametrize(
    "body, answer",
    [(b" " * 3_000_000, "413"), (b"[" * 100_000, "400"), (b"[]", "400"), (b"\xff", "400")],
    ids=["large", "deep", "list", "binary"],
)
def test_odd_bodies_are_refused(server, body, answer):
    assert send(server, sign(server, body=body), body=body).startswith(answer)


def test_a_job_has_a_key_of_its_own_for_s3_while_it_runs(server):
    server.submit("a", "env; echo ready; sleep 1000")
    server.spotter.wait_for_output("a", "ready")
    printed = server.spotter("logs", "a").stdout
    assert server.env["AWS_SECRET_ACCESS_KEY"] not in printed
    keys = dict(line.split("=", 1) for line in printed.splitlines() if line.startswith("AWS_"))
    assert keys["AWS_ENDPOINT_URL"] == server.url
    s3 = server.client("s3", keys)
    s3.put_object(Bucket="spotter", Key="from-the-job", Body=b"")
    with pytest.raises(ClientError, match="only for S3"):
        server.client("sagemaker", keys).list_training_jobs()
    server.spotter("stop", "a")
    with pytest.raises(ClientError, match="has ended"):
        s3.list_buckets()
