"""A host is killed amid a real sharded torch.distributed.checkpoint save, in seeded trials."""

import json
import random
import subprocess
import tempfile
import time

import pytest
from container import Container
from harness import DEADLINE_S, PROGRAMS, TOOLS, wait_until
from prefixes import snapshot

pytestmark = pytest.mark.full

# Stands in for the rank that the fork server runs.
SCRIPT = """
import json, os, socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(os.environ["SERVER"])
job = json.loads(os.environ["JOB"]) | {"root": os.environ["SPOTTER_CHECKPOINT_DIR"]}
link.sendall(json.dumps(job).encode())
for line in link.makefile():
    print(line, end="")
    if line == "done\\n":
        sys.exit(0)
sys.exit(1)
"""


@pytest.fixture(scope="session")
def server():
    script = PROGRAMS / "frameworks/dcp_hosts.py"
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryDirectory() as folder:
        command = [TOOLS / "torch/bin/python", script, f"{folder}/socket"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as child:
            assert child.stdout.readline() == "ready\n"
            yield f"{folder}/socket"
            child.kill()


def start(spotter, server, prefix, attempt, job):
    """Two lone `train`s on new machines. Returns them and the step that both resumed from."""
    hosts = []
    for rank, names in enumerate([("algo-1", "algo-2"), ("algo-2", "algo-1")]):
        ml = Container(spotter, f"{attempt}-{rank}")
        ml.hosts(*names)
        ml.job("train.py", SCRIPT)
        own = job | {"rank": rank, "meeting": str(spotter.folder / attempt)}
        env = {"SPOTTER_CHECKPOINTS": prefix.uri, "SM_STUDIO_LOCAL_MODE": "true"}
        hosts.append(ml.start(env=env | {"SERVER": server, "JOB": json.dumps(own)}))
    (said,) = {host.stdout.readline() for host in hosts}
    assert said.startswith("resumed "), said
    return hosts, int(said.split()[1])


def strike(hosts, job, chance, prefix):
    """Kills the victim's host, and stops the other. Returns whether no part was left waiting."""
    victim = hosts.pop(job["victim"])
    assert victim.stdout.readline() == "strike\n"
    # Before, during or after the host's upload.
    time.sleep(chance.choice([0, chance.uniform(0.1, 0.3), 1.5]))
    victim.kill()
    victim.wait()
    hosts[0].terminate()
    hosts[0].communicate(timeout=DEADLINE_S)
    return prefix.states()[0] == "whole"


@pytest.mark.parametrize(
    "first_seed, in_place, deleters",
    [(0, False, [0]), (5, False, [0, 1]), (10, True, []), (15, True, [])],
)
def test_the_next_attempt_resumes_from_the_last_whole_save(
    spotter, server, folder_prefix, first_seed, in_place, deleters
):
    """Five trials in a row: the attempt that ends one is killed in the next."""
    go = spotter.folder / "go"
    possible = [0]
    for seed in range(first_seed, first_seed + 5):
        chance = random.Random(seed)
        # Each moment comes first in some row, and so follows a save of the same attempt.
        moment = ["before", "amid", "after", "finished", "finished"][(seed + seed // 5) % 5]
        job = {"in_place": in_place, "deleters": deleters, "go": str(go)}
        job |= {"moment": moment, "victim": seed % 2}
        hosts, resumed = start(spotter, server, folder_prefix, f"seed-{seed}", job)
        assert resumed in possible, f"before seed {seed}"
        wait_until(
            lambda: any(key.endswith("/.metadata") for key in folder_prefix.keys()), "a save"
        )
        go.touch()
        whole = max(resumed, 1)
        is_settled = strike(hosts, job, chance, folder_prefix)
        possible = [whole]
        if moment == "finished":
            possible = [whole + 1] if is_settled else [whole, whole + 1]

    hosts, resumed = start(spotter, server, folder_prefix, "last", job | {"moment": None})
    assert resumed in possible
    for host in hosts:
        errors = host.communicate(timeout=DEADLINE_S)[1]
        assert host.returncode == 0, errors
    save = "state" if in_place else f"step-{resumed + 1}"
    written = snapshot(spotter.work / f"last-0/checkpoints/{save}")
    written["__1_0.distcp"] = snapshot(spotter.work / f"last-1/checkpoints/{save}")["__1_0.distcp"]
    restored = folder_prefix.restored()
    assert {name: restored[f"{save}/{name}"] for name in written} == written
    assert all(path.startswith(save) for path in restored)
