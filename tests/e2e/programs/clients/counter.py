"""Runs until the file $GATE is there, and fails on the host that the file names.

On SIGTERM it takes `--save` seconds, then adds the number of signals that it has had to its
checkpoint. Its model has those numbers, and what it saw of the cluster.
"""

import argparse
import json
import os
import signal
import socket
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--save", type=float, default=0.5)
parser.add_argument("--mpi", type=bool)
options = parser.parse_args()
if options.mpi:
    from mpi4py import MPI

me = os.environ["SM_CURRENT_HOST"]
saved = Path("/opt/ml/checkpoints", f"{me}.json")
past = json.loads(saved.read_text()) if saved.exists() else []
signals, wake = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(wake)
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))
gate = Path(os.environ["GATE"])
print(f"{me} runs after {past}", flush=True)
while not told and not gate.exists():
    time.sleep(0.1)
if told:
    if options.mpi:
        MPI.COMM_WORLD.Barrier()  # Open MPI 4.1 may crash if it ends just after it first connects
    time.sleep(options.save)
    if options.mpi:
        assert MPI.COMM_WORLD.allreduce(1) == 2
    saved.write_text(json.dumps([*past, len(os.read(signals, 100))]))
    print(f"{me} has saved", flush=True)
elif gate.read_text() == me:
    raise ValueError(f"bad batch on {me}")
else:
    hosts = json.loads(os.environ["SM_HOSTS"])
    seen = {"past": past, "addresses": [socket.gethostbyname(host) for host in hosts]}
    seen["devices"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    Path(os.environ["SM_MODEL_DIR"], f"{me}.json").write_text(json.dumps(seen))
