"""An operator's command or webhook hears of a stall, mirror lag, a fired rule and the end."""

import json
import os
import queue
import signal

import pytest
from harness import DEADLINE_S, free_port, wait_until, write
from loopback import Reply, Service
from serving import Serving


@pytest.fixture
def hook():
    """Refuses each message once, as a busy service would."""
    heard, seen = queue.Queue(), set()

    def respond(request):
        if request.body not in seen:
            seen.add(request.body)
            return Reply(503)
        assert request.path == "/secret" and request.headers["content-type"] == "application/json"
        heard.put(json.loads(request.body))
        return Reply(200)

    with Service(respond) as service:
        service.next = lambda: heard.get(timeout=DEADLINE_S)
        service.target = f"{service.url}/secret"
        yield service


def recorder(spotter):
    program = write(spotter.folder / "my hook", '#!/bin/sh\ncat >> "$0.heard"\n')
    program.chmod(0o755)
    return program


def recorded(spotter):
    spotter.wait_for_no_process()
    return [
        json.loads(line) for line in (spotter.folder / "my hook.heard").read_text().splitlines()
    ]


def test_a_stall_and_the_end_reach_a_webhook_and_a_command(spotter, hook):
    spotter.script("import os, time; print(os.environ.get('SPOTTER_NOTIFY')); time.sleep(600)")
    options = ["--name", "j", "--stall-after", "1s", "--notify", recorder(spotter)]
    spotter("run", "-d", *options, "train.py", env={"SPOTTER_NOTIFY": hook.target})
    stall = hook.next()
    assert (stall["Event"], stall["TrainingJobStatus"]) == ("Stall", "InProgress")
    assert stall["text"] == "j: " + stall["Spotter"]["Stall"]["Summary"]
    spotter("stop", "j")
    end = hook.next()
    assert (end["Event"], end["TrainingJobStatus"], end["text"]) == (
        "Ended",
        "Stopped",
        "j: Stopped",
    )
    assert recorded(spotter) == [stall, end]
    assert spotter("logs", "j").stdout == "None\n"
    assert "secret" not in spotter("describe", "--json", "j").stdout
    assert "secret" not in (spotter.home / "jobs/j/spec.json").read_text()


def test_a_fired_rule_and_a_reason_come_as_text(spotter):
    spotter.script("print('loss=nan'); raise ValueError('$(touch pwned) \"x\"')")
    options = ["--metric", "loss=loss=(\\S+)", "--rule", "ExplodingTensor"]
    spotter("run", "--name", "j", *options, "--notify", recorder(spotter), "train.py", code=1)
    rule, end = recorded(spotter)
    assert (rule["Event"], rule["Rule"]["RuleEvaluationStatus"]) == ("RuleFired", "IssuesFound")
    assert end["FailureReason"] == spotter.describe("j")["FailureReason"]
    assert '$(touch pwned) "x"' in end["text"]
    assert end["FinalMetricDataList"][0]["Value"] == "NaN"


@pytest.mark.parametrize("killed", [["_keeper"], ["_keeper", "_agent"]], ids="+".join)
def test_the_end_of_a_job_whose_keeper_is_killed_is_told_once(spotter, killed):
    script = spotter.script("echo begun; sleep 600", "train.sh")
    hosts = 2 if killed == ["_keeper"] else 1
    spotter("run", "-d", "--name", "j", "--hosts", hosts, "--notify", recorder(spotter), script)
    spotter.wait_for_output("j", "begun")
    pids = [spotter.pid_of(command) for command in killed]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    heard = spotter.folder / "my hook.heard"
    if "_agent" in killed:
        spotter.wait_for_no_process()
        assert not heard.exists()
        spotter("ls")
    wait_until(heard.exists, "the message")
    reason = spotter.describe("j")["FailureReason"]
    (end,) = recorded(spotter)
    assert (end["Event"], end["text"]) == ("Ended", f"j: Failed: {reason}")
    assert "keeper process was killed" in reason


def test_a_mirror_that_cannot_commit_is_told(spotter, hook):
    spotter.script("""
        import os, time
        while not os.path.exists(os.environ["TMPDIR"] + "/go"):
            time.sleep(0.02)
        open(os.environ["SPOTTER_CHECKPOINT_DIR"] + "/state", "w").write("1")
        time.sleep(600)
    """)
    store = spotter.folder / "store"
    options = ["--checkpoints", store / "run", "--notify", hook.target]
    spotter("run", "-d", "--name", "j", *options, "train.py")
    wait_until(lambda: spotter.describe("j")["SecondaryStatus"] == "Training", "the start")
    store.rename(spotter.folder / "unmounted")
    store.write_text("")
    (spotter.folder / "tmp/go").touch()
    lag = hook.next()
    assert lag["Event"] == "MirrorLag"
    assert lag["Spotter"]["Mirror"]["LastError"] in lag["text"]
    assert "  Training  checkpoints lag " in spotter("ls").stdout


def test_a_notification_that_fails_or_hangs_harms_nothing(spotter):
    spotter.script("print('fine')")
    url = f"http://127.0.0.1:{free_port()}/secret"
    failing = write(spotter.folder / "post", 'printf "to $1\\nrefused by $1\\n" >&2; exit 3')
    targets = ["sleep 600", f"sh {failing} {url}", url]
    spotter("run", "--name", "j", *[f"--notify={target}" for target in targets], "train.py")
    wait_until(lambda: spotter("logs", "j").stderr.count("was not delivered") == 2, "two warnings")
    warnings = spotter("logs", "j").stderr
    assert "exited with code 3: refused by http...\n" in warnings
    assert "the webhook at 127.0.0.1:" in warnings
    assert "secret" not in warnings
    assert spotter.describe("j")["TrainingJobStatus"] == "Completed"
    spotter("rm", "j")


def test_a_target_that_cannot_work_is_refused(spotter):
    spotter.script("")
    for command in (["run", "--notify", "no-such-program", "train.py"], ["serve", "--notify", ""]):
        assert "neither an http(s) URL nor a program" in spotter(*command, code=2).stderr
    for url in ["http://", "https://chat.example/my secret", "http://chat.example:port/secret"]:
        refusal = spotter("run", "--notify", url, "train.py", code=2).stderr
        assert "a URL is malformed" in refusal and "secret" not in refusal


def test_the_server_tells_of_every_job(spotter, hook):
    server = Serving(spotter, "--images", "host", "--notify", hook.target)
    server.submit("j")
    assert hook.next()["text"] == "j: Completed"
    server.stop()
