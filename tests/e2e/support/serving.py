"""`spotter serve` on a loopback port, with clients for it."""

import io
import json
import re
import subprocess
import tarfile
import textwrap
from functools import cached_property

import boto3
import botocore.config
import pytest
from harness import free_port, wait_until

ROLE = "arn:aws:iam::000000000000:role/spotter"


class Serving:
    """`env` is what `spotter env` prints."""

    def __init__(self, spotter, *options, env=None):
        self.spotter = spotter
        self.command = ["serve", "--listen", f"127.0.0.1:{free_port()}", *options]
        self.server_env = env
        self.log = spotter.folder / "server.log"
        self.start()
        variables = json.loads(spotter("env", "--json").stdout)
        self.env = {name: value for name, value in variables.items() if value is not None}
        self.url = self.env["AWS_ENDPOINT_URL"]

    # Each takes a while to make, and few tests need them all.
    sagemaker = cached_property(lambda self: self.client("sagemaker"))
    logs = cached_property(lambda self: self.client("logs"))
    s3 = cached_property(lambda self: self.client("s3"))

    def start(self):
        with self.log.open("w") as log:
            self.child = self.spotter.start(
                *self.command, env=self.server_env, stdout=subprocess.DEVNULL, stderr=log
            )
        wait_until(lambda: "serving on" in self.log.read_text() or self.child.poll(), "the server")
        assert self.child.poll() is None, self.log.read_text()

    def link(self):
        """The one that signs a browser in."""
        return wait_until(lambda: re.search(r"(\S+#key=\w+)\n", self.log.read_text()), "a link")[1]

    def kill(self):
        self.child.kill()
        self.child.wait()

    def stop(self):
        self.child.terminate()
        assert self.child.wait() == 0, self.log.read_text()

    def client(self, service, keys=None, **config):
        keys = keys or self.env
        return boto3.session.Session().client(
            service,
            endpoint_url=self.env.get(f"AWS_ENDPOINT_URL_{service.upper()}", self.url),
            region_name="us-east-1",
            aws_access_key_id=keys["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=keys["AWS_SECRET_ACCESS_KEY"],
            config=botocore.config.Config(
                retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=64, **config
            ),
        )

    def request(self, name, script="true", **fields):
        """A CreateTrainingJob request for a shell script, which is uploaded as the SDK would."""
        code = textwrap.dedent(script).encode()
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            member = tarfile.TarInfo("run.sh")
            member.size = len(code)
            archive.addfile(member, io.BytesIO(code))
        self.s3.put_object(Bucket="spotter", Key=f"code/{name}.tar.gz", Body=packed.getvalue())
        return {
            "TrainingJobName": name,
            "RoleArn": ROLE,
            "AlgorithmSpecification": {"TrainingImage": "any:1", "TrainingInputMode": "File"},
            "HyperParameters": {
                "sagemaker_program": '"run.sh"',
                "sagemaker_submit_directory": f'"s3://spotter/code/{name}.tar.gz"',
            },
            "OutputDataConfig": {"S3OutputPath": "s3://spotter/jobs/"},
            "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
            "StoppingCondition": {"MaxRuntimeInSeconds": 3600},
        } | fields

    def submit(self, name, script="true", **fields):
        return self.sagemaker.create_training_job(**self.request(name, script, **fields))

    def describe(self, name):
        return self.sagemaker.describe_training_job(TrainingJobName=name)

    def wait(self, name):
        self.spotter("wait", name, code=None)
        return self.describe(name)


def printed_keys(server, name):
    server.spotter.wait_for_output(name, "ready")
    printed = server.spotter("logs", name).stdout
    assert server.env["AWS_SECRET_ACCESS_KEY"] not in printed
    keys = dict(line.split("=", 1) for line in printed.splitlines() if "=" in line)
    assert keys["AWS_ENDPOINT_URL"] == keys["S3_ENDPOINT"] == server.url
    return keys


@pytest.fixture
def server(spotter):
    serving = Serving(spotter, "--images", "host")
    yield serving
    serving.stop()
