"""A retry or a resume takes over the files that the last attempt left on this machine."""

import json
import os
import re
import signal
import threading
import time

import pytest
from container import wheel
from harness import DEADLINE_S, untar, wait_until, write
from loopback import Service, forward_to, refusal
from prefixes import S3Prefix

# Each attempt says what it has found, and then runs its own line of the plan.
SCRIPT = """
    import array, json, os, signal, sys, time
    from pathlib import Path

    notes, folder = Path(sys.argv[1]), Path(sys.argv[2])
    host = os.environ["SM_CURRENT_HOST"]
    folder.mkdir(exist_ok=True)

    def save(step, names=("model", "optim"), cut=False):
        header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (100000,), }".ljust(117)
        values = array.array("f", [step] * 100000).tobytes()
        data = b"\\x93NUMPY\\1\\0v\\0" + header + b"\\n" + values
        for name in names:
            (folder / f"{name}.npy").write_bytes(data[:999] if cut else data)

    def step_of(path):
        data = path.read_bytes()
        values = set(map(str, array.array("f", data[128:]))) if len(data) == 400128 else {"cut"}
        return values.pop() if len(values) == 1 else "mixed"

    def wait(name):
        (notes / f"waits-for-{name}").touch()
        while not (notes / name).exists():
            time.sleep(0.01)

    def crash():
        raise RuntimeError("the node is on fire")

    number = len(list(notes.glob(f"found-{host}-*")))
    found = {p.stem: step_of(p) if p.suffix == ".npy" else p.read_text() for p in folder.iterdir()}
    (notes / f"draft-{host}").write_text(json.dumps(found))
    (notes / f"draft-{host}").rename(notes / f"found-{host}-{number}")
    exec(sys.argv[3 + number])
"""
NAMED = "/opt/ml/checkpoints"
FIRST = "save(1); wait('stored'); "
WARM = "from this machine's disk"


def both(step):
    return {"model": str(float(step)), "optim": str(float(step))}


class Job:
    def __init__(self, spotter, *plan, options=(), folder=NAMED, retries=None):
        self.spotter, self.notes = spotter, spotter.folder / "notes"
        self.notes.mkdir()
        self.dir = spotter.home / "jobs/a"
        retries = len(plan) - 1 if retries is None else retries
        options = ["--name", "a", "--save-gap", "300ms", "--retries", retries, *options]
        spotter("run", "--detach", *options, spotter.script(SCRIPT), self.notes, folder, *plan)

    def found(self, number, host="algo-1"):
        path = self.notes / f"found-{host}-{number}"
        wait_until(path.exists, f"start {number + 1} of the script")
        return json.loads(path.read_text())

    def reaches(self, name):
        wait_until((self.notes / f"waits-for-{name}").exists, f"the script to wait for {name}")

    def let(self, name):
        (self.notes / name).touch()

    def has_first_save(self):
        self.spotter.wait_for_save("a")
        return self

    def ends(self, code=0):
        self.spotter("wait", "a", code=code)
        return self.spotter("logs", "a").stderr

    def kept(self):
        return sorted(path for path in self.dir.glob("kept/*/*") if path.name != "record")

    def agents(self, attempt):
        wanted = ["_agent", str(self.dir), "algo-1", str(attempt), "run"]
        return [pid for pid, argv in self.spotter.processes().items() if argv[1:] == wanted]


class SlowLink(Service):
    """While it is shut, it holds up the uploads of files and archives, but not of records."""

    def __init__(self, spotter, minio):
        self.prefix = S3Prefix(spotter, minio)
        self.is_open, self.is_refusing = threading.Event(), False
        self.is_open.set()
        forward = forward_to(minio.port)

        def respond(request):
            is_bulk = len(request.body) > 100_000 or request.path.endswith(".tar.gz")
            if request.method == "PUT" and is_bulk:
                self.is_open.wait(DEADLINE_S)
                if self.is_refusing:
                    return refusal(403, "AccessDenied")
            return forward(request)

        super().__init__(respond)
        spotter.env["AWS_ENDPOINT_URL"] = self.url
        self.options = ["--checkpoints", self.prefix.uri, "--output", f"s3://{self.prefix.bucket}"]

    def shut_after_first_save(self, job):
        job.has_first_save()
        self.is_open.clear()
        job.let("stored")

    def steps(self):
        """The step of each whole save, newest first."""
        whole = [save["Number"] for save in self.prefix.saves() if save["State"] == "whole"]
        return [memoryview(self.prefix.files(n)["model.npy"]).cast("f")[-1] for n in whole]


@pytest.fixture
def link(spotter, minio):
    with SlowLink(spotter, minio) as service:
        yield service
        service.is_open.set()


@pytest.mark.parametrize(
    ("ending", "step", "is_warm"),
    [
        ("crash()", 1, True),
        ("save(2); crash()", 2, True),
        ("save(2); os.kill(os.getpid(), 9)", 2, True),
        ("save(2, ['model']); save(2, ['optim'], cut=True); crash()", 1, False),
        ("save(2, ['extra'], cut=True); crash()", 1, True),
        ("save(float('nan')); crash()", 1, False),
        ("signal.signal(15, lambda *_: (save(2), sys.exit())); wait('preemption')", 2, True),
        ("wait('kill')", 1, True),
        ("wait('stall')", 1, True),
    ],
    ids="crash saved killed stump stray nan preempted agent-killed stalled".split(),
)
def test_a_retry_finds_the_safe_save_after_each_kind_of_ending(spotter, ending, step, is_warm):
    options = ["--on-stall", "restart", "--stall-after", "4s"] if "stall" in ending else []
    job = Job(spotter, FIRST + ending, "pass", options=options).has_first_save()
    job.let("stored")
    for name, number in [("preemption", signal.SIGUSR1), ("kill", signal.SIGKILL)]:
        if f"wait('{name}')" in ending:
            job.reaches(name)
            os.kill(spotter.pid_of("_agent"), number)
    assert job.found(1) == both(step)
    assert (WARM in job.ends()) == is_warm
    assert not (job.dir / "kept").exists() and not list(job.dir.glob("attempt-*/*/unstored"))


@pytest.mark.parametrize("folder", ["/opt/ml/code/checkpoints", "/opt/ml/model/checkpoints"])
def test_saves_beside_the_code_or_in_the_model_are_taken_over(spotter, folder):
    job = Job(spotter, FIRST + "save(2); crash()", "wait('end')", folder=folder).has_first_save()
    job.let("stored")
    assert job.found(1) == both(2)
    if "model" in folder:
        archive = spotter.stored("a", "output/model.tar.gz")
        wait_until(archive.exists, "the first attempt's model")
        assert set(untar(archive)) == {"checkpoints/model.npy", "checkpoints/optim.npy"}
    job.let("end")
    assert WARM in job.ends()


def test_each_host_keeps_its_own_part_and_fetches_the_others(spotter):
    first = "save(int(host[-1]), [host]); wait('stored'); host == 'algo-1' or crash(); wait('end')"
    job = Job(spotter, first, "pass", options=["--hosts", 2]).has_first_save()
    job.let("stored")
    for host in ("algo-1", "algo-2"):
        assert job.found(1, host) == {"algo-1": "1.0", "algo-2": "2.0"}
    assert job.ends().count("that this machine still had") == 2


@pytest.mark.parametrize("harm", ["none", "rewritten", "rebooted", "rebooted-and-zeroed"])
def test_resume_checks_the_files_that_it_takes_over(spotter, harm):
    job = Job(spotter, FIRST + "crash()", "pass", retries=0).has_first_save()
    job.let("stored")
    job.ends(1)
    victim, record = job.kept()[0], job.dir / "kept/algo-1/record"
    before = victim.stat()
    if harm in ("rewritten", "rebooted-and-zeroed"):
        with open(victim, "r+b") as file:
            file.seek(5000)
            file.write(bytes(4096))
        os.utime(victim, ns=(before.st_atime_ns, before.st_mtime_ns))
    if "rebooted" in harm:  # a power cut leaves no trace in a file's times
        text = record.read_text().replace(str(before.st_ctime_ns), str(victim.stat().st_ctime_ns))
        record.write_text(re.sub(r'"boot":"[^"]+"', '"boot":"another"', text))
    log = spotter("resume", "a").stderr
    assert job.found(1) == both(1)
    assert (WARM if harm in ("none", "rebooted") else "that this machine still had") in log
    assert not job.kept()


@pytest.mark.parametrize("by", ["prune", "age"])
def test_kept_files_do_not_stay(spotter, by):
    job = Job(spotter, FIRST + "crash()", "pass", retries=0).has_first_save()
    job.let("stored")
    job.ends(1)
    other = spotter.script("pass", "other.py")
    spotter("run", other)
    assert len(job.kept()) == 2
    if by == "prune":
        spotter("prune", "--older-than", "0")
    else:
        os.utime(job.dir / "kept/algo-1", (0, time.time() - 25 * 3600))
        spotter("run", other)
    assert not job.kept()
    assert WARM not in spotter("resume", "a").stderr
    assert job.found(1) == both(1)


def test_a_retry_does_not_install_a_local_wheel_again(user, spotter):
    wheel(user.index, "mine")
    write(spotter.work / "requirements.txt", str(next(user.index.glob("mine*.whl"))))
    script = spotter.script("import mine; print('imported'); raise SystemExit(3)")
    run = spotter("run", "--retries", 1, script, code=3)
    assert run.stdout.count("imported") == 2
    assert run.stderr.count("installing requirements.txt") == 1


def test_a_job_that_keeps_failing_at_once_waits_and_can_be_stopped_meanwhile(spotter):
    spotter("run", "--detach", "--name", "a", "--retries", 30, spotter.script("1 / 0"))
    wait_until(lambda: "waiting 2s" in spotter("logs", "a").stderr, "a pause")
    spotter("stop", "a")
    spotter("wait", "a", code=143)


MODEL = "Path('/opt/ml/model/name').write_text(str(number)); "


@pytest.mark.full
def test_the_script_runs_and_saves_while_the_last_attempts_uploads_go_on(spotter, link):
    second = MODEL + "save(3); wait('end')"
    job = Job(spotter, FIRST + MODEL + "save(2); crash()", second, options=link.options)
    link.shut_after_first_save(job)
    assert job.found(1) == both(2)
    job.reaches("end")
    assert link.steps() == [1]
    job.let("end")
    link.is_open.set()
    assert "still going up" in job.ends()
    assert link.steps() == [3, 2, 1]
    model = link.prefix.server.client.get_object(
        Bucket=link.prefix.bucket, Key="a/output/model.tar.gz"
    )
    assert untar(model["Body"]) == {"name": b"1"}


@pytest.mark.full
@pytest.mark.parametrize("victims", ["first", "second", "all"])
def test_a_save_that_is_going_up_outlasts_an_overwrite_and_a_kill(spotter, link, victims):
    first = "save(0, ['frozen']); " + FIRST + "save(2); time.sleep(1); crash()"
    second = "save(3, cut=True); wait('end'); crash()"
    job = Job(spotter, first, second, "pass", options=link.options)
    link.shut_after_first_save(job)
    expected = both(2) | {"frozen": "0.0"}
    assert job.found(1) == expected
    job.reaches("end")
    pids = {"first": job.agents(1), "second": job.agents(2), "all": list(spotter.processes())}
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids[victims]:
            os.kill(pid, number)
    link.is_open.set()
    if victims == "all":
        spotter.wait_for_no_process()
        spotter("resume", "a")
    else:
        job.let("end")
        job.ends()
    assert job.found(2) == expected
    assert link.steps()[0] == 2


@pytest.mark.full
def test_a_save_that_the_store_refuses_stops_the_next_script_and_is_kept(spotter, link):
    job = Job(spotter, FIRST + "save(2); crash()", "wait('end')", "pass", options=link.options)
    link.shut_after_first_save(job)
    assert job.found(1) == both(2)
    link.is_refusing = True
    link.is_open.set()
    job.ends(1)
    reason = spotter.describe("a")["FailureReason"]
    assert "the node is on fire" in reason and "store checkpoints" in reason
    link.is_refusing = False
    spotter("resume", "a")
    assert job.found(2) == both(2)


@pytest.mark.full
def test_a_hung_script_whose_handler_only_sets_a_flag_does_not_hold_up_its_retry(spotter):
    options = ["--on-stall", "restart", "--stall-after", "2s", "--stop-grace", "1h"]
    hang = "signal.signal(15, lambda *_: None); time.sleep(1000)"
    assert "has done nothing for 15s" in Job(spotter, hang, "pass", options=options).ends()


@pytest.mark.full
@pytest.mark.parametrize("comes_back", [True, False])
def test_a_retry_waits_for_a_frozen_store_and_says_so(spotter, link, comes_back):
    options = [*link.options, "--upload-timeout", "60s" if comes_back else "3s"]
    job = Job(spotter, FIRST + "save(2); crash()", "pass", options=options).has_first_save()
    usual, is_thawed = link.respond, threading.Event()
    link.respond = lambda request: is_thawed.wait(DEADLINE_S) and usual(request)
    try:
        job.let("stored")
        if comes_back:
            wait_until(lambda: "the retry waits" in spotter("logs", "a").stderr, "the warning")
        else:
            job.ends(1)
            assert "not retried, since storing failed" in spotter.describe("a")["FailureReason"]
    finally:
        is_thawed.set()
    if comes_back:
        job.ends()
    else:
        spotter("resume", "a")
    assert job.found(1) == both(2)
