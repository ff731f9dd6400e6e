"""Stalls in real PyTorch and MPI programs."""

import textwrap

import pytest
from harness import TOOLS, free_port, write
from stalls import WITH_PACKAGES, caught, marked_line, ranks

pytestmark = pytest.mark.full

TORCH = {"PATH": f"{TOOLS}/torch/bin:/usr/bin:/bin", "GLOO_SOCKET_IFNAME": "lo"}

# On busy cores, importing PyTorch can take more than ten times the tests' short limit.
PULSE = """
    import glob, itertools, os, threading, time
    def ready():
        open(f"/opt/ml/code/ready-{os.getpid()}", "w").close()
    def until_ready(count):
        def beat():
            for number in itertools.count():
                if len(glob.glob("/opt/ml/code/ready-*")) >= count:
                    return
                print("starting", number)
                time.sleep(0.2)
        threading.Thread(target=beat, daemon=True).start()
"""

# Forking after the import lets the ranks share its cost.
SPAWN = """
    import os, pulse, time
    pulse.until_ready({started})
    import torch, torch.distributed as dist
    {body}
    def main(rank):
        if {started} < {size}: pulse.ready()
        dist.init_process_group("gloo", "tcp://127.0.0.1:{port}", rank=rank, world_size={size})
        pulse.ready()
        work(rank)
    torch.multiprocessing.start_processes(main, nprocs={started}, start_method="fork")
"""


@pytest.fixture(autouse=True)
def pulse(spotter):
    write(spotter.work / "pulse.py", PULSE)


def spawning(spotter, size, body, started=None):
    fields = {"size": size, "started": started or size, "port": free_port()}
    return spotter.script(textwrap.dedent(SPAWN).format(body=textwrap.dedent(body), **fields))


def test_a_deadlock_in_a_forward_hook(spotter):
    script = spotter.script("""
        import pulse, threading
        pulse.until_ready(1)
        import torch
        lock = threading.Lock()
        def forward_hook(module, inputs, output):
            lock.acquire()  # here
        model = torch.nn.Linear(4, 4)
        model.register_forward_hook(forward_hook)
        model(torch.ones(4))
        pulse.ready()
        model(torch.ones(4))
    """)
    reason, _, _ = caught(spotter, script, env=TORCH)
    assert reason.endswith(f"(train.py:{marked_line(script)} in forward_hook)")


def test_a_stuck_data_loader_worker(spotter):
    script = spotter.script("""
        import os, pulse
        pulse.until_ready(1)
        import torch
        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 100
            def __getitem__(self, index):
                if index == 7:
                    pulse.ready()
                    os.read(os.pipe()[0], 1)  # here
                return index
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=2):
            pass
    """)
    # The workers' sockets go there, and the test's own folder may be too long for their names.
    reason, stall, _ = caught(spotter, script, env=TORCH | {"TMPDIR": "/tmp"})
    assert f"(train.py:{marked_line(script)} in " in reason and "__getitem__" in reason
    assert [group.get("WaitsFor") for group in stall["Groups"]] == [None, "process", "process"]


def test_one_of_four_ranks_sleeps_while_the_rest_are_in_a_barrier(spotter):
    body = """
        def load():
            time.sleep(1000)  # here
        def work(rank):
            if rank == 2:
                load()
            dist.barrier()
    """
    script = spawning(spotter, 4, body)
    reason, stall, errors = caught(spotter, script, env=TORCH)
    assert reason.endswith(f"(train.py:{marked_line(script)} in load, rank 2)")
    assert [ranks(group) for group in stall["Groups"][:2]] == [[2], [0, 1, 3]]
    assert "ranks 0, 1, 3 (pids " in errors


def test_only_rank_0_enters_a_save_that_broadcasts(spotter):
    script = spotter.script(
        """
        import pulse, torch, torch.distributed as dist
        def save():
            dist.broadcast(torch.ones(4), src=1)  # here
        dist.init_process_group("gloo")
        pulse.ready()
        if dist.get_rank() == 0:
            save()
        dist.barrier()
        """,
        "ranks.py",
    )
    launch = spotter.script(f"""
        import pulse, subprocess
        pulse.until_ready(2)
        subprocess.run("torchrun --nproc-per-node 2 --master-port {free_port()} ranks.py".split())
    """)
    reason, _, _ = caught(spotter, launch, env=TORCH)
    assert reason.endswith(f"(ranks.py:{marked_line(script)} in save, rank 0)")


def test_a_wait_at_start_up_shows_the_rank_variables(spotter):
    script = spawning(spotter, 2, "", started=1)
    _, stall, errors = caught(spotter, script, env=TORCH)
    (process,) = stall["Groups"][0]["Processes"]
    assert process["Variables"] == {"rank": "0", "world_size": "2"}
    assert f"rank variables of pid {process['Pid']}: rank=0 world_size=2" in errors


def test_a_rank_that_raised_is_the_reason_why_the_other_waits(spotter):
    script = spotter.script(f"""
        import os, pulse, time
        pulse.until_ready(2)
        import torch, torch.distributed as dist
        rank = int(os.fork() == 0)
        dist.init_process_group("gloo", "tcp://127.0.0.1:{free_port()}", rank=rank, world_size=2)
        if rank == 1:
            import atexit
            atexit.register(lambda: (pulse.ready(), time.sleep(1000)))
            raise ValueError("bad batch at step 3")  # here
        pulse.ready()
        dist.barrier()
    """)
    reason, _, _ = caught(spotter, script, env=TORCH)
    cause = f"ValueError: bad batch at step 3 (train.py:{marked_line(script)}, rank 1)"
    assert reason.startswith(f"AlgorithmError: {cause}; then Stalled")
    spotter.wait_for_no_process()


def test_mpi_ranks_that_spin_after_giving_different_sizes_to_one_all_reduce(spotter):
    script = spotter.script(
        """
        import ctypes, os, pulse
        mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
        def handle(name):
            return ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_" + name))
        mpi.MPI_Init(None, None)
        pulse.ready()
        size = 4 if os.environ["OMPI_COMM_WORLD_RANK"] == "0" else 0
        mine, total, world = (ctypes.c_int * 4)(), (ctypes.c_int * 4)(), handle("comm_world")
        mpi.MPI_Allreduce(mine, total, size, handle("int"), handle("op_sum"), world)  # here
        mpi.MPI_Barrier(world)
        """,
        "ranks.py",
    )
    launch = spotter.script("""
        import pulse, subprocess
        pulse.until_ready(2)
        subprocess.run("mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2 "
                       "--mca btl self,vader --mca plm isolated python ranks.py".split())
    """)
    reason, stall, _ = caught(spotter, launch, env=WITH_PACKAGES)
    assert stall["Activity"] == "spinning"
    assert reason.endswith(f"(ranks.py:{marked_line(script)} in <module>, rank 0)")
