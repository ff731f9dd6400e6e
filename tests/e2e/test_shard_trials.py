"""A host is killed amid a real sharded torch.distributed.checkpoint save, in seeded trials."""

import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from container import Container
from harness import DEADLINE_S, TOOLS, wait_until
from prefixes import HEAD, snapshot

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
    script = Path(__file__).parent / "frameworks/dcp_hosts.py"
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


@pytest.mark.parametrize("seed", range(20))
def test_the_next_attempt_resumes_from_the_last_whole_save(spotter, server, folder_prefix, seed):
    chance = random.Random(seed)
    job = {
        "moment": ["before", "amid", "after", "finished", "finished"][seed % 5],
        "victim": seed % 2,
        "in_place": seed >= 10,
        "deleters": chance.choice([[], [0], [0, 1]]),
        "go": str(spotter.folder / "go"),
        "fatal": 2,
        "last": 2,
    }
    hosts, resumed = start(spotter, server, folder_prefix, "first", job)
    assert resumed == 0
    wait_until(lambda: any(key.endswith("/.metadata") for key in folder_prefix.keys()), "a save")
    Path(job["go"]).touch()
    victim = hosts.pop(job["victim"])
    assert victim.stdout.readline() == "strike\n"
    # Around the second for which a file rests: before, during or after the host's upload.
    time.sleep(chance.choice([0, chance.uniform(0.9, 1.2), 1.5]))
    victim.kill()
    victim.wait()
    hosts[0].terminate()
    hosts[0].communicate(timeout=DEADLINE_S)
    head = json.loads(folder_prefix.read(HEAD).splitlines()[0])
    is_whole = job["moment"] == "finished" and not head["pool"]["waiting"]

    hosts, resumed = start(spotter, server, folder_prefix, "second", job | {"fatal": 0, "last": 3})
    assert resumed in ([2] if is_whole else [1, 2] if job["moment"] == "finished" else [1])
    for host in hosts:
        errors = host.communicate(timeout=DEADLINE_S)[1]
        assert host.returncode == 0, errors
    save = "state" if job["in_place"] else "step-3"
    written = snapshot(spotter.work / f"second-0/checkpoints/{save}")
    written["__1_0.distcp"] = snapshot(spotter.work / f"second-1/checkpoints/{save}")[
        "__1_0.distcp"
    ]
    restored = folder_prefix.restored()
    assert {name: restored[f"{save}/{name}"] for name in written} == written
    assert not job["deleters"] or all(path.startswith(save) for path in restored)
