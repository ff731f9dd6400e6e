"""A host that drops off the network in mid-training is named, though its ranks only hang."""

import subprocess

import pytest
from harness import wait_until
from pairs import SECRET, ends
from ranks import on_path

pytestmark = pytest.mark.full

LOOP = """
    import os, pathlib, time
    {start}
    while True:
        barrier()
        pathlib.Path(os.environ["SM_MODEL_DIR"], "running").touch()
        time.sleep(0.05)
"""
STARTS = {
    "mpi": "from mpi4py import MPI; barrier = MPI.COMM_WORLD.barrier",
    "torch_distributed": "from torch.distributed import *; init_process_group('gloo')",
}


@pytest.mark.parametrize("launcher", STARTS)
def test_a_host_that_is_cut_off_is_named(pair, launcher):
    env = SECRET | {"SPOTTER_HOST_TIMEOUT": "5s", "SPOTTER_STOP_GRACE": "2s"}
    if launcher != "mpi":
        env |= on_path("torch") | {"GLOO_SOCKET_IFNAME": "eth0"}
    for host in pair.hosts:
        switch = {f"sagemaker_{launcher}_enabled": "true"}
        host.job("train.py", LOOP.format(start=STARTS[launcher]), **switch)
    trains = [pair.start(0, env), pair.start(1, env)]
    wait_until(lambda: len(list(pair.spotter.work.glob("*/model/running"))) == 2, "both ranks")
    subprocess.run([*pair.enter, "ip", "-n", "algo-2", "link", "set", "eth0", "down"], check=True)
    assert 0 not in ends(trains)
    assert pair.failure(0).startswith("host algo-2 is frozen or cut off")
    assert pair.failure(1).startswith("host algo-1 is frozen or cut off")
