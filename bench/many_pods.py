"""Runs a job's real keeper and relay against many simulated pods, and prints what they cost.

kubectl is a stand-in, and simulate_pods.c plays the pods. docs/internals/benchmarks.md has the
method. Needs tests/e2e/support on PYTHONPATH.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import RELEASE_BINARY, Spotter, wait_until, write
from kube import INDEX
from loopback import Service, forward_to
from many_hosts import cpu_s, peak_mib
from stores import Minio

NAME = "many"
KUBECTL = """\
#!/bin/sh
case "$*" in
*config*) echo {} ;;
*create*) cat >"$0.created"; echo {} ;;
*get*) cat "$0.objects" ;;
esac
"""


def submit(spotter: Spotter, hosts: int, bucket: str) -> Path:
    """Returns the file of orders that the first pod would give its keeper."""
    kubectl = write(spotter.folder / "bin/kubectl", KUBECTL)
    kubectl.chmod(0o755)
    spotter.env["PATH"] = f"{kubectl.parent}:{spotter.env['PATH']}"
    status: object = {"containerStatuses": [{"state": {"running": {}}}]}
    pods = [{"metadata": {"annotations": {INDEX: str(n)}}, "status": status} for n in range(hosts)]
    write(kubectl.with_suffix(".objects"), json.dumps({"items": [{"kind": "Job"}, *pods]}))
    spotter.script("")
    options = ["--kube", "endpoint=http://store", "--image", "any", "--output", f"s3://{bucket}"]
    spotter("run", "-d", "--name", NAME, "--hosts", hosts, *options, "train.py")
    secret = json.loads(kubectl.with_suffix(".created").read_text())["items"][0]
    own = {"Node": "pod-0", "Address": "127.0.0.1", "LastWord": os.devnull}
    orders = json.loads(secret["stringData"]["orders.json"]) | own
    path: Path = write(spotter.folder / "orders.json", json.dumps(orders))
    return path


def simulate(spotter: Spotter, store: Service, bucket: str, hosts: int, seconds: int) -> str:
    orders = submit(spotter, hosts, bucket)
    # The keeper takes its two descriptors over.
    command = ["sh", "-c", 'exec "$@" 3</dev/null 4</dev/null', "sh", RELEASE_BINARY, "_abroad"]
    home = {"SPOTTER_HOME": str(spotter.folder / "keeper")}
    keeper = subprocess.Popen([*command, orders], env=spotter.env | home, stderr=subprocess.DEVNULL)
    players = [RELEASE_BINARY.with_name("simulate_pods"), orders, spotter.folder / "pods"]
    spotter.children += [keeper, subprocess.Popen([*players, str(seconds + 10)], env=spotter.env)]
    wait_until(lambda: spotter.describe(NAME)["SecondaryStatus"] == "Training", "the start")
    pids = [spotter.pid_of("_relay"), keeper.pid]
    starting, before = len(store.requests), [cpu_s(pid) for pid in pids]
    time.sleep(seconds)
    rate = (len(store.requests) - starting) / seconds
    shares = [(cpu_s(pid) - was) / seconds for pid, was in zip(pids, before, strict=True)]
    memory = peak_mib(keeper.pid)
    spotter("wait", NAME)
    assert spotter("logs", NAME).stdout.count("tokens/s") == hosts * (seconds + 10)
    cpu = " | ".join(f"{share:.1%}" for share in shares)
    return f"| {hosts:,} | {starting:,} | {rate:.1f} | {cpu} | {memory:.0f} MiB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--seconds", type=int, default=20)
    args = parser.parse_args()
    print("| Pods | Requests to start | Then, a second | Relay's CPU | Keeper's CPU | Its memory |")
    print("|--:|--:|--:|--:|--:|--:|")
    for pods in args.pods:
        with (
            tempfile.TemporaryDirectory() as folder,
            Minio(Path(folder, "minio")) as minio,
            Service(forward_to(minio.port)) as store,
        ):
            spotter = Spotter(Path(folder))
            spotter.prefix = [RELEASE_BINARY]
            spotter.env |= minio.env | {"AWS_ENDPOINT_URL": store.url}
            try:
                print(simulate(spotter, store, minio.bucket(), pods, args.seconds), flush=True)
            finally:
                spotter.close()


if __name__ == "__main__":
    main()
