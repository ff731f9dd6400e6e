"""The stacks that Spotter reads from outside are those that Python itself reports."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PROGRAMS, ROOT, TOOLS, wait_until

CONDA = sorted(path.stem for path in ROOT.glob("scripts/needs/python3*.conda"))
PYTHONS = [
    pytest.param(Path("/usr/bin/python3"), id="debian"),
    *(pytest.param(TOOLS / name / "bin/python", id=name, marks=pytest.mark.full) for name in CONDA),
]
NAMES = ["MainThread", "名 0", "名 1", "名 2", "名 3", "warmed_up", "far_apart", "subclass", None]


def start(spotter, python, script, *arguments, wrapper=""):
    command = f'exec {wrapper} "{python}" "{script}" "$@"'
    spotter("run", "-d", "--name", "job", spotter.script(command, "run.sh"), *arguments)
    spotter.wait_for_output("job", "ready")


def first_group(spotter):
    report = json.loads(spotter("stacks", "--json", "job").stdout)
    assert report["Notes"] == []
    return report["Groups"][0]


def wait_for_only_the_second_thread_to_run(spotter):
    wait_until(
        lambda: [thread["Running"] for thread in first_group(spotter)["Threads"]] == [False, True],
        "only the second thread to run",
    )


def escaped(text):
    return text.encode("ascii", "backslashreplace").decode()


def last_whole_dump(path):
    """Each thread's frames, from the oldest thread."""
    dumps = path.read_text().split("Timeout")
    threads = dumps[-2].split("(most recent call first)")[1:] if len(dumps) > 2 else []
    return [re.findall(r'File "(.*)", line (\S+) in (.*)', text) for text in reversed(threads)]


@pytest.mark.parametrize("python", PYTHONS)
def test_stacks_equal_faulthandlers(spotter, python):
    dump = spotter.folder / "dump"
    start(spotter, python, shutil.copy(PROGRAMS / "stacks.py", spotter.work / "parked.py"), dump)
    wait_until(lambda: not any(t["Running"] for t in first_group(spotter)["Threads"]), "rest")
    size = dump.stat().st_size
    wait_until(lambda: dump.read_text()[size:].count("Timeout") >= 2, "a dump of that rest")

    group = first_group(spotter)
    read = [
        [(escaped(f["File"]), str(f["Line"]), escaped(f["Function"])) for f in thread["Frames"]]
        for thread in group["Threads"]
    ]
    expected = last_whole_dump(dump)
    # From 3.13 a frame without source stands around __init__, and faulthandler may give up there.
    warm = NAMES.index("warmed_up")
    calls = ["park", "__init__", "warmed_up", "run", "_bootstrap_inner", "_bootstrap"]
    assert [frame[2] for frame in read[warm]] == calls
    if expected[warm][2][0] == "__init__":
        del expected[warm][2], read[warm][len(expected[warm]) :]
    assert read == expected
    assert [thread.get("Name") for thread in group["Threads"]] == NAMES
    (process,) = group["Processes"]
    assert (process["Rank"], process["Variables"]) == (3, {"rank": "3", "world_size": "70000"})


@pytest.mark.parametrize("python", PYTHONS)
def test_a_running_thread_is_never_given_a_stack_that_it_did_not_have(spotter, python):
    script = spotter.script("""
        import itertools, os, threading
        def a1(): return 1
        def a(): return a1()
        def b1(): return 2
        def b(): return b1()
        def spin():
            print("ready")
            for _ in itertools.count(): a(), b()
        if os.fork():
            os.wait()
        threading.Thread(target=spin).start()
    """)
    start(spotter, python, script)
    for _ in range(5):
        _, spinner = first_group(spotter)["Threads"]
        names = [frame["Function"] for frame in spinner["Frames"]]
        assert names[: names.index("spin")] in ([], ["a"], ["a1", "a"], ["b"], ["b1", "b"])
    wait_for_only_the_second_thread_to_run(spotter)


@pytest.mark.parametrize("python", [PYTHONS[0], PYTHONS[1 + CONDA.index("python38")]])
def test_threads_are_told_apart_in_the_first_process_of_a_pid_namespace(spotter, python):
    script = spotter.script("""
        import threading
        threading.Thread(target=exec, args=["print('ready')\\nwhile True: pass"]).start()
    """)
    start(spotter, python, script, wrapper="unshare --user --pid --fork --kill-child")
    wait_for_only_the_second_thread_to_run(spotter)


SLEEPER = 'import time\nprint("ready") or time.sleep(1000)'


def test_an_ordinary_user_reads_a_python_that_is_renamed_and_deleted(unprivileged):
    python = Path(shutil.copy("/usr/bin/python3", unprivileged.folder / "trainer"))
    start(unprivileged, python, unprivileged.script(SLEEPER))
    python.unlink()
    assert first_group(unprivileged)["Line"] == 2


def test_a_python_that_is_embedded_is_read(spotter):
    (library,) = Path("/usr/lib").glob("*/libpython3.*.so.1.0")
    source = "int Py_BytesMain(int, char **); int main(int n, char **v) { Py_BytesMain(n, v); }"
    host = spotter.folder / "host"
    subprocess.run(["gcc", spotter.script(source, "host.c"), library, "-o", host], check=True)
    start(spotter, host, spotter.script(SLEEPER))
    assert first_group(spotter)["Line"] == 2


def test_a_process_that_may_not_be_traced_gets_a_note(unprivileged):
    python = Path(shutil.copy("/usr/bin/python3", unprivileged.folder))
    python.chmod(0o111)  # nobody may trace a program that they may not read
    start(unprivileged, python, unprivileged.script(SLEEPER))
    assert "without the right to trace the job" in unprivileged("stacks", "job").stdout
