"""SageMaker, Logs, STS and IAM through boto3."""

import concurrent.futures
import contextlib
import ctypes
import datetime
import json
import os
import signal
import subprocess

import pytest
from botocore.exceptions import ClientError
from harness import RELEASE_BINARY, untar, wait_until, write
from serving import Serving

GROUP = "/aws/sagemaker/TrainingJobs"
HOLD = 'while [ ! -e "$HOME/go" ]; do sleep 0.05; done'


def refusal(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**arguments)
    error = caught.value.response["Error"]
    return f"{error['Code']}: {error['Message']}"


def channel(uri, name="train"):
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}
    return [{"ChannelName": name, "DataSource": source}]


def code_at(place):
    return {"HyperParameters": {"sagemaker_program": "a", "sagemaker_submit_directory": place}}


def in_image(image, **fields):
    algorithm = {"TrainingImage": image, "TrainingInputMode": "File"}
    return {"AlgorithmSpecification": algorithm | fields}


def stream_of(server, name):
    found = server.logs.describe_log_streams(
        logGroupName=GROUP, logStreamNamePrefix=f"{name}/", limit=1
    )
    assert "nextToken" not in found
    return {"logGroupName": GROUP, "logStreamName": found["logStreams"][0]["logStreamName"]}


def read_on(server, stream, lines, **position):
    """Pages as the SDKs do, and returns where to go on."""
    while True:
        page = server.logs.get_log_events(**stream, startFromHead=True, limit=70, **position)
        position = {"nextToken": page["nextForwardToken"]}
        if not page["events"]:
            return position
        lines += [event["message"] for event in page["events"]]


def test_a_job_reads_and_writes_the_embedded_store(server):
    server.s3.put_object(Bucket="spotter", Key="data/a.txt", Body=b"input")
    script = "cp $SM_CHANNEL_TRAIN/a.txt $SM_MODEL_DIR; cp $SM_CHANNEL_TRAIN/a.txt ../checkpoints"
    resources = {"InstanceType": "ml.g5.xlarge", "InstanceCount": 1}
    server.submit(
        "a",
        script,
        InputDataConfig=channel("s3://spotter/data"),
        CheckpointConfig={"S3Uri": "s3://spotter/saves"},
        ResourceConfig=resources,
    )
    job = server.wait("a")
    assert job["TrainingJobStatus"] == "Completed"
    assert job["ModelArtifacts"]["S3ModelArtifacts"] == "s3://spotter/jobs/a/output/model.tar.gz"
    assert job["CheckpointConfig"]["LocalPath"] == "/opt/ml/checkpoints"
    model = server.s3.get_object(Bucket="spotter", Key="jobs/a/output/model.tar.gz")["Body"]
    assert untar(model) == {"a.txt": b"input"}
    assert server.s3.get_object(Bucket="spotter", Key="saves/a.txt")["Body"].read() == b"input"
    lines = []
    read_on(server, stream_of(server, "a"), lines)
    training = next(s for s in job["SecondaryStatusTransitions"] if s["Status"] == "Training")
    for text in [lines[0], training["StatusMessage"]]:
        assert "server's own Python" in text and "on the CPU" in text
    again = refusal(server.sagemaker.create_training_job, **server.request("a"))
    assert again.startswith("ResourceInUse")

    server.sagemaker.delete_training_job(TrainingJobName="a")
    assert refusal(server.describe, name="a").startswith("ValidationException")
    server.s3.head_object(Bucket="spotter", Key="jobs/a/output/model.tar.gz")


def test_jobs_wait_in_order_and_can_be_stopped_and_resumed(spotter):
    server = Serving(spotter, "--images", "host", "--max-jobs", 1)
    script = f"echo $TRAINING_JOB_NAME >> $HOME/order; echo ready; {HOLD}"
    for name in "abcd":
        server.submit(name, script)
    spotter.wait_for_output("a", "ready")
    assert [server.describe(name)["SecondaryStatus"] for name in "bcd"] == ["Pending"] * 3
    assert "TrainingStartTime" not in server.describe("c")
    assert "ResourceInUse" in refusal(server.sagemaker.delete_training_job, TrainingJobName="a")
    for name in "ca":
        server.sagemaker.stop_training_job(TrainingJobName=name)
        assert server.wait(name)["TrainingJobStatus"] == "Stopped"
    (spotter.folder / "user/go").touch()
    assert server.wait("d")["TrainingJobStatus"] == "Completed"
    assert (spotter.folder / "user/order").read_text().split() == ["a", "b", "d"]
    last = server.describe("d")
    assert last["TrainingStartTime"] == last["SecondaryStatusTransitions"][0]["EndTime"]
    assert "Stopped" in refusal(server.sagemaker.stop_training_job, TrainingJobName="a")
    server.stop()
    assert spotter("resume", "a").stdout == "ready\n"


def test_listing_and_tags(server):
    arn = server.submit("bb", Tags=[{"Key": "team", "Value": "x"}])["TrainingJobArn"]
    server.submit("c", "exit 3")
    server.spotter("run", "--name", "ab", server.spotter.script("true", "run.sh"))
    assert "exited with code 3" in server.wait("c")["FailureReason"]
    first = server.wait("bb")

    def listed(**query):
        pages = server.sagemaker.get_paginator("list_training_jobs").paginate(
            **query, PaginationConfig={"PageSize": 1}
        )
        return [job["TrainingJobName"] for page in pages for job in page["TrainingJobSummaries"]]

    assert listed() == ["ab", "c", "bb"]
    assert listed(SortBy="Name", SortOrder="Ascending") == ["ab", "bb", "c"]
    assert listed(NameContains="b", StatusEquals="Completed") == ["ab", "bb"]
    assert listed(CreationTimeBefore=first["CreationTime"] - datetime.timedelta(seconds=2)) == []
    assert "SortBy" in refusal(server.sagemaker.list_training_jobs, SortBy="Size")

    tags = [{"Key": "team", "Value": "'y'; --"}, {"Key": "old", "Value": ""}]
    server.sagemaker.add_tags(ResourceArn=arn, Tags=tags)
    server.sagemaker.delete_tags(ResourceArn=arn, TagKeys=["old"])
    assert server.sagemaker.list_tags(ResourceArn=arn)["Tags"] == tags[:1]


def test_wrong_requests_name_the_field_and_start_nothing(server):
    outside = write(server.spotter.folder / "private/secret", "").parent
    for fields, words in [
        ({"TrainingJobName": "x" * 99}, "TrainingJobName"),
        ({"RoleArn": "arn:aws:iam::not-a-number:role/a"}, "RoleArn"),
        ({"RoleArn": "not-the-arn-of-any-role"}, "RoleArn"),
        ({"ResourceConfig": {"InstanceType": "big-box"}}, "ResourceConfig.InstanceType"),
        ({"ResourceConfig": {"InstanceType": "ml.c5.large", "InstanceCount": 0}}, "InstanceCount"),
        ({"HyperParameters": {"a": "x" * 2501}}, "HyperParameters.a"),
        ({"InputDataConfig": channel("s3://spotter/code", "..")}, "ChannelName"),
        ({"InputDataConfig": channel("s3://spotter/absent")}, "absent"),
        ({"InputDataConfig": channel(f"file://{outside}")}, "--allow-path"),
        ({"InputDataConfig": channel("s3://spotter/../../../private")}, ".."),
        ({"OutputDataConfig": {"S3OutputPath": "s3://spotter/../../out"}}, ".."),
        ({"OutputDataConfig": {"S3OutputPath": "s3://no-such-bucket"}}, "no-such-bucket"),
        ({"CheckpointConfig": {"S3Uri": str(outside)}}, "--allow-path"),
        (
            {"CheckpointConfig": {"S3Uri": "s3://spotter/c", "LocalPath": "/opt/ml/code/c"}},
            "LocalPath",
        ),
        (code_at("/etc"), "--allow-path"),
        (code_at('"/opt/ml/../../etc"'), "--allow-path"),
        (code_at("/proc/self/cwd/../../../opt/ml/code"), "--allow-path"),
        ({"Environment": {"SPOTTER_EMBEDDED_STORE": "/"}}, "SPOTTER_EMBEDDED_STORE"),
        (in_image(f"oci-archive:{outside}/secret"), "TrainingImage"),
    ]:
        message = refusal(server.sagemaker.create_training_job, **server.request("a") | fields)
        assert message.startswith("ValidationException") and words in message
    assert not list(server.spotter.home.glob("jobs/*"))


def test_an_allowed_folder_does_not_lead_out_of_itself(spotter):
    allowed = write(spotter.folder / "shared/data/a.txt", "shared").parents[1]
    (allowed / "link").symlink_to(spotter.work)
    (allowed / "dangling").symlink_to(spotter.work / "absent")
    server = Serving(spotter, "--images", "host", "--allow-path", allowed)
    for field in ["OutputDataConfig", "TensorBoardOutputConfig"]:
        below = {field: {"S3OutputPath": f"file://{allowed}"}}
        assert "--allow-path" in refusal(server.submit, name="link", **below)
    assert not list(spotter.work.iterdir())
    for path in ["link", "dangling/a", "../work", "absent/../../work"]:
        uri = f"file://{allowed}/{path}"
        assert "--allow-path" in refusal(server.submit, name="a", InputDataConfig=channel(uri))
    server.submit("a", "cat $SM_CHANNEL_TRAIN/*", InputDataConfig=channel(f"file://{allowed}/data"))
    server.wait("a")
    assert spotter("logs", "a").stdout == "shared"


def test_an_allowed_folder_opens_neither_the_home_nor_relative_paths(spotter):
    server = Serving(spotter, "--images", "host", "--allow-path", spotter.folder)
    for path in [spotter.folder, spotter.home / "server-key.json"]:
        assert "server's key" in refusal(
            server.submit, name="a", InputDataConfig=channel(str(path))
        )
    # The server cannot decode this, and so takes it for a relative path; `train` can.
    for place in ["code", r'"/etc/\u0000"']:
        assert "file:///" in refusal(server.submit, name="a", **code_at(place))


def test_a_job_in_an_image_gets_no_code_from_the_host(spotter):
    server = Serving(spotter, "--images", "container")
    assert "--allow-path" in refusal(server.submit, name="a", **code_at("file:///etc"))
    assert "needs a container engine" in refusal(server.submit, name="a", **code_at("/in/image"))


def test_a_killed_server_loses_and_doubles_no_line(server):
    server.submit(
        "a", f"seq 1 200; printf 'half'; {HOLD}; printf ' \\377\\n'; seq 201 400; printf end"
    )
    server.spotter.wait_for_output("a", "half")
    stream, lines = stream_of(server, "a"), []
    position = read_on(server, stream, lines)
    server.kill()
    (server.spotter.folder / "user/go").touch()
    server.spotter("wait", "a")
    server.start()
    read_on(server, stream, lines, **position)
    numbers = [str(n) for n in range(1, 401)]
    assert lines[1:] == [*numbers[:200], "half \ufffd", *numbers[200:], "end"]

    tail = server.logs.get_log_events(**stream, limit=2)
    assert [event["message"] for event in tail["events"]] == ["400", "end"]
    before = server.logs.get_log_events(**stream, limit=1, nextToken=tail["nextBackwardToken"])
    assert before["events"][0]["message"] == "399"
    late = server.logs.get_log_events(**stream, startTime=tail["events"][1]["timestamp"] + 1)
    assert late["events"] == []
    pages = server.logs.get_paginator("filter_log_events").paginate(
        logGroupName=GROUP, filterPattern='"99"', PaginationConfig={"PageSize": 3}
    )
    assert [e["message"] for page in pages for e in page["events"]] == ["99", "199", "299", "399"]


def test_identity_and_what_is_not_supported(server):
    assert server.client("sts").get_caller_identity()["Account"] == "000000000000"
    assert server.client("iam").get_role(RoleName="a<b")["Role"]["Arn"].endswith(":role/a<b")
    for service, operation in [
        ("sagemaker", "list_domains"),
        ("logs", "describe_log_groups"),
        ("sts", "get_session_token"),
        ("iam", "list_users"),
        ("dynamodb", "list_tables"),
    ]:
        assert "not supported" in refusal(getattr(server.client(service), operation))


def test_env_is_for_shells_and_waits_for_a_server_that_is_starting(spotter):
    command = '"$0" serve --listen 127.0.0.1:0 2>/dev/null & eval "$("$0" env)"; env; kill $!'
    shell = subprocess.run(
        ["sh", "-c", command, RELEASE_BINARY],
        env=spotter.env | {"AWS_PROFILE": "work", "AWS_ENDPOINT_URL_SAGEMAKER": "elsewhere"},
        capture_output=True,
        text=True,
        check=True,
    )
    env = dict(line.split("=", 1) for line in shell.stdout.splitlines())
    assert env["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:") and not shell.stderr
    assert "AWS_PROFILE" not in env and "AWS_ENDPOINT_URL_SAGEMAKER" not in env
    with open(env["SAGEMAKER_USER_CONFIG_OVERRIDE"]) as config:
        assert "TelemetryOptOut: true" in config.read()
    assert os.stat(spotter.home / "server-key.json").st_mode & 0o777 == 0o600


def test_a_home_has_one_server(server):
    assert "already running" in server.spotter("serve", "--listen", "127.0.0.1:0", code=1).stderr
    assert (
        f"set -gx AWS_ENDPOINT_URL '{server.url}';"
        in server.spotter("env", "--shell", "fish").stdout
    )


@contextlib.contextmanager
def network_of(box):
    """Moves this thread to where the box's loopback is."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as ours, open(box.root.parent / "ns/net") as theirs:
        assert setns(theirs.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(ours.fileno(), 0) == 0


@pytest.mark.full
def test_jobs_run_in_containers_with_their_code_and_their_own_key(box):
    # `train` uploads intermediate output from inside, so over HTTP and with the job's key.
    script = """
        mkdir -p /opt/ml/output/intermediate
        { /marker; env; } > /opt/ml/output/intermediate/seen
    """
    image = box.image(
        files={"marker": "#!/bin/sh\necho in the image", "bin/bash": '#!/bin/sh\nexec sh "$@"'}
    )
    driver = "/opt/ml/input/data/sm_drivers/sm_train.sh"
    v3 = in_image(
        image,
        ContainerEntrypoint=["/bin/bash"],
        ContainerArguments=["-c", f"chmod +x {driver} && {driver}"],
    ) | {"InputDataConfig": channel("s3://spotter/drivers/", "sm_drivers"), "HyperParameters": {}}
    jobs = {"auto": in_image(image), "mapped": in_image("aws/pytorch-training:2"), "v3": v3}
    with network_of(box):
        server = Serving(box.spotter, "--map-image", f"*/pytorch-training:*={image}")
        server.s3.put_object(Bucket="spotter", Key="drivers/sm_train.sh", Body=script.encode())
        for name, fields in jobs.items():
            request = server.request(name, script, **fields)
            request["HyperParameters"]["sagemaker_s3_output"] = '"s3://spotter/live"'
            server.sagemaker.create_training_job(**request)
        server.submit("lacking")
        for name in jobs:
            job = server.wait(name)
            assert job["TrainingJobStatus"] == "Completed", job["FailureReason"]
            key = f"live/{name}/output/intermediate/seen"
            seen = server.s3.get_object(Bucket="spotter", Key=key)["Body"].read().decode()
            assert seen.startswith("in the image") and "AWS_ACCESS_KEY_ID=JOB" in seen
            assert server.env["AWS_SECRET_ACCESS_KEY"] not in seen
        assert "server's own Python" in str(server.wait("lacking")["SecondaryStatusTransitions"])

        os.kill(box.spotter.pid_of("serve"), signal.SIGTERM)
        assert server.child.wait() == 0
        server = Serving(box.spotter, "--images", "container")
        server.submit("strict", "echo ran", **in_image("127.0.0.1:5000/absent:1"))
        assert "get the image" in server.wait("strict")["FailureReason"]
        assert box.spotter("logs", "strict").stdout == ""


@pytest.mark.full
def test_two_hundred_jobs_at_once_all_end_correctly(spotter):
    spotter.prefix = [RELEASE_BINARY]
    server = Serving(spotter, "--images", "host")
    requests = [server.request(f"job-{n}", f"exit {n % 2}") for n in range(200)]
    with concurrent.futures.ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda request: server.sagemaker.create_training_job(**request), requests))

    def statuses():
        jobs = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
        return {job["TrainingJobName"]: job["TrainingJobStatus"] for job in jobs}

    for request in requests:
        spotter("wait", request["TrainingJobName"], code=None, timeout=250)
    assert statuses() == {f"job-{n}": ["Completed", "Failed"][n % 2] for n in range(200)}
    wait_until(lambda: len(spotter.processes()) == 1, "all but the server to end")
