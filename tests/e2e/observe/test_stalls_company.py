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
    "heartbeat in a signal handler": """
        import random, signal
        signal.signal(signal.SIGALRM, lambda *_: os.write(1, b"mem %f GB\\n" % random.random()))
        steps()
        signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
        while True: signal.pause()  # here
    """,
    "retry loop that logs to a file": """
        log = open(os.environ["SM_OUTPUT_DATA_DIR"] + "/train.log", "w", 1)
        steps()
        for n in range(999): log.write(f"saving step 24, attempt {n}\\n"); time.sleep(0.1)  # here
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
    # In looks as short as these, one page that is written anew is enough to count as disk use.
    assert stall["Activity"] in (["repeating", "busy"] if "file" in kind else ["repeating"])
    assert stall["DetectedTime"] - stall["LastProgressTime"] >= 7.99


def test_a_main_thread_that_only_monitors_hides_no_stall_of_the_trainer(spotter):
    text = """
        def train():
            steps()
            os.read(os.pipe()[0], 1)  # here
        start(train)
        while True: print(f"cpu {time.monotonic()}%\\n", end=""); time.sleep(0.2)
    """
    script = script_of(spotter, text)
    reason, _, _ = caught(spotter, script)
    assert f"(train.py:{marked_line(script)} in train)" in reason


def test_a_shells_heartbeat_hides_no_stall(spotter):
    script = script_of(spotter, "steps(); steps()\nqueue.Queue().get()  # here\n")
    text = 'while sleep 0.3; do echo "load: $RANDOM"; done &\npython train.py\n'
    reason, _, _ = caught(spotter, spotter.script("#!/bin/bash\n" + text, "run.sh"))
    assert f"(train.py:{marked_line(script)} in <module>)" in reason


def test_a_pools_worker_that_was_killed_is_named(spotter):
    text = """
        import multiprocessing
        def work(part):
            time.sleep(0.8)  # a silence that has the watchdog look at the workers
            if part == 8:
                os.write(1, b"pid %d\\n" % os.getpid())
                os.kill(os.getpid(), 9)
        for part, _ in enumerate(multiprocessing.Pool(2).imap(work, range(10))):
            print("part", part)
    """
    reason, _, _ = caught(spotter, script_of(spotter, text))
    pid = spotter("logs", "job").stdout.partition("pid ")[2].split()[0]
    assert reason.endswith(f"a worker (pid {pid}) was killed or ended, and was replaced")


# These go on for longer than ten times their limit, so they must count as progress.
LOOPS = {
    "epochs that print alike": 'print(f"image {n % 5}/5")',
    "a log outside the job's folders": 'print("document", n, file=log)',
}


@pytest.mark.parametrize("kind", LOOPS)
def test_a_light_loop_that_counts_is_progress(spotter, kind):
    text = f"""
        log = open("train.log", "w", 1)
        steps()
        for n in range(100): {LOOPS[kind]}; time.sleep(0.1)
    """
    options = ["--stall-after", "800ms", "--on-stall", "fail"]
    result = spotter("run", *options, script_of(spotter, text), env=WITH_PACKAGES)
    assert "Stalled" not in result.stderr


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
