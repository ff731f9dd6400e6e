"""`run --interactive` gives the script the terminal, and `exec` enters a running job."""

import subprocess
import termios

import pytest
from harness import untar, wait_until
from refusals import assert_refused
from terminals import Terminal

DEBUGGED = """
    import os, signal, time
    answer = 6 * 7
    breakpoint()
    print("columns", os.get_terminal_size().columns, "name", input("name? "))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # pdb has set its own
    try:
        print("sleeping")
        time.sleep(600)
    except KeyboardInterrupt:
        print("the script got Ctrl-C")
"""

WAITER = """
    cd /; echo ready
    until [ -e "$SM_MODEL_DIR/done" ]; do sleep 0.1; done
"""


def test_a_debugging_session(spotter):
    spotter.script(DEBUGGED)
    call = ["run", "--name", "j", "--interactive", "--stall-after", "1s", "train.py"]
    with Terminal(spotter, *call) as terminal:
        terminal.shows("(Pdb) ")
        # At each prompt, this job waits until another with a longer limit has stalled.
        clock = ["run", "--stall-after", "1500ms", "--on-stall", "fail", "--", "sleep", "600"]
        spotter(*clock, code=1)
        termios.tcsetwinsize(terminal.slave, (30, 77))
        terminal.type("p answer\r")
        seen = terminal.shows("42\r\n")
        terminal.type("c\r")
        seen += terminal.shows("name? ")
        spotter(*clock, code=1)
        terminal.type("Ada\r")
        seen += terminal.shows("columns 77 name Ada")
        assert "stall" not in seen.lower()
        wait_until(lambda: spotter.describe("j")["Spotter"]["Stall"], "the real hang to be seen")
        terminal.type("\x03")
        terminal.shows("the script got Ctrl-C")
        terminal.ends(0)
    assert "(Pdb) p answer\n42\n" in spotter("logs", "j").stdout


def test_a_failure_has_its_reason_and_each_attempt_the_terminal(spotter):
    spotter.script('print(1 / int(input("divisor" + "? ")))')
    call = ["run", "--name", "j", "--interactive", "--retries", "1", "--", "python3", "train.py"]
    with Terminal(spotter, *call) as terminal:
        for _ in range(2):
            terminal.shows("divisor? ")
            terminal.type("0\r")
        terminal.ends(1)
    reason = spotter.describe("j")["FailureReason"]
    assert "ZeroDivisionError" in reason and "train.py" in reason


def test_a_stop_lets_a_script_below_a_shell_save(spotter):
    spotter.script("""
        import os, signal, sys, time
        def save(*_):
            while os.getppid() == shell:
                time.sleep(0.01)
            open("/opt/ml/checkpoints/last", "w").write("saved")
            sys.exit(0)
        shell = os.getppid()
        signal.signal(signal.SIGTERM, save)
        input("ready")
    """)
    call = ["run", "--name", "j", "--interactive", "--", "sh", "-c", "python3 train.py; true"]
    with Terminal(spotter, *call) as terminal:
        terminal.shows("ready")
        wait_until(lambda: not terminal.is_as_it_was(), "the script to have the keys")
        spotter("stop", "j")
        terminal.ends(spotter("wait", "j", code=None).returncode)
    assert spotter.stored("j", "checkpoints/last").read_text() == "saved"


def test_no_script_waits_for_a_user_who_is_gone(spotter):
    spotter.script("""
        try:
            input("ready")
        except EOFError:
            print("nobody is there")
    """)
    with Terminal(spotter, "run", "--name", "j", "--interactive", "train.py") as terminal:
        terminal.shows("ready")
        terminal.hang_up()
        spotter("wait", "j")
    assert "nobody is there" in spotter("logs", "j").stdout


def test_commands_may_be_piped_in(spotter):
    spotter.script("answer = 6 * 7\nbreakpoint()\nprint()")
    child = spotter.start("run", "--interactive", "train.py", stdin=subprocess.PIPE)
    out, errors = child.communicate("p answer\n", timeout=60)
    assert "42\n" in out and "BdbQuit" in errors


def test_a_breakpoint_without_a_terminal_names_the_option(spotter):
    spotter("run", "--name", "j", spotter.script("breakpoint()\nprint()"), code=1)
    assert "--interactive" in spotter("describe", "j").stdout


@pytest.mark.parametrize(
    "options, words",
    [("", "needs a terminal"), ("-d", "leave out --detach"), ("--hosts 2", "to one process")],
)
def test_where_it_cannot_work(spotter, options, words):
    spotter.script("")
    assert_refused(spotter, ["run", "--interactive", *options.split(), "train.py"], words)


def check_exec(spotter, *options):
    spotter.script(WAITER, "wait.sh")
    spotter(
        "run", "-d", "--name", "j_1", "-e", "X=a b", "-p", "lr=3", *options, "--", "sh", "wait.sh"
    )
    look = 'echo "$X|$SM_HP_LR|$1"; cat wait.sh "$SM_INPUT_CONFIG_DIR/hyperparameters.json"; exit 7'
    seen = spotter("exec", "j_1", "sh", "-c", look, "sh", "$HOME; *", code=7).stdout
    assert seen.startswith("a b|3|$HOME; *\n") and "echo ready" in seen and '"lr"' in seen
    assert "not found" in spotter("exec", "j_1", "--", "no-such-program", code=127).stderr
    with Terminal(spotter, "exec", "j_1") as terminal:
        terminal.shows("[j-1] ")
        terminal.type('echo "$((6 * 7))" | tee "$SM_MODEL_DIR/note"; exit 3\r')
        terminal.shows("42")
        terminal.ends(3)
    # The job ends while this command is still inside it.
    spotter.start("exec", "j_1", "sh", "-c", 'touch "$SM_MODEL_DIR/done"; exec sleep 600')
    spotter("wait", "j_1")
    assert "warning" not in (log := spotter("logs", "j_1").stderr), log
    assert untar(spotter.stored("j-1", "output/model.tar.gz"))["note"] == b"42\n"
    assert "has ended" in spotter("exec", "j_1", "true", code=2).stderr


@pytest.mark.parametrize("user", ["spotter", "unprivileged"])
def test_exec(request, user):
    check_exec(request.getfixturevalue(user))


def test_exec_has_the_hosts_own_view_and_python(spotter):
    spotter.script("import sys, time; print(sys.prefix); time.sleep(600)")
    spotter("run", "-d", "--name", "j", "--hosts", "2", "train.py")
    look = "import os, socket, sys; print(socket.gethostname(), os.getcwd(), sys.prefix)"
    host, cwd, prefix = spotter(
        "exec", "--host", "algo-2", "j", "python", "-c", look
    ).stdout.split()
    assert (host, cwd) == ("algo-2", "/opt/ml/code")
    spotter.wait_for_output("j", f"[algo-2] {prefix}\n")


@pytest.mark.full
@pytest.mark.parametrize("box", ["rootless", "docker"], indirect=True)
def test_in_an_image(box):
    image = box.image("USER 1000")
    check_exec(box.spotter, "--image", image)
    ask = 'trap "echo caught; exit 0" INT; echo ready; read -r word; echo "got $word"; read -r word'
    call = ["run", "--interactive", "--image", image, "--", "sh", "-c", ask]
    with Terminal(box.spotter, *call) as terminal:
        terminal.shows("ready")
        terminal.type("keys\r")
        terminal.shows("got keys")
        terminal.type("\x03")
        terminal.shows("caught")
        terminal.shows("completed")


@pytest.mark.full
def test_on_slurm(slurm):
    check_exec(slurm.spotter, "--backend", "slurm")
    call = ["run", "--interactive", "--backend", "slurm", "wait.sh"]
    assert "cannot reach a cluster's node" in slurm.spotter(*call, code=2).stderr


@pytest.mark.full
def test_exec_has_the_variables_of_an_images_own_toolkit(box):
    spotter = box.spotter
    spotter.script("import time; print('ready'); time.sleep(600)")
    spotter("run", "-d", "--name", "j", "--image", box.toolkit_image(), "-p", "lr=3", "train.py")
    spotter.wait_for_output("j", "ready")
    assert spotter("exec", "j", "sh", "-c", "echo $SM_HP_LR; pwd").stdout == "3\n/opt/ml/code\n"
    spotter("stop", "j")
