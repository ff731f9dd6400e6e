"""Drives the binary as a user would, in a home of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import tarfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = ROOT / "tests/e2e/programs"
BINARY = Path(os.environ.get("SPOTTER_BINARY", ROOT / "build/asan/spotter"))
# For tests of memory use, which the sanitizers multiply, and where they cannot run.
RELEASE_BINARY = ROOT / "build/spotter"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = Path(os.environ.get("SPOTTER_TOOLS", CACHE / "spotter-dev"))
DEADLINE_S = 120
FINDING = re.compile("ERROR: |runtime error|ThreadSanitizer")


def wait_until(condition, what, timeout=DEADLINE_S):
    """Returns the first true value of `condition`. One that is dear is asked less often."""
    deadline = (asked := time.monotonic()) + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(min(max(3 * (time.monotonic() - asked), 0.02), 0.25))
        asked = time.monotonic()
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def untar(source):
    """Name to content for the files of a .tar.gz, given as a path or a stream."""
    path, stream = (None, source) if hasattr(source, "read") else (source, None)
    with tarfile.open(path, "r|gz", stream) as archive:
        return {item.name: archive.extractfile(item).read() for item in archive if item.isfile()}


class Spotter:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.work = folder / "work"
        self.reports = folder / "sanitizer"
        for path in (self.work, self.reports, folder / "user", folder / "tmp"):
            path.mkdir()
        self.prefix = [BINARY]
        self.popen_options = {}
        self.children = []
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder / "user"),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "SPOTTER_HOME": str(self.home),
            "SPOTTER_ENGINE": "none",  # never the machine's own Podman or Docker
            "AWS_EC2_METADATA_DISABLED": "true",
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "OMP_NUM_THREADS": "1",
            # Detached processes have no stderr, so findings go to files.
            "ASAN_OPTIONS": f"log_path={self.reports}/asan",
            "UBSAN_OPTIONS": f"log_path={self.reports}/ubsan:print_stacktrace=1",
            "TSAN_OPTIONS": f"log_path={self.reports}/tsan:atexit_sleep_ms=0",
        }

    def start(self, *args, env=None, **options):
        """Starts a command in the background. It is killed when the test ends."""
        defaults = {
            "cwd": self.work,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }
        child = subprocess.Popen(
            [*self.prefix, *map(str, args)],
            env=self.env | (env or {}),
            **(defaults | self.popen_options | options),
        )
        self.children.append(child)
        return child

    def __call__(self, *args, code=0, timeout=DEADLINE_S, **options):
        """Runs a command to its end and checks its exit code, unless `code` is None."""
        child = self.start(*args, **options)
        out, errors = child.communicate(timeout=timeout)
        if code is not None:
            assert child.returncode == code, f"exit {child.returncode}\n{out}\n{errors}"
        return subprocess.CompletedProcess(args, child.returncode, out, errors)

    def describe(self, name):
        return json.loads(self("describe", "--json", name).stdout)

    def script(self, text, name="train.py"):
        return write(self.work / name, text)

    def stored(self, name, path=""):
        """Where a job's results are in the embedded store."""
        return self.home / "store/spotter" / name / path

    def wait_for_output(self, name, text):
        wait_until(lambda: text in self("logs", name, code=None).stdout, f"{name} to print {text}")

    def wait_for_commit(self, name):
        wait_until(lambda: self.describe(name)["Spotter"]["Mirror"]["LastCommitTime"], "a commit")

    def wait_for_save(self, name):
        wait_until(lambda: self.describe(name)["Spotter"]["Mirror"]["SafeSave"], "a whole save")

    def pid_of(self, command):
        """The one process that runs an internal command, such as _keeper."""
        (pid,) = [pid for pid, argv in self.processes().items() if argv[1:2] == [command]]
        return pid

    def wait_for_no_process(self):
        wait_until(lambda: not self.processes(), "the job's processes to end")

    def processes(self):
        """Pid to argv, for the live processes that descend from this object's commands."""
        mark = f"SPOTTER_HOME={self.home}".encode()
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if mark in (entry / "environ").read_bytes().split(b"\0"):
                    argv = (entry / "cmdline").read_bytes().split(b"\0")[:-1]
                    found[int(entry.name)] = [os.fsdecode(word) for word in argv]
            except OSError:
                continue
        return found

    def close(self):
        def all_killed():
            left = self.processes()
            for pid in left:
                try:
                    os.kill(pid, signal.SIGKILL)
                except ProcessLookupError:
                    pass
            return not left

        wait_until(all_killed, "the test's processes to end")
        for child in self.children:
            with child:
                child.kill()
        findings = [path.read_text() for path in self.reports.iterdir()]
        # A process that is killed during its leak check leaves a complaint that is no finding.
        findings = [text for text in findings if FINDING.search(text)]
        assert not findings, "\n".join(findings)
