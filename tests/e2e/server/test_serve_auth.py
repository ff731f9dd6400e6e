"""Only a request that is signed, whole and fresh gets an answer, and a job's key opens little."""

import contextlib
import datetime
import json
import socket
from unittest import mock

import pytest
from botocore.exceptions import ClientError
from raw_requests import LIST, connect, send, sign
from serving import printed_keys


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
    repeated = headers["Authorization"].replace("host;", "host;" * 5000)
    assert "without repeats" in send(server, headers | {"Authorization": repeated})
    guessed = headers["Authorization"].replace(server.env["AWS_ACCESS_KEY_ID"], "JOB00-a")
    assert "SignatureDoesNotMatch" in send(server, headers | {"Authorization": guessed})

    earlier = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=20)
    with mock.patch("botocore.auth.get_current_datetime", return_value=earlier):
        assert "RequestTimeTooSkewed" in send(server, sign(server))


def test_an_upload_whose_body_was_changed_is_not_stored(server):
    headers = sign(server, "s3", "PUT", "/spotter/a", b"signed")
    assert "XAmzContentSHA256Mismatch" in send(server, headers, "PUT", "/spotter/a", b"forged")
    assert not (server.spotter.home / "store/spotter/a").exists()
    assert send(server, headers, "PUT", "/spotter/a", b"signed").startswith("200")


def test_odd_bodies_are_refused(server):
    def nested(depth):
        return b'{"a":' * depth + b"1" + b"}" * depth

    for body, answer in [
        (b" " * 3_000_000, "413"),
        (b"[" * 100_000, "400"),
        (b"[]", "400"),
        (b"\xff", "400"),
        (nested(32), "200"),
        (nested(33), "400"),
    ]:
        assert send(server, sign(server, body=body), body=body).startswith(answer)


def beyond(shape):
    """Values that break the type or the upper limit that botocore's model gives `shape`."""
    most = shape.metadata.get("max")
    yield 1.5
    if most and shape.type_name in ["string", "integer"]:
        yield "a" * (most + 1) if shape.type_name == "string" else most + 1


def test_the_fields_of_the_api_model_are_known_and_limited(server):
    create = LIST | {"X-Amz-Target": "SageMaker.CreateTrainingJob"}
    model = server.sagemaker.meta.service_model.operation_model("CreateTrainingJob").input_shape
    valid = server.request("a")
    fields = [([name], shape) for name, shape in model.members.items()]
    for name in valid:
        members = getattr(model.members[name], "members", {})
        fields += [([name, inner], shape) for inner, shape in members.items()]
    for (name, *inner), shape in fields:
        for value in beyond(shape):
            wrong = valid | {name: valid[name] | {inner[0]: value} if inner else value}
            body = json.dumps(wrong).encode()
            answer = send(server, sign(server, body=body, to=create), body=body)
            assert "ValidationException" in answer and ".".join([name, *inner]) in answer
            assert "unknown key" not in answer


def test_malformed_requests_are_refused_and_harm_nothing(server):
    def head(headers, line="PUT /spotter/a HTTP/1.1"):
        lines = [line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        return "\r\n".join(lines).encode("latin-1")

    put = sign(server, "s3", "PUT", "/spotter/a", b"whole") | {"Host": server.url[len("http://") :]}
    authorization = put["Authorization"]
    for request in [
        b"\x16\x03\x01\0\xff\r\n\r\n",
        head({}, "GET"),
        head({}, "GET  HTTP/1.1"),
        head(put, "PUT /%00%zz\xff?%00=%&&= HTTP/1.1"),
        head(put, f"GET /?{'a&' * 20000} HTTP/1.1"),
        head(put | {"A": "a" * 70_000}),
        head(put | {"": "", "x-amz-\xff": "\xff<"}),
        head(put | {"X-Amz-Date": "99999999T999999Z"}),
        head(put | {"Content-Length": "9" * 30}),
        head(put | {"Content-Length": 5}) + b"who",
        head(put | {"Transfer-Encoding": "chunked"}) + b"-1\r\nwhole\r\n",
        head(put | {"Authorization": authorization.replace("/s3/", "/\xff/")}),
        *(head(put | {"Authorization": authorization[:n]}) for n in range(0, 200, 10)),
    ]:
        with connect(server) as connection, contextlib.suppress(ConnectionError):
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            assert not connection.recv(4096).startswith(b"HTTP/1.1 2"), request[:200]
    assert "Contents" not in server.s3.list_objects_v2(Bucket="spotter")


def test_a_job_has_a_key_of_its_own_for_s3_while_it_runs(server):
    server.submit("a", "env; echo ready; sleep 1000")
    keys = printed_keys(server, "a")
    s3 = server.client("s3", keys)
    s3.put_object(Bucket="spotter", Key="from-the-job", Body=b"")
    with pytest.raises(ClientError, match="only for S3"):
        server.client("sagemaker", keys).list_training_jobs()
    with pytest.raises(ClientError, match="only for S3"):
        server.client("logs", keys).describe_log_streams(logGroupName="/aws/sagemaker/TrainingJobs")
    server.client("sts", keys).get_caller_identity()
    now = datetime.datetime.now(datetime.UTC)
    server.client("cloudwatch", keys).get_metric_statistics(
        Namespace="/aws/sagemaker/TrainingJobs",
        MetricName="loss",
        Dimensions=[{"Name": "TrainingJobName", "Value": "a"}],
        StartTime=now - datetime.timedelta(hours=1),
        EndTime=now,
        Period=60,
        Statistics=["Average"],
    )
    server.spotter("stop", "a")
    with pytest.raises(ClientError, match="has ended"):
        s3.list_buckets()

    for name, env in [("from-any-shell", {}), ("after-spotter-env", server.env)]:
        server.spotter("resume", "-d", "--name", name, "a", env=env)
        server.client("s3", printed_keys(server, name)).list_buckets()
        server.spotter("stop", name)


def test_a_jobs_key_cannot_change_what_belongs_to_another_job(server):
    def keys_of(name):
        places = {"CheckpointConfig": {"S3Uri": f"s3://spotter/ck/{name}"}}
        server.submit(name, "env; echo 1 > $SM_MODEL_DIR/m; echo ready; sleep 1000", **places)
        return printed_keys(server, name)

    keys = keys_of("a")
    s3 = server.client("s3", keys)
    own = ["ck/a/more", "jobs/a/output/more", "new/object"]
    theirs = ["code/b.tar.gz", "ck/b/1.pt", "jobs/b/output/model.tar.gz", "local/checkpoints/1.pt"]
    early = {"Bucket": "spotter", "Key": "ck/b/1.pt"}
    early |= {"UploadId": s3.create_multipart_upload(**early)["UploadId"]}
    parts = {"Parts": [{"PartNumber": 1, "ETag": s3.upload_part(**early, PartNumber=1)["ETag"]}]}
    keys_of("b")
    server.spotter("stop", "b")
    server.spotter("run", "--name", "local", server.spotter.script("true", "run.sh"))
    for key in theirs:
        server.s3.put_object(Bucket="spotter", Key=key, Body=b"theirs")

    def check():
        s3 = server.client("s3", keys)
        for key in own:
            s3.put_object(Bucket="spotter", Key=key, Body=b"own")
            s3.copy_object(Bucket="spotter", Key=key, CopySource=f"spotter/{theirs[0]}")
        for key in theirs:
            for change, more in [
                (s3.put_object, {"Body": b""}),
                (s3.copy_object, {"CopySource": "spotter/new/object"}),
                (s3.create_multipart_upload, {}),
                (s3.delete_object, {}),
            ]:
                with pytest.raises(ClientError, match=r"AccessDenied.* of the job (b|local);"):
                    change(Bucket="spotter", Key=key, **more)
        with pytest.raises(ClientError, match="checkpoints of the job b"):
            s3.complete_multipart_upload(**early, MultipartUpload=parts)
        with pytest.raises(ClientError, match="only for S3"):
            server.client("sagemaker", keys).delete_training_job(TrainingJobName="b")
        batch = {"Objects": [{"Key": key} for key in own + theirs]}
        answer = s3.delete_objects(Bucket="spotter", Delete=batch)
        assert [item["Key"] for item in answer["Deleted"]] == own
        assert [item["Key"] for item in answer["Errors"]] == theirs
        for key in theirs:
            assert s3.get_object(Bucket="spotter", Key=key)["Body"].read() == b"theirs"

    check()
    server.kill()
    server.start()
    check()
    server.spotter("rm", "b")
    server.client("s3", keys).delete_object(Bucket="spotter", Key="code/b.tar.gz")


def test_spotter_run_does_not_pass_the_servers_key_on(server):
    script = server.spotter.script("env; echo ready; echo 1 > $SM_MODEL_DIR/a", "run.sh")
    server.spotter("run", "--name", "a", "--output", "s3://spotter/out", script, env=server.env)
    printed_keys(server, "a")
    server.s3.head_object(Bucket="spotter", Key="out/a/output/model.tar.gz")
