"""A real Slurm cluster of two nodes, in namespaces of its own. Making them takes root.

Each node has its own network, name, processes and temporary folder. Of Spotter's home it sees only
`jobs` and `store`, and it cannot see the folder that jobs are submitted from. The user is not root.
"""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from engines import AS_NOBODY
from harness import BINARY, TOOLS, Spotter, wait_until, write
from users import NOBODY

LOGIN = "10.77.9.1"
NODES = {"n1": "10.77.9.11", "n2": "10.77.9.12"}
KILL_WAIT_S = 30

CONFIG = f"""
    ClusterName=test
    SlurmctldHost=login({LOGIN})
    SlurmUser=root
    AuthType=auth/munge
    AuthInfo=socket=/run/munge.sock
    StateSaveLocation=/run/state
    SlurmdSpoolDir=/run/spool-%n
    SlurmctldPidFile=/run/controller.pid
    SlurmdPidFile=/run/%n.pid
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    MpiDefault=none
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SlurmdParameters=config_overrides
    SchedulerParameters=batch_sched_delay=0,sched_interval=1
    PreemptType=preempt/partition_prio
    PreemptMode=REQUEUE
    KillWait={KILL_WAIT_S}
    ReturnToService=2
    GresTypes=gpu
    NodeName=n1 NodeAddr={NODES["n1"]} CPUs=8 Gres=gpu:2
    NodeName=n2 NodeAddr={NODES["n2"]} CPUs=8 Gres=gpu:2
    PartitionName=main Nodes=ALL Default=YES
    PartitionName=short Nodes=ALL MaxTime=1
    PartitionName=urgent Nodes=ALL PriorityTier=2
    PartitionName=closed Nodes=ALL State=DOWN
"""

# $1 is the folder of the tools, and $2 one above it that only root may enter, if there is one.
LOGIN_SETUP = f"""
    mount -t tmpfs -o mode=755 run /run
    mount --bind hosts /etc/hosts
    if [ -n "$2" ]; then
        mkdir /run/tools
        mount --bind "$1" /run/tools
        mount -t tmpfs -o mode=755 open "$2"
        mkdir -p "$1"
        mount --bind /run/tools "$1"
    fi
    hostname login
    ip link set lo up
    ip link add lan up type bridge
    ip addr add {LOGIN}/24 dev lan
    mknod /run/gpu0 c 1 3
    mknod /run/gpu1 c 1 5
    mungekey --create --keyfile /run/munge.key
    munged --force --key-file /run/munge.key --socket /run/munge.sock --pid-file /run/munge.pid \\
        --log-file /run/munge.log --seed-file /run/munge.seed
    echo ready
    while :; do sleep 1000 & wait; done
"""

WIRING = """
    ip netns add $1
    ip link add $1 up master lan type veth peer name eth0 netns $1
    ip -n $1 addr add $2/24 dev eth0
    ip -n $1 link set eth0 up
    ip -n $1 link set lo up
"""

NODE_SETUP = """
    hostname $1
    mount --bind scratch-$1 tmp
    mount -t tmpfs none work
    mount -t tmpfs none /dev/shm
    mount --bind home/jobs node-home/jobs
    mount --bind home/store node-home/store
    mount --rbind node-home home
    while :; do slurmd -D -N $1 || sleep 1000; done
"""


def child_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children")
    return int(wait_until(children.read_text, "a child").split()[0])


class Cluster:
    """`spotter` runs on the login machine. All machines can write to `shared`."""

    def __init__(self, folder):
        assert os.geteuid() == 0, "the Slurm tests need root, to make their cluster"
        self.folder = folder
        self.spotter = Spotter(folder)
        self.shared = folder / "shared"
        self.started = []
        self.nodes = {}
        names = [
            f"{home}/{part}" for home in ("home", "node-home") for part in ("", "jobs", "store")
        ]
        for name in [*names, "shared", *(f"scratch-{node}" for node in NODES)]:
            (folder / name).mkdir()
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)
        folder.chmod(0o755)
        machines = NODES | {"login": LOGIN, "localhost": "127.0.0.1"}
        write(folder / "hosts", "".join(f"{at} {name}\n" for name, at in machines.items()))
        write(folder / "gres.conf", "Name=gpu File=/run/gpu[0-1]\n")
        config = {"SLURM_CONF": str(write(folder / "slurm.conf", CONFIG))}
        self.env = config | {"PATH": "/usr/sbin:/usr/bin"}
        self.spotter.env |= config

    def boot(self):
        closed = [path for path in TOOLS.parents if not path.stat().st_mode & 0o001] or [""]
        box = "unshare -nmuipf --kill-child --mount-proc sh -ec".split()
        self.enter = []
        first = self.start("login", *box, LOGIN_SETUP, "sh", TOOLS, closed[-1])
        wait_until(lambda: "ready" in self.log("login") or first.poll(), "the login machine")
        assert first.poll() is None, self.log("login")
        self.enter = ["nsenter", "-t", str(child_of(first.pid)), "-n", "-m", "-u", "-i", "-p"]
        self.as_user = [*self.enter, *AS_NOBODY, "env", "-C", self.spotter.work]
        self.spotter.prefix = [*self.as_user, shutil.copy(BINARY, self.folder)]
        self.start_controller()
        for node, address in NODES.items():
            self.run("sh", "-ec", WIRING, "sh", node, address)
            self.start_node(node)
        wait_until(lambda: self.run("sinfo", "-hp", "main", "-o", "%D %t") == "2 idle", "the nodes")

    def start(self, log, *command):
        with open(self.folder / f"{log}.log", "a") as file:
            argv = [*self.enter, "env", "-C", self.folder, *command]
            self.started.append(subprocess.Popen(argv, env=self.env, stdout=file, stderr=file))
        return self.started[-1]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def run(self, *command):
        """As the administrator."""
        argv = [*self.enter, *map(str, command)]
        result = subprocess.run(argv, env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def start_controller(self):
        starts = self.start_count()
        self.controller = self.start("controller", "slurmctld", "-D")
        wait_until(lambda: self.start_count() > starts, "the controller")

    def start_count(self):
        (self.folder / "controller.log").touch()
        return self.log("controller").count("Running as primary controller")

    def stop_controller(self):
        os.kill(child_of(self.controller.pid), signal.SIGTERM)
        self.controller.wait()

    def start_node(self, node):
        own = ["nsenter", f"--net=/run/netns/{node}", *"unshare -mupf --mount-proc".split()]
        self.nodes[node] = self.start(node, *own, "sh", "-ec", NODE_SETUP, "sh", node)

    def kill_node(self, node):
        """With all that runs on it."""
        os.kill(child_of(child_of(self.nodes[node].pid)), signal.SIGKILL)
        self.nodes[node].wait()

    def scratch(self):
        return [path for node in NODES for path in (self.folder / f"scratch-{node}").iterdir()]

    def queue(self, name, field="%i"):
        """Of the Slurm jobs of that name which have not ended."""
        return self.run("squeue", "--noheader", "--name", name, "--format", field)

    def requeue(self, name):
        self.run("scontrol", "requeue", self.queue(name))

    def requests(self):
        """How often the user's processes have called the controller."""
        return int(re.search(rf"\(\s*{NOBODY}\) count:(\d+)", self.run("sdiag"))[1])

    def close(self):
        for child in self.started:
            with child:
                child.kill()
        self.spotter.close()


@pytest.fixture
def slurm():
    """Not below pytest's folder, which another user may be unable to reach."""
    with tempfile.TemporaryDirectory(prefix="spotter-slurm-") as name:
        cluster = Cluster(Path(name))
        try:
            cluster.boot()
            yield cluster
        finally:
            logs = [cluster.folder / "controller.log", *cluster.spotter.home.glob("jobs/*/slurm-*")]
            for path in [*logs, *cluster.spotter.home.glob("jobs/*/logs/*")]:
                print(f"--- {path}\n{path.read_text(errors='replace')[-1500:]}")
            cluster.close()
