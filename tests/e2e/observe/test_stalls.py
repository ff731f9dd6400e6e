"""A stuck job says so and says where, and a slow one is left alone."""

import http.server
import json
import os
import re
import select
import signal
import subprocess
import textwrap
import threading
import time

import pytest
from container import Container, virtualenv
from harness import wait_until, write
from stalls import FAIL, LIMIT_S, WITH_PACKAGES, caught, marked_line, unknown_python

SLEEPER = """
    import time
    def rest():
        time.sleep(1000)  # here
    print("ready")
    rest()
"""

STUCK = {
    "sleep": (SLEEPER, "rest", "sleeping"),
    "lock": (
        """
        import threading
        def step(lock):
            lock.acquire()  # here
        for number in range(20):
            print("step", number)
        lock = threading.Lock()
        step(lock)
        step(lock)
        """,
        "step",
        "waiting on a lock or a condition",
    ),
    "read": (
        """
        import os
        os.read(os.pipe()[0], 1)  # here
        """,
        "<module>",
        "reading a pipe",
    ),
    "repeating warning": (
        """
        import logging, time
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        while True: logging.warning("no answer; retrying"); time.sleep(0.2)  # here
        """,
        "<module>",
        None,
    ),
    "bar that only shows the time": (
        """
        import time, tqdm
        bar = tqdm.tqdm(total=10, initial=3)
        while True: bar.refresh(); time.sleep(0.2)  # here
        """,
        "<module>",
        None,
    ),
}


@pytest.mark.parametrize("kind", STUCK)
def test_a_stuck_script_is_caught_and_located(spotter, kind):
    text, function, kernel = STUCK[kind]
    script = spotter.script(text)
    reason, stall, errors = caught(spotter, script)
    place = f"train.py:{marked_line(script)} in {function}"
    assert re.fullmatch(rf"Stalled: no progress for \ds \({place}\)", reason)
    assert stall["Activity"] == "idle"
    (group,) = stall["Groups"]
    assert kernel in (None, group["Kernel"])
    assert f"spotter: warning: {reason}\n" in errors
    assert "Fatal Python error: Aborted" in errors
    assert re.search(f"{place}: .*# here", spotter("describe", "job").stdout)


def test_of_an_unknown_python_the_kernel_and_then_faulthandler_tell(spotter):
    script = spotter.script(SLEEPER)
    reason, stall, errors = caught(spotter, script, env=unknown_python(spotter))
    assert re.search(r"warning: Stalled: .*\(python3? is sleeping\)", errors)
    assert "note: this Spotter cannot read the frames of Python 3.99" in errors
    assert reason.endswith(f"(train.py:{marked_line(script)} in rest)")
    assert stall["Notes"] == []


def test_quiet_computing_is_a_stall_only_at_ten_times_the_limit(spotter):
    script = spotter.script("while True: pass")
    options = ["--name", "job", "--stall-after", "400ms", "--on-stall", "fail"]
    spotter("run", *options, script, env=WITH_PACKAGES, code=1)
    stall = spotter.describe("job")["Spotter"]["Stall"]
    assert stall["Activity"] == "busy"
    assert stall["DetectedTime"] - stall["LastProgressTime"] >= 3.99
    assert stall["Groups"][0]["Place"] == "train.py:1"


# Each goes on for as long as `busy()`: by the clock, so that it is the same with little CPU.
HONEST = {
    "python": "while busy(): sum(range(10000))",
    "blas": """
        import numpy
        a = numpy.ones((600, 600))
        while busy(): a @ a
    """,
    "short children": """
        while busy(): subprocess.run(["awk", "BEGIN { for (i = 0; i < 1e5; i++); }"])
    """,
    "tqdm": """
        import tqdm
        while busy():
            for _ in tqdm.trange(3, leave=False, mininterval=0): time.sleep(0.1)
    """,
    "unflushed prints": """
        while busy(): print("loss", time.monotonic()); time.sleep(0.2)
    """,
    "slow save": """
        with open(os.environ["SPOTTER_CHECKPOINT_DIR"] + "/model.bin", "wb", 0) as out:
            while busy(): out.write(b"x"); time.sleep(0.2)
    """,
    "slow download": """
        answer = urllib.request.urlopen(os.environ["URL"])
        while busy(): answer.read1()
    """,
}


def honest(text):
    return (
        "import os, subprocess, time, urllib.request\n"
        f"end = time.monotonic() + {2.2 * LIMIT_S}\n"
        "busy = lambda: time.monotonic() < end\n" + textwrap.dedent(text)
    )


@pytest.fixture
def slow_url():
    class Trickle(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            try:
                while True:
                    self.wfile.write(bytes(4096))
                    time.sleep(0.1)
            except ConnectionError:
                pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Trickle) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("kind", HONEST)
def test_slow_honest_work_raises_no_alarm(spotter, kind, slow_url):
    script = spotter.script(honest(HONEST[kind]))
    result = spotter("run", *FAIL, script, env=WITH_PACKAGES | {"URL": slow_url})
    assert "Stalled" not in result.stderr


def test_warn_reports_shows_stacks_and_notes_recovery(spotter, tmp_path):
    os.mkfifo(tmp_path / "go")
    script = spotter.script(f"""
        def pause():
            open({str(tmp_path / "go")!r}).read()  # here
        pause()
        print("going on")
        import itertools, os, time
        for step in itertools.takewhile(lambda _: os.path.exists({str(tmp_path / "go")!r}),
                                        itertools.count()):
            print(step)
            time.sleep(0.1)
    """)
    run = spotter.start("run", "--name", "job", "--stall-after", "1s", script, env=WITH_PACKAGES)
    assert any("Stalled" in line for line in run.stderr)
    wait_until(lambda: spotter.describe("job")["Spotter"]["Stall"], "the stall to show")
    job = spotter.describe("job")
    place = f"train.py:{marked_line(script)} in pause"
    assert job["TrainingJobStatus"] == "InProgress"
    assert place in job["SecondaryStatusTransitions"][-1]["StatusMessage"]
    assert spotter("ls").stdout.endswith("  Stalled\n")
    (listed,) = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
    troubles = {"Stalled": True, "Frozen": False, "NaN": False, "LagSeconds": 0}
    assert listed["Spotter"].items() >= troubles.items()
    assert "job" in spotter("ls", "--status", "stalled").stdout
    assert place in spotter("stacks", "job").stdout
    (group,) = json.loads(spotter("stacks", "--json", "job").stdout)["Groups"]
    assert [frame["Function"] for frame in group["Threads"][0]["Frames"]] == ["pause", "<module>"]

    (tmp_path / "go").write_text("")
    wait_until(lambda: not spotter.describe("job")["Spotter"]["Stall"], "the recovery")
    (tmp_path / "go").unlink()
    assert "spotter: recovered: progress again after" in run.stderr.read()
    assert run.wait() == 0
    assert "not running" in spotter("stacks", "job", code=1).stderr


@pytest.mark.parametrize(("action", "status", "attempt"), [("restart", 0, 2), ("fail", 1, 1)])
def test_a_script_that_saves_gets_its_grace_and_only_restart_retries(
    spotter, action, status, attempt
):
    script = spotter.script("""
        import os, pathlib, signal, sys, time
        saved = pathlib.Path(os.environ["SPOTTER_CHECKPOINT_DIR"], "state.json")
        def save(*_):
            saved.write_text('{"step": 12345}')
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        if not saved.exists():
            time.sleep(1000)
    """)
    options = ["--name", "job", "--retries", 1, "--stall-after", "1s", "--on-stall", action]
    result = spotter("run", *options, script, code=status)
    assert "Aborted" not in result.stderr
    job = spotter.describe("job")
    assert job["Spotter"]["Attempt"] == attempt
    assert job.get("FailureReason", "").startswith("Stalled: ") == (action == "fail")
    assert bool(job["Spotter"]["Stall"]) == (action == "fail")


def test_a_quiet_install_and_a_quiet_stop_are_no_stalls(spotter, tmp_path):
    env = virtualenv(tmp_path / "venv", pip=False)
    (site,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    write(site / "pip.py", "import time; time.sleep(2)")
    write(spotter.work / "requirements.txt", "anything")
    script = spotter.script("""
        import itertools, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2), sys.exit(0)))
        for step in itertools.count():
            print("step", step)
            time.sleep(0.1)
    """)
    options = ["--name", "job", "--stall-after", "1s", "--on-stall", "fail"]
    run = spotter.start("run", *options, script, env=env)
    assert run.stdout.readline() == "step 0\n"
    spotter("stop", "job")
    errors = run.communicate()[1]
    assert "installing requirements.txt" in errors and "Stalled" not in errors
    assert spotter.describe("job")["TrainingJobStatus"] == "Stopped"


def fake_program(folder, name, body):
    write(folder / name, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return {"PATH": f"{folder}:{WITH_PACKAGES['PATH']}"}


def test_a_working_gpu_is_activity_unless_it_is_another_jobs(spotter, tmp_path):
    table = r"printf '0, GPU-aa, 0, 0\n1, GPU-bb, 93, 51\n'"
    env = fake_program(tmp_path / "bin", "nvidia-smi", table) | {"CUDA_VISIBLE_DEVICES": "1"}
    spotter("run", *FAIL, spotter.script(honest("while busy(): time.sleep(0.5)")), env=env)
    caught(spotter, spotter.script(SLEEPER), env=env | {"CUDA_VISIBLE_DEVICES": "0"})


def test_a_hung_nvidia_smi_hides_no_stall(spotter, tmp_path):
    body = 'case "$*" in *utilization*) exec sleep 1000; esac'
    env = fake_program(tmp_path / "bin", "nvidia-smi", body)
    _, stall, _ = caught(spotter, spotter.script(SLEEPER), env=env)
    assert stall["Notes"] == ["the GPUs' use is not known: nvidia-smi does not answer"]
    spotter.wait_for_no_process()


def test_train_alone_writes_the_stall_as_its_failure(spotter):
    container = Container(spotter)
    container.job("train.py", SLEEPER)
    env = WITH_PACKAGES | {"SPOTTER_STALL_AFTER": "1s", "SPOTTER_ON_STALL": "fail"}
    reason = container.fails(code=134, env=env)
    assert re.fullmatch(r"Stalled: no progress for \ds \(train.py:3 in rest\)\n", reason)
    assert "SPOTTER_ON_STALL: 'nap'" in container.fails(env={"SPOTTER_ON_STALL": "nap"})


def test_sync_ends_a_stalled_command_and_takes_no_word_of_its_own_for_progress(spotter):
    spotter.script(SLEEPER)
    log = write(spotter.work / "ckpt/job.log", "")
    arguments = ["--stall-after", "1s", "ckpt", "../store", "--", "python", "train.py"]
    result = spotter("sync", "--on-stall", "restart", *arguments, env=WITH_PACKAGES, code=75)
    assert result.stdout == "ready\n"
    assert re.search(r"error: Stalled: .*\(train.py:3 in rest\)", result.stderr)

    with log.open("w") as out:
        sync = spotter.start("sync", *arguments, env=WITH_PACKAGES, stdout=out, stderr=out)
    wait_until(lambda: "in <module>" in log.read_text(), "the report")
    time.sleep(0.5)  # several looks at the folder
    sync.terminate()
    assert sync.wait() == 143
    assert "recovered" not in log.read_text()


def test_time_in_which_the_whole_job_was_suspended_is_no_stall(spotter):
    command = ["sh", "-c", "echo ready; read word; echo $word"]
    options = ["--stall-after", "3s", "--on-stall", "fail", "ckpt", "../store", "--", *command]
    sync = spotter.start("sync", *options, stdin=subprocess.PIPE)
    sync.stdout.readline()
    time.sleep(0.5)  # until the watch has taken note of that line
    sync.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    sync.send_signal(signal.SIGCONT)
    time.sleep(1)
    assert sync.communicate("done\n")[0] == "done\n"
    assert sync.returncode == 0


@pytest.mark.parametrize("command", ["train", "sync"])
def test_a_stop_goes_ahead_when_nobody_reads_the_output(spotter, command):
    container = Container(spotter)
    container.job("train.sh", "#!/bin/sh\nexec yes")
    arguments = ["ckpt", "../store", "--", "yes"] if command == "sync" else []
    unread, out = os.pipe()
    child = spotter.start(command, *arguments, env=container.env, stdout=out, stderr=out)
    wait_until(lambda: not select.select([], [out], [], 0)[1], "the pipe to fill")
    child.send_signal(signal.SIGTERM)
    assert child.wait(timeout=60) == 143
    os.close(unread)
    os.close(out)
