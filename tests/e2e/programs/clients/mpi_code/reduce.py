"""Sums the squares below 1,000, shared out among the ranks, and says what each rank saw."""

import json
import os
import socket
import sys
import time
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(sum(n * n for n in range(world.rank, 1000, world.size)))
config = json.loads(Path(os.environ["SM_INPUT_CONFIG_DIR"], "resourceconfig.json").read_text())
seen = {
    "total": total,
    "size": world.size,
    "names": [socket.gethostname(), os.environ["SM_CURRENT_HOST"], config["current_host"]],
    "argv": sys.argv[1:],
    "started": sys.orig_argv[1:3],
    "prefix": sys.prefix,
    "cwd": os.getcwd(),
    "env": dict(os.environ),
}
Path(os.environ["SM_MODEL_DIR"], f"rank-{world.rank}.json").write_text(json.dumps(seen))
print("total", total)
while "GATE" in os.environ and not os.path.exists(os.environ["GATE"]):
    time.sleep(0.05)
world.barrier()
