"""Real S3 servers on loopback. Tests that use them are marked `full`.

The fixtures are shared by a whole session. A test that freezes or kills a server starts its own:

    with Minio(tmp_path / "minio") as store:
        os.kill(store.pid, signal.SIGSTOP)
"""

import itertools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from harness import TOOLS, free_port, wait_until

ACCESS_KEY = "testuser"
SECRET_KEY = "testsecret123"
REGION = "us-east-1"
PROGRAMS = TOOLS / "stores" / "bin"
START_TRIES = 3


def s3_client(endpoint, **options):
    config = Config(
        s3={"addressing_style": "path"},
        retries={"total_max_attempts": 1},
        proxies={},
        request_checksum_calculation="when_required",
    )
    session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION)
    return session.client("s3", endpoint_url=endpoint, config=config, **options)


class Server:
    """A running server that keeps its data in `folder`. `settings` are added to its environment."""

    def __init__(self, folder, settings=None, host="127.0.0.1"):
        self.host = host
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = settings or {}
        self.numbers = itertools.count(1)
        # Another process may take a port between our choosing it and the server's binding it.
        for _ in range(START_TRIES):
            self.port = free_port()
            self.endpoint = f"http://{host}:{self.port}"
            self.client = s3_client(self.endpoint)
            if self._launch():
                break
        else:
            raise AssertionError(self._log())
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def bucket(self):
        """Makes an empty bucket and returns its name."""
        name = f"bucket-{next(self.numbers)}"
        self.client.create_bucket(Bucket=name)
        # SeaweedFS holds every write but its very first until it is 15 s old. Wait that out here.
        for _ in range(2):
            self.client.put_object(Bucket=name, Key="ready", Body=b"ready")
        self.client.delete_object(Bucket=name, Key="ready")
        return name

    def keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return sorted(item["Key"] for page in pages for item in page.get("Contents", []))

    def read(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Brings the server back on the same port, with the same data."""
        self.kill()
        assert self._launch(), self._log()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def _launch(self):
        argv, env = self._command()
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                ["/usr/bin/setpriv", "--pdeathsig", "KILL", *argv],
                env={"HOME": str(self.folder), **env, **self.settings},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid
        wait_until(lambda: self.process.poll() is not None or self._answers(), "the store")
        return self.process.poll() is None

    def _answers(self):
        try:
            self.client.list_buckets()
        except (BotoCoreError, ClientError):
            return False
        return True

    def _log(self):
        return (self.folder / "log").read_text(errors="replace")


class Minio(Server):
    def _command(self):
        argv = [PROGRAMS / "minio", "server", "data", "--quiet"]
        env = {
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_CI_CD": "1",  # or it sets aside a gigabyte of buffers
        }
        return [*argv, "--address", f"{self.host}:{self.port}"], env


class SeaweedFS(Server):
    def kill(self):
        super().kill()
        for port in self.ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                left.unlink()

    def _command(self):
        identity = {
            "name": "test",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.folder / "data").mkdir(exist_ok=True)
        services = ["master.port", "volume.port", "filer.port"]
        inner = [*services, *(f"{name}.grpc" for name in [*services, "s3.port"])]
        # The master finds its own state again by its address.
        if getattr(self, "inner_for", None) != self.port:
            self.inner_for = self.port
            self.ports = {name: free_port() for name in inner}
        argv = [
            *(PROGRAMS / "weed", "server", "-dir=data", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-s3", f"-s3.port={self.port}", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *("-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024"),
            *("-volume.max=2000", "-volume.preStopSeconds=0", "-volume.minFreeSpace=0"),
        ]
        argv += [f"-{name}={port}" for name, port in self.ports.items()]
        # Every bucket takes volumes of its own, seven by default.
        return argv, {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}


def _shared(kind):
    folder = tempfile.mkdtemp(prefix="spotter-store-")
    try:
        with kind(folder) as server:
            yield server
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def minio():
    yield from _shared(Minio)


@pytest.fixture(scope="session")
def seaweedfs():
    yield from _shared(SeaweedFS)
