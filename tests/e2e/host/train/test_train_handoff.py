"""`train` as an agent starts it, with the test in the agent's place."""

import json
import signal

import pytest
from agents import Channel
from container import PROBE, Container
from harness import wait_until, write


@pytest.fixture
def ml(spotter):
    container = Container(spotter)
    container.hosts("algo-1")
    hand_over(container)
    container.channel = Channel(spotter)
    return container


def hand_over(ml, **fields):
    ml.env["SPOTTER_HANDOFF"] = str(write(ml.spotter.work / "handoff.json", json.dumps(fields)))


def test_it_says_nothing_and_leaves_the_reason_to_the_agent(ml):
    ml.job("train.py", PROBE + "exit(3)", lr="0.1")
    hand_over(ml, Arguments=["--do_eval", "model=small", ""])
    assert ml.run(code=3, env={"SPOTTER_CHECKPOINTS": "not://ours"}).stderr == ""
    seen = ml.seen()
    assert seen["argv"] == ["--lr", "0.1", "--do_eval", "model=small", ""]
    assert "SPOTTER_HANDOFF" not in seen["env"]
    messages = ml.channel.messages()
    assert list(messages) == ["Python", "Packages", "Started", "Failing", "Ended"]
    assert messages["Ended"] == [
        {"ExitCode": 3, "Signal": 0, "Stopped": False, "Killed": False, "Unhandled": False}
    ]
    assert not (ml.output / "failure").exists()


def test_a_command_runs_as_it_is(ml):
    ml.configure("hyperparameters.json", {"epochs": "3"})
    write(ml.code / "launch.py", PROBE)
    write(ml.code / "requirements.txt", "left-to-the-command")
    hand_over(ml, Command=["python3", "launch.py"])
    assert "hyperparameters are not among its arguments" in ml.run().stderr
    seen = ml.seen()
    assert (seen["argv"], seen["env"]["SM_HPS"]) == ([], '{"epochs":3}')


def test_a_command_that_cannot_start_is_reported(ml):
    hand_over(ml, Command=["no-such-program"])
    ml.run(code=1)
    messages = ml.channel.messages()
    assert list(messages) == ["Python", "Packages", "Ended"]
    assert messages["Ended"][0]["Failure"] == "run no-such-program: not found on PATH"


def test_a_single_host_is_its_own_master_whatever_its_name(ml):
    ml.job("run.sh", "echo $MASTER_ADDR")
    env = {"SAGEMAKER_TRAINING_MODULE": "sagemaker_pytorch_container.training:main"}
    assert ml.run(env=env).stdout == "127.0.0.1\n"


def test_only_visible_gpus_count(ml, spotter):
    write(spotter.work / "nvidia-smi", "#!/bin/sh\necho GPU 0; echo GPU 1; echo GPU 2").chmod(0o755)
    ml.job("run.sh", "echo $SM_NUM_GPUS")
    for visible, count in {"0,2": "2\n", "": "0\n", "-1": "0\n"}.items():
        env = {"PATH": str(spotter.work), "CUDA_VISIBLE_DEVICES": visible}
        assert ml.run(env=env).stdout == count


def test_when_orphaned_it_kills_at_once_and_reports_what_was_cut(ml):
    ml.job("train.py", "import signal; f = open('half', 'w'); print('ready'); signal.pause()")
    child = ml.start()
    assert child.stdout.readline() == "ready\n"
    child.send_signal(signal.SIGPWR)
    assert child.wait() == 137
    assert (ml.code / "half").stat().st_ino in [
        file["Inode"] for file in ml.channel.messages()["Cut"]
    ]


def test_a_stop_during_pip_ends_the_run(ml):
    ml.job("train.py", "print('started')")
    write(ml.code / "setup.py", "import time; open('../building', 'w'); time.sleep(1000)")
    hand_over(ml, PythonEnv=str(ml.spotter.work / "env"))
    child = ml.start()
    wait_until((ml.base / "building").exists, "pip to run setup.py")
    child.terminate()
    assert (child.communicate()[0], child.returncode) == ("", 143)
    assert list(ml.channel.messages()) == ["Ended"]
    assert not ml.spotter.processes()
