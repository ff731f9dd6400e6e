"""Spot notices, from a loopback stand-in for EC2's metadata service, and SIGUSR1."""

import datetime
import http.server
import json
import os
import signal
import threading

import pytest
from harness import wait_until, write

SAVE_ON_TERM = """
    import os, signal, time

    if os.path.exists("/opt/ml/checkpoints/state.json"):
        print("resumed in attempt", os.environ["SPOTTER_ATTEMPT"])
        raise SystemExit
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    print("ready")
    signal.sigwait({signal.SIGTERM})
    print("saving")
    while not os.path.exists(os.environ["HOME"] + "/go"):
        time.sleep(0.01)
    with open("/opt/ml/checkpoints/state.json", "w") as out:
        out.write('{"step": 1000}')
    raise SystemExit(143)
"""


class Metadata(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body=b""):
        self.server.requests += 1
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.answer(200, b"token")

    def do_GET(self):
        assert self.path == "/latest/meta-data/spot/instance-action"
        assert self.headers["x-aws-ec2-metadata-token"] == "token"
        if self.server.seconds is None:
            return self.answer(404)
        # Counted from the first time it is asked for, however late that is.
        left = datetime.timedelta(seconds=self.server.seconds)
        self.server.due = self.server.due or datetime.datetime.now(datetime.UTC) + left
        notice = {"action": "terminate", "time": self.server.due.isoformat()}
        self.answer(200, json.dumps(notice).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def metadata(spotter):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as server:
        server.seconds, server.due, server.requests = None, None, 0
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        spotter.env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        spotter.env["AWS_EC2_METADATA_DISABLED"] = "false"
        yield server
        server.shutdown()


def start(spotter, spot=True, **stopping):
    spotter.script(SAVE_ON_TERM)
    request = {
        "HyperParameters": {"sagemaker_program": "train.py"},
        "EnableManagedSpotTraining": spot,
        "StoppingCondition": stopping,
    }
    job = write(spotter.folder / "job.json", json.dumps(request))
    return spotter.start("run", "--name", "a", "--source-dir", ".", "--job", job)


def message(spotter):
    last = spotter.describe("a")["SecondaryStatusTransitions"][-1]
    return f"{last['Status']}: {last['StatusMessage']}"


def test_a_notice_leads_to_a_save_and_a_resume_without_a_retry(spotter, metadata):
    run = start(spotter)
    spotter.wait_for_output("a", "ready")
    metadata.seconds = 100
    spotter.wait_for_output("a", "saving")
    (spotter.folder / "user/go").touch()
    wait_until(lambda: message(spotter).startswith("Interrupted: All is stored"), "the upload")
    assert spotter.stored("a", "checkpoints/state.json").exists()
    metadata.seconds = None
    assert run.communicate()[0].endswith("resumed in attempt 2\n")
    assert run.returncode == 0


def test_a_script_that_saves_too_slowly_is_killed_in_time_for_the_upload(spotter, metadata):
    start(spotter)
    spotter.wait_for_output("a", "ready")
    metadata.seconds = 4
    wait_until(lambda: spotter.describe("a")["Spotter"]["Attempt"] == 2, "attempt 2", timeout=60)
    assert "was killed" in spotter("logs", "a").stderr


@pytest.mark.parametrize("process", ["_agent", "_keeper", "run"])
def test_sigusr1_interrupts_any_job(spotter, metadata, process):
    run = start(spotter, spot=False)
    spotter.wait_for_output("a", "ready")
    os.kill(spotter.pid_of(process), signal.SIGUSR1)
    wait_until(lambda: message(spotter).startswith("Interrupted"), "the status")
    (spotter.folder / "user/go").touch()
    assert run.communicate()[0].endswith("resumed in attempt 2\n")
    assert run.returncode == 0
    assert metadata.requests == 0


def test_a_spot_job_is_warned_early_and_ends_at_its_longest_wait(spotter, metadata):
    spotter.env["AWS_EC2_METADATA_DISABLED"] = "true"
    (spotter.folder / "user/go").touch()
    run = start(spotter, MaxWaitTimeInSeconds=1)
    assert "names no place for its checkpoints" in run.communicate()[1]
    assert run.returncode == 143
    assert spotter.describe("a")["SecondaryStatus"] == "MaxWaitTimeExceeded"
    assert metadata.requests == 0


def test_a_spot_job_that_saves_nothing_is_told(spotter):
    start(spotter, MaxRuntimeInSeconds=20)
    wait_until(lambda: "has saved nothing" in spotter("logs", "a", code=None).stderr, "a warning")
