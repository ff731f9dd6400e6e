"""The real SageMaker SDKs and AWS CLI against `spotter serve`.

SDK v2 mostly sleeps, so each test starts its clients together and then looks at what each did.
"""

import filecmp
import io
import json
import os
import random
import signal
import subprocess
import zipfile

import pytest
from harness import ROOT, TOOLS, free_port, untar, write
from paging import Page
from sdks import CLIENTS, KMS, Client, admit_clients, serve
from serving import ROLE
from stores import Minio

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

AWS = TOOLS / "awscli/bin/aws"
IDENTITY = f"role {ROLE} bucket sagemaker-us-east-1-000000000000\n"
MIRROR = {"MIRROR_URL": "https://me:hunter2hunter2@mirror.invalid/simple"}
MIRROR_MASKED = "MIRROR_URL=https://me:<hidden>@mirror.invalid/simple"


def sdk2(server, flow):
    return Client(server, flow, TOOLS / "sdk2/bin/python", CLIENTS / "sdk2.py", flow)


def sdk3(server, name, then):
    return Client(server, name, TOOLS / "sdk3/bin/python", CLIENTS / "sdk3.py", name, then)


def model_of(spotter, flow):
    return untar(spotter.work / flow / "model.tar.gz")


def has_printed(spotter, name, text):
    return lambda: text in spotter("logs", name, code=None).stdout


def interrupt(spotter, name):
    """Sends the job's agent the signal that stands for a spot notice."""
    (agent,) = [
        pid
        for pid, argv in spotter.processes().items()
        if argv[1:2] == ["_agent"] and any(name in word.split("/") for word in argv[2:])
    ]
    os.kill(agent, signal.SIGUSR1)


def epochs_in(output):
    return [
        int(line.split("epoch ")[1].split()[0]) for line in output.splitlines() if " ends" in line
    ]


def test_sdk_v2_trains_with_pytorch(spotter):
    server = serve(spotter, python="torch")
    flows = {flow: sdk2(server, flow) for flow in ("spot", "pytorch", "failure", "attach", "stop")}

    flows["stop"].wait_until(has_printed(spotter, "stop", "counted"), "the job to stop")
    tail = Client(
        server,
        "tail",
        *[AWS, "logs", "tail", "/aws/sagemaker/TrainingJobs", "--follow"],
        *["--log-stream-name-prefix", "spot/"],
    )
    (spotter.work / "may-stop").touch()
    flows["spot"].wait_until(has_printed(spotter, "spot", "pausing"), "the spot job")
    tail.wait_until(lambda: "pausing" in tail.log.read_text(), "the lines so far")
    spotter.wait_for_save("spot")
    interrupt(spotter, "spot")

    assert "it ended Stopped" in flows["stop"].output()

    raised = flows["failure"].output().split("fit raised:")[1]
    assert "ValueError: the labels do not match the rows" in raised

    output = flows["attach"].output()
    assert 'attached to count.py "finish"' in output
    assert output.count("counted 4 rows") == 1
    assert "analytics [[0.0, 'rows', 4.0]]" in output
    assert model_of(spotter, "attach") == {"rows.txt": b"4"}

    output = flows["pytorch"].output()
    assert "account 000000000000" in output and IDENTITY in output
    assert epochs_in(output) == list(range(1, 21))
    assert model_of(spotter, "pytorch") == {"weight.txt": b"2.00"}

    output = flows["spot"].output()
    assert "resuming after epoch 7" in output
    assert epochs_in(output) == list(range(1, 21))
    assert model_of(spotter, "spot") == {"weight.txt": b"2.00"}
    steps = [step["Status"] for step in server.describe("spot")["SecondaryStatusTransitions"]]
    assert "Interrupted" in steps and steps[-1] == "Completed"
    boards = {path.name: path.read_text().split() for path in spotter.work.glob("boards/*.txt")}
    assert boards["from-1.txt"] + boards["from-8.txt"] == [str(n) for n in range(1, 21)]

    tail.wait_until(lambda: "epoch 20 ends" in tail.log.read_text(), "the lines that came later")
    assert epochs_in(tail.log.read_text()) == list(range(1, 21))
    server.stop()


def test_sdk_v2_has_a_stalled_job_stopped_by_its_rule(spotter):
    server = serve(spotter)
    output = sdk2(server, "stalled").output()
    assert "rule StalledTrainingRule IssuesFound\nrule VanishingGradient Error\n" in output
    last = server.describe("stalled")["SecondaryStatusTransitions"][-1]
    assert last["StatusMessage"] == "Stopped by the rule StalledTrainingRule"
    assert not list(spotter.home.glob("**/debughookconfig.json"))
    server.stop()


def test_sdk_v2_trains_with_keras(spotter):
    server = serve(spotter, python="keras")
    sdk2(server, "tensorflow").output()
    assert server.describe("keras")["TrainingJobStatus"] == "Completed"
    saved = [model_of(spotter, "keras")["model.keras"]]
    saved += [(spotter.work / f"checkpoints/epoch-{n}.keras").read_bytes() for n in (1, 2, 3)]
    for content in saved:
        assert zipfile.ZipFile(io.BytesIO(content)).read("model.weights.h5")
    server.stop()


def test_sdk_v3_trains(spotter):
    server = serve(spotter, "--pass-env", "MIRROR_URL", env=MIRROR)
    good, bad = sdk3(server, "good", "finish"), sdk3(server, "bad", "fail")
    assert "counted 4 rows" in good.output() and IDENTITY in good.output()
    assert MIRROR_MASKED in good.output() and "hunter2" not in good.output()
    (summary,) = server.sagemaker.list_training_jobs(NameContains="good")["TrainingJobSummaries"]
    uri = server.describe(summary["TrainingJobName"])["ModelArtifacts"]["S3ModelArtifacts"]
    Client(server, "cp", AWS, "s3", "cp", uri, "good/").output()
    assert model_of(spotter, "good") == {"rows.txt": b"4"}
    assert "ValueError: the labels do not match the rows" in bad.output().split("train raised:")[1]
    server.stop()


@pytest.mark.parametrize(
    ("version", "divisor", "result"),
    [("2", "2", "returned 21.0"), ("3", "0", "raised division by zero")],
)
def test_a_remote_function_is_called_once_and_shows_no_secret(spotter, version, divisor, result):
    """The server is started as by a user who is not root, in a shell that has had `spotter env`."""
    sudo = write(spotter.folder / "bin/sudo", "#!/bin/sh\necho sudo was called >&2\nexit 1\n")
    sudo.chmod(0o755)
    shell = {
        "PATH": f"{sudo.parent}:{TOOLS}/sdk{version}/bin:{spotter.env['PATH']}",
        "PYTHONPATH": json.loads(spotter("env", "--json").stdout)["PYTHONPATH"],
        "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}",
        "LOGNAME": "alice",
        "DATABASE_URL": "postgres://me:withheld-password@db.invalid",
    }
    server = serve(spotter, "--pass-env", "MIRROR_URL", env=shell | MIRROR)
    python = TOOLS / f"sdk{version}/bin/python"
    client = Client(server, "remote", python, CLIENTS / "sdk_remote.py", version, divisor)
    assert result in client.output().splitlines()
    (job,) = server.sagemaker.list_training_jobs()["TrainingJobSummaries"]
    log = spotter("logs", job["TrainingJobName"], stderr=subprocess.STDOUT).stdout
    assert log.count("called; hook in the job: False") == 1
    told = spotter("describe", job["TrainingJobName"]).stdout
    assert "Parameters" not in told
    assert divisor != "0" or "ZeroDivisionError('division by zero') (" in told
    assert MIRROR_MASKED in log
    assert "hunter2" not in log and "withheld-password" not in log
    server.stop()


def test_both_sdks_train_on_two_hosts_to_the_result_of_one_process(spotter):
    server = serve(spotter, python="torch")
    clients = {
        "ddp": sdk2(server, "ddp"),
        "torchrun": Client(server, "v3", TOOLS / "sdk3/bin/python", CLIENTS / "sdk3_ddp.py"),
    }
    alone = [TOOLS / "torch/bin/python", ROOT / "examples/ddp/train.py"]
    subprocess.run(alone, env=spotter.env | {"SM_MODEL_DIR": spotter.work}, check=True)
    expected = json.loads((spotter.work / "weights.json").read_text())
    for name, client in clients.items():
        assert client.output().count("step 20 loss") == 2
        (job,) = server.sagemaker.list_training_jobs(NameContains=name)["TrainingJobSummaries"]
        uri = server.describe(job["TrainingJobName"])["ModelArtifacts"]["S3ModelArtifacts"]
        bucket, key = uri.removeprefix("s3://").split("/", 1)
        files = untar(server.s3.get_object(Bucket=bucket, Key=key)["Body"])
        assert json.loads(files["weights.json"]) == pytest.approx(expected, rel=1e-9)
        # Each host has trained on its own half of the samples.
        losses = [line for line in client.output().splitlines() if "step 10 loss" in line]
        assert len({line.split("loss ")[1][:8] for line in losses}) == 2
    server.stop()


def test_aws_s3_sync_goes_both_ways(spotter):
    server = serve(spotter)
    names = ["points.csv", "large.bin", "a b+c&d/é%41.txt", "empty"]
    write(spotter.work / "data" / names[2], "odd")
    write(spotter.work / "data/empty", "")
    (spotter.work / "data/large.bin").write_bytes(random.Random(1).randbytes(20 << 20))

    def aws_s3(*words):
        return Client(server, "aws", AWS, "s3", *words).output()

    aws_s3("mb", "s3://other")
    aws_s3("sync", "data", "s3://spotter/up")
    aws_s3("sync", "s3://spotter/up", "s3://other/copy")
    aws_s3("sync", "s3://other/copy", "back")
    assert filecmp.cmpfiles(spotter.work / "data", spotter.work / "back", names, False)[0] == names
    assert aws_s3("sync", "s3://other/copy", "back") == ""
    aws_s3("rb", "--force", "s3://other")
    assert not (spotter.home / "store/other").exists()
    server.stop()


def test_sdk_v2_trains_with_minio_as_the_store(spotter, tmp_path):
    """By the three steps in docs/reference/server.md."""
    with Minio(tmp_path / "minio", KMS) as minio:
        keys = {name: minio.env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        server = serve(spotter, "--s3-endpoint", minio.endpoint, env=keys)
        admit_clients(server, minio)
        sdk2(server, "external").output()
        assert model_of(spotter, "external") == {"rows.txt": b"4"}
        assert "external/output/model.tar.gz" in minio.keys("spotter")
        assert not list(spotter.home.glob("store/**/*.tar.gz"))
        download = Page(server).download("external", "output/model.tar.gz")
        assert untar(io.BytesIO(download.body)) == {"rows.txt": b"4"}
        server.stop()


@pytest.mark.parametrize("version", ["2", "3"])
def test_processors_and_tuners(spotter, version):
    server = serve(spotter)
    program = [TOOLS / f"sdk{version}/bin/python", CLIENTS / "sdk_kinds.py", version]
    process, tune = (Client(server, flow, *program, flow) for flow in ("process", "tune"))
    process.output()
    total = spotter.home / f"store/spotter/process{version}-out/total"
    assert total.read_text() == "30 ['two words']"
    assert "results [1.0, 1.5, 2.0, 2.5]\n" in tune.output()
    best = spotter.describe(f"tune{version}")["BestTrainingJob"]
    assert f"best {best['TrainingJobName']}\n" in tune.output()
    assert best["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == 1
    server.stop()
