"""Which host and rank a job of several hosts names, when it fails and when it stalls."""

import json
import os
import textwrap

import pytest
from failing_hosts import BRIEF, TWO, failure
from harness import wait_until
from ranks import harsh_launcher, make_hosts
from stalls import LIMIT_S, WITH_PACKAGES, caught, marked_line, unknown_python

# The hosts' scripts meet through files in the folder of the test.
START = """\
import os, pathlib, sys, time
host, folder = os.environ["SM_CURRENT_HOST"], pathlib.Path({folder!r})
def wait_for(name):
    while not (folder / name).exists():
        time.sleep(0.05)
"""
LOST = "raise RuntimeError('[gloo/transport/tcp/pair.cc:553] Connection closed by peer')"


def script_of(spotter, body):
    return spotter.script(START.format(folder=str(spotter.folder)) + textwrap.dedent(body))


def test_a_host_that_raised_and_lingers_is_named_though_its_victim_ended_first(spotter):
    script = script_of(
        spotter,
        """
        if host == "algo-2":
            import atexit
            atexit.register(lambda: ((folder / "raised").touch(), time.sleep(1000)))
            raise ValueError("bad batch")  # here
        wait_for("raised")
        raise ConnectionResetError(104, "Connection reset by peer")
    """,
    )
    reason, diagnosis = failure(spotter, script)
    assert reason == f"ValueError: bad batch (train.py:{marked_line(script)}, on algo-2)"
    assert diagnosis["Effects"][0].startswith("ConnectionResetError") and "Clue" not in diagnosis


def test_a_killed_rank_is_named_and_not_its_victim(spotter):
    script = script_of(
        spotter,
        f"""
        if os.environ["RANK"] == "1":
            wait_for("lost")
            os.kill(os.getpid(), 9)
        import atexit
        atexit.register((folder / "lost").touch)
        {LOST}
    """,
    )
    options = ["--launcher", "torchrun", "--procs-per-host", 1]
    reason, diagnosis = failure(spotter, script, *options, env=harsh_launcher(spotter))
    assert reason == "killed by SIGKILL (rank 1 on algo-2)"
    assert (diagnosis["Rank"], diagnosis["Host"]) == (1, "algo-2")
    assert "rank 0 on algo-1" in diagnosis["Effects"][0]


def test_a_timeout_names_the_line_of_the_host_that_stayed_away(spotter):
    script = script_of(
        spotter,
        """
        if host == "algo-2":
            (folder / "asleep").touch()
            time.sleep(1000)  # here
        wait_for("asleep")
        raise RuntimeError("Timed out waiting 15000ms for recv operation to complete")
    """,
    )
    reason, _ = failure(spotter, script)
    assert reason.startswith("RuntimeError: Timed out waiting")
    assert reason.endswith(
        f"no error came from algo-2 (train.py:{marked_line(script)} in <module>)"
    )


def test_a_host_that_left_early_is_named_by_the_one_that_lost_it(spotter):
    script = script_of(spotter, f'if host == "algo-1": {LOST}')
    assert failure(spotter, script)[0].endswith("; the script exited with code 0 on algo-2")


def test_a_rank_that_left_early_is_named_in_a_stall(spotter):
    script = script_of(spotter, 'time.sleep(1000 * (os.environ["RANK"] != "3"))')
    options = [*TWO, "--launcher", "torchrun", "--procs-per-host", 2]
    reason, _, _ = caught(
        spotter, script, *options, *BRIEF, env=WITH_PACKAGES | harsh_launcher(spotter)
    )
    assert reason.endswith("ranks 0, 1, 2 on algo-1, algo-2); rank 3 has ended on algo-2")


def test_a_plain_job_gets_no_rank_variables_and_a_wait_at_start_up_shows_that(spotter):
    script = script_of(
        spotter,
        """
        def init_process_group():
            time.sleep(1000)
        init_process_group()
    """,
    )
    _, stall, errors = caught(spotter, script, *TWO)
    for process in stall["Groups"][0]["Processes"]:
        assert f"rank variables of pid {process['Pid']} on {process['Host']}: none" in errors
    assert stall["Groups"][0]["Count"] == 2


@pytest.mark.parametrize("talker", ["algo-1", "algo-2"])
def test_a_silent_host_is_not_stalled_while_another_progresses(spotter, talker):
    script = script_of(
        spotter,
        f"""
        if host == "{talker}":
            for step in range({int(LIMIT_S * 25)}):
                print("step", step)
                time.sleep(0.1)
            (folder / "done").touch()
        wait_for("done")
    """,
    )
    options = ["--stall-after", LIMIT_S, "--on-stall", "fail"]
    assert "Stalled" not in spotter("run", *TWO, *options, script).stderr


@pytest.mark.parametrize("readable", [True, False], ids=["read", "faulthandler"])
def test_a_stall_names_the_host_that_stays_away(spotter, readable):
    env = {} if readable else unknown_python(spotter)
    script = script_of(
        spotter,
        """
        import threading
        def load():
            time.sleep(1000)  # here
        if host == "algo-3":
            load()
        threading.Event().wait()
    """,
    )
    reason, stall, errors = caught(spotter, script, "--hosts", 3, "--retries", 1, env=env)
    assert reason.endswith(f"(train.py:{marked_line(script)} in load on algo-3)")
    assert errors.count("warning: Stalled") == 1
    hosts = [[process["Host"] for process in group["Processes"]] for group in stall["Groups"]]
    assert hosts == [["algo-3"], ["algo-1", "algo-2"]]


def test_a_stall_outlasts_the_first_host_and_is_told_once_as_is_its_end(spotter):
    script = script_of(
        spotter,
        """
        if host != "algo-1":
            os.read(os.open(folder / "pipe", os.O_RDWR), 1)  # here
            print("going on")
            wait_for("done")
    """,
    )
    os.mkfifo(spotter.folder / "pipe")
    options = ["--name", "job", "--hosts", 3, "--stall-after", 2 * LIMIT_S]
    run = spotter.start("run", *options, script, env=WITH_PACKAGES)
    next(line for line in run.stderr if "warning: Stalled" in line)
    wait_until(lambda: spotter.describe("job")["Spotter"]["Stall"], "the report")
    job = spotter.describe("job")
    summary = job["Spotter"]["Stall"]["Summary"]
    place = f"train.py:{marked_line(script)} in <module> on algo-2, algo-3"
    assert summary.endswith(f"({place}); the script has ended on algo-1")
    assert job["SecondaryStatus"] == "Training"
    assert summary in job["SecondaryStatusTransitions"][-1]["StatusMessage"]

    stacks = json.loads(spotter("stacks", "--json", "job").stdout)
    assert [(group["Count"], group["Line"]) for group in stacks["Groups"]] == [
        (2, marked_line(script))
    ]
    assert stacks["Notes"] == ["the script has ended on algo-1"]

    (spotter.folder / "done").touch()
    (spotter.folder / "pipe").write_text("go")
    errors = run.stderr.read()
    assert run.wait() == 0, errors
    assert (errors.count("warning: Stalled"), errors.count("recovered:")) == (0, 1), errors
    assert spotter.describe("job")["Spotter"]["Stall"] is None


def test_a_stall_restarts_every_host(spotter):
    script = script_of(
        spotter,
        """
        if not (folder / host).exists():
            (folder / host).touch()
            time.sleep(1000)
        print("second try on", host)
    """,
    )
    options = ["--stall-after", LIMIT_S, "--on-stall", "restart", "--retries", 1]
    assert spotter("run", *TWO, *options, script).stdout.count("second try on") == 2


def lone_hosts(spotter, script):
    env = WITH_PACKAGES | harsh_launcher(spotter)
    env |= {"SPOTTER_STALL_AFTER": str(LIMIT_S), "SPOTTER_ON_STALL": "fail"}
    return make_hosts(spotter, 2, "torch_distributed", script, env)


def test_lone_trains_give_one_reason_for_a_stall(spotter):
    script = """
        import os, threading, time
        if os.environ["RANK"] == "1":
            time.sleep(1000)
        threading.Event().wait()
    """
    for host in [host.launch() for host in lone_hosts(spotter, script)]:
        assert host.child.wait(timeout=120) != 0
        reason = (host.base / "output/failure").read_text()
        assert reason.endswith("(train.py:3 in <module>, rank 1 on 127.0.0.2)\n"), host.errors


@pytest.mark.parametrize("index", [0, 1])
def test_a_lone_train_whose_other_host_never_joins_judges_by_itself(spotter, index):
    host = lone_hosts(spotter, "import time\ntime.sleep(1000)")[index].launch()
    assert host.child.wait(timeout=120) != 0
    assert f"(train.py:2 in <module>, rank {index} on 127.0.0.{index + 1})" in host.errors
    assert ("nothing is known of 127.0.0.2" in host.errors) == (index == 0)
