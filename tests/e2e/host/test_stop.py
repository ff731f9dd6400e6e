"""Ending a job early: on request, by its limit, or because one of Spotter's processes dies."""

import os
import signal

import pytest
from harness import untar, wait_until

# Counts the SIGTERMs it gets, and saves once the test lets it. A first attempt never ends alone.
SAVER = """
    import json, os, signal, subprocess, time

    if os.path.exists("/opt/ml/checkpoints/state.json"):
        print("resumed from", open("/opt/ml/checkpoints/state.json").read())
        raise SystemExit
    terms = []
    signal.signal(signal.SIGTERM, lambda *_: terms.append(1))
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    with open("/opt/ml/checkpoints/state.json", "w") as out:
        json.dump({"terms": 0}, out)
    print("ready")
    while not terms:
        time.sleep(0.01)
    print("saving")
    while not os.path.exists(os.environ["HOME"] + "/go"):
        time.sleep(0.01)
    for folder in ["model", "checkpoints"]:
        with open(f"/opt/ml/{folder}/state.json", "w") as out:
            json.dump({"terms": len(terms)}, out)
    print("saved")
"""

WRAPPERS = {
    "none": None,
    "plain": "python3 train.py\necho the wrapper went on\n",
    "pipeline": "python3 train.py | tee log.txt\n",
    "forwarding": "#!/bin/bash\ntrap 'kill -TERM $!' TERM\npython3 train.py &\nwait\nwait\n",
    "deaf": "#!/bin/bash\ntrap 'echo noted' TERM\npython3 train.py\n",
}


def start_saver(spotter, *options, entry="train.py"):
    spotter.script(SAVER)
    run = spotter.start("run", "--name", "a", "--save-gap", "200ms", *options, entry)
    spotter.wait_for_output("a", "ready")
    wait_until(lambda: "last safe" in spotter("checkpoints", "a").stdout, "the first save")
    return run


def let_save(spotter):
    spotter.wait_for_output("a", "saving")
    (spotter.folder / "user/go").touch()


def status(spotter, name="a"):
    job = spotter.describe(name)
    return job["TrainingJobStatus"], job["SecondaryStatus"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_stop_signals_the_script_once_and_waits_for_its_save(spotter, wrapper):
    entry = spotter.script(WRAPPERS[wrapper], "run.sh") if WRAPPERS[wrapper] else "train.py"
    run = start_saver(spotter, entry=entry)
    spotter("stop", "-d", "a")
    spotter("stop", "-d", "a")
    wait_until(lambda: status(spotter) == ("Stopping", "Stopping"), "the stop to show")
    let_save(spotter)
    assert run.communicate()[0].replace("noted\n", "") == "ready\nsaving\nsaved\n"
    assert run.returncode == 143
    assert status(spotter) == ("Stopped", "Stopped")
    assert untar(spotter.stored("a", "output/model.tar.gz")) == {"state.json": b'{"terms": 1}'}
    spotter.wait_for_no_process()
    assert 'resumed from {"terms": 1}' in spotter("resume", "a").stdout


def test_a_script_that_outstays_its_grace_is_killed(spotter):
    start_saver(spotter, "-d", "--stop-grace", "300ms", "--retries", 1)
    spotter("stop", "a")
    assert status(spotter) == ("Stopped", "Stopped")
    assert "was killed" in spotter("logs", "a").stderr
    spotter.wait_for_no_process()


def test_the_time_limit_stops_the_job(spotter):
    spotter.script("import time; time.sleep(1000)")
    result = spotter("run", "--name", "a", "--max-run", "500ms", "train.py", code=143)
    assert "time limit" in result.stderr
    assert status(spotter) == ("Stopped", "MaxRuntimeExceeded")


def test_a_second_interrupt_skips_the_grace(spotter):
    run = start_saver(spotter, "--stop-grace", "1h")
    run.send_signal(signal.SIGINT)
    spotter.wait_for_output("a", "saving")
    run.send_signal(signal.SIGINT)
    assert run.wait() == 143
    assert spotter.stored("a", "checkpoints/state.json").read_text() == '{"terms": 0}'
    spotter.wait_for_no_process()


def test_a_stop_does_not_wait_for_a_reader_that_takes_nothing(spotter):
    spotter.script("seq 200000; echo printed; sleep 1000", "run.sh")
    run = spotter.start("run", "--name", "a", "run.sh")
    spotter.wait_for_output("a", "printed")
    run.terminate()
    spotter("wait", "a", code=143)
    assert run.communicate()[0].endswith("200000\nprinted\n")
    assert run.returncode == 143


def test_a_script_that_saves_on_a_stray_sigterm_has_not_completed(spotter):
    run = start_saver(spotter)
    os.kill(spotter.pid_of("train"), signal.SIGTERM)
    let_save(spotter)
    assert run.wait() == 143


def test_sync_passes_a_schedulers_warning_on(spotter):
    script = "trap 'exit 7' USR1; echo ready; while :; do sleep 0.05; done"
    sync = spotter.start("sync", "ckpt", "../saves", "--", "sh", "-c", script)
    assert sync.stdout.readline() == "ready\n"
    sync.send_signal(signal.SIGUSR1)
    assert sync.wait() == 7


def test_what_a_finished_script_leaves_running_is_ended(spotter):
    spotter.script("setsid sh -c 'trap \"\" TERM; sleep 1000' &\necho done\n", "run.sh")
    assert spotter("run", "run.sh").stdout == "done\n"
    spotter.wait_for_no_process()


@pytest.mark.parametrize("victims", ["_keeper", "_agent", "_keeper _agent", "train"])
def test_a_killed_process_leaves_nothing_running_and_the_job_resumes(spotter, victims):
    run = start_saver(spotter)
    (spotter.folder / "user/go").touch()
    pids = [spotter.pid_of(victim) for victim in victims.split()]
    for number in [signal.SIGSTOP, signal.SIGKILL]:
        for pid in pids:
            os.kill(pid, number)
    assert run.wait() not in (0, 143)
    assert status(spotter) == ("Failed", "Failed")
    cause = {"_keeper": "keeper", "_agent": "agent", "train": "SIGKILL"}[victims.split()[0]]
    assert cause in spotter.describe("a")["FailureReason"]
    assert "resumed from" in spotter("resume", "a").stdout
    spotter.wait_for_no_process()
    spotter("rm", "a")


def test_a_killed_agent_uses_a_retry(spotter):
    run = start_saver(spotter, "--retries", 1)
    os.kill(spotter.pid_of("_agent"), signal.SIGKILL)
    assert "resumed from" in run.communicate()[0]
    assert run.returncode == 0


def test_two_jobs_cannot_share_checkpoints_at_once(spotter):
    start_saver(spotter, "-d", "--checkpoints", "../saves")
    result = spotter("run", "--checkpoints", "../saves/", "train.py", code=2)
    assert "the job a is writing checkpoints" in result.stderr
    assert "still running" in spotter("resume", "a", code=2).stderr
    assert "spotter stop a" in spotter("rm", "--force", "a", code=2).stderr
