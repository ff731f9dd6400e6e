"""Two `train`s without an agent, as on SageMaker: each host has a network of its own.

The networks, /etc/hosts and /etc/ssh are the test's, in namespaces. Making them takes root.
"""

import json
import os
import subprocess

import pytest
from container import Container
from harness import BINARY, DEADLINE_S, write
from reduction import REDUCE, TOTAL

SETUP = """
    mount -t tmpfs run /run
    mount --bind hosts /etc/hosts
    mount --bind ssh /etc/ssh
    ip netns add algo-1
    ip netns add algo-2
    ip link add eth0 netns algo-1 type veth peer name eth0 netns algo-2
    for n in 1 2; do
        ip -n algo-$n addr add 10.77.0.$n/24 dev eth0
        ip -n algo-$n link set eth0 up
        ip -n algo-$n link set lo up
    done
    echo ready
    read line
"""
SECRET = {"SPOTTER_SECRET": "known to both"}


class Pair:
    def __init__(self, spotter, keeper):
        self.spotter = spotter
        self.enter = ["nsenter", "-t", str(keeper.pid), "-m"]
        self.hosts = [Container(spotter, f"algo-{n}") for n in (1, 2)]
        self.hosts[0].hosts("algo-1", "algo-2")
        self.hosts[1].hosts("algo-2", "algo-1")
        (spotter.work / "ml").mkdir()
        self.job(REDUCE.read_text())

    def job(self, text):
        for host in self.hosts:
            host.job("train.py", text, sagemaker_mpi_enabled="true")

    def start(self, index, env, before=()):
        """Each host sees its own folder at the same place."""
        own, place = self.hosts[index].base, self.spotter.work / "ml"
        mount = ["sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', own, place]
        network = f"--net=/run/netns/{own.name}"
        self.spotter.prefix = [*self.enter, "nsenter", network, "unshare", "-m", *mount]
        self.spotter.prefix += [*before, BINARY]
        return self.spotter.start("train", env=env | {"SAGEMAKER_BASE_DIR": str(place)})

    def run(self, env, **options):
        return ends([self.start(1, env, **options), self.start(0, env, **options)][::-1])

    def ranks(self):
        paths = [host.base / f"model/rank-{n}.json" for n, host in enumerate(self.hosts)]
        ranks = [json.loads(path.read_text()) for path in paths]
        assert [rank["total"] for rank in ranks] == [TOTAL, TOTAL]
        assert all((host.output / "success").exists() for host in self.hosts)
        return ranks

    def failure(self, index):
        assert not (self.hosts[index].output / "success").exists()
        return (self.hosts[index].output / "failure").read_text()


def ends(children):
    for child in children:
        print(*child.communicate(timeout=DEADLINE_S))
    return [child.returncode for child in children]


@pytest.fixture
def pair(spotter):
    assert os.geteuid() == 0, "this test needs root, to make its networks"
    folder = spotter.folder
    write(folder / "hosts", "127.0.0.1 localhost\n10.77.0.1 algo-1\n10.77.0.2 algo-2\n")
    key = folder / "ssh/key"
    write(
        folder / "ssh/sshd_config",
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n",
    )
    write(folder / "ssh/ssh_config", f"IdentityFile {key}\nUserKnownHostsFile /dev/null\n")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with subprocess.Popen(
        ["unshare", "-nm", "sh", "-ec", SETUP],
        cwd=folder,
        env={"PATH": "/usr/sbin:/usr/bin"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as keeper:
        assert keeper.stdout.readline() == b"ready\n"
        yield Pair(spotter, keeper)
