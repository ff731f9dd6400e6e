"""Imports PyTorch once, and forks a rank for each script that asks on the socket in argv[1].

The rank saves with torch.distributed.checkpoint into its host's folder, and dies with its script.
"""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import filesystem


def state(rank, step):
    """Each rank has keys of its own, so that no host could write another's shard."""
    return {f"{name}{rank}": torch.full((4096,), float(step)) for name in "ab"}


def load(root):
    """As scripts do, it trusts the latest folder. Returns its step."""
    saves = sorted(root.iterdir())
    if not saves:
        return 0
    loaded = state(0, -1) | state(1, -1)
    dcp.load(loaded, checkpoint_id=saves[-1])
    (step,) = set(torch.cat(list(loaded.values())).tolist())
    return int(step)


def arm(moment, strike):
    """Makes this rank's next save call `strike` before, amid or after the write of its shard."""
    write_item, write_data = filesystem._write_item, filesystem._FileSystemWriter.write_data

    def write_one(transforms, stream, *args, **options):
        result = write_item(transforms, stream, *args, **options)
        stream.flush()
        strike()
        return result

    def write_all(*args):
        if moment == "before":
            strike()
        write_data(*args).wait()
        strike()

    if moment == "amid":
        filesystem._write_item = write_one
    elif moment != "finished":
        filesystem._FileSystemWriter.write_data = write_all


def serve(link):
    def tell(text):
        link.sendall(f"{text}\n".encode())

    def strike():
        tell("strike")
        time.sleep(60)

    def die_with_script():
        link.recv(1)
        os._exit(1)

    job = json.loads(link.recv(4096))
    threading.Thread(target=die_with_script, daemon=True).start()
    rank, root = job["rank"], Path(job["root"])
    dist.init_process_group(
        "gloo", f"file://{job['meeting']}", timedelta(seconds=60), world_size=2, rank=rank
    )
    resumed = load(root)
    tell(f"resumed {resumed}")
    last = max(resumed + 1, 2)
    for step in range(resumed + 1, last + 1):
        is_fatal = step == last and job["moment"]
        while is_fatal and not Path(job["go"]).exists():
            time.sleep(0.02)
        if is_fatal and rank == job["victim"]:
            arm(job["moment"], strike)
        name = "state" if job["in_place"] else f"step-{step}"
        dcp.save(state(rank, step), checkpoint_id=root / name)
        for old in sorted(root.iterdir())[:-1] if rank in job["deleters"] else []:
            shutil.rmtree(old)
        if is_fatal:
            if rank == job["victim"]:
                strike()
            time.sleep(60)
    dist.barrier()
    tell("done")
    time.sleep(60)


# What PyTorch imports only on first use would cost each rank as much again.
with tempfile.TemporaryDirectory() as scratch:
    dcp.save(state(0, 0) | state(1, 0), checkpoint_id=f"{scratch}/warm")
    load(Path(scratch))
gc.freeze()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
with socket.create_server(sys.argv[1], family=socket.AF_UNIX) as server:
    print("ready", flush=True)
    while True:
        with server.accept()[0] as link:
            if os.fork() == 0:
                try:
                    serve(link)
                except Exception as error:
                    link.sendall(f"failed {error!r}\n".encode())
                finally:
                    os._exit(1)
