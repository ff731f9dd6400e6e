"""An mpi4py all-reduce whose ranks say what they saw."""

import json
import shutil

from harness import PROGRAMS, untar

REDUCE = PROGRAMS / "clients/mpi_code/reduce.py"
TOTAL = sum(n * n for n in range(1000))
MPI = ["--hosts", "2", "--launcher", "mpi"]


def ranks_in(model):
    """What reduce.py saw, by rank. Every rank must have the result of one process."""
    files = untar(model)
    ranks = [json.loads(files[f"rank-{n}.json"]) for n in range(len(files))]
    assert {(rank["total"], rank["size"]) for rank in ranks} == {(TOTAL, len(ranks))}
    return ranks


def ranks_of(spotter, name):
    return ranks_in(spotter.stored(name, "output/model.tar.gz"))


def hosts_of(ranks):
    assert all(len(set(rank["names"])) == 1 for rank in ranks)
    return [rank["names"][0] for rank in ranks]


def run(spotter, name, *options, **keywords):
    shutil.copy(REDUCE, spotter.work)
    return spotter("run", "--name", name, *options, "reduce.py", **keywords)
