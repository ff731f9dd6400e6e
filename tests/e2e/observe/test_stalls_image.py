"""A stall in a container is found from outside it."""

import pytest
from stalls import LIMIT_S, WITH_PY_SPY, marked_line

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
    env = {"PATH": WITH_PY_SPY["PATH"] + ":/usr/sbin"}
    options = ["--name", "job", "--stall-after", 2 * LIMIT_S, "--on-stall", "fail"]
    result = spotter("run", *options, "--image", box.toolkit_image(), script, env=env, code=1)
    assert "computed" in result.stdout, result.stderr
    job = spotter.describe("job")
    assert job["FailureReason"].endswith(f"(train.py:{marked_line(script)} in step)"), result.stderr
    groups = job["Spotter"]["Stall"]["Groups"]
    assert groups[0]["Threads"][0]["Frames"][0]["Code"] == "lock.acquire()  # here"
    assert "spotter" not in [each["Name"] for group in groups for each in group["Processes"]]
