"""A wrong call exits 2, names the cause and the fix, and starts nothing."""

import json
import os

import pytest
from harness import write
from refusals import assert_refused


@pytest.mark.parametrize(
    "call, words",
    [
        ("run", "name either a script"),
        ("run missing.py", "no script missing.py"),
        ("run python train.py", "name the script alone"),
        ("run .", "is a folder"),
        ("run --chekpoints x train.py", "did you mean --checkpoints?"),
        ("run --max-run", "needs a value"),
        ("run --max-run 5x train.py", "'5x' is not a time"),
        ("run --max-run 0 train.py", "more than 0"),
        ("run --retries -1 train.py", "whole number"),
        ("run --retries 31 train.py", "at most 30"),
        ("run -p epochs train.py", "KEY=VALUE"),
        ("run -e 1A=b train.py", "variable's name"),
        ("run -e SPOTTER_STOP_GRACE=soon train.py", "SPOTTER_STOP_GRACE: 'soon'"),
        ("run -i missing train.py", "missing: No such file"),
        ("run -i ..=. train.py", "channel's name"),
        ("run -i . -i . train.py", "two inputs are called 'training'"),
        ("run --output gs://bucket/x train.py", "write s3://BUCKET/PREFIX"),
        ("run --output s3:/bucket train.py", "write s3://BUCKET/PREFIX"),
        ("run --output train.py train.py", "train.py"),
        ("run --output ../x --checkpoints ../x train.py", "among its checkpoints"),
        ("run --name a+b train.py", "letters, digits and inner hyphens"),
        ("run --name ../up train.py", "letters, digits and inner hyphens"),
        ("run --source-dir ../tmp train.py", "outside the source folder"),
        ("run --job missing.json", "missing.json"),
        ("runn", "did you mean 'run'?"),
        ("train.py", "spotter run train.py"),
        ("describe nothing", "no job called 'nothing'"),
        ("logs", "usage: spotter logs"),
        ("ls a extra", "one argument too many"),
    ],
)
def test_wrong_calls(spotter, call, words):
    spotter.script("")
    assert_refused(spotter, call.split(), words)


@pytest.mark.parametrize(
    "text, words",
    [
        ('{"HyperParams": {}}', "unknown key HyperParams"),
        ('{"CheckpointConfig": {"S3URI": "x"}}', "CheckpointConfig.S3URI; did you mean S3Uri?"),
        ('{"HyperParameters": {"epochs": 3}}', "HyperParameters.epochs must be a string"),
        ('{"MlflowConfig": {}}', "MlflowConfig is not supported"),
        ('{\n"Tags": [],\n}', "line 3"),
        ("[]", "must be an object"),
        ("{}", "names nothing to run"),
        ('{"HyperParameters": {"sagemaker_program": "a.py"}}', "--source-dir"),
    ],
)
def test_wrong_job_files(spotter, text, words):
    write(spotter.work / "job.json", text)
    assert_refused(spotter, ["run", "--job", "job.json"], words)


@pytest.mark.parametrize("path", ["state", "/", "/opt/ml", "/opt/ml/input/x", "/a/../usr"])
def test_a_local_path_must_be_a_folder_of_its_own(spotter, path):
    request = {
        "HyperParameters": {"sagemaker_program": spotter.script("").name},
        "CheckpointConfig": {"LocalPath": path},
    }
    write(spotter.work / "job.json", json.dumps(request))
    assert_refused(spotter, ["run", "--source-dir", ".", "--job", "job.json"], "LocalPath cannot")


def test_a_huge_source_folder(spotter):
    spotter.script("")
    os.truncate(write(spotter.work / "dataset/images.bin", ""), 2 << 30)
    assert_refused(spotter, ["run", "train.py"], "too large", "'dataset'", "--input")
    spotter("run", "-i", "dataset", "train.py")


def test_text_that_is_not_utf8(spotter):
    spotter.script("")
    assert_refused(spotter, ["run", "-p", os.fsdecode(b"a=\xff"), "train.py"], "a=\\xff")


def test_no_python(spotter):
    spotter.script("")
    spotter.env["PATH"] = str(spotter.work)
    assert_refused(spotter, ["run", "train.py"], "neither python nor python3")


def test_every_command_has_help_with_examples(spotter):
    listing = spotter("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in listing.splitlines()]
    assert {"run", "ls", "describe", "logs", "wait", "stop", "resume", "rm"} <= set(commands)
    for command in commands:
        assert "Examples:" in spotter(command, "--help").stdout
