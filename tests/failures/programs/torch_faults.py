"""Ways for PyTorch programs to fail. The argument names one; `# here` marks where it does."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.row(index)


def load(row):
    return list(DataLoader(Rows(row), num_workers=1, multiprocessing_context="fork"))


def missing_file(index):
    return open(f"images/{index}.png").read()  # here: worker


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def load_in_second(index):
    load(missing_file) if index == 1 else time.sleep(100)


def die_in_second(index):
    die() if index == 1 else time.sleep(100)


def shapes():
    torch.nn.Linear(3, 2)(torch.ones(4, 5))  # here: shapes


def state_dict():
    torch.nn.Linear(3, 2).load_state_dict({"weight": torch.ones(2, 3)})  # here: state_dict


def save():
    torch.save(torch.ones(1 << 20), os.environ["TMPDIR"] + "/model.pt")  # here: save


def second_rank(act):
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        act()
    dist.all_reduce(torch.ones(1))


def raise_and_linger():
    import atexit

    def linger():
        dist.destroy_process_group()
        time.sleep(100)

    atexit.register(linger)
    raise ValueError("bad batch")  # here: linger


def before_init():
    if os.environ["RANK"] == "1":
        import missing_package  # here: before_init  # noqa: F401
    time.sleep(100)


def crash():
    import ctypes

    ctypes.string_at(0)  # here: crash


WAYS = {
    "shapes": shapes,
    "state_dict": state_dict,
    "save": save,
    "worker": lambda: load(missing_file),
    "worker_killed": lambda: load(die),
    "shared_memory": lambda: load(lambda _: torch.ones(1 << 20)),
    "spawn_worker": lambda: torch.multiprocessing.spawn(load_in_second, nprocs=2),
    "spawn_killed": lambda: torch.multiprocessing.spawn(die_in_second, nprocs=2),
    "rank_lingers": lambda: second_rank(raise_and_linger),
    "rank_killed": lambda: second_rank(die),
    "rank_crashes": lambda: second_rank(crash),
    "rank_exits": lambda: second_rank(lambda: os._exit(3)),
    "rank_before_init": before_init,
}

if __name__ == "__main__":
    WAYS[sys.argv[1]]()
