"""The S3 client against real servers, with a proxy in between for the faults."""

import base64
import io
import os
import random
import signal
import subprocess

import pytest
from boto3.s3.transfer import TransferConfig
from harness import ROOT, wait_until
from loopback import Reply, Service, flipped, forward_to, make_certificate, refusal, sealed
from prefixes import HEAD, JOURNAL, stop, torch_like
from stores import Minio

pytestmark = pytest.mark.full

MIB = 1 << 20
LARGE = random.Random(1).randbytes(17 * MIB)  # goes up and down in two pieces
SMALL = LARGE[:100_000]


class Link:
    """A new bucket, reached through a proxy whose `fault` may do as it likes with a request."""

    def __init__(self, spotter, store, certificate=None):
        self.spotter = sealed(spotter)
        self.store = store
        self.bucket = store.bucket()
        self.uri = f"s3://{self.bucket}/run"
        self.forward = self.fault = forward_to(store.port)
        self.service = Service(lambda request: self.fault(request), certificate)
        spotter.env |= store.env | {"AWS_ENDPOINT_URL": self.service.url}
        (spotter.work / "in").mkdir()

    def sync(self, code=0, **files):
        for name, data in files.items():
            (self.spotter.work / "in" / name).write_bytes(data)
        args = ["sync", "--once", "--upload-timeout", "5s", "in", self.uri]
        result = self.spotter(*args, code=code)
        if code == 0:
            assert {name: self.store.read(self.bucket, f"run/{name}") for name in files} == files
        return result.stderr

    def restore(self, **files):
        self.spotter("restore", self.uri, "out")
        assert {name: (self.spotter.work / "out" / name).read_bytes() for name in files} == files


@pytest.fixture(params=["minio", "seaweedfs"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def connect(spotter):
    links = []
    yield lambda *args: links.append(Link(spotter, *args)) or links[-1]
    for link in links:
        link.service.__exit__()


def begins(request):
    return request.method == "POST" and "uploads" in request.query


def completes(request):
    return request.method == "POST" and "uploadId" in request.query


def test_the_store_interface_holds(store):
    argv = [ROOT / "build/asan/tests/unit/test_s3", f"s3://{store.bucket()}/a prefix/"]
    result = subprocess.run(argv, env=store.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("checksums", ["when_supported", "when_required"])
def test_a_bit_flipped_on_the_way_up_is_sent_again(connect, store, checksums):
    link = connect(store)
    spoilt = set()

    def fault(request):
        if len(request.body) >= len(SMALL) and request.target not in spoilt:
            spoilt.add(request.target)
            request.body = flipped(request.body[:1000]) + request.body[1000:]
        return link.forward(request)

    link.fault = fault
    link.spotter.env["AWS_REQUEST_CHECKSUM_CALCULATION"] = checksums
    link.sync(small=SMALL, large=LARGE)
    assert len(spoilt) == 3


def test_a_link_that_always_flips_a_bit_is_named(connect, store):
    link = connect(store)

    def fault(request):
        if request.method == "PUT" and request.path.endswith("/small"):
            request.body = flipped(request.body)
        return link.forward(request)

    link.fault = fault
    assert "run/small: the upload arrived corrupt" in link.sync(code=1, small=SMALL)
    assert "run/small" not in store.keys(link.bucket)


def flip_downloads(link):
    def fault(request):
        reply = link.forward(request)
        if len(reply.body) >= len(SMALL):
            reply.body = flipped(reply.body)
        return reply

    link.fault = fault


@pytest.mark.parametrize(
    ("server", "algorithm", "size", "part_size"),
    [
        ("minio", "CRC32", len(SMALL), None),
        ("minio", "SHA256", len(LARGE), None),
        ("minio", "CRC32", len(LARGE), 8 * MIB),  # as boto3 does by default
        ("minio", None, len(LARGE), 5 * MIB),
        ("seaweedfs", None, len(SMALL), None),
        ("seaweedfs", None, len(LARGE), None),
    ],
)
def test_a_bit_flipped_in_another_tools_object_is_named(
    request, connect, server, algorithm, size, part_size
):
    link = connect(request.getfixturevalue(server))
    parts = TransferConfig(part_size or 100 * MIB, multipart_chunksize=part_size or 100 * MIB)
    extra = {"ChecksumAlgorithm": algorithm} if algorithm else {}
    data = LARGE[:size]
    link.store.client.upload_fileobj(io.BytesIO(data), link.bucket, "run/a", extra, Config=parts)
    flip_downloads(link)
    errors = link.spotter("restore", link.uri, "out", code=1).stderr
    assert f"run/a: the download is corrupt: its {algorithm or 'MD5'} checksum" in errors
    link.fault = link.forward
    link.restore(a=data)


@pytest.mark.parametrize("data", [SMALL, LARGE], ids=["whole", "in ranges"])
def test_a_bit_flipped_in_a_committed_file_is_named(connect, store, data):
    link = connect(store)
    (link.spotter.work / "in/a").write_bytes(data)
    link.spotter("sync", "in", link.uri, "--", "true")
    flip_downloads(link)
    errors = link.spotter("restore", link.uri, "out", code=1).stderr
    assert "run/a" in errors
    assert "checksum" in errors
    assert not list((link.spotter.work / "out").iterdir())


def test_a_store_that_cannot_copy_is_said_to_keep_stale_plain_objects(connect, minio):
    link = connect(minio)
    link.fault = lambda request: (
        refusal(501, "NotImplemented")
        if "x-amz-copy-source" in request.headers
        else link.forward(request)
    )
    for text in ("one", "six", "two"):
        done = link.spotter("sync", "in", link.uri, "--", "sh", "-c", f"printf {text} > in/a")
    assert "a is committed, but only a restore will find it" in done.stderr
    link.restore(a=b"two")
    for save, text in [(1, "one"), (2, "six")]:
        link.spotter("restore", "--save", save, link.uri, text)
        assert (link.spotter.work / text / "a").read_text() == text


def test_parts_of_unequal_sizes_are_not_taken_for_corruption(connect, store):
    link = connect(store)
    where = {"Bucket": link.bucket, "Key": "run/a"}
    where["UploadId"] = store.client.create_multipart_upload(**where)["UploadId"]
    parts = []
    for number, (start, end) in enumerate([(0, 6), (6, 11), (11, 17)], 1):
        body = LARGE[start * MIB : end * MIB]
        etag = store.client.upload_part(**where, PartNumber=number, Body=body)["ETag"]
        parts.append({"PartNumber": number, "ETag": etag})
    store.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    link.restore(a=LARGE)


def test_completing_survives_an_error_inside_a_200_and_a_lost_answer(connect, store):
    link = connect(store)
    faults = [
        lambda _: Reply(200, b"  \n  " + refusal(200, "InternalError").body),
        lambda request: link.forward(request) and Reply(0),
    ]
    link.fault = lambda request: (faults.pop(0) if faults and completes(request) else link.forward)(
        request
    )
    link.sync(large=LARGE)
    assert not faults
    assert sum("partNumber" in request.query for request in link.service.requests) == 2


def open_uploads(link):
    """Of the keys that were ever asked for, since MinIO cannot list by prefix."""
    keys = {r.path.split("/", 2)[2] for r in link.service.requests if begins(r)}
    assert keys
    ask = link.store.client.list_multipart_uploads
    return [up for key in keys for up in ask(Bucket=link.bucket, Prefix=key).get("Uploads", [])]


def test_an_upload_whose_id_was_lost_is_aborted(connect, store):
    link = connect(store)
    faults = [lambda request: link.forward(request) and Reply(0)]
    link.fault = lambda request: (faults.pop() if faults and begins(request) else link.forward)(
        request
    )
    link.sync(large=LARGE)
    assert not faults and not open_uploads(link)


@pytest.mark.parametrize(
    "hosts, folder", [(1, "model"), (2, "checkpoints"), (1, "output/tensorboard")]
)
def test_a_killed_agents_uploads_are_aborted(connect, minio, spotter, hosts, folder):
    link = connect(minio)
    script = f"""
        [ $SM_CURRENT_HOST != algo-{hosts} ] || head -c 17M /dev/urandom >/opt/ml/{folder}/large
    """
    killed = []

    def fault(request):
        if completes(request) and not killed:
            killed.extend(p for p, argv in spotter.processes().items() if f"algo-{hosts}" in argv)
            os.kill(*killed, signal.SIGKILL)
            return Reply(0)
        return link.forward(request)

    link.fault = fault
    places = [f"--{name}={link.uri}/{name}" for name in ["output", "checkpoints", "tensorboard"]]
    run = spotter("run", "--hosts", hosts, *places, spotter.script(script, "run.sh"), code=1)
    assert "was killed by SIGKILL" in run.stderr and not open_uploads(link)
    assert not list(spotter.home.rglob("uploads*"))


def test_what_a_late_write_brings_back_is_deleted_again(connect, minio, spotter):
    link = connect(minio)
    given_up = {}

    def fault(request):
        is_copy = "x-amz-copy-source" in request.headers
        if request.method != "PUT" or is_copy or request.path in given_up or "head" in request.path:
            return link.forward(request)
        given_up[request.path] = request
        return refusal(504, "GatewayTimeout")

    def keys():
        return {key.removeprefix("run/") for key in minio.keys(link.bucket) if JOURNAL not in key}

    def plain():
        return {key for key in keys() if not key.startswith(".spotter/")}

    link.fault = fault
    folder = spotter.work / "in"
    sync = spotter.start("sync", "--keep", 1, "--save-gap", "1s", folder, link.uri)
    for step in [1, 2]:
        for name in ["last.pt", f"model-{step}.pt"]:
            (folder / name).write_bytes(torch_like(step))
        (folder / f"model-{step - 1}.pt").unlink(missing_ok=True)
        tidy = {"last.pt", f"model-{step}.pt"}
        wait_until(lambda tidy=tidy: plain() == tidy, f"save {step}")
    for request in list(given_up.values()):
        link.forward(request)
    assert sum("/side/" in key for key in keys()) >= 4
    minio.client.put_object(Bucket=link.bucket, Key="run/by-hand", Body=b"")
    stop(sync)
    assert keys() == tidy | {HEAD, "by-hand"}


@pytest.mark.parametrize("step", ["PUT", "POST"])
def test_a_copy_in_parts_that_another_host_aborts_is_made_anew(connect, seaweedfs, step):
    """A host that leaves aborts all uploads of each name that it was unsure of."""
    link = connect(seaweedfs)  # where a copy of two parts goes in parts too
    link.sync(large=LARGE)
    aborted = []

    def fault(request):
        upload = request.query.get("uploadId")
        if upload and request.method == step and request.path.endswith("/large") and not aborted:
            aborted.append(upload)
            key = {"Bucket": link.bucket, "Key": "run/large", "UploadId": upload}
            seaweedfs.client.abort_multipart_upload(**key)
            return refusal(404, "NoSuchUpload")  # SeaweedFS would still take a part
        return link.forward(request)

    link.fault = fault
    link.sync(large=LARGE[::-1])
    assert aborted


def test_a_record_that_changes_while_its_download_is_cut_is_read_again(connect, minio):
    link = connect(minio)
    link.sync(model=b"old")

    def fault(request):
        reply = link.forward(request)
        if request.path.endswith(HEAD):
            link.fault = link.forward
            link.sync(model=b"newer")
            reply.cut_at = 10
        return reply

    link.fault = fault
    link.restore(model=b"newer")


def test_a_missing_bucket_and_a_wrong_key_are_told_apart(spotter, store):
    missing = spotter("restore", "s3://no-such-bucket/run", "out", env=store.env, code=None)
    assert "the bucket no-such-bucket does not exist" in missing.stderr
    env = store.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    denied = spotter("restore", f"s3://{store.bucket()}/run", "out", env=env, code=None)
    assert "check the secret key" in denied.stderr
    assert missing.returncode and denied.returncode


@pytest.fixture(scope="module")
def minio_with_kms(tmp_path_factory):
    key = f"lab-key:{base64.b64encode(bytes(32)).decode()}"
    with Minio(tmp_path_factory.mktemp("minio"), {"MINIO_KMS_SECRET_KEY": key}) as server:
        yield server


@pytest.mark.parametrize(
    ("setting", "kind"),
    [({"SPOTTER_S3_SSE": "AES256"}, "AES256"), ({"SPOTTER_S3_KMS_KEY_ID": "lab-key"}, "aws:kms")],
)
def test_everything_is_encrypted_as_asked_over_tls(
    connect, minio_with_kms, tmp_path, setting, kind
):
    certificate = str(make_certificate(tmp_path / "store.pem"))
    link = connect(minio_with_kms, certificate)
    link.spotter.env |= setting | {"AWS_CA_BUNDLE": certificate}
    link.sync(small=SMALL, large=LARGE)
    link.sync(small=SMALL[1:], large=LARGE[1:])
    link.restore(small=SMALL[1:], large=LARGE[1:])
    for key in link.store.keys(link.bucket):
        head = link.store.client.head_object(Bucket=link.bucket, Key=key)
        assert head["ServerSideEncryption"] == kind, key
