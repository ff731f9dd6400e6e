"""Processing jobs, from a job file and through the API."""

import os
import signal

import pytest
from botocore.exceptions import ClientError
from harness import wait_until, write
from processing import ROOT, files, job_file, request

SHARDED = {"S3DataDistributionType": "ShardedByS3Key"}


def test_inputs_and_outputs_may_lie_in_each_other_and_the_originals_stay(spotter):
    write(spotter.work / "data/a", "1")
    write(spotter.work / "split.sh", "2")
    script = (
        "cat in/a in/code/split.sh > in/out/both; echo 3 > in/a; echo 4 > in/code/new;"
        "mkdir deep/er; ln -s $PWD/in/code/../../deep/own deep/er/link; echo 5 > deep/own;"
        "ln -s $PWD/in/code/split.sh deep/absolute; ln -s ../in/code/new deep/relative;"
        "env | grep -c '^SM_\\|^TRAINING_JOB' > deep/count || true"
    )
    write(spotter.work / "tools/run.sh", script)
    inputs = {"in/code": "split.sh", "in": "data", "tools": "tools"}
    ran = spotter(
        "run",
        "--job",
        job_file(spotter, "p", ". tools/run.sh", inputs, {"in/out": "one", "deep": "two"}),
    )
    assert files(spotter.work / "one") == {"both": "12"} and files(spotter.work / "data") == {
        "a": "1"
    }
    assert files(spotter.work / "two") == {
        "absolute": "2",
        "relative": "4\n",
        "count": "0\n",
        "er/link": "5\n",
        "own": "5\n",
    }
    assert f"output-0     {spotter.work}/one\n" in ran.stderr
    assert not list(spotter.home.rglob("both")) and not list(spotter.home.rglob("*.tar.gz"))
    assert "processing job" in spotter("ls").stdout
    assert "Processing\n" in (shown := spotter("describe", "p").stdout) and "Training" not in shown


def test_a_failure_has_its_cause_and_its_message_and_loses_no_output(spotter):
    write(spotter.work / "code/clean.py", "rows = {}\nrows['age']\n")
    script = "echo half > out/a; echo 'row 7 is bad' > ../output/message; python3 code/clean.py"
    spotter(
        "run", "--job", job_file(spotter, "p", script, {"code": "code"}, {"out": "out"}), code=1
    )
    job = spotter.describe("p")
    assert job["ProcessingJobStatus"] == "Failed" and job["ExitMessage"] == "row 7 is bad\n"
    assert (
        job["FailureReason"]
        == "AlgorithmError: KeyError: 'age' (clean.py:2); its message: row 7 is bad"
    )
    assert files(spotter.work / "out") == {"a": "half\n"}


def test_a_stall_is_reported_with_its_line(spotter):
    write(spotter.work / "code/hang.py", "import time\ntime.sleep(600)\n")
    asked = job_file(spotter, "p", "exec python3 code/hang.py", {"code": "code"})
    spotter("run", "--stall-after", "2s", "--on-stall", "fail", "--job", asked, code=1)
    assert "hang.py:2" in spotter.describe("p")["FailureReason"]


def test_the_outputs_of_a_killed_agent_are_salvaged(spotter):
    outputs = {"end": "end", "live": ("live", {"S3UploadMode": "Continuous"})}
    script = "echo 1 > end/a; echo 2 > live/b; exec sleep 600"
    spotter("run", "--detach", "--job", job_file(spotter, "p", script, None, outputs))
    wait_until((spotter.work / "live/b").exists, "the continuous output")
    assert not (spotter.work / "end/a").exists()
    os.kill(spotter.pid_of("_agent"), signal.SIGKILL)
    spotter("wait", "p", code=1)
    assert files(spotter.work / "end") == {"a": "1\n"} and files(spotter.work / "live") == {
        "b": "2\n"
    }


def test_hosts_share_out_an_input_through_the_api(server):
    for name in "abcd":
        server.s3.put_object(Bucket="spotter", Key=f"raw/{name}", Body=name.encode())
    inputs = {
        "raw": ("s3://spotter/raw/", SHARDED),
        "pipe": ("s3://spotter/raw/", {"S3InputMode": "Pipe"}),
    }
    script = (
        "cat raw/* > out/$(hostname); cat pipe/input-1_0 > ../output/message;"
        "grep -o 'processing-job/[a-z]' ../config/processingjobconfig.json"
    )
    sagemaker = server.sagemaker
    sagemaker.create_processing_job(
        **request("p", script, inputs, {"out": "s3://spotter/out/"}, hosts=2)
    )
    server.spotter("wait", "p")
    job = sagemaker.describe_processing_job(ProcessingJobName="p")
    assert (
        job["ExitMessage"] == "abcd\nabcd" and job["ProcessingStartTime"] < job["ProcessingEndTime"]
    )
    assert files(server.spotter.home / "store/spotter/out") == {"algo-1": "ac", "algo-2": "bd"}
    events = server.logs.filter_log_events(logGroupName="/aws/sagemaker/ProcessingJobs")["events"]
    assert [event["message"] for event in events].count("processing-job/p") == 2
    assert (
        server.logs.describe_log_streams(logGroupName="/aws/sagemaker/TrainingJobs")["logStreams"]
        == []
    )
    (listed,) = sagemaker.list_processing_jobs()["ProcessingJobSummaries"]
    assert listed["ProcessingJobStatus"] == "Completed"
    assert sagemaker.list_training_jobs()["TrainingJobSummaries"] == []

    sagemaker.create_processing_job(
        **request("q", "exec sleep 600", None, {"out": "s3://spotter/q"})
    )
    sagemaker.stop_processing_job(ProcessingJobName="q")
    server.spotter("wait", "q", code=143)


def test_bad_requests_start_nothing(server):
    cases = {
        f"must be a folder in {ROOT}/": request("p", "true", None, {"../model": "s3://spotter/a"}),
        "on the server's machine": request("p", "true", None, {"out": "file:///srv/out"}),
        "give each a LocalPath of its own": request(
            "p", "true", {"a": "s3://b/a", "a/": "s3://b/c"}
        ),
        "names nothing to run": request("p", None),
        "s3://spotter/absent": request("p", "true", {"in": "s3://spotter/absent"}),
    }
    for cause, asked in cases.items():
        with pytest.raises(ClientError, match=f"ValidationException.*{cause}"):
            server.sagemaker.create_processing_job(**asked)
    assert server.sagemaker.list_processing_jobs()["ProcessingJobSummaries"] == []


@pytest.mark.full
@pytest.mark.parametrize("box", ["podman", "docker"], indirect=True)
def test_an_image_runs_its_own_entrypoint_or_the_requests_as_any_user(box):
    spotter = box.spotter
    write(spotter.work / "data/a", "1")
    write(
        spotter.work / "code.sh",
        "cat in/a > in/out/a; cp ../config/resourceconfig.json out; : > in/code/b",
    )
    entry = f'#!/bin/sh\ncd {ROOT}; echo "$*" > out/arguments; exec sh -e in/code/code.sh'
    box.image('ENTRYPOINT ["/bin/entry"]', 'CMD ["usual"]', "USER 1234", files={"bin/entry": entry})
    inputs = {"in": "data", "in/code": "code.sh"}
    for name, script in {"own": None, "given": "entry other"}.items():
        outputs = {"in/out": f"{name}/inner", "out": f"{name}/outer"}
        spotter("run", "--job", job_file(spotter, name, script, inputs, outputs))
        stored = files(spotter.work / name)
        assert stored["inner/a"] == "1" and "algo-1" in stored["outer/resourceconfig.json"]
        assert stored["outer/arguments"] == ("other\n" if script else "usual\n")
