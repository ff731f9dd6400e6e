"""The real smdebug, with the last PyTorch that it supports, against `spotter serve`."""

import json
import subprocess

import pytest
from harness import DEADLINE_S, PROGRAMS, TOOLS, free_port, wait_until

pytestmark = pytest.mark.full

CLIENTS = PROGRAMS / "clients"
PYTHON = TOOLS / "smdebug-torch/bin/python"


def test_smdebug_saves_resumes_and_reads_its_trial_back(server):
    spotter = server.spotter
    (packages,) = TOOLS.glob("smdebug/lib/python3*/site-packages")
    # Its one report to AWS comes from its profiler's rule, and would meet this closed port.
    env = {"PYTHONPATH": str(packages), "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}"}
    go = spotter.folder / "go"
    server.submit(
        "j",
        f"exec {PYTHON} {CLIENTS}/smdebug_code/train.py",
        Environment=env | {"GO": str(go)},
        RetryStrategy={"MaximumRetryAttempts": 1},
        CheckpointConfig={"S3Uri": "s3://spotter/saves"},
        DebugHookConfig={
            "S3OutputPath": "s3://spotter/debug",
            "HookParameters": {"save_interval": "2"},
            "CollectionConfigurations": [{"CollectionName": n} for n in ("losses", "weights")],
        },
        DebugRuleConfigurations=[
            {
                "RuleConfigurationName": name,
                "RuleEvaluatorImage": "any:1",
                "RuleParameters": {
                    "rule_to_invoke": "LossNotDecreasing",
                    "diff_percent": percent,
                    "tensor_regex": "^train/",  # not its copy for TensorBoard, which is TRAIN/
                },
            }
            for name, percent in {"lenient": "0.1", "strict": "99"}.items()
        ],
    )

    def stored():
        listing = server.s3.list_objects_v2(Bucket="spotter", Prefix="debug/j/debug-output/")
        return [item["Key"].rpartition("/")[2] for item in listing.get("Contents", [])]

    def has_ended():
        return server.describe("j")["TrainingJobStatus"] != "InProgress"

    wait_until(lambda: "000000000016_worker_0.tfevents" in stored() or has_ended(), "tensors")
    assert not has_ended(), spotter("logs", "j").stderr
    assert "training_job_end.ts" not in stored()
    wait_until(
        lambda: "saves/model.pt" in str(server.s3.list_objects_v2(Bucket="spotter")), "a save"
    )
    go.touch()
    answer = server.wait("j")
    logs = spotter("logs", "j")
    assert answer["TrainingJobStatus"] == "Completed", logs
    assert "first step 0\n" in logs.stdout
    assert "first step 19\n" in logs.stdout
    state = json.load(server.s3.get_object(Bucket="spotter", Key="saves/metadata.json")["Body"])
    assert state[0]["latest-global-step-seen"] == 18
    assert not [name for name in stored() if name.endswith(".tmp")]
    lenient, strict = answer["DebugRuleEvaluationStatuses"]
    assert lenient["RuleEvaluationStatus"] == "NoIssuesFound"
    assert "train/MSELoss_output_0 is not decreasing" in strict["StatusDetails"]

    reader = subprocess.run(
        [PYTHON, CLIENTS / "smdebug_trial.py", "s3://spotter/debug/j/debug-output"],
        env=spotter.env | server.env | env,
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
        check=False,
    )
    assert reader.returncode == 0, reader.stderr
    trial = json.loads(reader.stdout.splitlines()[-1])
    assert (trial["ended"], trial["weight"]) == (True, [1, 4])
    assert list(trial["losses"]) == [str(step) for step in range(0, 39, 2)]
    assert trial["losses"]["38"] < trial["losses"]["18"] < trial["losses"]["0"]
