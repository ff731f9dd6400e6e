"""A namespace of a test's own, in the cluster of scripts/with-kubernetes.sh."""

import io
import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import untar, wait_until
from stores import s3_client

INDEX = "batch.kubernetes.io/job-completion-index"


def poll(condition, what):
    """These waits are long, and most conditions cost a process each."""
    return wait_until(lambda: condition() or time.sleep(0.5), what)


class Kube:
    """Pods see the folder `shared` as /shared."""

    def __init__(self, spotter):
        assert "TEST_IMAGE" in os.environ, "run this test under scripts/with-kubernetes.sh"
        self.spotter = spotter
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.image = os.environ["TEST_IMAGE"]
        self.address = urlsplit(os.environ["AWS_ENDPOINT_URL"]).hostname
        self.s3 = s3_client(os.environ["AWS_ENDPOINT_URL"])
        self.output = f"s3://test/{self.namespace}"
        self.shared = spotter.folder / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o777)
        spotter.env |= {k: v for k, v in os.environ.items() if k.startswith(("AWS_", "KUBE"))}
        spotter.env["PATH"] = f"/run/kubernetes/bin:{spotter.env['PATH']}"
        self.kubectl("create", "namespace", self.namespace)
        self.cluster = ["--backend", "kubernetes", "--kube", f"namespace={self.namespace}"]
        self.cluster += ["--kube", f"volume={self.shared}:/shared"]
        self.options = [*self.cluster, "--image", self.image, "--output", self.output]

    def kubectl(self, *args, **options):
        argv = ["kubectl", "--namespace", self.namespace, *map(str, args)]
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def objects(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]

    def pod(self, index):
        """The name of the one that runs a host."""

        def running():
            return [
                pod["metadata"]["name"]
                for pod in self.objects("pods")
                if pod["metadata"]["annotations"][INDEX] == str(index)
                and pod["status"]["phase"] == "Running"
                and "deletionTimestamp" not in pod["metadata"]
            ]

        (name,) = poll(running, f"pod {index}")
        return name

    def pid_in(self, pod, command):
        """Of one of Spotter's processes there, as this machine counts."""
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                places = entry.glob("root/.spotter/home/jobs/*/attempt-*/*/place.json")
                is_it = (entry / "cmdline").read_text().split("\0")[1:2] == [command]
                if is_it and any(json.loads(place.read_text())["Node"] == pod for place in places):
                    return int(entry.name)
        raise AssertionError(f"{pod} has no {command}")

    def run(self, name, *options, **keywords):
        return self.spotter("run", "--name", name, *self.options, *options, **keywords)

    def start(self, name, *options, **keywords):
        self.run(name, "--detach", *options, **keywords)

    def phase(self, name):
        return self.spotter.describe(name)["SecondaryStatusTransitions"][-1]

    def wait_for_message(self, name, text):
        return poll(lambda: text in (now := self.phase(name))["StatusMessage"] and now, text)

    def wait_for_file(self, name):
        wait_until((self.shared / name).exists, f"a pod to write {name}")

    def ends(self, name, status):
        self.spotter("wait", name, code=None)
        job = self.spotter.describe(name)
        assert job["TrainingJobStatus"] == status, self.spotter("logs", name)
        return job

    def model(self, name):
        key = f"{self.namespace}/{name}/output/model.tar.gz"
        return untar(io.BytesIO(self.s3.get_object(Bucket="test", Key=key)["Body"].read()))

    def keys(self):
        found = self.s3.list_objects_v2(Bucket="test", Prefix=self.namespace)
        return [item["Key"] for item in found.get("Contents", [])]

    def kill_local_processes(self):
        for pid in self.spotter.processes():
            os.kill(pid, signal.SIGKILL)
        self.spotter.wait_for_no_process()

    def wait_for_nothing_left(self):
        poll(lambda: not self.objects("jobs,pods,services,secrets"), "the job's objects to go")


@pytest.fixture
def kube(spotter):
    cluster = Kube(spotter)
    yield cluster
    print(cluster.kubectl("get", "pods,events"))
    for path in spotter.home.glob("jobs/*/logs/*.log"):
        print(f"--- {path}\n{path.read_text(errors='replace')[-1500:]}")
    cluster.kubectl("delete", "jobs,pods", "--all", "--wait=false", "--grace-period=1")
