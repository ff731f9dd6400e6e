"""What only keeps a job company hides no stall, and work that is done elsewhere raises no alarm."""

import textwrap

import pytest
from harness import write
from stalls import FAIL, LIMIT_S, WITH_PACKAGES, caught, marked_line

PRELUDE = """
import itertools, os, queue, subprocess, sys, threading, time
def beat(out=sys.stdout):
    for number in itertools.count():
        print("memory in use:", number, file=out, flush=True)
        time.sleep(0.2)
def steps():
    for step in range(25):
        print("step", step)
        time.sleep(0.04)
def start(target, *args, daemon=True):
    thread = threading.Thread(target=target, args=args, daemon=daemon)
    thread.start()
    return thread
"""

TRACKER = """
    import os, time
    with open(os.environ["SM_OUTPUT_DATA_DIR"] + "/run.tracker", "ab", 0) as out:
        while True:
            out.write(os.urandom(8000))
            time.sleep(0.2)
"""

STUCK = {
    "tracker": """
        subprocess.Popen([sys.executable, "tracker.py"])
        steps()
        queue.Queue().get()  # here
    """,
    "tracker beside a hung child": """
        subprocess.Popen([sys.executable, "tracker.py"])
        steps()
        subprocess.run(["sleep", "1000"])  # here
    """,
    "monitor beside a wait that polls": """
        start(beat)
        steps()
        while True: time.sleep(0.1)  # here
    """,
    "heartbeat in a file": """
        start(beat, open(os.environ["SM_OUTPUT_DATA_DIR"] + "/train.log", "w"))
        steps()
        threading.Event().wait()  # here
    """,
    "chain of timers": """
        def tick():
            print("memory in use:", time.monotonic_ns())
            threading.Timer(0.3, tick).start()
        tick()
        steps()
        queue.Queue().get()  # here
    """,
    "monitor in a child": """
        if os.fork() == 0:
            start(beat)
            steps()
            threading.Event().wait()  # here
        os.wait()
    """,
    "monitor that runs a program": """
        def monitor():
            while True:
                subprocess.run(["date", "+%N"])
                time.sleep(0.3)
        start(monitor)
        steps()
        queue.Queue().get()  # here
    """,
}


def script_of(spotter, text):
    write(spotter.work / "tracker.py", TRACKER)
    return spotter.script(PRELUDE + textwrap.dedent(text))


@pytest.mark.parametrize("kind", STUCK)
def test_company_hides_no_stall(spotter, kind):
    script = script_of(spotter, STUCK[kind])
    reason, stall, _ = caught(spotter, script)
    assert f"(train.py:{marked_line(script)} in <module>)" in reason
    assert stall["Activity"] == "idle"


REPEATING = {
    "retry loop beside a tracker": """
        subprocess.Popen([sys.executable, "tracker.py"])
        steps()
        for n in itertools.count(): print(f"no answer; attempt {n}"); time.sleep(0.1)  # here
    """,
    "heartbeat from the start": """
        start(beat)
        threading.Event().wait()  # here
    """,
}


@pytest.mark.parametrize("kind", REPEATING)
def test_doubtful_signs_put_off_the_report_only_to_ten_times_the_limit(spotter, kind):
    script = script_of(spotter, REPEATING[kind])
    options = ["--name", "job", "--stall-after", "800ms", "--on-stall", "fail"]
    spotter("run", *options, script, env=WITH_PACKAGES, code=None)
    stall = spotter.describe("job")["Spotter"]["Stall"]
    assert f"(train.py:{marked_line(script)} in <module>)" in stall["Summary"]
    assert stall["Activity"] == "repeating"
    assert stall["DetectedTime"] - stall["LastProgressTime"] >= 7.99


DEAD = {
    "the main thread has died of": """
        start(beat, daemon=False)
        raise OSError("shard 3 cannot be read")  # here
    """,
    "a thread or worker died of": """
        def load():
            raise OSError("shard 3 cannot be read")  # here
        start(load)
        queue.Queue().get()
    """,
}


@pytest.mark.parametrize("words", DEAD)
def test_a_dead_thread_is_named_with_its_exception(spotter, words):
    script = script_of(spotter, DEAD[words])
    reason, stall, _ = caught(spotter, script)
    cause = f"OSError: shard 3 cannot be read (train.py:{marked_line(script)})"
    assert stall["Summary"].endswith(f"{words} {cause}")
    assert reason.count("shard 3") == 1


# After the main thread's own steps, `work` prints lightly for more than twice the limit.
ELSEWHERE = {
    "joined thread": "thread = start(lambda: (time.sleep(1), work())); steps(); thread.join()",
    "pool": """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int)
        steps()
        pool.submit(work).result()
    """,
    "thread that outlives the script": "start(work, daemon=False); steps()",
    "lines that a thread prints for it": """
        lines, show = queue.Queue(), print
        start(lambda: [show(*line) for line in iter(lines.get, None)])
        steps()
        print = lambda *words: lines.put(words)
        work()
    """,
    "polled child": """
        steps()
        time.sleep(0.5)
        if os.fork() == 0:
            work()
            os._exit(0)
        while os.waitpid(-1, os.WNOHANG)[0] == 0: time.sleep(0.1)
    """,
}


@pytest.mark.parametrize("kind", ELSEWHERE)
def test_light_work_that_the_script_waits_for_is_progress(spotter, kind):
    work = f"""
def work():
    for part in range({round(3 * LIMIT_S / 0.2)}):
        print("part", part)
        time.sleep(0.2)
"""
    script = script_of(spotter, work + textwrap.dedent(ELSEWHERE[kind]))
    assert "Stalled" not in spotter("run", *FAIL, script, env=WITH_PACKAGES).stderr


def test_spinning_gpus_and_a_stack_that_stays_are_a_wait_whatever_the_line(spotter, tmp_path):
    smi = write(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho '0, GPU-aa, 100, 0'\n")
    smi.chmod(0o755)
    script = script_of(spotter, "start(beat)\nsteps()\nwhile True: pass  # here\n")
    reason, stall, _ = caught(
        spotter, script, env={"PATH": f"{smi.parent}:{WITH_PACKAGES['PATH']}"}
    )
    assert f"(train.py:{marked_line(script)} in <module>)" in reason
    assert stall["Activity"] == "spinning"
