"""Spotter masks secrets wherever it speaks, and passes on the script's output as it is."""

import json

from container import Container
from harness import wait_until, write
from paging import Page
from serving import Serving


def hook(spotter, command="cat"):
    program = write(spotter.folder / "hook", f'#!/bin/sh\n{command} >> "$0.heard"\n')
    program.chmod(0o755)
    return program


def heard(spotter, text):
    path = spotter.folder / "hook.heard"
    wait_until(lambda: path.exists() and text in path.read_text(), "the notification")
    return path.read_text()


def test_secrets_of_every_origin_are_masked_before_the_reason_is_cut(spotter):
    spotter.script("""
        import os, sys
        told = [os.environ["SM_HP_HUB_TOKEN"], os.environ["DB_PASSWORD"], os.environ["SHELL_TOKEN"]]
        told += [sys.argv[-1], "https://me:DUMMY-url@git.example"]
        raise ValueError(" ".join(told * 40))
    """)
    options = ["-p", "hub_token=DUMMY-param", "-p", "lr=0.125", "-e", "DB_PASSWORD=DUMMY-env"]
    run = spotter(
        *["run", "--name", "j", *options, "--notify", hook(spotter), "train.py"],
        *["--api-key", "DUMMY-arg"],
        env={"SHELL_TOKEN": "DUMMY-shell"},
        code=1,
    )
    printed = "DUMMY-param DUMMY-env DUMMY-shell DUMMY-arg https://me:DUMMY-url@git.example"
    logs = spotter("logs", "j")
    assert printed in run.stderr and printed in logs.stdout + logs.stderr
    described = spotter.describe("j")
    reason = described["FailureReason"]
    assert "ValueError: <hidden> <hidden> <hidden> <hidden> https://me:<hidden>@git" in reason
    assert "train.py:4" in reason and described["HyperParameters"]["lr"] == "0.125"
    said = [
        *(line for line in run.stderr.splitlines() if line.startswith("spotter:")),
        heard(spotter, "Ended"),
        json.dumps(described),
        spotter("describe", "j").stdout,
        spotter("wait", "--json", "j", code=1).stdout,
        spotter("ls", "--json").stdout,
    ]
    assert [text for text in said if "DU" in text] == []
    shown = spotter("describe", "--show-secrets", "j").stdout
    assert "hub_token=DUMMY-param" in shown and "--api-key DUMMY-arg" in shown


def test_a_stall_report_is_masked(spotter):
    spotter.script("""
        import os
        os.mkfifo(path := os.environ["TMPDIR"] + "/" + os.environ["A_TOKEN"])
        os.read(os.open(path, os.O_RDWR), 1); login(password="DUMMY-code")
    """)
    options = ["--name", "j", "-e", "A_TOKEN=DUMMY-env", "--stall-after", "1s"]
    spotter("run", "-d", *options, "--notify", hook(spotter), "train.py")
    wait_until(lambda: "<hidden>" in spotter("stacks", "j", code=None).stdout, "the script's wait")
    said = heard(spotter, "Stall") + spotter("stacks", "j").stdout + spotter("logs", "j").stderr
    assert "DUMMY" not in said


def test_train_alone_masks_its_log_and_the_failure_file(spotter):
    ml = Container(spotter)
    ml.job("train.py", "import sys; raise ValueError(sys.argv[-1])", hub_token='"DUMMY-param"')
    lines = spotter("train", env=ml.env, code=1).stderr.splitlines()
    ours = "\n".join(line for line in lines if line.startswith("spotter:"))
    assert "--hub_token '<hidden>'" in ours and "DUMMY" not in ours
    assert "ValueError: DUMMY-param" in lines
    assert "ValueError: <hidden>" in (ml.base / "output/failure").read_text()


def test_the_api_echoes_the_request_and_the_page_does_not(server):
    request = server.request("j", 'echo "error: refused $A_TOKEN" >&2; exit 1')
    request["HyperParameters"]["db"] = '"postgres://me:DUMMY-url@db.example"'
    server.sagemaker.create_training_job(**request, Environment={"A_TOKEN": "DUMMY-env"})
    answer = server.wait("j")
    assert answer["HyperParameters"] == request["HyperParameters"]
    assert answer["Environment"] == {"A_TOKEN": "DUMMY-env"}
    assert "refused <hidden>" in answer["FailureReason"]
    page = Page(server)
    shown = json.dumps([page("ListJobs"), page("DescribeJob", Name="j")])
    assert "postgres://me:<hidden>@db.example" in shown and "DUMMY" not in shown


def test_an_api_job_gets_only_those_secrets_of_the_server_that_are_passed_on(spotter):
    env = {"CHAT_TOKEN": "DUMMY-chat", "DB": "mysql://me:DUMMY-db@a", "SSH_AUTH_SOCK": "/DUMMY"}
    env |= {"HF_TOKEN": "passed-on", "HF_HOME": "/plain"}
    options = ["--pass-env", "HF_TOKEN", "--notify", hook(spotter, "env")]
    server = Serving(spotter, "--images", "host", *options, env=env)
    server.submit("j", "env", Environment={"OWN_TOKEN": "its-own"})
    server.wait("j")
    got = spotter("logs", "j").stdout
    assert "DUMMY" not in got
    assert {"HF_TOKEN=passed-on", "HF_HOME=/plain", "OWN_TOKEN=its-own"} <= set(got.splitlines())
    heard(spotter, "CHAT_TOKEN=DUMMY-chat")
    assert "(CHAT_TOKEN, DB, SSH_AUTH_SOCK)" in server.log.read_text()
    assert "no such variable" in spotter("serve", "--pass-env", "TYPO", code=2).stderr
    server.stop()
