"""A keeper or an agent that does not run is reported, and `stop --now` still ends its job."""

import json
import os
import signal

from harness import wait_until, write

SCRIPT = """
    import itertools, time
    for step in itertools.count():
        print("step", step)
        time.sleep(0.5)
"""


def troubles(spotter):
    jobs = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
    return {job["TrainingJobName"]: job["Spotter"] for job in jobs}


def message(spotter, name):
    return spotter.describe(name)["SecondaryStatusTransitions"][-1]["StatusMessage"]


def test_frozen_jobs_say_so_and_can_be_stopped_or_thawed(spotter, tmp_path):
    """The jobs share one wait."""
    roles = {"agent": "_agent", "thawed": "_agent", "keeper": "_keeper", "well": None}
    hook = write(tmp_path / "hook", f"#!/bin/sh\ncat >> {tmp_path}/sent\n")
    hook.chmod(0o755)
    pids = {}
    for name in roles:
        spotter("run", "-d", "--name", name, "--notify", hook, spotter.script(SCRIPT))
    for name, role in roles.items():
        spotter.wait_for_output(name, "step 1")
        for pid, argv in spotter.processes().items():
            if argv[1:2] == [role] and os.path.basename(argv[2]) == name:
                os.kill(pid, signal.SIGSTOP)
                pids[name] = pid

    for name in pids:
        wait_until(lambda name=name: troubles(spotter)[name]["Frozen"], f"{name} to be reported")
    assert not troubles(spotter)["well"]["Frozen"]
    assert spotter("ls").stdout.count("Frozen") == 3
    assert message(spotter, "agent").startswith("Frozen: the agent of algo-1 has not run for 20s")
    assert message(spotter, "keeper").startswith(f"Frozen: the job's keeper (pid {pids['keeper']})")
    wait_until(lambda: "Frozen: the job's keeper" in spotter("logs", "keeper").stderr, "a warning")
    sent = [json.loads(line) for line in (tmp_path / "sent").read_text().splitlines()]
    assert sorted((note["Event"], note["TrainingJobName"]) for note in sent) == [
        ("Frozen", "agent"),
        ("Frozen", "thawed"),
    ]

    os.kill(pids["thawed"], signal.SIGCONT)
    wait_until(lambda: message(spotter, "thawed") == "Training in progress", "the recovery")
    for name in roles:
        spotter("stop", "--now", name)
        assert spotter.describe(name)["TrainingJobStatus"] == "Stopped"
    assert not any(job["Frozen"] for job in troubles(spotter).values())
    spotter.wait_for_no_process()
