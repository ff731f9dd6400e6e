"""`train` alone, as on SageMaker."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from container import PROBE, Container, virtualenv, wheel
from harness import BINARY, RELEASE_BINARY, wait_until, write

SHOW_ARGUMENTS = 'for word in "$@"; do echo "<$word>"; done\n'

SAVES_ON_TERM = """
import os, signal, sys, time
def save(*_):
    open(os.environ["SM_MODEL_DIR"] + "/saved", "a").write("once")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready")
while True:
    time.sleep(0.05)
"""


@pytest.fixture
def ml(spotter):
    return Container(spotter)


def tool(ml, name, text):
    """Puts a program first on PATH."""
    path = write(ml.spotter.work / "bin" / name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    ml.env["PATH"] = f"{path.parent}:/usr/bin:/bin"


def test_a_link_called_train_is_the_command(ml, spotter):
    link = spotter.work / "train"
    link.symlink_to(BINARY)
    spotter.prefix = [link]
    ml.job("train.py", "print('hello')")
    assert spotter(env=ml.env).stdout == "hello\n"
    assert spotter("train", env=ml.env).stdout == "hello\n"
    spotter("serve", env=ml.env, code=2)


def test_both_streams_arrive_untouched(ml):
    script = r"import os; os.write(1, b'  out\xff'); os.write(2, b'\terr')"
    ml.job("train.py", script, sagemaker_container_log_level="30")
    done = ml.run(text=False)
    assert (done.stdout, done.stderr) == (b"  out\xff", b"\terr")


@pytest.mark.parametrize(
    ("script", "code", "reason"),
    [
        ("raise SystemExit(3)", 3, "AlgorithmError: train.py exited with code 3\n"),
        (
            "import os; os.kill(os.getpid(), 11)",
            139,
            "AlgorithmError: killed by SIGSEGV (train.py:1)\n",
        ),
        ("import os; os.kill(os.getpid(), 9)", 137, "AlgorithmError: killed by SIGKILL\n"),
        ("open('../output/failure', 'w').write('bad labels'); exit(1)", 1, "bad labels"),
    ],
)
def test_a_failure_keeps_its_code_and_reason(ml, script, code, reason):
    ml.job("train.py", script)
    write(ml.output / "success", "")
    write(ml.output / "failure", "of an earlier run")
    assert ml.fails(code) == reason


def test_a_failure_that_cannot_be_written_is_still_one(ml):
    ml.job("train.py", "import os; os.symlink('/nowhere/x', '../output/failure'); exit(4)")
    assert "exited with code 4" in ml.run(code=4).stderr


@pytest.mark.parametrize(
    ("hyperparameters", "env", "reason"),
    [
        ({"sagemaker_program": "null"}, {}, "the job has no entry point"),
        ({"sagemaker_program": "trian.py"}, {}, "did you mean train.py?"),
        ({"note": '"a\\u0000b"'}, {}, "hyperparameter 'note' holds a NUL"),
        ({"sagemaker_container_log_level": "loud"}, {}, "sagemaker_container_log_level is 'loud'"),
        ({f"p{n}": "x" * 2500 for n in range(60)}, {}, "pass large hyperparameters as a file"),
        ({"sagemaker_pytorch_xla_multi_worker_enabled": "True"}, {}, "that Spotter does not have"),
        ({}, {"SPOTTER_BASE_PORT": "65535"}, "SPOTTER_BASE_PORT is '65535'; use a port up to"),
        ({}, {"SPOTTER_STOP_GRACE": "soon"}, "SPOTTER_STOP_GRACE"),
        ({}, {"PATH": "/nowhere"}, "neither python nor python3 is on PATH"),
    ],
)
def test_a_wrong_job_is_refused(ml, hyperparameters, env, reason):
    ml.job("train.py", "raise SystemExit(9)", **hyperparameters)
    assert reason in ml.fails(env=env)


def test_missing_or_broken_configuration_is_named(ml):
    path = ml.base / "input/config/resourceconfig.json"
    path.write_text('{\n"hosts": [,]}')
    assert "resourceconfig.json: not valid JSON at line 2" in ml.fails()
    path.unlink()
    assert f"{path}: No such file" in ml.fails()


@pytest.mark.parametrize(
    "text",
    [
        SHOW_ARGUMENTS,
        "#!/bin/sh -eu\n" + SHOW_ARGUMENTS,
        "#!/usr/bin/env bash\r\n" + SHOW_ARGUMENTS.replace("\n", "\r\n"),
        "\ufeff#!/bin/sh\n" + SHOW_ARGUMENTS,
        "\ufeff" + SHOW_ARGUMENTS,
    ],
    ids=["bare", "options", "crlf", "bom", "bare-bom"],
)
def test_shell_entry_points(ml, text):
    ml.job("bin/run.sh", text, lr="0.1", note="a b; $HOME")
    write(ml.code / "requirements.txt", "ignored-for-a-shell-script")
    assert ml.run().stdout == "<--lr>\n<0.1>\n<--note>\n<a b; $HOME>\n"
    assert (ml.code / "bin/run.sh").read_bytes() == text.encode()


def test_other_programs_need_no_python(ml):
    ml.job("echo", x="1")
    ml.code.mkdir()
    shutil.copyfile("/bin/echo", ml.code / "echo")
    assert ml.run(env={"PATH": "/nowhere"}).stdout == "-x 1\n"


def test_a_missing_interpreter_is_named(ml):
    ml.job("run.sh", "#!/bin/fancysh\n")
    assert "run.sh needs /bin/fancysh, which is not there" in ml.fails()


def test_the_switch_restores_shell_splitting(ml):
    ml.job("run.sh", SHOW_ARGUMENTS + "exit 3", flag="", names="a 'b c'", stop="x;true")
    done = ml.run(env={"SPOTTER_SHELL_ARGUMENTS": "1"}, code=3)
    assert done.stdout == "<--flag>\n<--names>\n<a>\n<b c>\n<--stop>\n<x>\n"


def test_secrets_reach_the_script_but_not_the_log(ml):
    secrets = {"hf_token": "hunter2", "db": "pg://me:hunter2@db", "cfg": '{"apiKey": "hunter2"}'}
    ml.job("train.py", PROBE, max_tokens="77", sagemaker_x_password="hunter2", **secrets)
    log = ml.run().stderr
    assert "--max_tokens 77" in log
    assert "hunter2" not in log
    assert ml.seen()["env"]["SM_HP_HF_TOKEN"] == "hunter2"


def test_python_is_set_up_but_only_started_for_the_script(ml):
    tool(ml, "python", 'echo started; exec python3 "$@"')
    ml.job("train.py", PROBE)
    assert ml.run(env={"PYTHONPATH": "/mine", "PYTHONFAULTHANDLER": ""}).stdout == "started\n"
    env = ml.seen()["env"]
    assert env["PYTHONPATH"] == f"{ml.code}:/mine"
    assert (env["PYTHONUNBUFFERED"], env["PYTHONFAULTHANDLER"]) == ("1", "")


@pytest.mark.parametrize(
    ("hook", "env", "wanted"),
    [
        (None, {}, "0"),
        ({"LocalPath": "/x", "HookParameters": None, "CollectionConfigurations": []}, {}, "0"),
        ({"CollectionConfigurations": [{"CollectionName": "weights"}]}, {}, None),
        ({"HookParameters": {"save_interval": "10"}}, {}, None),
        (None, {"USE_SMDEBUG": "1"}, "1"),
    ],
)
def test_the_debugger_is_off_unless_asked_for(ml, hook, env, wanted):
    ml.job("train.py", PROBE)
    if hook:
        ml.configure("debughookconfig.json", hook)
    ml.run(env=env)
    assert ml.seen()["env"].get("USE_SMDEBUG") == wanted


def test_tensorflow_variables(ml):
    reserved = {"sagemaker_region": "eu-west-1", "_tuning_objective_metric": "loss"}
    ml.job("train.py", PROBE, model_dir="s3://b/m", **reserved)
    module = "sagemaker_tensorflow_container.training:main"
    ml.run(env={"SAGEMAKER_TRAINING_MODULE": module, "TRAINING_JOB_NAME": "try-7"})
    seen = ml.seen()
    assert seen["argv"] == ["--model_dir", "s3://b/m/try-7/model"]
    names = ["S3_REGION", "S3_USE_HTTPS", "TF_CPP_MIN_LOG_LEVEL"]
    assert [seen["env"][name] for name in names] == ["eu-west-1", "1", "1"]


def test_the_region_comes_from_the_job_or_else_the_aws_settings(ml, spotter):
    write(spotter.folder / "user/.aws/config", "[default]\nregion = in-file")
    ml.job("run.sh", 'echo "$SAGEMAKER_REGION/$AWS_REGION"')
    assert ml.run().stdout == "in-file/\n"
    assert ml.run(env={"AWS_DEFAULT_REGION": "in-env", "AWS_PROFILE": "x"}).stdout == "in-env/\n"
    ml.job("run.sh", sagemaker_region="in-job")
    assert ml.run().stdout == "in-job/\n"


def test_devices_are_counted(ml):
    tool(ml, "nvidia-smi", r"printf 'GPU 0: A100\n  MIG 1g.5gb\nGPU 1: A100\n'")
    tool(ml, "neuron-ls", """echo '[{"nc_count": 2}, {"nc_count": 4}, {}]'""")
    ml.job("run.sh", "echo $SM_NUM_GPUS $SM_NUM_NEURONS")
    assert ml.run().stdout == "2 6\n"
    tool(ml, "nvidia-smi", "echo 'GPU is lost'; exit 9")
    assert ml.run().stdout == "0 6\n"


def without_network(ml):
    """Names come from the returned file alone."""
    hosts = write(ml.spotter.work / "hosts", "127.0.0.1 algo-1\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    ml.spotter.prefix = ["unshare", "-rmn", "sh", "-c", script, hosts, BINARY]
    ml.hosts("algo-1", "algo-2")
    ml.job("run.sh", "echo started")
    return hosts


def await_log(child, text):
    assert any(text in line for line in child.stderr), f"it never said '{text}'"


def test_the_wait_for_names_is_logged_and_ends_when_they_resolve(ml):
    hosts = without_network(ml)
    child = ml.start()
    await_log(child, "for the name of host algo-2")
    with hosts.open("a") as file:
        file.write("127.0.0.2 algo-2\n")
    assert child.communicate()[0] == "started\n"


def test_the_wait_for_names_is_bounded_and_can_be_stopped(ml):
    without_network(ml)
    reason = ml.fails(env={"SPOTTER_START_TIMEOUT": "300ms"})
    assert "host algo-2 did not resolve within 300ms" in reason
    child = ml.start()
    await_log(child, "for the name of host algo-2")
    child.terminate()
    assert (child.communicate()[0], child.returncode) == ("", 143)


@pytest.mark.parametrize("entry", ["train.py", "run.sh"])
def test_as_pid_1_a_stop_reaches_the_script(ml, spotter, entry):
    write(ml.code / "train.py", SAVES_ON_TERM)
    write(ml.code / "run.sh", "python3 train.py\necho went on")
    ml.job(entry)
    spotter.prefix = ["unshare", "-rpf", "--mount-proc", BINARY]
    child = ml.start()
    assert child.stdout.readline() == "ready\n"
    os.kill(int(Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text()), signal.SIGTERM)
    assert (child.communicate()[0], child.returncode) == ("", 0)
    assert (ml.base / "model/saved").read_text() == "once"


def test_a_stop_passes_by_a_driver_of_sdk_v3_and_the_shell_above_it(ml):
    driver = write(
        ml.base / "input/data/sm_drivers/distributed_drivers/basic_script_driver.py",
        """
        import subprocess, sys
        child = subprocess.Popen([sys.executable, "train.py"], stdout=subprocess.PIPE, text=True)
        for line in child.stdout:
            print(line, end="")
        sys.exit(child.wait())
        """,
    )
    saver = SAVES_ON_TERM.replace(
        "def save(*_):", "def save(*_):\n    time.sleep(0.2); print('bye')"
    )
    write(ml.code / "train.py", saver)
    ml.job("run.sh", f"#!/bin/bash\nset -e\npython3 {driver}\necho completed")
    train = ml.start()
    assert train.stdout.readline() == "ready\n"
    train.terminate()
    assert train.communicate()[0] == "bye\ncompleted\n"
    assert train.returncode == 0
    assert (ml.base / "model/saved").read_text() == "once"


def test_as_pid_1_orphans_are_reaped(ml, spotter):
    script = """
        import os, subprocess, time
        assert os.getppid() == 1
        orphan = int(subprocess.check_output("true & echo $!", shell=True))
        while os.path.exists(f"/proc/{orphan}"):
            time.sleep(0.01)
    """
    ml.job("train.py", script)
    spotter.prefix = ["unshare", "-rpf", "--mount-proc", BINARY]
    ml.run()


def test_a_script_that_ignores_the_stop_is_killed(ml):
    script = "import signal; signal.signal(15, signal.SIG_IGN); print('ready'); signal.pause()"
    ml.job("train.py", script)
    child = ml.start(env={"SPOTTER_STOP_GRACE": "200ms"})
    assert child.stdout.readline() == "ready\n"
    child.send_signal(signal.SIGINT)
    assert child.wait() == 137
    assert "had not ended 200ms after the request to stop" in (ml.output / "failure").read_text()


def test_a_background_child_does_not_hold_up_the_end(ml, spotter):
    ml.job("run.sh", "sleep 1000 &")
    ml.run()
    wait_until(lambda: not spotter.processes(), "the child to be gone")


def test_requirements_are_installed_first(ml, spotter):
    ml.env |= virtualenv(spotter.work / "image")
    ml.job("train.py", "import demo_pkg; demo_pkg.main()")
    write(ml.code / "requirements.txt", f"./{wheel(ml.code, 'demo-pkg').name}")
    assert ml.run().stdout == "demo-pkg 1\n"


def test_a_requirement_that_does_not_exist_is_named(ml, spotter):
    ml.env |= virtualenv(spotter.work / "image")
    ml.job("train.py", "raise SystemExit(9)")
    write(ml.code / "requirements.txt", "demo-pkg==9")
    assert ml.fails() == (
        "AlgorithmError: install requirements.txt: No matching distribution found for demo-pkg==9\n"
    )
    assert "CodeArtifact" in ml.fails(env={"CA_REPOSITORY_ARN": "arn:aws:codeartifact:x"})


def test_a_build_that_fails_is_explained(ml, spotter):
    ml.env |= virtualenv(spotter.work / "image")
    ml.job("train.py", "raise SystemExit(9)")
    write(ml.code / "requirements.txt", "./fast")
    write(ml.code / "fast/setup.py", "raise OSError('CUDA_HOME is not set')")
    assert ml.fails() == (
        "AlgorithmError: install requirements.txt: "
        "pip could not build ./fast: OSError: CUDA_HOME is not set\n"
    )


def test_a_package_is_installed_and_run_as_a_module(ml, spotter):
    ml.env |= virtualenv(spotter.work / "image")
    ml.job("trainer/task.py", n="1")
    write(ml.code / "src/trainer/task.py", "import sys; print(__spec__.name, sys.argv[1:])")
    setup = "from setuptools import setup; setup(name='t', package_dir={'': 'src'})"
    write(ml.code / "setup.py", setup)
    assert ml.run().stdout == "trainer.task ['-n', '1']\n"


def test_it_needs_little_memory_of_its_own(ml, spotter):
    spotter.prefix = [RELEASE_BINARY]
    ml.job("run.sh", "grep RssAnon /proc/$PPID/status")
    assert int(ml.run().stdout.split()[1]) < 4096
