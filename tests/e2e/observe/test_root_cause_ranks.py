"""Which rank is named with real Open MPI, and real PyTorch over gloo, on two hosts."""

import textwrap

import pytest
from failing_hosts import BRIEF, failure
from ranks import on_path
from stalls import marked_line, ranks, unknown_python

pytestmark = pytest.mark.full

LIMIT_S = 2
FAIL = ["--stall-after", LIMIT_S, "--on-stall", "fail", *BRIEF]
MPI = """\
import os, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank = comm.rank
comm.Barrier()
print("ready")
"""
TORCH = """\
import atexit, os, time
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.barrier()
print("ready")
"""


def fails(spotter, start, body, *options, procs=1, env=None):
    """Returns the reason, the marked line and the job."""
    script = spotter.script(start + textwrap.dedent(body))
    launcher = "mpi" if start == MPI else "torchrun"
    path = {} if start == MPI else on_path("torch")  # Debian's Python has mpi4py
    options = ["--launcher", launcher, "--procs-per-host", procs, *options]
    reason, _ = failure(spotter, script, *options, env=path if env is None else env)
    spotter.wait_for_no_process()
    return reason, marked_line(script), spotter.describe("job")["Spotter"]


def test_an_attribute_error_under_mpirun(spotter):
    body = """
        if rank == 1:
            os.Sparse()  # here
        comm.allreduce(1)
    """
    reason, line, _ = fails(spotter, MPI, body)
    error = "AttributeError: module 'os' has no attribute 'Sparse'"
    assert reason == f"{error} (train.py:{line}, rank 1 on algo-2)"


def test_an_attribute_error_under_torchrun_whose_victim_dies_first(spotter):
    body = """
        if rank == 1:
            atexit.register(time.sleep, 1000)
            atexit.register(dist.destroy_process_group)
            os.Sparse()  # here
        dist.all_reduce(torch.ones(1))
    """
    reason, line, job = fails(spotter, TORCH, body)
    error = "AttributeError: module 'os' has no attribute 'Sparse'"
    assert reason == f"{error} (train.py:{line}, rank 1 on algo-2)"
    assert any("by peer" in effect for effect in job["Diagnosis"]["Effects"])


@pytest.mark.parametrize(
    ("start", "wait"), [(MPI, "comm.Barrier()"), (TORCH, "dist.barrier()")], ids=["mpi", "torch"]
)
def test_a_rank_killed_by_sigkill(spotter, start, wait):
    body = f"""
        if rank == 1:
            os.kill(os.getpid(), 9)  # here
        {wait}
    """
    assert fails(spotter, start, body)[0] == "killed by SIGKILL (rank 1 on algo-2)"


ASLEEP = """
    def load():
        time.sleep(1000)  # here
    if rank == 2:
        load()
    comm.Barrier()
"""


def assert_found_spinning(stall):
    assert stall["Activity"] == "spinning"
    assert stall["DetectedTime"] - stall["LastProgressTime"] < 10 * LIMIT_S


def test_one_of_four_ranks_sleeps_while_the_rest_spin_in_a_barrier(spotter):
    reason, line, job = fails(spotter, MPI, ASLEEP, *FAIL, procs=2)
    assert reason.endswith(f"(train.py:{line} in load, rank 2 on algo-2)")
    assert [ranks(group) for group in job["Stall"]["Groups"]] == [[2], [0, 1, 3]]
    assert_found_spinning(job["Stall"])


def test_the_same_of_an_unknown_python(spotter):
    reason, line, job = fails(spotter, MPI, ASLEEP, *FAIL, procs=2, env=unknown_python(spotter))
    assert reason.endswith(f"(train.py:{line} in load, rank 2 on algo-2)")
    assert_found_spinning(job["Stall"])


def test_ranks_that_give_different_sizes_to_one_all_reduce(spotter):
    body = """
        import array
        mine, total = (array.array("i", [1] * (4 if rank == 1 else 0)) for _ in range(2))
        comm.Allreduce(mine, total)  # here
        comm.Barrier()
    """
    reason, line, job = fails(spotter, MPI, body, *FAIL)
    assert reason.startswith("Stalled")
    places = {(group["Line"], *ranks(group)) for group in job["Stall"]["Groups"]}
    assert places == {(line, 1), (line + 1, 0)}
    assert_found_spinning(job["Stall"])


def test_only_rank_0_enters_a_save_that_broadcasts(spotter):
    body = """
        def save():
            comm.bcast(None, root=1)  # here
        if rank == 0:
            save()
        comm.Barrier()
    """
    reason, line, _ = fails(spotter, MPI, body, *FAIL, procs=2)
    assert reason.endswith(f"(train.py:{line} in save, rank 0 on algo-1)")


def test_a_rank_that_raised_and_hangs_is_why_the_other_waits(spotter):
    body = """
        if rank == 1:
            import atexit
            atexit.register(time.sleep, 1000)
            raise ValueError("bad batch at step 3")  # here
        comm.Barrier()
    """
    reason, line, _ = fails(spotter, MPI, body, *FAIL)
    cause = f"ValueError: bad batch at step 3 (train.py:{line}, rank 1 on algo-2)"
    assert reason.startswith(f"{cause}; then Stalled")


def test_a_rank_that_has_left_early_is_named(spotter):
    body = """
        if rank == 0:
            comm.recv(source=1)  # here
    """
    reason, _, job = fails(spotter, MPI, body, *FAIL)
    assert reason.endswith("(python is sleeping, rank 1 on algo-2)")
    assert_found_spinning(job["Stall"])
