"""The hosts of a job act as one: they start together, end together, and a lost one is named."""

import os
import signal

import pytest
from harness import wait_until
from prefixes import FolderPrefix

QUICK = ("-e", "SPOTTER_HOST_TIMEOUT=5s")

# Saves on SIGTERM. In its first attempt, the host that --fail names raises once all are running.
SCRIPT = """
    import os, signal, sys, time
    from pathlib import Path
    host, attempt = os.environ["SM_CURRENT_HOST"], os.environ["SPOTTER_ATTEMPT"]
    meeting = Path(os.environ["TMPDIR"])

    def save(*_):
        Path(os.environ["SPOTTER_CHECKPOINT_DIR"], f"saved-by-{host}").write_text(attempt)
        sys.exit()

    signal.signal(signal.SIGTERM, save)
    if attempt != "1":
        print(host, "restored", sorted(os.listdir(os.environ["SPOTTER_CHECKPOINT_DIR"])))
        sys.exit()
    Path(os.environ["SM_MODEL_DIR"], host).write_text("weights")
    (meeting / f"running-{host}").touch()
    while len(list(meeting.glob("running-*"))) < os.environ["SM_HOSTS"].count("algo"):
        time.sleep(0.02)
    print("all are running")
    if os.environ.get("SM_HP_FAIL") == host:
        raise ValueError("bad batch")
    time.sleep(600)
"""


def start(spotter, *options, hosts=2):
    spotter.script(SCRIPT)
    spotter("run", "-d", "--name", "j", "--hosts", hosts, *options, "train.py")
    wait_until(lambda: spotter("logs", "j").stdout.count("all are running") == hosts, "the start")


def agent_of(spotter, host):
    (pid,) = [
        pid for pid, argv in spotter.processes().items() if argv[1:2] == ["_agent"] and host in argv
    ]
    return pid


def saved(spotter):
    """What the newest save has, whole or not."""
    prefix = FolderPrefix(spotter, spotter.stored("j", "checkpoints"))
    return [name for save in prefix.saves()[:1] for name in sorted(prefix.files(save["Number"]))]


def test_a_job_completes_when_its_last_host_has(spotter):
    spotter.script("""
        import os, time
        if os.environ["SM_CURRENT_HOST"] == "algo-2":
            while not os.path.exists(os.environ["TMPDIR"] + "/go"):
                time.sleep(0.02)
        print("done")
    """)
    spotter("run", "-d", "--name", "j", "--hosts", 3, "train.py")
    wait_until(lambda: spotter("logs", "j").stdout.count("done") == 2, "two hosts to end")
    assert spotter.describe("j")["SecondaryStatus"] == "Training"
    (spotter.folder / "tmp/go").touch()
    spotter("wait", "j")
    phases = [item["Status"] for item in spotter.describe("j")["SecondaryStatusTransitions"]]
    assert phases == ["Starting", "Downloading", "Training", "Uploading", "Completed"]
    spotter.wait_for_no_process()


@pytest.mark.parametrize("host", ["algo-1", "algo-3"])
def test_one_failure_ends_all_and_is_the_reason(spotter, host):
    start(spotter, "-p", f"fail={host}", hosts=3)
    spotter("wait", "j", code=1)
    reason = spotter.describe("j")["FailureReason"]
    assert reason.startswith("AlgorithmError: ValueError: bad batch"), reason
    assert host in reason
    assert len(saved(spotter)) == 2


def test_a_retry_restarts_all(spotter):
    start(spotter, "-p", "fail=algo-2", "--retries", 1)
    spotter("wait", "j")
    logs = spotter("logs", "j")
    assert logs.stdout.count("restored []") == 2
    assert "save 1 is unfinished: it lacks the part of host 2 of 2" in logs.stderr


@pytest.mark.parametrize("target", ["keeper", "agent"])
def test_a_stop_reaches_every_host(spotter, target):
    start(spotter)
    if target == "keeper":
        spotter("stop", "j")
    else:
        os.kill(agent_of(spotter, "algo-2"), signal.SIGTERM)
    spotter("wait", "j", code=143)
    assert saved(spotter) == ["saved-by-algo-1", "saved-by-algo-2"]


def test_an_interruption_of_one_host_restarts_all_without_a_retry(spotter):
    start(spotter)
    os.kill(agent_of(spotter, "algo-2"), signal.SIGUSR1)
    spotter("wait", "j")
    restored = "restored ['saved-by-algo-1', 'saved-by-algo-2']"
    assert spotter("logs", "j").stdout.count(restored) == 2


@pytest.mark.parametrize("host", ["algo-1", "algo-2"])
def test_a_host_that_dies_is_named_and_its_files_are_stored(spotter, host):
    start(spotter)
    os.kill(agent_of(spotter, host), signal.SIGKILL)
    spotter("wait", "j", code=1)
    reason = spotter.describe("j")["FailureReason"]
    assert reason.startswith(f"the agent of {host} was killed by SIGKILL"), reason
    assert not list(spotter.home.glob("jobs/j/attempt-1/*/unstored"))
    spotter.wait_for_no_process()


@pytest.mark.parametrize("host", ["algo-1", "algo-2"])
def test_a_frozen_host_is_named_and_the_whole_group_restarts(spotter, host):
    start(spotter, *QUICK, "--retries", 1)
    os.kill(agent_of(spotter, host), signal.SIGSTOP)
    spotter("wait", "j")
    logs = spotter("logs", "j")
    assert f"attempt 1 failed: host {host} is frozen or cut off" in logs.stderr
    assert logs.stdout.count("restored") == 2
    spotter.wait_for_no_process()


@pytest.mark.parametrize("host", ["algo-1", "algo-2"])
def test_a_host_that_never_starts_is_named(spotter, host):
    """In the second attempt its agent hangs on opening its log, as on a dead network mount."""
    log = spotter.home / f"jobs/j/logs/{host}.log"
    spotter.script(f'[ $SM_CURRENT_HOST = {host} ] && rm "{log}" && mkfifo "{log}"; false', "go.sh")
    options = ("--hosts", 2, "--retries", 1, "--start-timeout", "5s", *QUICK)
    spotter("run", "-d", "--name", "j", *options, "go.sh")
    wait_until(lambda: spotter.describe("j")["TrainingJobStatus"] == "Failed", "the failure")
    reason = spotter.describe("j")["FailureReason"]
    assert reason.startswith(f"host {host} did not join the job within 5s"), reason
    spotter.wait_for_no_process()


def test_without_their_keeper_all_hosts_save_and_a_resume_goes_on(spotter):
    start(spotter)
    os.kill(spotter.pid_of("_keeper"), signal.SIGKILL)
    spotter("wait", "j", code=1)
    spotter.script("import os; print(sorted(os.listdir(os.environ['SPOTTER_CHECKPOINT_DIR'])))")
    assert spotter("resume", "j").stdout.count("['saved-by-algo-1', 'saved-by-algo-2']") == 2
