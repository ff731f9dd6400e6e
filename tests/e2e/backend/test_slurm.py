"""Jobs on a real Slurm cluster, and what Slurm and its machines do to them."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import processing
import pytest
from gpus import with_gpus
from harness import ROOT, TOOLS, untar, wait_until, write
from ranks import HARSH_LAUNCHER, on_path
from sdks import CLIENTS, Client
from serving import Serving
from slurm import LOGIN, NODES
from stores import ACCESS_KEY, PROGRAMS, SECRET_KEY

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]

TWO = ["--hosts", "2"]


def poll(condition, what):
    """These waits are long, and some conditions cost a process each."""
    return wait_until(lambda: condition() or time.sleep(0.4), what)


class Job:
    """counter.py, which runs until `finish`."""

    def __init__(self, slurm, name, *options, env=None):
        self.slurm, self.spotter, self.name = slurm, slurm.spotter, name
        self.dir = self.spotter.home / "jobs" / name
        self.gate = slurm.shared / name
        self.hosts = 2 if "--hosts" in options else 1
        shutil.copy(CLIENTS / "counter.py", self.spotter.work)
        options = ["--backend", "slurm", "--name", name, "-e", f"GATE={self.gate}", *options]
        self.spotter("run", "--detach", *options, "counter.py", env=env)

    def printed(self, text):
        """Runs no command, which would bring a dead keeper back."""
        return sum(path.read_bytes().count(text.encode()) for path in self.dir.glob("logs/*"))

    def runs(self, times=1):
        poll(lambda: self.printed("runs after") >= times * self.hosts, f"run number {times}")
        return self

    def says(self, text):
        poll(lambda: self.printed(text), text)
        return self

    def describe(self):
        return self.spotter.describe(self.name)

    def phase(self):
        return self.describe()["SecondaryStatusTransitions"][-1]

    def ends(self, status):
        self.spotter("wait", self.name, code=None)
        job = self.describe()
        assert job["TrainingJobStatus"] == status, self.spotter("logs", self.name)
        poll(lambda: not self.slurm.queue(self.name), "Slurm's job to end")
        return job

    def finish(self):
        """Returns the number of signals that each earlier attempt had when it saved."""
        self.gate.write_text("")
        self.ends("Completed")
        return past_of(self.spotter, self.name)

    def saved(self):
        return json.loads(self.spotter.stored(self.name, "checkpoints/algo-1.json").read_text())

    def pid_of(self, command, *words):
        (pid,) = [
            pid
            for pid, argv in self.spotter.processes().items()
            if argv[1:2] == [command] and Path(argv[2]).name == self.name and {*words} <= {*argv}
        ]
        return pid

    def end_keeper(self, number):
        pid = self.pid_of("_keeper")
        os.kill(pid, number)
        wait_until(lambda: pid not in self.spotter.processes(), "the keeper to end")

    def requeue_without_keeper(self, times):
        self.slurm.requeue(self.name)
        poll(lambda: self.slurm.queue(self.name, "%T") == "PENDING", "the requeue")
        self.slurm.run("scontrol", "update", f"job={self.slurm.queue(self.name)}", "start=now")
        self.runs(times)


def hosts_of(spotter, name):
    files = untar(spotter.stored(name, "output/model.tar.gz"))
    return [json.loads(files[host]) for host in sorted(files)]


def past_of(spotter, name):
    first, *others = [host["past"] for host in hosts_of(spotter, name)]
    assert all(other == first for other in others)
    return first


def test_torchrun_trains_on_two_nodes(slurm):
    spotter = slurm.spotter
    shutil.copy(ROOT / "examples/ddp/train.py", spotter.work)
    options = ["--backend", "slurm", *TWO, "--launcher", "torchrun", "-p", "steps=100"]
    done = spotter("run", "--name", "ddp", *options, "train.py", env=on_path("torch"))
    assert "[algo-2] [rank 1] step 100" in done.stdout
    assert "algo-1 is node n1" in done.stderr and "algo-2 is node n2" in done.stderr
    weights = json.loads(untar(spotter.stored("ddp", "output/model.tar.gz"))["weights.json"])
    assert weights == pytest.approx([2, -1, 0.5, 3], abs=1e-4)


def test_each_node_is_served_its_shard_on_demand(slurm):
    """As root, since /dev/fuse may be closed to the cluster's user."""
    slurm.spotter.prefix = [*slurm.enter, "env", "-C", slurm.spotter.work, slurm.spotter.prefix[-1]]
    os.chown(slurm.spotter.home, 0, 0)
    for name in "abc":
        write(slurm.shared / "store/data" / name, name)
    source = {"S3Uri": "s3://data", "S3DataDistributionType": "ShardedByS3Key"}
    script = "echo $(cat /opt/ml/input/data/set/*) $(grep -c fuse.spotter /proc/mounts)\n"
    write(slurm.spotter.work / "show.sh", script)
    request = {
        "HyperParameters": {"sagemaker_program": "show.sh"},
        "InputDataConfig": [{"ChannelName": "set", "DataSource": {"S3DataSource": source}}],
    }
    options = ["--job", write(slurm.shared / "job.json", json.dumps(request))]
    options += ["--backend", "slurm", *TWO, "--input-mode", "FastFile"]
    env = {"SPOTTER_EMBEDDED_STORE": str(slurm.shared / "store")}
    done = slurm.spotter("run", *options, "--source-dir", ".", env=env)
    assert sorted(done.stdout.splitlines()) == ["[algo-1] ac 1", "[algo-2] b 1"]


def test_mpi_ranks_save_together_and_one_is_blamed(slurm):
    job = Job(slurm, "mpi", *TWO, "--launcher", "mpi", "-p", "mpi=1", "-p", "save=4").runs()
    slurm.requeue("mpi")
    job.runs(2).gate.write_text("algo-2")
    reason = job.ends("Failed")["FailureReason"]
    assert "ValueError: bad batch on algo-2" in reason and "rank 1" in reason

    job.gate.write_text("")
    slurm.spotter("resume", "mpi")
    assert past_of(slurm.spotter, "mpi-resumed") == [1]
    assert slurm.spotter.describe("mpi-resumed")["Spotter"]["SlurmJobId"] == "2"
    assert not slurm.scratch()


def test_an_estimator_fits_through_the_server(slurm):
    spotter = slurm.spotter
    types = {"ml.g5.*": {"Gpus": 2, "Options": ["partition=urgent"]}}
    config = {"Options": ["comment=from the file"], "InstanceTypes": types}
    write(spotter.home / "slurm.json", "\ufeff" + json.dumps(config))
    shutil.copy(CLIENTS / "counter.py", spotter.work)
    script = shutil.copy(CLIENTS / "sdk_cluster.py", spotter.work)
    devices = ",".join(with_gpus(spotter, 2))
    server = Serving(spotter, "--backend", "slurm", "--images", "host")
    output = Client(server, "sdk", *slurm.as_user, TOOLS / "sdk2/bin/python", script).output()
    assert "ml.c5.xlarge is not in slurm.json, which has ml.g5.*" in output
    assert "algo-2 runs after []" in output
    (model,) = spotter.home.glob("store/**/model.tar.gz")
    for host in map(json.loads, untar(model).values()):
        assert host["addresses"] == list(NODES.values()) and host["devices"] == devices
    shown = slurm.run("scontrol", "show", "job", "1")
    for part in ("Partition=urgent", "Comment=from the file", "gpu:2", "TimeLimit=1-00:07:00"):
        assert part in shown


def test_a_job_outlasts_a_requeue_a_restart_of_the_controller_and_preemption(slurm):
    """Its checkpoints are on S3, and nobody else can learn the keys."""
    spotter = slurm.spotter
    (slurm.folder / "minio/bucket").mkdir(parents=True)
    settings = [f"MINIO_ROOT_USER={ACCESS_KEY}", f"MINIO_ROOT_PASSWORD={SECRET_KEY}"]
    settings += ["MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CI_CD=1", "HOME=/run"]
    slurm.start(
        "minio", "env", *settings, PROGRAMS / "minio", "server", "minio", f"--address={LOGIN}:9000"
    )
    wait_until(lambda: "API:" in slurm.log("minio"), "MinIO")
    env = {"AWS_ENDPOINT_URL": f"http://{LOGIN}:9000", "AWS_REGION": "us-east-1"}
    env |= {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    options = ["--launcher", "torchrun", "--checkpoints", "s3://bucket/run", "-e", "TOKEN=hush-1"]
    write(slurm.shared / "torch/distributed/run.py", HARSH_LAUNCHER)
    job = Job(slurm, "job", *TWO, *options, env=env | {"PYTHONPATH": str(slurm.shared)}).runs()
    follower = spotter.start("logs", "-f", "job")
    assert "algo-2" in spotter("stacks", "job").stdout

    crew = json.loads((job.dir / "attempt-1/roster.json").read_text())["Secret"]
    public = [str(spotter.processes()), slurm.run("scontrol", "show", "job")]
    for top in [spotter.home, *slurm.scratch()]:
        files = [path for path in top.rglob("*") if path.is_file() and path.stat().st_mode & 0o044]
        public += [
            path.read_text(errors="replace")
            for path in files
            if all(above.stat().st_mode & 0o011 for above in path.parents)
        ]
    assert not [word for word in (SECRET_KEY, "hush-1", crew) if word in "".join(public)]

    slurm.requeue("job")
    job.runs(2)
    slurm.stop_controller()
    slurm.start_controller()
    slurm.run("sbatch", "-p", "urgent", "-N2", "-c8", "-o", "/dev/null", "-D/", "--wrap", "true")
    requeued, preempted = job.runs(3).finish()
    assert requeued == 1 and preempted <= 2  # Slurm itself signals twice as it preempts
    assert (slurm.folder / "minio/bucket/run/algo-2.json").exists()
    assert job.printed("that this machine still had")
    assert "algo-2 runs after [1, " in follower.communicate(timeout=60)[0]
    assert job.describe()["Spotter"]["SlurmJobId"] == "1"
    assert not slurm.scratch() and not (job.dir / "environment").exists()
    spotter("rm", "job")
    assert not job.dir.exists()


def test_a_job_outlasts_its_partitions_limit_and_leaves_the_controller_alone(slurm):
    job = Job(slurm, "long", *TWO, "--slurm", "partition=short", "--max-run", "1h").runs()
    before = slurm.requests()
    time.sleep(15)  # of the 45 s until its warning
    assert slurm.requests() - before <= 4  # one squeue makes two
    assert job.runs(2).finish() == [1]


def test_a_killed_agent_is_a_reason_to_resume(slurm):
    job = Job(slurm, "job", *TWO).runs()
    os.kill(job.pid_of("_agent", "algo-2"), signal.SIGKILL)
    job.says("the agent of algo-2 was killed by SIGKILL, on node n2")
    job.runs(2).gate.write_text("")
    job.ends("Completed")
    assert not slurm.scratch()


def test_a_job_resumes_after_the_death_of_the_node_with_its_batch_step(slurm):
    job = Job(slurm, "job", *TWO).runs()
    slurm.requeue("job")
    job.runs(2)
    slurm.kill_node("n1")
    job.says("attempt 2 failed: host algo-1 has died")
    slurm.start_node("n1")
    job.runs(3).gate.write_text("")
    job.ends("Completed")
    assert all(host["past"][0] == 1 for host in hosts_of(slurm.spotter, "job"))
    assert not slurm.scratch()


def test_stop_and_scancel_while_pending_and_while_running(slurm):
    spotter = slurm.spotter
    timed = Job(slurm, "timed", "--slurm", "hold", "--max-run", "3s").says("JobHeldUser")
    waiting = [Job(slurm, name, "--slurm", "-p closed") for name in ("stopped", "cancelled")]
    running = [Job(slurm, "halted", *TWO), Job(slurm, "evicted")]
    for job in waiting:
        job.says("PartitionDown")
        poll(lambda job=job: "PartitionDown" in job.phase()["StatusMessage"], "the reason")
        assert job.phase()["Status"] == "Pending"
    for stopped, cancelled in (waiting, [job.runs() for job in running]):
        slurm.run("scancel", slurm.queue(cancelled.name))
        spotter("stop", stopped.name)
    for job in waiting + running:
        assert job.ends("Stopped")["SecondaryStatus"] == "Stopped"
    assert [job.saved() for job in running] == [[1], [1]]

    slurm.run("scontrol", "release", slurm.queue("timed"))
    hasty = spotter.script("trap 'exit 0' TERM; echo ready; sleep 200 & wait", "hasty.sh")
    spotter("run", "--detach", "--backend", "slurm", "--name", "hasty", hasty)
    poll(lambda: "ready" in spotter("logs", "hasty").stdout, "the hasty script")
    slurm.run("scancel", slurm.queue("hasty"))
    spotter("wait", "hasty", code=None)
    assert spotter.describe("hasty")["TrainingJobStatus"] == "Stopped"
    assert timed.ends("Stopped")["SecondaryStatus"] == "MaxRuntimeExceeded"
    assert timed.printed("algo-1 is node")
    assert not slurm.scratch()


def test_the_next_command_picks_up_a_job_without_a_keeper(slurm):
    twice, ended, stopped, cancelled = jobs = [
        Job(slurm, name) for name in ("twice", "ended", "stopped", "cancelled")
    ]
    for job, number in zip(jobs, [signal.SIGKILL, signal.SIGTERM] * 2, strict=True):
        job.runs().end_keeper(number)
    ended.gate.write_text("")
    slurm.run("scancel", slurm.queue("cancelled"))
    stopped.requeue_without_keeper(2)
    twice.requeue_without_keeper(2)
    twice.requeue_without_keeper(3)

    del slurm.spotter.env["SLURM_CONF"]
    slurm.spotter.env["SQUEUE_STATES"] = "pending"
    slurm.spotter("stop", "stopped")
    stopped.ends("Stopped")
    cancelled.ends("Stopped")
    assert (stopped.saved(), cancelled.saved(), ended.finish()) == ([1, 1], [1], [])
    assert twice.finish() == [1, 1]
    history = twice.describe()["SecondaryStatusTransitions"]
    assert [step["Status"] for step in history].count("Training") == 3
    assert [step["StartTime"] for step in history] == sorted(step["StartTime"] for step in history)


def test_a_new_keeper_counts_only_time_on_the_nodes_and_resume_names_what_is_left_there(slurm):
    spotter = slurm.spotter
    timed = Job(slurm, "timed", "--slurm", "hold", "--max-run", "1s").says("JobHeldUser")
    timed.end_keeper(signal.SIGKILL)

    store = slurm.shared / "store"
    broken = Job(slurm, "broken", "--checkpoints", store, "--upload-timeout", "1s").runs()
    store.rename(slurm.shared / "unmounted")
    store.write_text("")
    spotter("stop", "--detach", "broken")

    slurm.run("scontrol", "hold", slurm.queue("timed"))
    timed.describe()  # its new keeper finds it older than its limit
    timed.says("JobHeldAdmin").end_keeper(signal.SIGKILL)
    slurm.run("scontrol", "release", slurm.queue("timed"))
    timed.runs()

    broken.ends("Failed")
    store.unlink()
    (left,) = [path for path in slurm.scratch() if "broken" in path.name]
    errors = spotter("resume", "--detach", "--slurm", "hold", "broken").stderr
    node = left.parent.name.removeprefix("scratch-")
    assert f"could not store is in {slurm.folder}/tmp/{left.name} on node {node};" in errors
    assert json.loads((left / "ml/checkpoints/algo-1.json").read_text()) == [1]

    spotter("stacks", "timed", code=None)  # a sign of life, or the keeper would wait for one
    assert timed.ends("Stopped")["SecondaryStatus"] == "MaxRuntimeExceeded"
    assert timed.saved() == [1]


def test_what_keeps_a_job_from_starting_is_its_reason(slurm):
    spotter = slurm.spotter
    refused = Job(slurm, "refused", "--slurm", "partition=none")
    assert "invalid partition specified: none" in refused.ends("Failed")["FailureReason"]
    greedy = Job(slurm, "greedy", "--gpus", "3")
    assert "node configuration is not available" in greedy.ends("Failed")["FailureReason"]

    hidden = {"SPOTTER_HOME": str(spotter.work / "home")}
    errors = spotter("run", "--backend", "slurm", "counter.py", env=hidden, code=1).stderr
    assert f"the nodes must see {spotter.work}/home/jobs/" in errors

    write(spotter.home / "slurm.json", '{"Scratch": "/proc/none"}')
    assert "working folder on node" in Job(slurm, "bare", *TWO).ends("Failed")["FailureReason"]
    (spotter.home / "slurm.json").unlink()

    slurm.stop_controller()
    patient = Job(slurm, "patient").says("Slurm does not answer")
    slurm.start_controller()
    assert patient.finish() == []


@pytest.mark.parametrize(
    ("options", "file", "message"),
    [
        (["--slurm", "nodes=2"], "{}", "use --hosts"),
        (["--slurm", "-N2"], "{}", "use --hosts"),
        (["--slurm", "="], "{}", "no option of sbatch"),
        (["--slurm", "mem=1G", "--backend", "local"], "{}", "does not go with"),
        (["--backend", "pbs"], "{}", "local, slurm or kubernetes"),
        (["--backend", "slurm", "--gpus", "all"], "{}", "a number of GPUs"),
        (["--backend", "slurm"], '{"options": []}', "it takes Options, Scratch and InstanceTypes"),
        (["--backend", "slurm"], '{"Options": [4]}', "Options must be a list of strings"),
        (["--backend", "slurm"], '{"InstanceTypes": {"*": {"Gpus": "8"}}}', "Options and Gpus"),
        (["--backend", "slurm"], "{", "slurm.json"),
    ],
)
def test_bad_choices_are_refused_before_slurm_is_asked(spotter, options, file, message):
    write(spotter.home / "slurm.json", file)
    done = spotter("run", *options, spotter.script("pass"), code=None)
    assert done.returncode != 0 and message in done.stderr
    assert not list(spotter.home.glob("jobs/*"))


def test_a_job_whose_results_would_stay_on_a_node_does_not_start(slurm):
    spotter = slurm.spotter
    script = spotter.script("echo has run; touch /opt/ml/model/a /opt/ml/checkpoints/a", "a.sh")
    asked = processing.job_file(spotter, "p", "echo has run", None, {"out": "unshared"})
    for given in (
        ["--checkpoints", "unshared", script],
        ["--output", "unshared", script],
        ["--job", asked],
    ):
        ran = spotter("run", "--backend", "slurm", *given, code=1)
        assert f"the node does not see {spotter.work}/unshared" in ran.stderr
        assert "has run" not in ran.stdout
    spotter("run", "--backend", "slurm", "--name", "a", "--output", slurm.shared / "new", script)
    assert list(untar(slurm.shared / "new/a/output/model.tar.gz")) == ["a"]


def test_trials_and_processing_jobs_run_on_the_cluster(slurm):
    spotter = slurm.spotter
    script = spotter.script('echo "loss=$SM_HP_X"', "trial.sh")
    search = [
        "--name",
        "s",
        "--minimize",
        "loss",
        "--space",
        "x=0:1",
        "--trials",
        2,
        "--parallel",
        2,
    ]
    spotter("tune", "--backend", "slurm", *search, script)
    for trial in spotter.describe("s")["Spotter"]["Trials"]:
        assert spotter.describe(trial["TrainingJobName"])["Spotter"]["SlurmJobId"]
        result = trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"]
        assert result == float(trial["TunedHyperParameters"]["x"])

    script = "echo $PROCESSING_JOB_NAME > out/$(hostname); echo done > ../output/message"
    asked = processing.job_file(spotter, "p", script, None, {"out": slurm.shared / "out"}, hosts=2)
    spotter("run", "--backend", "slurm", "--job", asked)
    assert processing.files(slurm.shared / "out") == {"algo-1": "p\n", "algo-2": "p\n"}
    assert spotter.describe("p")["ExitMessage"] == "done\ndone\n"
