"""Real Open MPI and mpi4py, under `run` and under SDK v2."""

import json
import shutil
from pathlib import Path

import pytest
from harness import TOOLS, wait_until, write
from reduction import MPI, hosts_of, ranks_in, ranks_of, run
from sdks import CLIENTS, Client, serve

pytestmark = pytest.mark.full


def custom(options):
    return ["-p", f"sagemaker_mpi_custom_mpi_options={options}"]


def test_each_rank_runs_on_its_own_host_without_root(unprivileged):
    spotter = unprivileged
    words = ["-p", "batch-size=8", "-p", "sep=:", "-p", "text=-mca a b; $HOME"]
    run(spotter, "job", *MPI, "--procs-per-host", "2", *words)
    ranks = ranks_of(spotter, "job")
    assert hosts_of(ranks) == ["algo-1", "algo-1", "algo-2", "algo-2"]
    for rank in ranks:
        assert rank["argv"] == ["--batch-size", "8", "--sep", ":", "--text", "-mca a b; $HOME"]
        assert rank["started"] == ["-m", "mpi4py"]
        assert rank["env"]["SM_HP_BATCH-SIZE"] == "8"
        assert rank["env"]["PATH"].startswith(rank["prefix"])
        assert rank["names"][0] in Path(rank["prefix"]).parts
        assert "SPOTTER_SECRET" not in rank["env"]
    spotter.wait_for_no_process()
    assert not list((spotter.folder / "tmp").iterdir())


def test_one_host_needs_neither_a_name_nor_a_plain_path(confined):
    """Also, mpirun cannot quote the path of its agent."""
    odd = confined.folder / "a b:c"
    odd.mkdir()
    confined.prefix[-1] = shutil.copy(confined.prefix[-1], odd)
    run(confined, "job", "--launcher", "mpi", "--procs-per-host", "2")
    assert len(ranks_of(confined, "job")) == 2


def test_two_jobs_run_at_once_inside_a_slurm_allocation(spotter):
    odd = spotter.folder / "a b:c"
    odd.mkdir()
    spotter.prefix = [shutil.copy(spotter.prefix[0], odd)]
    gate = spotter.folder / "gate"
    slurm = {"SLURM_JOBID": "7", "SLURM_JOB_ID": "7", "SLURM_NODELIST": "localhost"}
    slurm |= {"SLURM_TASKS_PER_NODE": "1", "SLURM_NODEID": "0", "SLURM_PROCID": "0"}
    for name in ("a", "b"):
        run(spotter, name, "--detach", *MPI, "-e", f"GATE={gate}", env=slurm)
    for name in ("a", "b"):
        spotter.wait_for_output(name, "total")
    secrets = {json.loads(path.read_text())["Secret"] for path in spotter.home.rglob("roster*")}
    assert len(secrets) == 2
    assert not [s for s in secrets for argv in spotter.processes().values() if s in str(argv)]
    gate.touch()
    for name in ("a", "b"):
        spotter("wait", name)
        ranks = ranks_of(spotter, name)
        assert hosts_of(ranks) == ["algo-1", "algo-2"]
        assert not [secret for secret in secrets if secret in str(ranks)]


def test_custom_options_add_to_ours_and_replace_them(spotter):
    options = "-x COLOR=red --NCCL_DEBUG WARN --mca btl tcp,self -map-by node"
    counts = ["--procs-per-host", "2", "-p", "sagemaker_mpi_num_processes=3"]
    run(spotter, "job", *MPI, *counts, *custom(options))
    ranks = ranks_of(spotter, "job")
    assert hosts_of(ranks) == ["algo-1", "algo-2", "algo-1"]
    assert {(rank["env"]["COLOR"], rank["env"]["NCCL_DEBUG"]) for rank in ranks} == {
        ("red", "WARN")
    }


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--no-such-option", 'unknown option "--no-such-option"'),
        ("-np 9", "AlgorithmError: Open MPI started no rank: There are not enough slots"),
        ("--host algo-1,127.0.0.9", "127.0.0.9, which is none of the job's other hosts"),
        ("-mca orte_launch_agent no-orted", "no-orted’: No such file"),
    ],
)
def test_a_launch_that_fails_ends_all_hosts_with_the_cause(spotter, options, cause):
    assert run(spotter, "job", *MPI, *custom(options), code=None).returncode != 0
    assert cause in spotter.describe("job")["FailureReason"]
    spotter.wait_for_no_process()


def test_pytorchddp_runs_a_python_that_lacks_mpi4py(spotter):
    spotter.script("""
        import os, sys
        names = ["OMPI_COMM_WORLD_RANK", "SM_CURRENT_HOST", "SMDATAPARALLEL_SERVER_ADDR"]
        print(*sys.orig_argv[1:], *(os.environ[name] for name in names))
    """)
    switch = ["--hosts", "2", "-p", "sagemaker_pytorch_ddp_enabled=true"]
    output = spotter("run", *switch, "train.py", env={"PATH": f"{TOOLS}/test/bin:/usr/bin"}).stdout
    assert "train.py 0 algo-1 algo-1" in output and "train.py 1 algo-2 algo-1" in output


@pytest.mark.parametrize("saver, other", [(0, "dies"), (0, "aborts"), (1, "aborts")])
def test_in_a_stop_a_rank_saves_and_ends_however_the_other_does(spotter, saver, other):
    """Left to itself, Open MPI ends every rank within 3 s of an abort."""
    spotter.script(f"""
        import signal, sys, time
        from mpi4py import MPI
        def save(*_):
            time.sleep({5 if other == "aborts" else 0})
            open("/opt/ml/checkpoints/last.pt", "w").write("weights")
            sys.exit()
        if MPI.COMM_WORLD.rank == {saver}:
            signal.signal(signal.SIGTERM, save)
        elif {other == "aborts"}:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        MPI.COMM_WORLD.barrier()
        print("running")
        time.sleep(1000)
    """)
    spotter("run", "--name", "job", "--detach", *MPI, "train.py")
    wait_until(lambda: spotter("logs", "job").stdout.count("running") == 2, "both ranks")
    spotter("stop", "job")
    spotter("wait", "job", code=143)
    assert spotter.stored("job", "checkpoints/last.pt").read_text() == "weights"
    assert "was killed" not in spotter("logs", "job").stderr
    spotter.wait_for_no_process()


def test_a_shell_script_is_a_rank_too(spotter):
    write(spotter.work / "go.sh", 'echo "$OMPI_COMM_WORLD_RANK on $(hostname)"')
    output = spotter("run", *MPI, "go.sh").stdout
    assert "0 on algo-1" in output and "1 on algo-2" in output


def test_sdk_v2_asks_for_mpi(spotter):
    server = serve(spotter)
    Client(server, "sdk", TOOLS / "sdk2/bin/python", CLIENTS / "sdk_mpi.py", "2", "any:1").output()
    job = server.wait("sdk")
    assert job["TrainingJobStatus"] == "Completed", job["FailureReason"]
    bucket, key = job["ModelArtifacts"]["S3ModelArtifacts"].removeprefix("s3://").split("/", 1)
    ranks = ranks_in(server.s3.get_object(Bucket=bucket, Key=key)["Body"])
    assert hosts_of(ranks) == ["algo-1", "algo-1", "algo-2", "algo-2"]
    assert all(rank["env"]["FROM"] == "sdk" and "FI_PROVIDER" not in rank["env"] for rank in ranks)
    server.stop()
