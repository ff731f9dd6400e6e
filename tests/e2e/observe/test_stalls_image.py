"""A stall in a container is found from outside it."""

import json

import pytest
from stalls import LIMIT_S, marked_line

pytestmark = pytest.mark.full


def test_quiet_work_is_let_be_and_a_deadlock_is_located_beneath_the_real_toolkit(box):
    spotter = box.spotter
    script = spotter.script(f"""
        import threading, time
        def step(lock):
            lock.acquire()  # here
        end = time.monotonic() + {3 * LIMIT_S}
        while time.monotonic() < end:
            pass
        print("computed")
        lock = threading.Lock()
        step(lock)
        step(lock)
    """)
    env = {"PATH": "/usr/bin:/bin:/usr/sbin"}
    options = ["--name", "job", "--stall-after", 2 * LIMIT_S, "--on-stall", "fail"]
    result = spotter("run", *options, "--image", box.toolkit_image(), script, env=env, code=1)
    assert "computed" in result.stdout, result.stderr
    job = spotter.describe("job")
    assert job["FailureReason"].endswith(f"(train.py:{marked_line(script)} in step)"), result.stderr
    groups = job["Spotter"]["Stall"]["Groups"]
    assert groups[0]["Threads"][0]["Frames"][0]["Code"] == "lock.acquire()  # here"
    assert "spotter" not in [each["Name"] for group in groups for each in group["Processes"]]


@pytest.mark.parametrize("box", ["docker", "rootless"], indirect=True)
def test_an_ordinary_user_sees_the_stacks_of_another_users_container(box):
    spotter = box.spotter
    script = spotter.script("""
        import os, threading
        def load():
            print("ready") or os.read(os.pipe()[0], 1)  # here
        threading.Thread(target=load, name="loader").start()
    """)
    image = box.toolkit_image(*(["USER 1000"] if "DOCKER_HOST" not in spotter.env else []))
    spotter("run", "-d", "--name", "job", "-e", "RANK=5", "--image", image, script)
    spotter.wait_for_output("job", "ready")
    report = json.loads(spotter("stacks", "--json", "job").stdout)
    group = report["Groups"][0]
    assert (group["Place"], report["Notes"]) == (f"train.py:{marked_line(script)}", [])
    assert group["Processes"][0]["Rank"] == 5
    assert [thread["Name"] for thread in group["Threads"]] == ["MainThread", "loader"]
    assert group["Code"].endswith("# here")
    spotter("stop", "--now", "job")
    spotter.wait_for_no_process()
