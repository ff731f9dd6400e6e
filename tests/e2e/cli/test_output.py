"""The script's output, live and stored, and Spotter's own on a terminal."""

import json
import os
import random
import re
import signal
import subprocess
import termios
import threading
import time

import pytest
from harness import RELEASE_BINARY, wait_until
from loopback import Service, read_only_bucket, sealed
from terminal import Terminal


def test_output_is_whole_whatever_the_bytes(spotter):
    spotter.script("""
        import random, sys
        sys.stdout.buffer.write(random.Random(1).randbytes(3_000_000))
        sys.stderr.buffer.write(b"\\0\\xff no newline")
    """)
    live = spotter("run", "--name", "a", "train.py", text=False)
    stored = spotter("logs", "a", text=False)
    assert live.stdout == stored.stdout == random.Random(1).randbytes(3_000_000)
    assert b"\0\xff no newline\nspotter: a completed" in live.stderr
    assert stored.stderr == b"\0\xff no newline"
    lines = [json.loads(line) for line in spotter("logs", "--json", "a").stdout.split("\n")[:-1]]
    assert [line["Text"] for line in lines if line["Stream"] == "stderr"] == ["\0\ufffd no newline"]


def test_an_unflushed_print_appears_at_once_and_can_be_followed(spotter):
    spotter.script("""
        import os, time
        print("first")
        while not os.path.exists(os.environ["HOME"] + "/go"):
            time.sleep(0.01)
        print("last")
    """)
    run = spotter.start("run", "--name", "a", "train.py")
    assert run.stdout.readline() == "first\n"
    follower = spotter.start("logs", "-f", "-t", "a")
    assert re.fullmatch(r"[-\d]{10} [:\d]{8}\.\d{3} first\n", follower.stdout.readline())
    (spotter.folder / "user/go").touch()
    assert follower.stdout.read().endswith(" last\n")
    assert (run.wait(), follower.wait()) == (0, 0)


def test_the_tail_of_a_long_log_has_whole_lines_of_both_streams(spotter):
    go = spotter.folder / "go"
    spotter.script(f"""
        import os, time
        for number in range(30000):
            os.write(1, b"%99d\\n" % number)
        for stream, text in (1, b"begun "), (2, b"warning\\n"), (1, b"and ended\\nopen"):
            time.sleep(0.1)
            os.write(stream, text)
        while not os.path.exists("{go}"):
            time.sleep(0.02)
        print(" and closed")
    """)
    spotter("run", "-d", "--name", "a", "train.py")
    spotter.wait_for_output("a", "open")

    def tail(count, *options):
        return spotter("logs", "--host", "algo-1", "--tail", count, *options, "a")

    whole = spotter("logs", "a").stdout
    assert tail(2).stdout == "begun and ended\nopen" and "warning" not in tail(2).stderr
    for count in (4, 9000, 25000, 10**6):
        assert tail(count).stdout == "".join(whole.splitlines(True)[1 - count :])
    assert (tail(0).stdout, tail(1).stdout) == ("", "open")
    follower = spotter.start("logs", "-f", "-n", 2, "a")
    assert follower.stdout.readline() == "begun and ended\n"
    go.touch()
    assert follower.stdout.read() == "open and closed\n" and follower.wait() == 0


def test_redraws_of_a_progress_bar_become_a_few_lines(spotter):
    spotter.script("for i in range(1001): print(f'\\r{i}/1000', end='')")
    spotter("run", "--name", "a", "train.py")
    lines = spotter("logs", "-t", "a").stdout.splitlines()
    assert len(lines) < 20 and lines[-1].endswith(" 1000/1000")


def test_one_endless_line_takes_bounded_memory(spotter):
    spotter.prefix = [RELEASE_BINARY]
    spotter.script("head -c 200000000 /dev/zero; echo; touch $HOME/done; sleep 1000", "run.sh")
    spotter.start("run", "--name", "a", "run.sh", stdout=subprocess.DEVNULL)
    wait_until((spotter.folder / "user/done").exists, "the output")
    assert len(spotter.processes()) >= 5
    for pid in spotter.processes():
        with open(f"/proc/{pid}/status") as status:
            assert int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) < 32 * 1024


def test_a_reader_that_leaves_does_not_harm_the_job(spotter):
    spotter.script("for i in range(100_000): print(i)")
    run = spotter.start("run", "--name", "a", "train.py")
    run.stdout.close()
    assert run.wait() == 0
    assert spotter("logs", "a").stdout.endswith("\n99999\n")


def test_under_sync_a_command_keeps_its_terminal_its_last_words_and_its_code(spotter):
    spotter.script("""
        import os, sys, time
        print("ready", sys.stdout.isatty(), sys.stderr.isatty())
        while os.get_terminal_size() != (123, 45):
            time.sleep(0.01)
        sys.stderr.write("x" * 50_000 + "\\n")
        {}["last"]
    """)
    terminal = Terminal(spotter, "sync", "ckpt", "../store", "--", "python3", "train.py")
    terminal.read_until("ready")
    termios.tcsetwinsize(terminal.fd, (45, 123))
    text = terminal.read_until("error: KeyError: 'last' (train.py:6)")
    assert "ready True True\r\n" in text and "x" * 50_000 + "\r\nTraceback" in text
    assert terminal.child.wait() == 1
    os.close(terminal.fd)


def test_closing_the_terminal_leaves_the_job_running(spotter):
    spotter.script("""
        import os, time
        print("ready")
        while not os.path.exists(os.environ["HOME"] + "/go"):
            time.sleep(0.01)
    """)
    terminal = Terminal(spotter, "run", "--name", "a", "train.py")
    terminal.read_until("ready")
    os.close(terminal.fd)
    assert terminal.child.wait() == -signal.SIGHUP
    (spotter.folder / "user/go").touch()
    spotter("wait", "a")


def test_ctrl_c_reaches_the_script_as_sigterm_alone(spotter):
    spotter.script("""
        import signal
        signals = {signal.SIGINT, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        print("ready")
        print(signal.sigwait(signals).name)
    """)
    terminal = Terminal(spotter, "run", "train.py")
    terminal.read_until("ready")
    os.write(terminal.fd, b"\x03")
    assert "\nSIGTERM" in terminal.read_until("spotter resume")
    assert terminal.child.wait() == 143


def test_colour_is_for_terminals_that_want_it(spotter):
    spotter.script("open('/opt/ml/model/weights', 'w')")
    assert "\033[32m" in Terminal(spotter, "run", "train.py").read_until("model.tar.gz")
    plain = Terminal(spotter, "run", "train.py", env={"NO_COLOR": "1"})
    assert "\033" not in plain.read_until("model.tar.gz")
    assert "\033" not in spotter("run", "train.py").stderr


@pytest.fixture
def slow_input(spotter):
    """The options of a job whose download takes minutes."""
    serve = read_only_bucket({f"in/{number}": bytes(10_000) for number in range(3000)})
    one_at_a_time = threading.Lock()

    def respond(request):
        with one_at_a_time:
            time.sleep(0.05)
        return serve(request)

    with Service(respond) as service:
        service.handle_error = lambda *_: None  # the client hangs up when it is stopped
        sealed(spotter).env |= {
            "AWS_ENDPOINT_URL": service.url,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
        }
        yield ["--name", "a", "-i", "s3://data/in", spotter.script("")]


def test_a_long_transfer_has_a_bar_on_a_terminal_and_can_be_stopped(spotter, slow_input):
    terminal = Terminal(spotter, "run", *slow_input)
    bar = r"\rdownloading inputs \[[#-]+\] .* of 28.6 MiB, .*B/s, \w+ left\033\[K"
    assert re.search(bar, terminal.read_until("left\033[K"))
    os.write(terminal.fd, b"\x03")
    assert "a stopped after" in terminal.read_until("spotter resume")
    assert terminal.child.wait() == 143
    spotter("rm", "a")


def test_a_long_transfer_has_plain_lines_elsewhere_and_can_be_interrupted(spotter, slow_input):
    run = spotter.start("run", *slow_input)
    line = next(line for line in run.stderr if "downloading" in line)
    assert re.fullmatch(r"spotter: downloading inputs: [^\033\[]+ of 28.6 MiB, .*B/s.*\n", line)
    run.send_signal(signal.SIGUSR1)
    wait_until(lambda: spotter.describe("a")["Spotter"]["Attempt"] == 2, "attempt 2")
    assert "to save" not in spotter("stop", "a").stderr
