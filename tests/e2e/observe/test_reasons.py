"""Real programs fail under `spotter run`, and the reason gives the cause and the place."""

import os
from pathlib import Path

import pytest
from container import Container
from harness import BINARY, ROOT, TOOLS, free_port, wait_until

# A name, the exit code, the reason, and a script whose line `# here` is the place.
PYTHON = [
    (
        "deepest_user_frame",
        1,
        "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0) ({place})",
        """
        import json
        def parse():
            return json.loads("")  # here
        parse()
        """,
    ),
    (
        "bare_assert",
        1,
        "AssertionError ({place})",
        "assert 1 == 2  # here",
    ),
    (
        "own_class_and_several_lines",
        1,
        "Diverged: the losses were: nan, nan ({place})",
        """
        class Diverged(Exception): pass
        raise Diverged("the losses were:\\nnan, nan")  # here
        """,
    ),
    (
        "syntax",
        1,
        "SyntaxError: '(' was never closed ({place})",
        "print(1  # here",
    ),
    (
        "recursion",
        1,
        "RecursionError: maximum recursion depth exceeded ({place})",
        """
        def walk(n=0): return (lambda: walk(n))()  # here
        walk()
        """,
    ),
    (
        "explicit_chain",
        1,
        "KeyError: 'lr' ({place}); then RuntimeError: bad config",
        """
        try:
            {}["lr"]  # here
        except KeyError as error:
            raise RuntimeError("bad config") from error
        """,
    ),
    (
        "failed_cleanup",
        1,
        "KeyError: 'lr' ({place}); then OSError: [Errno 9] Bad file descriptor",
        """
        import os
        try:
            {}["lr"]  # here
        finally:
            os.close(99)
        """,
    ),
    (
        "expected_miss",
        1,
        "ZeroDivisionError: division by zero ({place}); while handling KeyError: 'lr'",
        """
        try:
            {}["lr"]
        except KeyError:
            1 / 0  # here
        """,
    ),
    (
        "group",
        1,
        "ValueError: shard 1 ({place}); also OSError: shard 2",
        """
        import asyncio
        async def one(): raise ValueError("shard 1")  # here
        async def two(): raise OSError("shard 2")
        async def main():
            async with asyncio.TaskGroup() as group:
                group.create_task(one())
                group.create_task(two())
        asyncio.run(main())
        """,
    ),
    (
        "error_at_shutdown",
        1,
        "ValueError: first ({place})",
        """
        class Writer:
            def __del__(self): raise OSError("later")
        writer = Writer()
        raise ValueError("first")  # here
        """,
    ),
    (
        "pool_worker",
        1,
        "ZeroDivisionError: division by zero ({place})",
        """
        import multiprocessing
        def work(n): return 1 / n  # here
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, [0])
        """,
    ),
    (
        "child_script",
        1,
        "ValueError: in the child ({place})",
        """
        import subprocess, sys
        if sys.argv[1:]:
            raise ValueError("in the child")  # here
        subprocess.run([sys.executable, __file__, "child"], check=True)
        """,
    ),
    (
        "silent_child",
        1,
        "subprocess.CalledProcessError: Command 'false' returned non-zero exit status 1. ({place})",
        """
        import subprocess
        subprocess.run("false", check=True)  # here
        """,
    ),
    (
        "thread_then_main",
        1,
        "KeyError: 'main' ({place})",
        """
        import threading
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start(); thread.join()
        {}["main"]  # here
        """,
    ),
    (
        "worker_whose_code_is_passed_on",
        1,
        "train.py exited with code 1 after printing: ValueError: in the worker ({place})",
        """
        import multiprocessing, sys, time
        def work(): raise ValueError("in the worker")  # here
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(); worker.join()
        print("the worker has ended")
        sys.exit(worker.exitcode)
        """,
    ),
    (
        "caught_printed_and_exit",
        255,
        "ZeroDivisionError: division by zero ({place})",
        """
        import sys, traceback
        try:
            1 / 0  # here
        except Exception:
            traceback.print_exc()
            sys.exit(255)
        """,
    ),
    (
        "handled_long_ago",
        7,
        "train.py exited with code 7",
        """
        import logging, sys
        try:
            1 / 0
        except Exception:
            logging.exception("trying another way")
        for step in range(10):
            logging.warning("step %d", step)
        sys.exit(7)
        """,
    ),
    (
        "after_a_progress_bar",
        1,
        "ValueError: nan ({place})",
        """
        import sys
        for step in range(3000):
            sys.stderr.write(f"\\r\\x1b[32m{step}%|##  |\\x1b[0m")
        raise ValueError("nan")  # here
        """,
    ),
    (
        "exit_with_message",
        1,
        "train.py exited with code 1 after printing: no labels found",
        'raise SystemExit("no labels found")',
    ),
    (
        "segfault",
        139,
        "killed by SIGSEGV ({place})",
        """
        import ctypes, threading, time
        threading.Thread(target=time.sleep, args=[100], daemon=True).start()
        ctypes.string_at(0)  # here
        """,
    ),
    (
        "interrupt",
        130,
        "KeyboardInterrupt ({place})",
        "raise KeyboardInterrupt  # here",
    ),
    (
        "kill_without_evidence",
        137,
        "killed by SIGKILL",
        "import os; os.kill(os.getpid(), 9)",
    ),
]


def fail(spotter, *args, code=1, **options):
    """The reason, without its prefix, of a job that fails."""
    spotter("run", "--name", "job", *args, code=code, **options)
    prefix, reason = spotter.describe("job")["FailureReason"].split(": ", 1)
    assert prefix == "AlgorithmError"
    return reason


def place_in(script, mark="# here"):
    lines = enumerate(script.read_text().splitlines(), 1)
    return next((f"{script.name}:{number}" for number, line in lines if mark in line), None)


@pytest.mark.parametrize(
    ("code", "reason", "text"), [pytest.param(*c[1:], id=c[0]) for c in PYTHON]
)
def test_python(spotter, code, reason, text):
    place = place_in(spotter.script(text))
    assert fail(spotter, "train.py", code=code) == reason.format(place=place)


@pytest.mark.parametrize("name", ["explicit_chain", "caught_printed_and_exit", "segfault"])
def test_train_alone_and_sync_give_the_same_reason_and_code(spotter, name):
    ((_, code, reason, text),) = [case for case in PYTHON if case[0] == name]
    reason = reason.format(place=place_in(spotter.script(text)))
    ml = Container(spotter)
    ml.job("train.py", text)
    assert ml.fails(code) == f"AlgorithmError: {reason}\n"
    result = spotter("sync", "ckpt", "../store", "--", "python3", "train.py", code=code)
    assert f"spotter: error: {reason}\n" in result.stderr


@pytest.mark.parametrize("command", ["train", "sync"])
def test_the_last_traceback_reaches_a_late_reader_after_a_flood(spotter, command):
    text = "import sys\nsys.stderr.write('x' * 200_000 + '\\n')\nopen('ended', 'w')\n{}['last']"
    ml = Container(spotter)
    ml.job("train.py", text)
    arguments = ["ckpt", "../store", "--", "python3", "train.py"] if command == "sync" else []
    child = spotter.start(command, *arguments, env=ml.env, cwd=ml.code)
    wait_until((ml.code / "ended").exists, "the script's last line")
    errors = child.communicate()[1]
    assert child.returncode == 1
    assert "x" * 200_000 in errors and "\nKeyError: 'last'\n" in errors


@pytest.mark.parametrize(
    ("command", "code", "reason"),
    [
        ("python3 crash.py", 139, "killed by SIGSEGV (crash.py:1)"),
        ("sh -c 'kill -9 $$'", 137, "killed by SIGKILL"),
        ("trian", 127, "line 3: trian: command not found"),
    ],
)
def test_below_a_shell(spotter, command, code, reason):
    spotter.script("import ctypes; ctypes.string_at(0)", "crash.py")
    spotter.script(f"#!/bin/bash\nset -e\n{command}\necho done\n", "run.sh")
    assert fail(spotter, "run.sh", code=code).endswith(reason)


@pytest.mark.parametrize(
    ("param", "reason"),
    [
        ("verbose=True", "unrecognized arguments: True (hyperparameter verbose)"),
        ("lr=fast", "argument --lr: invalid float value: 'fast' (hyperparameter lr)"),
    ],
)
def test_refused_argument_is_tied_to_its_hyperparameter(spotter, param, reason):
    spotter.script("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        parser.add_argument("--verbose", action="store_true")
        parser.parse_args()
    """)
    assert fail(spotter, "-p", param, "train.py", code=2) == f"train.py: error: {reason}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [("bad labels", "bad labels"), ("Training Execution failed.", "KeyError: 3 (train.py:3)")],
)
def test_failure_file_wins_unless_it_is_generic(spotter, text, reason):
    spotter.script(f"""
        import os
        open(os.environ["SM_OUTPUT_DIR"] + "/failure", "w").write({text!r})
        raise KeyError(3)
    """)
    assert fail(spotter, "train.py") == reason
    (written,) = Path(spotter.describe("job")["Spotter"]["Folder"]).rglob("failure")
    assert written.read_text() == text


def test_describe_shows_the_traceback_the_effects_and_a_hint(spotter):
    spotter.script("import absent_package", "lib/model.py")
    spotter.script("""
        import atexit
        atexit.register(lambda: 1 / 0)
        import lib.model
    """)
    reason = "ModuleNotFoundError: No module named 'absent_package' (lib/model.py:1)"
    assert fail(spotter, "train.py") == reason
    shown = spotter("describe", "job").stdout
    assert 'train.py", line 3, in <module>\n      import lib.model\n' in shown
    assert "Set aside as effects\n  ZeroDivisionError: division by zero (train.py:2)\n" in shown
    assert "Hint\n  A package must be in requirements.txt" in shown


def cramp(spotter, folder, options):
    """Makes `folder` a small volume, for Spotter and its job alone."""
    mount = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
    spotter.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder, BINARY]


@pytest.mark.parametrize(
    ("options", "text", "code", "reason"),
    [
        (
            "size=1m",
            "file.write(bytes(2 << 20))",
            1,
            "was full (1.0 MiB of 1.0 MiB used): OSError: [Errno 28] No space left on device",
        ),
        (
            "size=1m",
            "file.truncate(2 << 20); mmap.mmap(file.fileno(), 0).write(bytes(2 << 20))",
            135,
            "was full (1.0 MiB of 1.0 MiB used): killed by SIGBUS",
        ),
        (
            "nr_inodes=20",
            "[open(f'{n}', 'w') for n in range(50)]",
            1,
            "ran out of inodes (20 of 20 used): OSError: [Errno 28] No space left on device",
        ),
    ],
)
def test_full_volume_is_named(spotter, options, text, code, reason):
    folder = spotter.env["TMPDIR"]
    spotter.script(f"import mmap, os; os.chdir({folder!r}); file = open('big', 'w+b')\n{text}")
    cramp(spotter, folder, options)
    found = fail(spotter, "train.py", code=code)
    assert found.startswith(f"the volume of {folder} {reason}"[:150])
    assert "(train.py:2)" in found[:184]


@pytest.fixture
def small_cgroup():
    """The file to join a new memory cgroup by, below our own. Its limit is 256 MiB."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in own:
        parent, limit = "/sys/fs/cgroup/memory" + own["memory"], "memory.limit_in_bytes"
    else:
        parent, limit = "/sys/fs/cgroup" + own[""], "memory.max"
    cgroup = Path(parent, f"spotter-test-{os.getpid()}")
    cgroup.mkdir()
    try:
        (cgroup / limit).write_text(str(256 << 20))
        yield cgroup / "cgroup.procs"
        wait_until(lambda: not (cgroup / "cgroup.procs").read_text(), "the cgroup to empty")
    finally:
        cgroup.rmdir()


@pytest.mark.full
def test_out_of_memory_gives_peak_and_limit(small_cgroup, spotter):
    spotter.script("""
        open("/proc/self/oom_score_adj", "w").write("1000")
        rows = [b"x" * (1 << 20) for _ in range(1024)]
    """)
    spotter.prefix = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', small_cgroup, BINARY]
    reason = fail(spotter, "train.py", code=137)
    assert reason.startswith("out of memory (peak 25")
    assert reason.endswith("limit 256 MiB): killed by SIGKILL")


@pytest.fixture
def torch_script(spotter):
    spotter.env["PATH"] = f"{TOOLS / 'torch/bin'}:{spotter.env['PATH']}"
    return spotter.script((ROOT / "tests/failures/programs/torch_faults.py").read_text())


@pytest.mark.full
def test_missing_file_in_a_loader_worker_under_spawn(spotter, torch_script):
    assert fail(spotter, "train.py", "spawn_worker") == (
        "FileNotFoundError: [Errno 2] No such file or directory: 'images/0.png' "
        f"({place_in(torch_script, '# here: worker')}, process 1)"
    )


@pytest.mark.full
def test_rank_that_exits_slowly_is_named_though_torchrun_blames_its_peer(spotter, torch_script):
    script = """
        #!/bin/sh
        export GLOO_SOCKET_IFNAME=lo
        python -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 \\
            --master-port "$PORT" train.py rank_lingers
    """
    spotter.script(script, "run.sh")
    reason = fail(spotter, "-e", f"PORT={free_port()}", "run.sh")
    assert reason == f"ValueError: bad batch ({place_in(torch_script, '# here: linger')}, rank 1)"


@pytest.mark.full
def test_batch_larger_than_shared_memory(spotter, torch_script):
    cramp(spotter, "/dev/shm", "size=1m")
    reason = fail(spotter, "train.py", "shared_memory")
    assert reason.startswith("/dev/shm was ")
    assert "1.0 MiB" in reason[:100]
    assert "--shm-size" in spotter.describe("job")["Spotter"]["Diagnosis"]["Hint"]


def test_a_logged_crash_with_code_0_completes_with_a_notice(spotter):
    spotter.script("""
        import logging
        try:
            [][3]
        except IndexError:
            logging.exception("training failed")
    """)
    result = spotter("run", "--name", "j", "train.py")
    answer = spotter.describe("j")
    notice = answer["Spotter"]["Notice"]["Summary"]
    assert answer["TrainingJobStatus"] == "Completed"
    assert notice.startswith("train.py exited with code 0 after printing: IndexError: list index")
    assert f"spotter: warning: {notice}" in result.stderr
    assert notice in spotter("describe", "j").stdout


@pytest.mark.parametrize("line", ["import sagemaker_containers", "import sagemaker_training.env"])
def test_a_package_of_the_images_of_aws_is_named_as_such(spotter, line):
    spotter("run", "--name", "job", spotter.script(line), code=1)
    reason = spotter.describe("job")["FailureReason"]
    assert "No module named 'sagemaker_" in reason
    assert "(train.py:1); that package comes with AWS's training images" in reason
