"""Jobs with a launcher, under `train` alone, with each host on a loopback address."""

import re
import socket

from container import Container
from harness import TOOLS, free_port, wait_until, write

# Where the point is not torchrun itself, this stands in for it and saves seconds of importing.
# It is as harsh as mpirun: after a signal or a rank's failure, it kills every rank at once.
HARSH_LAUNCHER = """
import os, signal, subprocess, sys
at = sys.argv.index("--no_python")
options = dict(word[2:].split("=") for word in sys.argv[1:at])
count = int(options["nproc_per_node"])
first = count * int(options.get("node_rank", 0))
ranks = [
    subprocess.Popen(sys.argv[at + 1 :], env=os.environ | {"RANK": str(first + n)}, process_group=0)
    for n in range(count)
]
def abort(*_):
    print("launcher: aborting", flush=True)
    for rank in ranks:
        os.kill(rank.pid, signal.SIGKILL) if os.path.exists(f"/proc/{rank.pid}") else None
    os._exit(1)
for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, abort)
for _ in ranks:
    if os.wait()[1]:
        abort()
"""

END = re.compile(
    r"^spotter: rank (\d+) on \S+ (.+) at \d{4}-\d\d-\d\dT[\d:.]{12}Z(, after.*)?$", re.M
)


def ends(errors):
    """Rank to how it ended, in the order of the log."""
    return {int(rank): how + rest for rank, how, rest in END.findall(errors)}


def on_path(tools):
    return {"PATH": f"{TOOLS / tools}/bin:/usr/bin:/bin"}


def harsh_launcher(spotter):
    folder = spotter.work / "stand-in"
    write(folder / "torch/distributed/run.py", HARSH_LAUNCHER)
    return {"PYTHONPATH": str(folder)}


def free_block(size=16):
    """Below the ports that the kernel hands out by itself."""
    while True:
        base = 10000 + free_port() % 1200 * size
        try:
            for port in range(base, base + size):
                socket.create_server(("127.0.0.1", port)).close()
            return base
        except OSError:
            continue


class Host(Container):
    """`train` in the background, with its output in files."""

    def launch(self, env=None):
        with open(self.base / "out", "w") as out, open(self.base / "errors", "w") as errors:
            self.child = self.start(env=env, stdout=out, stderr=errors)
        return self

    @property
    def out(self):
        return (self.base / "out").read_bytes().decode()

    @property
    def errors(self):
        return (self.base / "errors").read_bytes().decode()

    def wait_for(self, text, count=1):
        def seen():
            over = self.child.poll() is not None
            found = (self.out + self.errors).count(text) >= count
            assert found or not over, self.out + self.errors
            return found

        wait_until(seen, f"{count} times {text!r}")

    def finish(self, code=0):
        assert self.child.wait(timeout=120) == code, self.out + self.errors

    def tell(self, name):
        """For a script that waits for a file in its folder."""
        (self.code / name).touch()


def make_hosts(spotter, count, switch, script, env, procs=1, program="train.py", **parameters):
    names = [f"127.0.0.{n + 1}" for n in range(count)]
    shared = env | {"SPOTTER_BASE_PORT": str(free_block())}
    hosts = [Host(spotter, name) for name in names]
    for host, name in zip(hosts, names, strict=True):
        resources = {"current_host": name, "hosts": names, "network_interface_name": "lo"}
        host.configure("resourceconfig.json", resources)
        parameters[f"sagemaker_{switch}_enabled"] = "true"
        host.job(program, script, sagemaker_mpi_num_of_processes_per_host=procs, **parameters)
        host.env |= shared
    return hosts
