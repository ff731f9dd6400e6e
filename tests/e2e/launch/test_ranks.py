"""What holds for the ranks of any launcher: output, signals, stops and failures."""

import json
import os
import signal
import textwrap

import pytest
from agents import Channel
from harness import BINARY, wait_until, write
from prefixes import FolderPrefix
from ranks import ends, harsh_launcher, make_hosts

PRELUDE = """
import os, signal, sys, time
rank = int(os.environ["SPOTTER_RANK"])
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)
def meet():
    open(f"up-{rank}", "w").close()
    wait_for("up-0")
    wait_for("up-1")
"""


@pytest.fixture
def job(spotter):
    def make(script, procs=2, **options):
        script = PRELUDE + textwrap.dedent(script)
        env = harsh_launcher(spotter)
        return make_hosts(spotter, 1, "torch_distributed", script, env, procs, **options)[0]

    return make


def test_ranks_get_the_arguments_untouched_but_not_the_secret(job, spotter):
    odd = {"m": "", "note": "a b; $HOME ${local_rank}", "sep": ":"}
    host = job("import json; print(json.dumps([sys.argv[1:], dict(os.environ)]))", **odd)
    link = spotter.work / "train"
    link.symlink_to(BINARY)
    spotter.prefix = [link]
    host.launch({"SPOTTER_SECRET": "hush"}).finish()
    for rank, line in enumerate(sorted(host.out.splitlines())):
        argv, env = json.loads(line.removeprefix(f"[rank {rank}] "))
        assert argv == ["-m", "", "--note", odd["note"], "--sep", ":"]
        assert env["RANK"] == str(rank)
        assert "hush" not in env.values()
    assert ends(host.errors) == {0: "exited with code 0", 1: "exited with code 0"}


def test_an_unfinished_line_shows_and_never_shares_a_line(job):
    host = job(r"""
        if rank == 0:
            print("\r10%\r20%", end="")
            wait_for("go-0")
            print("\r30%", end="")
        else:
            wait_for("go-1")
            print("hello")
            print("last words", end="", file=sys.stderr)
    """).launch()
    host.wait_for("20%")
    host.tell("go-1")
    host.wait_for("hello")
    host.tell("go-0")
    host.finish()
    assert host.out == "\r[rank 0] 10%\r[rank 0] 20%\n[rank 1] hello\n\r[rank 0] 30%"
    assert "[rank 1] last words\nspotter: rank " in host.errors


def test_user_signals_reach_each_rank_and_spare_the_launcher(job):
    host = job("""
        def note(number, _):
            os.write(1, f"got {signal.Signals(number).name}\\n".encode())
        signal.signal(signal.SIGUSR1, note)
        signal.signal(signal.SIGUSR2, note)
        print("ready")
        wait_for("go")
    """).launch()
    host.wait_for("ready", 2)
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        host.child.send_signal(number)
        host.wait_for(f"got {number.name}", 2)
    host.tell("go")
    host.finish()
    assert host.out.count("got") == 4


SAVES_ON_RANK_0 = """
    def save(*_):
        os.write(1, b"saving\\n")
        wait_for("go")
        open("../checkpoints/whole.txt", "w").write("whole")
        sys.exit(0)
    os.makedirs("../checkpoints", exist_ok=True)
    if rank == 0:
        signal.signal(signal.SIGTERM, save)
    else:
        torn = open("../checkpoints/torn.bin", "wb", buffering=0)
        torn.write(b"half")
    print("ready")
    wait_for("never")
"""


def test_a_rank_saves_after_another_has_died_of_the_stop(job, spotter):
    store = spotter.work / "store"
    host = job(SAVES_ON_RANK_0)
    host.launch({"SPOTTER_CHECKPOINTS": str(store)}).wait_for("ready", 2)
    host.child.terminate()
    host.wait_for("killed by SIGTERM")
    host.tell("go")
    host.finish()
    assert ends(host.errors) == {
        1: "killed by SIGTERM, after it was asked to stop",
        0: "exited with code 0, after it was asked to stop",
    }
    assert host.out.count("saving") == 1
    assert "aborting" not in host.out
    prefix = FolderPrefix(spotter, store)
    assert prefix.plain() == []
    assert prefix.unfinished() == {"whole.txt": b"whole", "torn.bin": b"half"}


def test_the_grace_time_ends_a_rank_that_ignores_the_stop(job, spotter):
    host = job(SAVES_ON_RANK_0).launch({"SPOTTER_STOP_GRACE": "300ms"})
    host.wait_for("ready", 2)
    host.child.terminate()
    host.finish(137)
    assert "had not ended 300ms after" in (host.output / "failure").read_text()
    spotter.wait_for_no_process()


def test_a_slow_rank_gets_to_print_its_traceback_after_its_victim_has_died(job):
    host = job("""
        meet()
        if rank == 0:
            sys.exit(7)
        try:
            raise ValueError("bad batch")
        finally:
            wait_for("go")
    """)
    host.launch().wait_for("rank 0 on 127.0.0.1 exited with code 7")
    host.tell("go")
    host.finish(7)
    assert "[rank 1] ValueError: bad batch" in host.errors
    assert ends(host.errors) == {0: "exited with code 7", 1: "exited with code 1"}


@pytest.mark.parametrize(
    ("handler", "grace", "end"),
    [("SIG_DFL", "2m", "killed by SIGTERM"), ("SIG_IGN", "500ms", "killed by SIGKILL")],
)
def test_one_rank_killed_ends_the_others_and_keeps_its_status(job, spotter, handler, grace, end):
    host = job(f"""
        signal.signal(signal.SIGTERM, signal.{handler})
        meet()
        wait_for("never") if rank == 0 else os.kill(os.getpid(), signal.SIGKILL)
    """)
    host.launch({"SPOTTER_STOP_GRACE": grace}).finish(137)
    assert ends(host.errors) == {1: "killed by SIGKILL", 0: f"{end}, after it was asked to stop"}
    assert "killed by SIGKILL" in (host.output / "failure").read_text()
    spotter.wait_for_no_process()


def test_a_dead_rank_halts_the_mirror_while_the_others_run(job, spotter):
    host = job("wait_for('never') if rank == 0 else sys.exit(3)")
    channel = Channel(spotter)
    host.launch({"SPOTTER_HANDOFF": str(write(spotter.work / "handoff.json", "{}"))})
    wait_until(lambda: "Failing" in channel.messages(), "the report that halts the agent's mirror")
    assert 0 not in ends(host.errors)


@pytest.mark.parametrize("victim", ["--no_python", "_launch", "train"])
def test_no_rank_outlives_the_processes_above_it(job, spotter, victim):
    host = job("print('ready'); wait_for('never')").launch({"SPOTTER_STOP_GRACE": "300ms"})
    host.wait_for("ready", 2)
    pid = max(
        (victim in argv, "_launch" not in argv, pid) for pid, argv in spotter.processes().items()
    )[2]
    os.kill(pid, signal.SIGKILL)
    host.finish(-9 if victim == "train" else 137)
    spotter.wait_for_no_process()


def test_a_python_without_pytorch_is_named(spotter):
    (host,) = make_hosts(spotter, 1, "torch_distributed", "pass", {})
    assert "No module named 'torch'" in host.fails()[:150]


def test_a_stop_of_two_hosts_is_a_stop_and_keeps_the_one_save(spotter):
    go = spotter.work / "go"
    script = spotter.script(
        PRELUDE
        + textwrap.dedent(f"""
        def save(*_):
            wait_for("{go}")
            open(os.environ["SPOTTER_CHECKPOINT_DIR"] + "/state.txt", "w").write("saved")
            sys.exit(0)
        if rank == 2:
            signal.signal(signal.SIGTERM, save)
        print("ready")
        wait_for("never")
    """)
    )
    options = ["--hosts", 2, "--procs-per-host", 2, "--launcher", "torchrun"]
    spotter("run", "-d", "--name", "a", *options, script, env=harsh_launcher(spotter))
    wait_until(lambda: spotter("logs", "a").stdout.count("ready") == 4, "four ranks")
    spotter.start("stop", "a")
    wait_until(lambda: spotter("logs", "a").stderr.count("by SIGTERM") == 3, "three ranks to end")
    go.touch()
    spotter("wait", "a", code=143)
    assert "FailureReason" not in spotter.describe("a")
    assert spotter.stored("a", "checkpoints/state.txt").read_text() == "saved"


def test_hosts_without_a_launcher_get_no_rank_variables(spotter):
    script = spotter.script("env | grep -E 'RANK|WORLD_SIZE|MASTER_|TF_CONFIG|SECRET'; :", "run.sh")
    assert spotter("run", "--hosts", 2, script).stdout == ""


def test_a_rank_that_ends_ahead_of_its_output_loses_none_and_has_not_failed(spotter):
    script = "import sys; sys.stdout.write('0123456789\\n' * 20000); open('over', 'w')"
    (host,) = make_hosts(spotter, 1, "multi_worker_mirrored_strategy", script, {})
    child = host.start()
    wait_until((host.code / "over").exists, "the rank to end while nobody reads")
    out, errors = child.communicate()
    assert child.returncode == 0, errors
    assert out == "[rank 0] 0123456789\n" * 20000
