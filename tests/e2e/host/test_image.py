"""Jobs in an image, on real Podman, and on Podman's service through the Docker client."""

import json
import os
import shutil
import signal
import subprocess
import tarfile

import pytest
from gpus import with_gpus
from harness import untar, wait_until, write

pytestmark = pytest.mark.full


def on(*kinds):
    return pytest.mark.parametrize("box", kinds, indirect=True)


# Both fail once, are stopped in their second attempt, and end after a resume. They save in a
# format that the mirror cannot check, so only a clean end lets the last save be restored.
SHELL_SAVER = """
    state=/opt/ml/checkpoints/state
    [ -e $state ] || { echo first > $state; sleep 3; exit 3; }
    echo "found $(cat $state)"
    [ "$(cat $state)" = first ] || exit 0
    trap 'echo saving; sleep 0.5; echo second | tee $state > /opt/ml/model/weights; exit 0' TERM
    echo ready
    while :; do usleep 20000 & wait; done
"""

PYTHON_SAVER = """
    import pathlib, signal, sys, time

    state = pathlib.Path("/opt/ml/checkpoints/state")
    if not state.exists():
        state.write_text("first\\n")
        time.sleep(3)
        sys.exit(3)
    print("found", state.read_text().strip())
    if state.read_text() != "first\\n":
        sys.exit()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("ready")
    signal.sigwait([signal.SIGTERM])
    time.sleep(0.5)
    print("saving")
    state.write_text("second\\n")
    pathlib.Path("/opt/ml/model/weights").write_text("second\\n")
    assert not signal.sigpending()
"""

DEAF = """
    #!/bin/sh
    trap '' TERM
    echo '{"step": 1}' > /opt/ml/checkpoints/state.json
    [ "$SPOTTER_ATTEMPT" = 1 ] && [ ! -e /opt/ml/checkpoints/resumed ] || exit 0
    touch /opt/ml/checkpoints/resumed
    echo ready
    exec sleep 1000
"""


def run(box, image, *args, name="a", **options):
    result = box.spotter("run", "--name", name, "--image", image, *args, **options)
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
    return result


def start(box, image, *args, **options):
    box.spotter("run", "-d", "--name", "a", "--image", image, *args, **options)
    box.spotter.wait_for_output("a", "ready")


def reason(box, name="a"):
    return box.spotter.describe(name)["FailureReason"]


def job_file(box, **request):
    return write(box.spotter.work / "job.json", json.dumps(request))


def fail_stop_and_resume(box, image, entry, *options):
    spotter = box.spotter
    start(box, image, "--retries", 1, "--save-gap", "500ms", *options, entry)
    spotter("stop", "a")
    log = spotter("logs", "a")
    assert "found first\nready\nsaving\n" in log.stdout
    assert "attempt 1 failed" in log.stderr and "was killed" not in log.stderr
    assert spotter.describe("a")["TrainingJobStatus"] == "Stopped"
    assert untar(spotter.stored("a", "output/model.tar.gz")) == {"weights": b"second\n"}
    resumed = spotter("resume", "a")
    assert "found second" in resumed.stdout
    assert "from this machine's disk" in log.stderr and "from this machine's disk" in resumed.stderr
    return log.stdout + log.stderr


def test_retry_stop_and_checkpoints_in_an_image_without_python(box):
    fail_stop_and_resume(box, box.image(), box.spotter.script(SHELL_SAVER, "train.sh"))


def test_retry_stop_and_checkpoints_beneath_the_real_toolkit(box):
    image = box.toolkit_image()
    log = fail_stop_and_resume(box, image, box.spotter.script(PYTHON_SAVER))
    assert "sagemaker-training-toolkit" in log and "Reporting training SUCCESS" in log

    script = box.spotter.script("def load():\n    {}['labels']\nload()", "fails.py")
    run(box, image, script, name="b", code=1)
    assert reason(box, "b") == "AlgorithmError: KeyError: 'labels' (fails.py:2)"


@on("podman", "docker")
def test_the_images_own_command_runs_as_on_sagemaker(box):
    entry = """
        #!/bin/sh
        echo "$* in $PWD as $(id -u) on $(hostname) below $PPID, $FROM_IMAGE $GIVEN ${PRIVATE-none}"
        echo "$AWS_SECRET_ACCESS_KEY ${AWS_PROFILE-none} $TRAINING_JOB_NAME" > /dev/stdout
        cat /opt/ml/code/baked /opt/ml/input/data/*/rows
        touch /opt/ml/input/data/training/new 2>/dev/null || echo read-only
        cat /opt/ml/input/config/hyperparameters.json > /opt/ml/model/seen
        printf 'no newline' >&2
    """
    image = box.image(
        *('ENTRYPOINT ["/entry", "first"]', "WORKDIR /tmp", "USER 1000", "ENV FROM_IMAGE=baked"),
        files={"entry": entry, "opt/ml/code/baked": "code\n"},
    )
    # Podman's service cannot take a comma or a quote in a path.
    name = "odd: name" if "DOCKER_HOST" in box.spotter.env else 'odd, "name": here'
    data = write(box.spotter.work / name / "rows", "rows\n").parent
    data.chmod(0o777)
    single = write(box.spotter.work / "rows", "single\n")
    env = {"PRIVATE": "mine", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_PROFILE": "work"}
    options = ["-e", "GIVEN=a b", "-p", "lr=1", "-i", data, "-i", f"one={single}"]
    result = run(box, image, *options, env=env)
    assert result.stdout.splitlines() == [
        "first train in /tmp as 1000 on algo-1 below 1, baked a b none",
        "secret none a",
        *("code", "single", "rows", "read-only"),
    ]
    assert "no newline" in result.stderr
    assert b'"lr"' in untar(box.spotter.stored("a", "output/model.tar.gz"))["seen"]
    box.spotter("rm", "a")


def test_a_pipe_channel_reaches_the_container(box):
    data = write(box.spotter.work / "data/rows", "rows\n").parent
    source = {"S3DataSource": {"S3Uri": str(data)}}
    job = job_file(
        box, InputDataConfig=[{"ChannelName": "a", "InputMode": "Pipe", "DataSource": source}]
    )
    image = box.image("USER 1000", files={"bin/train": "#!/bin/sh\ncat /opt/ml/input/data/a_0"})
    assert run(box, image, "--job", job, umask=0o077).stdout == "rows\n"


def test_a_job_file_uses_its_image_if_the_engine_has_it(box):
    image = box.image('ENTRYPOINT ["echo", "entry"]')
    for extra, printed in [
        ({"ContainerArguments": ["x", "y"]}, "entry x y\n"),
        ({"ContainerEntrypoint": ["readlink"], "ContainerArguments": ["/bin/sh"]}, "busybox\n"),
    ]:
        job = job_file(box, AlgorithmSpecification={"TrainingImage": image} | extra)
        assert box.spotter("run", "--job", job).stdout == printed
    absent = {"TrainingImage": "localhost/absent", "ContainerEntrypoint": ["true"]}
    job = job_file(box, AlgorithmSpecification=absent)
    assert "not in localhost/absent" in box.spotter("run", "--job", job).stderr


@on("podman", "docker")
def test_exit_codes_signals_and_reasons(box):
    image = box.image(files={"bin/train": '#!/bin/sh\neval "$DO"\n'})
    run(box, image, "-e", "DO=exit 9", code=9)
    assert "exited with code 9" in reason(box)
    run(box, image, "-e", "DO=kill -SEGV $$", name="b", code=139)
    assert "SIGSEGV" in reason(box, "b")
    run(box, image, "-e", "DO=echo bad labels > /opt/ml/output/failure; exit 1", name="c", code=1)
    assert "bad labels" in reason(box, "c")


def test_no_stored_folder_can_become_a_link_to_the_hosts_files(box):
    spotter = box.spotter
    private = write(spotter.work / "private/notes", "mine").parent
    script = f"""
        #!/bin/sh
        for folder in output/data output/tensorboard output/tensors model/runs/last model/runs; do
            mv /opt/ml/$folder /opt/ml/$folder.old && ln -s {private} /opt/ml/$folder
        done
        echo result > /opt/ml/output/data/result
        echo $S3_ENDPOINT_URL
    """
    saves = {"S3Uri": f"file://{spotter.work}/saves", "LocalPath": "/opt/ml/model/runs/last"}
    hook = {"S3OutputPath": f"file://{spotter.work}/debug", "HookParameters": {"save_all": "True"}}
    job = job_file(box, CheckpointConfig=saves, DebugHookConfig=hook)
    endpoint = "http://127.0.0.1:9"
    image = box.image(files={"bin/train": script})
    result = run(box, image, "--job", job, env={"S3_ENDPOINT_URL": endpoint})
    assert result.stdout == f"{endpoint}\n"
    assert result.stderr.count("resource busy") == 5
    assert untar(spotter.stored("a", "output/output.tar.gz")) == {"result": b"result\n"}


def test_a_job_that_cannot_start_says_why_and_never_runs_on_the_host(box):
    script = box.spotter.script("echo ran", "train.sh")
    assert run(box, "localhost/absent", script, code=1).stdout == ""
    assert "get the image localhost/absent: podman pull:" in reason(box)
    run(box, box.image(), name="b", code=1)
    assert "name a script" in reason(box, "b")
    run(box, box.image(), box.spotter.script("pass"), name="c", code=1)
    assert "python" in reason(box, "c")
    run(box, box.image("USER stranger"), script, name="d", code=1)
    assert "podman run:" in reason(box, "d") and "stranger" in reason(box, "d")
    uuids = with_gpus(box.spotter, 4)
    run(box, box.image(), "--gpus", 1, script, name="e", code=1, env={"CUDA_VISIBLE_DEVICES": "3"})
    assert f"nvidia.com/gpu={uuids[3]}" in reason(box, "e")


@on("docker")
def test_a_stop_waits_out_the_grace_and_then_kills(box):
    script = """
        #!/bin/sh
        trap 'sleep 1; echo saved' TERM
        exec 3> /opt/ml/checkpoints/half
        echo ready
        while :; do head -c 20000 /dev/zero >&3; usleep 20000; done 2> /dev/null
    """
    start(box, box.image(files={"bin/train": script}), "--stop-grace", "4s")
    box.spotter("stop", "a")
    log = box.spotter("logs", "a")
    assert log.stdout == "ready\nsaved\n" and "was killed" in log.stderr
    assert not box.spotter.stored("a", "checkpoints/half").exists()


@pytest.mark.parametrize(
    "ending",
    [
        "sleep 60 & echo half > $model; usleep 300000; kill -9 $$",
        "(echo half; exec sleep 60) > $model & usleep 300000",
    ],
    ids=["a crash that leaves a process", "a writer that is left behind"],
)
def test_what_an_images_own_command_leaves_cut_short_is_not_committed(box, ending):
    """The engine takes its time to remove the container, in which the file could settle."""
    slow = f"""
        #!/bin/sh
        [ "$1" != rm ] || sleep 3
        exec {shutil.which("podman")} "$@"
    """
    (engine := write(box.folder / "slow/podman", slow)).chmod(0o755)
    script = f"""
        #!/bin/sh
        model=/opt/ml/checkpoints/model
        echo whole > $model
        echo ready
        until [ -e /opt/ml/checkpoints/go ]; do usleep 20000; done
        {ending}
    """
    start(box, box.image(files={"bin/train": script}), env={"SPOTTER_ENGINE": str(engine)})
    wait_until((model := box.spotter.stored("a", "checkpoints/model")).exists, "the first commit")
    (folder,) = box.spotter.home.glob("jobs/a/**/ml/checkpoints")
    (folder / "go").touch()
    box.spotter("wait", "a", code=None)
    assert model.read_text() == "whole\n"


@on("docker", "rootless")
def test_a_caller_who_is_not_root_can_read_and_remove_what_the_container_wrote(box):
    script = """
        umask 077
        for folder in checkpoints model code; do
            mkdir /opt/ml/$folder/private
            echo '{}' > /opt/ml/$folder/private/state.json
        done
        echo ready
        sleep 1000
    """
    spotter = box.spotter
    user = [] if "DOCKER_HOST" in spotter.env else ["USER 1000"]
    start(box, box.image(*user), spotter.script(script, "train.sh"))
    wait_until(spotter.stored("a", "checkpoints/private/state.json").exists, "a private file")
    spotter("stop", "a")
    assert untar(spotter.stored("a", "output/model.tar.gz")) == {"private/state.json": b"{}\n"}
    spotter("rm", "a")
    assert not list((spotter.home / "jobs").iterdir())


@on("rootless")
def test_the_engines_own_processes_are_left_alone(box):
    start(box, box.image(files={"bin/train": DEAF}), "--retries", 1)
    pause = box.root / "run/user/libpod/tmp/pause.pid"
    (box.spotter.work / "pause.pid").write_text(pause.read_text())
    subprocess.run([*box.enter, "kill", "-KILL", pause.read_text()], check=True)
    os.kill(box.spotter.pid_of("_agent"), signal.SIGKILL)
    box.spotter("wait", "a")
    assert pause.read_text() != (box.spotter.work / "pause.pid").read_text()
    assert (box.root / "proc" / pause.read_text()).exists()


@pytest.mark.parametrize(
    "victims", ["_keeper", "_agent", "_keeper _agent", "_container", "_keeper _agent _container"]
)
def test_a_killed_process_leaves_no_container(box, victims):
    spotter = box.spotter
    start(box, box.image(files={"bin/train": DEAF}), "--stop-grace", "100ms")
    pids = [spotter.pid_of(victim) for victim in victims.split()]
    for number in [signal.SIGSTOP, signal.SIGKILL]:
        for pid in pids:
            os.kill(pid, number)
    assert spotter("wait", "a", code=None).returncode not in (0, 143)
    wait_until(lambda: not box.podman("ps", "--quiet"), "the container to end")
    if len(pids) == 3:
        spotter("rm", "--force", "a")
    wait_until(lambda: not box.containers(), "the container to be removed")
    spotter.wait_for_no_process()


@on("docker")
def test_a_container_killed_from_outside_fails_the_job_and_no_secret_shows(box):
    image = box.image(files={"bin/train": DEAF})
    start(box, image, env={"AWS_SECRET_ACCESS_KEY": "s3cr3t"})
    (container,) = box.containers()
    assert "s3cr3t" not in box.podman("inspect", container)
    for path in box.spotter.home.rglob("*.json"):
        assert "s3cr3t" not in path.read_text()
    box.podman("kill", container)
    box.spotter("wait", "a", code=137)
    assert "SIGKILL" in reason(box)


def test_shared_memory_is_roomy_and_settable_and_the_reason_gives_use_and_size(box):
    script = "sleep 2; dd if=/dev/zero of=/dev/shm/batch bs=1M count=128"
    image, entry = box.image(), box.spotter.script(script, "train.sh")
    run(box, image, entry)
    run(box, image, "--shm-size", "64m", entry, name="b", code=1)
    assert "/dev/shm was full (64.0 MiB of 64.0 MiB used)" in reason(box, "b")


@on("podman", "docker")
def test_a_stall_is_seen_from_outside(box):
    image = box.image(files={"bin/train": DEAF})
    options = ["--stall-after", "2s", "--on-stall", "fail", "--stop-grace", "100ms"]
    assert "sleep" in run(box, image, *options, code=1).stderr
    assert "stall" in reason(box).lower()


@on("podman", "docker")
def test_isolation_leaves_only_loopback_and_no_credentials(box):
    spotter = box.spotter
    script = spotter.script("echo $(ls /sys/class/net) ${AWS_ACCESS_KEY_ID-none}", "train.sh")
    with tarfile.open(spotter.work / "source.tar.gz", "w:gz") as archive:
        archive.add(script, "train.sh")
    code = {"sagemaker_program": "train.sh"}
    code["sagemaker_submit_directory"] = f"file://{spotter.work}/source.tar.gz"
    image, env = box.image(), {"AWS_ACCESS_KEY_ID": "key"}
    job = job_file(box, HyperParameters=code, EnableNetworkIsolation=True)
    words = run(box, image, "--job", job, env=env).stdout.split()
    assert "eth0" not in words and "lo" in words and words[-1] == "none"
    words = run(box, image, script, name="b", env=env).stdout.split()
    assert "eth0" in words and words[-1] == "key"


@on("podman", "docker")
def test_a_missing_image_is_pulled(box):
    image = box.registry(box.image(files={"bin/train": "#!/bin/sh\necho pulled\n"}))
    assert run(box, image).stdout == "pulled\n"


def test_a_pull_that_hangs_has_a_deadline_and_can_be_stopped(box):
    image = box.registry(box.image(), "hang")
    run(box, image, "--upload-timeout", "2s", code=1)
    assert "pull made no progress for 2s" in reason(box)
    run(box, image, "-d", name="b")
    wait_until(lambda: "pulling" in box.spotter("logs", "b").stderr, "the pull")
    box.spotter("stop", "b")
    assert box.spotter.describe("b")["TrainingJobStatus"] == "Stopped"
    box.spotter.wait_for_no_process()


def test_doctor_names_the_engine(box):
    assert "podman version" in box.spotter("doctor").stdout
