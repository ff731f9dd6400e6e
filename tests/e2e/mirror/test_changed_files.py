"""A save that the store already has in part: what is sent, and that the result is right."""

import hashlib
import os
import random
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import DEADLINE_S
from loopback import Service, flipped, forward_to, refusal, sealed
from prefixes import FolderPrefix, S3Prefix, contents, put, snapshot

MIB = 1 << 20
NOISE = random.Random(19).randbytes(26 * MIB)
BASE = NOISE[: 24 * MIB + 100]
SHIFTED = b"a longer header" + BASE[: 12 * MIB] + b"trained" + BASE[12 * MIB + 7 :]
SHIFTED_SENDS = 11 * MIB + 1000  # a part for each change, and the short last block
RECORDS = 20_000


def digests(files):
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def save(prefix, files, folder="in"):
    """Stores the folder, with these files changed, and checks both a restore and the plain copy."""
    spotter = prefix.spotter
    put(spotter.work / folder, files)
    for name in files:  # so that it need not rest
        path = spotter.work / folder / name
        os.utime(path, ns=(0, path.stat().st_mtime_ns - 1_500_000_000))
    said = spotter("sync", "--once", "--keep", "2", folder, prefix.uri).stderr
    expected = digests(contents(snapshot(spotter.work / folder)))
    assert digests({name: prefix.read(name) for name in prefix.plain()}) == expected
    assert digests(prefix.files()) == expected
    return said


def is_copy(request):
    """Of a part of a new file, rather than of a file to or from its path."""
    is_part = "partNumber" in request.query
    return is_part and "x-amz-copy-source" in request.headers and "/side/" in request.path


class Wire:
    """A proxy in front of a store, whose `fault` may answer a request instead."""

    def __init__(self, prefix, port):
        self.prefix = prefix
        self.fault = lambda request: None
        forward = forward_to(port)
        self.service = Service(lambda request: self.fault(request) or forward(request))
        prefix.spotter.env |= {"AWS_ENDPOINT_URL": self.service.url}

    def save(self, files, folder="in"):
        """Returns the bytes that went up."""
        self.service.requests.clear()
        self.said = save(self.prefix, files, folder)
        return sum(len(request.body) for request in self.service.requests)


class Embedded:
    """`spotter serve`, as S3Prefix wants a server."""

    def __init__(self, serving):
        self.client, self.port = serving.s3, urlsplit(serving.url).port
        self.env = {name: value for name, value in serving.env.items() if "ENDPOINT" not in name}
        self.env = {name: value for name, value in self.env.items() if name.startswith("AWS_")}

    def bucket(self):
        self.client.create_bucket(Bucket="saves")
        return "saves"

    def keys(self, bucket, prefix):
        listing = self.client.list_objects_v2(Bucket=bucket, Prefix=prefix)
        return [item["Key"] for item in listing["Contents"]]

    def read(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()


def connect(request, spotter, name):
    store = request.getfixturevalue(name)
    store = Embedded(store) if name == "server" else store
    wire = Wire(S3Prefix(sealed(spotter), store), store.port)
    with wire.service:
        yield wire


@pytest.fixture(
    params=["server", *(pytest.param(n, marks=pytest.mark.full) for n in ("minio", "seaweedfs"))]
)
def wire(request, spotter):
    yield from connect(request, spotter, request.param)


@pytest.fixture
def minio_wire(request, spotter):
    yield from connect(request, spotter, "minio")


def test_only_what_changed_is_sent(wire):
    work = wire.prefix.spotter.work
    small = NOISE[-MIB - 1 :]
    twins = {"last.pt": BASE, "best.pt": BASE, "a.bin": small, "b.bin": small}
    assert 0 < wire.save(twins) - len(BASE) - len(small) < RECORDS
    copies = list(filter(is_copy, wire.service.requests))
    assert copies and not any("x-amz-copy-source-range" in copy.headers for copy in copies)

    # Another machine goes on, and writes the next version under a new name.
    wire.prefix.spotter("restore", wire.prefix.uri, "next")
    (work / "next/last.pt").unlink()
    assert wire.save({"epoch-2/weights": SHIFTED}, "next") < SHIFTED_SENDS + RECORDS

    (work / "next/a.bin").rename(work / "next/c.bin")
    assert wire.save({"best.pt": SHIFTED}, "next") < RECORDS
    assert digests(wire.prefix.files(2))["best.pt"] == digests(twins)["best.pt"]


def test_a_base_that_has_changed_or_gone_is_not_trusted(wire):
    prefix = wire.prefix
    wire.save({"model": BASE})
    prefix.put("model", flipped(BASE[: 12 * MIB]) + BASE[12 * MIB :])
    assert wire.save({"model": BASE[:-1]}) >= len(BASE)
    assert "is damaged, or has changed; sending all of it" in wire.said

    def delete_base(request):
        if is_copy(request):
            bucket, key = request.headers["x-amz-copy-source"].lstrip("/").split("/", 1)
            prefix.server.client.delete_object(Bucket=bucket, Key=key)

    wire.fault = delete_base
    assert len(BASE) - 2 <= wire.save({"model": BASE[:-2]}) < len(BASE) + RECORDS
    assert not prefix.server.client.list_multipart_uploads(Bucket=prefix.bucket).get("Uploads")


@pytest.mark.full
def test_minio_proves_its_copies_so_nothing_is_read_back(minio_wire):
    minio_wire.save({"model": BASE})
    minio_wire.fault = lambda request: (
        refusal(403, "AccessDenied")
        if request.method == "GET" and "/side/" in request.path
        else None
    )
    assert minio_wire.save({"model": SHIFTED}) < SHIFTED_SENDS + RECORDS


@pytest.mark.full
@pytest.mark.parametrize(
    ("status", "code"), [(501, "NotImplemented"), (403, "AccessDenied"), (500, "InternalError")]
)
def test_a_store_that_copies_no_parts_is_sent_the_file_once(minio_wire, status, code):
    minio_wire.save({"model": BASE})
    minio_wire.fault = lambda request: refusal(status, code) if is_copy(request) else None
    assert 0 < minio_wire.save({"model": SHIFTED}) - len(SHIFTED) < RECORDS
    assert any(map(is_copy, minio_wire.service.requests))


@pytest.mark.full
def test_a_store_that_wants_parts_of_one_size_is_asked_once(minio_wire):
    patched = set()

    def fault(request):
        if is_copy(request):
            patched.add(request.path)
        if request.method == "POST" and "uploadId" in request.query and request.path in patched:
            return refusal(400, "InvalidPart")
        return None

    minio_wire.save({"model": BASE})
    minio_wire.fault = fault
    minio_wire.save({"model": SHIFTED, "twin": SHIFTED})
    assert len(patched) == 1


@pytest.fixture
def xfs(tmp_path):
    """Mounted in a namespace, which takes the mount and its loop device along when it ends."""
    assert os.geteuid() == 0, "this test needs root, to mount a file system"
    setup = """
        mkdir xfs && truncate --size 512M image && mkfs.xfs -q -m reflink=1 image
        mount -o loop image xfs && rm image && echo ready && read line
    """
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-ec", setup],
        cwd=tmp_path,
        env={"PATH": "/usr/sbin:/usr/bin"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as keeper:
        assert keeper.stdout.readline() == b"ready\n"
        yield Path(f"/proc/{keeper.pid}/root{tmp_path}/xfs"), keeper.pid
        keeper.communicate(b"\n", timeout=DEADLINE_S)


@pytest.mark.full
def test_a_folder_shares_blocks_where_its_file_system_can(spotter, xfs):
    root, pid = xfs
    prefix = FolderPrefix(spotter, root / "run")
    prefix.uri = str(spotter.folder / "xfs/run")
    spotter.prefix = [
        "nsenter",
        f"--target={pid}",
        "--mount",
        f"--wd={spotter.work}",
        *spotter.prefix,
    ]

    def growth(files):
        before = shutil.disk_usage(root).used
        save(prefix, files)
        return shutil.disk_usage(root).used - before

    assert growth({"last.pt": BASE, "best.pt": BASE}) < len(BASE) + 2 * MIB
    edited = bytes(8192) + BASE
    assert growth({"last.pt": edited}) < 8 * MIB
    assert growth({"other.pt": SHIFTED}) > 20 * MIB  # no block of the file system is as it was

    # Shared blocks do not tie one file's mode or later edits to another's.
    put(spotter.work / "in", {"secret.pt": BASE})
    (spotter.work / "in/secret.pt").chmod(0o600)
    assert growth({"secret.pt": BASE}) < 2 * MIB
    assert (prefix.root / "secret.pt").stat().st_mode & 0o077 == 0
    with open(prefix.root / "best.pt", "r+b") as file:
        file.write(b"edited in place")
    assert digests({"": prefix.read("secret.pt")}) == digests({"": BASE})
