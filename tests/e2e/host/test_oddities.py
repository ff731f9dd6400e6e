"""Scripts, folders and histories that are not as expected. None may cost a file."""

import json
import os
import signal

import pytest
from gpus import with_gpus
from harness import BINARY, untar, wait_until, write

SAVE = """
    echo "found $(cat /opt/ml/checkpoints/a.json)."
    echo "[$STEP]" > /opt/ml/checkpoints/a.json
    echo $STEP > /opt/ml/model/step
    echo ready
    [ $STEP = 1 ] && exec sleep 1000
    [ -n "$WELL" ]
"""


def run_shell(spotter, text, *options, code=0):
    spotter.script(text, "run.sh")
    return spotter("run", "--name", "a", *options, "run.sh", code=code)


def cut_the_power(spotter):
    """Leaves the job a with files that are not stored."""
    spotter.script(SAVE, "run.sh")
    spotter("run", "-d", "--name", "a", "-e", "STEP=1", "--checkpoints", "../saves", "run.sh")
    spotter.wait_for_output("a", "ready")
    pids = list(spotter.processes())
    for number in [signal.SIGSTOP, signal.SIGKILL]:
        for pid in pids:
            os.kill(pid, number)
    spotter.wait_for_no_process()


def test_resume_never_stores_old_checkpoints_over_newer_ones(spotter):
    cut_the_power(spotter)
    spotter(
        "run", "--name", "b", "-e", "STEP=2", "-e", "WELL=1", "--checkpoints", "../saves", "run.sh"
    )
    spotter("rm", "b")
    result = spotter("resume", "-e", "STEP=3", "a", code=1)
    assert "found [2]." in result.stdout
    assert "newer checkpoints have been stored" in result.stderr
    assert "never stored" in spotter("rm", "a", code=2).stderr


def test_resume_stores_what_was_left_if_a_later_job_saved_nothing(spotter):
    cut_the_power(spotter)
    events = spotter.home / "jobs/a/attempt-1/algo-1/events"
    events.write_bytes(bytes(20) + events.read_bytes()[20:])
    spotter("run", "--checkpoints", "../saves", spotter.script("", "idle.sh"))
    assert "(not stored)" in spotter("describe", "a").stdout
    spotter("resume", "-e", "STEP=2", "a", code=1)
    assert untar(spotter.stored("a", "output/model.tar.gz")) == {"step": b"1\n"}
    assert "(not stored)" not in spotter("describe", "a").stdout


def test_resume_does_not_start_afresh_when_rm_overtakes_it(spotter):
    run_shell(spotter, "exit 1", code=1)
    (spotter.work / ".git").mkdir()
    git = write(spotter.folder / "bin/git", f"#!/bin/sh\n'{BINARY}' rm a\n")
    git.chmod(0o755)
    result = spotter("resume", "a", env={"PATH": f"{git.parent}:/usr/bin:/bin"}, code=1)
    assert "resume a: there is no job called 'a'" in result.stderr
    assert not list(spotter.home.glob("jobs/*"))


@pytest.mark.parametrize("path", ["alias/a/checkpoints", "home/store/spotter/a/checkpoints/best"])
def test_rm_spares_checkpoints_that_are_used_under_another_name(spotter, path):
    run_shell(spotter, "echo {} > /opt/ml/checkpoints/$TRAINING_JOB_NAME.json")
    (spotter.folder / "alias").symlink_to(spotter.stored(""))
    spotter("run", "--name", "b", "--checkpoints", spotter.folder / path, "run.sh")
    assert "which b uses" in spotter("rm", "a").stderr
    assert (spotter.folder / path / "b.json").exists()


def test_folders_that_the_script_replaced_are_stored(spotter):
    script = """
        cd /opt/ml
        rm -r model checkpoints output/data
        mkdir code/out code/saves
        ln -s /opt/ml/code/out best
        ln -s /opt/ml/best model
        ln -s /opt/ml/code/saves checkpoints
        echo w > model/w
        echo {} > checkpoints/a.json
        echo d > output/data
    """
    run_shell(spotter, script)
    assert untar(spotter.stored("a", "output/model.tar.gz")) == {"w": b"w\n"}
    assert untar(spotter.stored("a", "output/output.tar.gz")) == {"data": b"d\n"}
    assert spotter.stored("a", "checkpoints/a.json").exists()


def test_folders_that_the_script_ruined_do_not_fail_the_job(spotter):
    result = run_shell(spotter, "cd /opt/ml; rm -r model output; ln -s model model; echo > output")
    assert result.stderr.count("nothing to store") == 1
    assert list(spotter.home.glob("jobs/a/attempt-1/algo-1/ml/output/output"))


@pytest.mark.full
def test_clearing_up_follows_no_link_and_removes_every_download(spotter, minio):
    spotter.env |= minio.env
    bucket = minio.bucket()
    minio.client.put_object(Bucket=bucket, Key="in/x", Body=b"x")
    mine = [write(spotter.folder / "user" / name, "mine") for name in ["data/a", "tensorboard/b"]]
    source = {"S3DataSource": {"S3Uri": f"s3://{bucket}/in"}}
    channels = [
        {"ChannelName": mode, "InputMode": mode, "DataSource": source}
        for mode in ["File", "FastFile"]
    ]
    request = {"HyperParameters": {"sagemaker_program": "run.sh"}, "InputDataConfig": channels}
    job = write(spotter.folder / "job.json", json.dumps(request))
    script = "cd /opt/ml; for d in output input/data/File; do rm -r $d; ln -s $HOME $d; done"
    spotter.script(script, "run.sh")
    spotter("run", "--name", "a", "--source-dir", ".", "--job", job)
    assert not list(spotter.home.glob("jobs/a/attempt-1/algo-1/inputs/*/*"))
    spotter("rm", "a")
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_links_in_the_code_lead_to_the_copy_or_else_the_original(spotter):
    config = write(spotter.work / "lib/config", "old")
    write(spotter.work / "data/x", "data")
    (spotter.work / "lib/absolute").symlink_to(config)
    (spotter.work / "roundabout").symlink_to("../work/lib/config")
    (spotter.work / "left out").symlink_to("data/x")
    (spotter.work / "plain").symlink_to("lib/absolute")
    script = "echo new > lib/absolute; cat roundabout plain 'left out'"
    assert run_shell(spotter, script, "-i", "data").stdout == "new\nnew\ndata"
    assert config.read_text() == "old"


def test_a_submit_directory_may_be_relative(spotter):
    parameters = {"sagemaker_program": "run.sh", "sagemaker_submit_directory": "./my code"}
    write(spotter.work / "job.json", json.dumps({"HyperParameters": parameters}))
    assert "work/my code: No such file" in spotter("run", "--job", "job.json", code=2).stderr
    spotter.script("echo hello", "my code/run.sh")
    assert spotter("run", "--job", "job.json").stdout == "hello\n"


def test_a_gpu_stays_taken_while_a_script_outlives_its_keeper(spotter):
    with_gpus(spotter, 1)
    script = "trap '' TERM; echo ready; until [ -e $HOME/go ]; do sleep 0.05; done"
    run_shell(spotter, script, "-d", "--gpus", 1)
    spotter.wait_for_output("a", "ready")
    os.kill(spotter.pid_of("_keeper"), signal.SIGKILL)
    spotter("wait", "a", code=1)
    spotter("run", "-d", "--name", "b", "--gpus", 1, "run.sh")
    wait_until(lambda: "Waiting for GPUs" in spotter("describe", "b").stdout, "b to wait")
    (spotter.folder / "user/go").touch()
    spotter("wait", "b")
