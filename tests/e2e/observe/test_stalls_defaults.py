"""With no settings, a deadlock beside wandb is reported in about a minute, and healthy jobs of many
rhythms are not. The jobs mostly sleep, so all run side by side in one test."""

import textwrap

import pytest
from harness import TOOLS, wait_until, write
from stalls import WITH_PACKAGES, marked_line

pytestmark = pytest.mark.full

DEADLOCK = """
    import os, threading, time
    import torch, wandb
    run = wandb.init(dir=os.environ["SM_OUTPUT_DATA_DIR"])
    lock = threading.Lock()
    def hook(module, inputs, output):
        lock.acquire()  # here
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1000):
        if step == 80:
            print("deadlock at", time.time())
            lock.acquire()
            model.register_forward_hook(hook)
        loss = model(torch.randn(4, 8)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"loss": loss.item()})
        print("step", step, "loss", loss.item())
        time.sleep(0.05)
"""

WANDB = {
    "PATH": f"{TOOLS}/smdebug-torch/bin:/usr/bin:/bin",
    "PYTHONPATH": f"{TOOLS}/wandb/lib/python3.11/site-packages",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "TMPDIR": "/tmp",  # the test's own folder may be too long for the name of wandb's socket
}

# `compute` keeps to a sixth of a core, and takes that from the CPU clock to be the same under load.
PRELUDE = """
import os, queue, subprocess, sys, threading, time
QUIET = 72  # longer than the limit that a steady pace earns
def steps(count=70, pause=0.05, name="step"):
    for step in range(count):
        print(name, step)
        time.sleep(pause)
def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        until = time.thread_time() + 0.02
        while time.thread_time() < until: pass
        time.sleep(0.1)
def fork(work):
    if (pid := os.fork()) == 0:
        work()
        os._exit(0)
    return pid
def save():
    with open(os.environ["SPOTTER_CHECKPOINT_DIR"] + "/model.bin", "wb", 0) as out:
        for _ in range(QUIET // 3):
            out.write(bytes(100))
            time.sleep(3)
"""

SPREAD = """
    if os.environ["SM_CURRENT_HOST"] == "algo-2":
        steps()
    time.sleep(1000)
"""

HEALTHY = {
    "steady": "steps(QUIET * 2, 0.5)",
    "slow-start": "steps(10); time.sleep(QUIET)",
    "long-header": "[print('setting', n) for n in range(300)]; time.sleep(QUIET)",
    "growing-pauses": "steps(); time.sleep(9); steps(name='second'); time.sleep(QUIET - 5)",
    "validation": "steps(); compute(QUIET)",
    "slow-save": "steps(); save()",
    "save-in-a-thread": "steps(); (saver := threading.Thread(target=save)).start(); saver.join()",
    "compiler-in-a-pool": """
        order, result = os.pipe(), os.pipe()
        fork(lambda: (os.read(order[0], 1), compute(QUIET), os.write(result[1], b"x")))
        steps()
        os.write(order[1], b"x")
        os.read(result[0], 1)
    """,
    "one-rank-works": """
        barrier = os.pipe()
        fork(lambda: (steps(), os.read(barrier[0], 1)))
        fork(lambda: (time.sleep(4), steps(QUIET // 2, 2, "shard"), os.write(barrier[1], b"x")))
        os.wait(), os.wait()
    """,
    "retries-that-succeed": """
        steps()
        for attempt in range(QUIET // 4):
            print("the store is busy; retrying, attempt", attempt)
            time.sleep(4)
    """,
}


def test_only_the_stuck_jobs_are_reported(spotter):
    script = write(spotter.work / "deadlock/train.py", DEADLOCK)
    spotter("run", "-d", "--name", "deadlock", script, env=WANDB)
    spread = write(spotter.work / "spread/train.py", PRELUDE + textwrap.dedent(SPREAD))
    spotter("run", "-d", "--name", "spread", "--hosts", 2, spread, env=WITH_PACKAGES)
    for name, text in HEALTHY.items():
        healthy = write(spotter.work / name / "train.py", PRELUDE + textwrap.dedent(text))
        spotter("run", "-d", "--name", name, healthy, env=WITH_PACKAGES)

    spotter.wait_for_output("deadlock", "deadlock at")

    for name in HEALTHY:
        spotter("wait", name, timeout=200)
        assert "Stalled" not in spotter("logs", name).stderr, name

    stall = wait_until(lambda: spotter.describe("spread")["Spotter"]["Stall"], "the hosts' stall")
    assert stall["LimitSeconds"] == 60

    stall = wait_until(lambda: spotter.describe("deadlock")["Spotter"]["Stall"], "the stall", 150)
    assert stall["Summary"].endswith(f"(train.py:{marked_line(script)} in hook)")
    assert (stall["Activity"], stall["LimitSeconds"]) == ("idle", 60)
    assert "wandb-core" in spotter("stacks", "deadlock").stdout
    since = float(spotter("logs", "deadlock").stdout.partition("deadlock at ")[2].split()[0])
    print("reported after", stall["Time"] - since)
    assert 59 <= stall["Time"] - since <= 75
