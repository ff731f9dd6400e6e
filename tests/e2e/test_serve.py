"""SageMaker, Logs, STS and IAM through boto3."""

import concurrent.futures
import datetime
import json
import os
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
    assert "ResourceInUse" in refusal(server.sagemaker.delete_training_job, TrainingJobName="a")
    for name in "ca":
        server.sagemaker.stop_training_job(TrainingJobName=name)
        assert server.wait(name)["TrainingJobStatus"] == "Stopped"
    (spotter.folder / "user/go").touch()
    assert server.wait("d")["TrainingJobStatus"] == "Completed"
    assert (spotter.folder / "user/order").read_text().split() == ["a", "b", "d"]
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
            {"HyperParameters": {"sagemaker_program": "a", "sagemaker_submit_directory": "/etc"}},
            "--allow-path",
        ),
    ]:
        message = refusal(server.sagemaker.create_training_job, **server.request("a") | fields)
        assert message.startswith("ValidationException") and words in message
    assert not list(server.spotter.home.glob("jobs/*"))


def test_an_allowed_folder_does_not_lead_out_of_itself(spotter):
    allowed = write(spotter.folder / "shared/data/a.txt", "shared").parents[1]
    (allowed / "link").symlink_to(spotter.work)
    server = Serving(spotter, "--images", "host", "--allow-path", allowed)
    for path in ["link", "../work", "absent/../../work"]:
        uri = f"file://{allowed}/{path}"
        assert "--allow-path" in refusal(server.submit, name="a", InputDataConfig=channel(uri))
    server.submit("a", "cat $SM_CHANNEL_TRAIN/*", InputDataConfig=channel(f"file://{allowed}/data"))
    server.wait("a")
    assert spotter("logs", "a").stdout == "shared"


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
        ("sagemaker", "list_models"),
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
        env=spotter.env | {"AWS_PROFILE": "work"},
        capture_output=True,
        text=True,
        check=True,
    )
    env = dict(line.split("=", 1) for line in shell.stdout.splitlines())
    assert env["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:") and not shell.stderr
    assert "AWS_PROFILE" not in env
    with open(env["SAGEMAKER_USER_CONFIG_OVERRIDE"]) as config:
        assert "TelemetryOptOut: true" in config.read()
    assert os.stat(spotter.home / "server-key.json").st_mode & 0o777 == 0o600


def test_a_home_has_one_server(server):
    assert "already running" in server.spotter("serve", "--listen", "127.0.0.1:0", code=1).stderr
    assert (
        f"set -gx AWS_ENDPOINT_URL '{server.url}';"
        in server.spotter("env", "--shell", "fish").stdout
    )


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
