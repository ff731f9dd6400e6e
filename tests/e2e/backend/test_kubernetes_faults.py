"""What a cluster, a store and a laptop do to a job in real pods."""

import json
import os
import shutil
import signal

import pytest
from harness import PROGRAMS, free_port, write
from kube import poll
from stores import Minio

pytestmark = [pytest.mark.full, pytest.mark.kubernetes]


def allow(kube, *steps):
    for step in steps:
        (kube.shared / f"go-{step}").touch()


def wait_for_save(kube, number):
    poll(lambda: kube.spotter.describe("j")["Spotter"]["Mirror"]["SafeSave"] == number, "a save")


def start_sum(kube, held_host, *options):
    """Returns once that host is in the middle of its third save."""
    shutil.copy(PROGRAMS / "sharded_sum.py", kube.spotter.work)
    (kube.shared / f"hold-{held_host}").write_text("3")
    options = [*options, "--save-gap", "10m", "--metric", r"loss=loss=(\S+)"]
    kube.start("j", *options, "sharded_sum.py")
    for step in (1, 2):
        wait_for_save(kube, step)
        allow(kube, step)
    kube.wait_for_file(f"held-{held_host}")


def finish_sum(kube, hosts):
    """The log and the metrics must be those of all the host's pods."""
    poll(lambda: kube.spotter("logs", "j").stdout.count("from step 2") == hosts, "the restart")
    allow(kube, 3, 4, 5, 6)
    job = kube.ends("j", "Completed")
    assert kube.model("j") == {f"algo-{n + 1}": b"21" for n in range(hosts)}
    log = kube.spotter("logs", "j").stdout
    assert all(log.count(f"algo-{hosts} step {step} ") == 1 for step in (1, 2, 4, 6))
    assert job["FinalMetricDataList"][0]["Value"] == pytest.approx(1 / 6)
    rows = kube.spotter("metrics", "--csv", "j", "loss").stdout
    assert all(str(1 / step) in rows for step in (2, 4, 5))
    return job


@pytest.mark.parametrize("index", [0, 1])
def test_a_pod_that_is_deleted_in_mid_save_costs_no_retry(kube, index):
    start_sum(kube, f"algo-{index + 1}", "--hosts", "2")
    kube.kubectl("delete", "pod", kube.pod(index), "--wait=false")
    assert finish_sum(kube, 2)["Spotter"]["Attempt"] == 2


def test_the_first_pod_is_lost_without_notice(kube):
    start_sum(kube, "algo-1", "--hosts", "2")
    pod = kube.pod(0)
    for command in ("_pod", "_abroad", "_agent"):
        os.kill(kube.pid_in(pod, command), signal.SIGSTOP)
    kube.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
    finish_sum(kube, 2)
    assert f"the pod {pod} of algo-1 was lost" in kube.spotter("logs", "j").stderr


def test_a_keeper_that_dies_does_not_disturb_the_script(kube):
    kube.spotter.script("""
        import os, time
        open("/shared/runs", "w")
        print("before")
        while not os.path.exists("/shared/go-1"):
            time.sleep(0.05)
        print("after")
    """)
    kube.start("j", "train.py")
    kube.wait_for_file("runs")
    os.kill(kube.pid_in(kube.pod(0), "_abroad"), signal.SIGKILL)
    allow(kube, 1)
    assert kube.ends("j", "Completed")["Spotter"]["Attempt"] == 1
    assert kube.spotter("logs", "j").stdout == "before\nafter\n"


def test_a_container_that_is_killed_whole_stores_its_work_and_names_memory(kube):
    """That is what the kernel does to one that is over its limit, which this node cannot set."""
    kube.spotter.script("""
        import time
        open("/opt/ml/model/weights", "w").write("so far")
        print("last words")
        open("/shared/runs", "w")
        time.sleep(1000)
    """)
    kube.start("j", "--kube", "memory=200Mi", "train.py")
    kube.wait_for_file("runs")
    kube.spotter.wait_for_output("j", "last words")
    os.kill(kube.pid_in(kube.pod(0), "_pod"), signal.SIGKILL)
    reason = kube.ends("j", "Failed")["FailureReason"]
    assert "OOMKilled" in reason and "raise --kube memory=200Mi" in reason
    assert kube.model("j") == {"weights": b"so far"}


def test_a_job_needs_no_process_of_its_submitter(kube):
    """A retry and the time limit both come while that is away, and the log has many segments."""
    kube.spotter.script("""
        import os, time
        while not os.path.exists("/shared/go-1"):
            time.sleep(0.05)
        if os.environ["SPOTTER_ATTEMPT"] == "1":
            print("\\n".join(map(str, range(500_000))))
            raise OSError("first try")
        time.sleep(1000)
    """)
    kube.start("j", "--retries", 1, "--max-run", "25s", "train.py")
    kube.kill_local_processes()
    allow(kube, 1)
    poll(lambda: kube.objects("jobs")[0]["status"].get("succeeded"), "the Job to end")
    assert not kube.spotter.processes()
    log = kube.spotter("logs", "j")
    assert log.stdout.split() == [*map(str, range(500_000))] and "first try" in log.stderr
    job = kube.spotter.describe("j")
    assert (job["SecondaryStatus"], job["Spotter"]["Attempt"]) == ("MaxRuntimeExceeded", 2)
    kube.wait_for_nothing_left()


def test_the_status_is_true_although_the_store_is_down_at_the_end(kube):
    kube.spotter.script("""
        import os, time
        open("/shared/runs", "w")
        while not os.path.exists("/shared/go-1"):
            time.sleep(0.05)
        open("/opt/ml/model/weights", "w").write("trained")
        print("all done")
    """)
    with Minio(kube.spotter.folder / "minio", host=kube.address) as store:
        kube.spotter.env |= store.env
        options = ["--output", f"s3://{store.bucket()}", "--upload-timeout", "5s"]
        kube.start("j", *options, "train.py")
        kube.wait_for_file("runs")
    allow(kube, 1)
    reason = kube.ends("j", "Failed")["FailureReason"]
    assert store.endpoint.removeprefix("http://") in reason and "go with the pod" in reason
    log = kube.spotter("logs", "j")
    assert "all done" in log.stdout + log.stderr
    kube.wait_for_nothing_left()


SAVES_ON_STOP = """
    import signal, sys, time
    def save(*_):
        open("/opt/ml/checkpoints/state", "w").write("saved")
        open("/shared/saved", "w")
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    open("/shared/runs", "w")
    time.sleep(1000)
"""


def test_a_stop_while_the_store_is_down_waits_for_it_and_loses_nothing(kube):
    kube.spotter.script(SAVES_ON_STOP)
    with Minio(kube.spotter.folder / "minio", host=kube.address) as store:
        kube.spotter.env |= store.env
        bucket = store.bucket()
        kube.start("j", "--output", f"s3://{bucket}", "train.py")
        kube.wait_for_file("runs")
        store.kill()
        kube.spotter("stop", "--detach", "j")
        kube.wait_for_file("saved")
        poll(lambda: "store cannot be read" in kube.spotter("ls").stdout, "ls to say so")
        assert kube.spotter.describe("j")["TrainingJobStatus"] == "Stopping"
        store.restart()
        kube.ends("j", "Stopped")
        assert store.read(bucket, "j/checkpoints/state") == b"saved"


def test_a_shell_without_keys_says_so_and_can_still_stop_a_job(kube):
    kube.spotter.script(SAVES_ON_STOP)
    kube.start("j", "train.py")
    kube.wait_for_file("runs")
    kube.kill_local_processes()
    keyless = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    assert "no AWS credentials" in kube.spotter("stop", "j", env=keyless, code=1).stderr
    kube.wait_for_file("saved")
    assert kube.ends("j", "Stopped")["Spotter"]["Mirror"]["SafeSave"] == 1


def test_a_pending_job_has_the_schedulers_reason_and_can_be_stopped(kube):
    kube.spotter.script("")
    kube.start("j", "--kube", "node-selector=pool=none", "train.py")
    assert kube.wait_for_message("j", "didn't match Pod's node affinity")["Status"] == "Pending"
    kube.spotter("stop", "j")
    kube.ends("j", "Stopped")
    kube.wait_for_nothing_left()


def test_a_job_that_is_deleted_in_the_cluster_saves_and_is_stopped(kube):
    start_sum(kube, "algo-1")
    kube.kubectl("delete", "jobs", "--all")
    assert "deleted" in kube.ends("j", "Stopped")["SecondaryStatusTransitions"][-1]["StatusMessage"]


def test_a_full_quota_is_named_and_waited_out(kube):
    kube.spotter.script("")
    kube.kubectl("create", "quota", "small", "--hard=pods=0")
    poll(lambda: kube.objects("quota")[0]["status"], "the quota to count")
    kube.start("j", "train.py")
    assert "exceeded quota: small" in kube.wait_for_message("j", "ask for less")["StatusMessage"]
    kube.kubectl("delete", "quota", "small")
    kube.ends("j", "Completed")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            ["--image", "localhost/absent:1"],
            ["localhost/absent:1 cannot be pulled", "--kube pull-secret"],
        ),
        (["--kube", "init-image=localhost/absent:2"], ["absent:2 cannot be", "spotter-image.tar"]),
        (["--kube", "endpoint=http://{closed}"], ["cannot start the job", "{closed}", "endpoint="]),
    ],
)
def test_what_keeps_a_pod_from_starting_is_named_with_its_fix(kube, options, words):
    kube.spotter.script("")
    closed = f"{kube.address}:{free_port()}"
    options = [option.format(closed=closed) for option in options]
    kube.run("j", *options, "--start-timeout", "2s", "--upload-timeout", "2s", "train.py", code=1)
    reason = kube.spotter.describe("j")["FailureReason"]
    assert all(word.format(closed=closed) in reason for word in words), reason
    kube.wait_for_nothing_left()


def test_a_missing_permission_is_named_and_those_of_the_manual_suffice(kube):
    kube.spotter.script("print('runs')")
    kube.kubectl("create", "serviceaccount", "user")
    config = json.loads(kube.kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": kube.kubectl("create", "token", "user").strip()}
    env = {"KUBECONFIG": str(write(kube.spotter.folder / "config", json.dumps(config)))}
    errors = kube.run("denied", "train.py", env=env, code=1).stderr
    assert 'cannot create resource "jobs"' in errors and "ask for a Role" in errors

    for name, verbs, kinds in [
        ("write", "create,delete", "jobs,services,secrets"),
        ("read", "get,list", "jobs,pods,events"),
    ]:
        kube.kubectl("create", "role", name, f"--verb={verbs}", f"--resource={kinds}")
        user = f"--serviceaccount={kube.namespace}:user"
        kube.kubectl("create", "rolebinding", name, f"--role={name}", user)
    assert kube.run("allowed", "train.py", env=env).stdout == "runs\n"
    kube.wait_for_nothing_left()


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--output", "out"], {}, "is on this machine, which the cluster cannot see"),
        (["--checkpoints", "saves"], {}, "checkpoints: "),
        (["--input", "."], {}, "use an s3:// URI"),
        (["--kube", "memory=16m"], {}, "write it like memory=16Gi"),
        (["--kube", "nodeselector=a=b"], {}, "did you mean node-selector?"),
        (["--slurm", "mem=1G"], {}, "does not go with"),
        ([], {"AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}, "--kube endpoint="),
        ([], {"AWS_SESSION_TOKEN": "soon-over"}, "are temporary"),
        ([], {"KUBECONFIG": "/dev/null"}, "choose a cluster"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(kube, options, env, words):
    kube.spotter.script("")
    options = ["--checkpoints", f"{kube.output}/saves", *options]
    assert words in kube.run("j", *options, "train.py", env=env, code=2).stderr
    assert not kube.objects("jobs") and not kube.keys()
