"""Input modes and manifests, as a script sees them."""

import gzip
import json
import os
import random
import signal
import struct
from types import SimpleNamespace

import pytest
from channels import channel, job
from harness import wait_until
from stores import Minio

BIG = random.Random(1).randbytes(3 << 20)  # more than the pipes on the way can hold


def kept(spotter, name):
    return spotter.stored("a", f"output/model/{name}").read_bytes()


def records(data):
    found = []
    while data:
        magic, size = struct.unpack("<II", data[:8])
        end = 8 + size + -size % 4
        assert magic == 0xCED7230A and data[8 + size : end] == bytes(-size % 4)
        found.append(data[8 : 8 + size])
        data = data[end:]
    return found


@pytest.fixture
def local(spotter):
    root = spotter.folder / "data"

    def put(key, body):
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(body)
        return f"{root}/{key}"

    return SimpleNamespace(uri=str(root), put=put)


def bucket_on(store, spotter):
    spotter.env |= store.env
    bucket = store.bucket()

    def put(key, body):
        store.client.put_object(Bucket=bucket, Key=key, Body=body)
        return f"s3://{bucket}/{key}"

    return SimpleNamespace(uri=f"s3://{bucket}", put=put)


@pytest.fixture
def s3(spotter, minio):
    return bucket_on(minio, spotter)


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.full)])
def data(request):
    return request.getfixturevalue(request.param)


def test_a_pipe_has_a_fifo_for_each_epoch_and_may_be_closed_early(spotter, data):
    for key, body in {"a/z": b"third", "a.bin": BIG, "a-": b"first", "b": b"", "c": BIG}.items():
        data.put(f"set/{key}", body)
    script = """
        assert sorted(os.listdir()) == ["train_0", "unread_0"]
        keep(0, fifo("train_0").read())
        assert sorted(os.listdir()) == ["train_1", "unread_0"]
        with fifo("train_1") as stream:
            keep(1, stream.read(5))
        fifo("train_2").close()
        keep(3, fifo("train_3").read())
        left_open = fifo("train_4")
        keep("config", open("../config/inputdataconfig.json", "rb").read())
    """
    uri = f"{data.uri}/set/"
    spotter(*job(spotter, script, channel("train", uri), channel("unread", uri)))
    assert kept(spotter, 0) == kept(spotter, 3) == b"first" + BIG + b"third" + BIG
    assert kept(spotter, 1) == b"first"
    assert json.loads(kept(spotter, "config"))["train"]["TrainingInputMode"] == "Pipe"


def test_a_pipe_decompresses_wraps_and_shuffles(spotter, data):
    bodies = [bytes([n]) * n for n in range(40)] + [BIG]
    for n, body in enumerate(bodies):
        data.put(f"set/{n:02}.gz", gzip.compress(body[:3]) + gzip.compress(body[3:], 1))
    script = """
        for name in ["plain_0", "one_0", "one_1", "again_0", "again_1", "other_0"]:
            keep(name, fifo(name).read())
    """
    uri = f"{data.uri}/set/"
    settings = {"CompressionType": "Gzip", "RecordWrapperType": "RecordIO"}
    seeds = {"one": 7, "again": 7, "other": 8}
    shuffled = [channel(n, uri, ShuffleConfig={"Seed": s}, **settings) for n, s in seeds.items()]
    spotter(*job(spotter, script, channel("plain", uri, CompressionType="Gzip"), *shuffled))
    assert kept(spotter, "plain_0") == b"".join(bodies)
    orders = [records(kept(spotter, name)) for name in ["one_0", "one_1", "other_0"]]
    assert all(sorted(order, key=len) == bodies for order in orders)
    assert len({tuple(order) for order in [*orders, bodies]}) == 4
    assert [records(kept(spotter, f"again_{epoch}")) for epoch in (0, 1)] == orders[:2]


def test_a_manifest_selects_files_and_orders_a_pipe(spotter, data):
    for key in ["b é", "sub/a", "unlisted"]:
        data.put(f"set/{key}", key.encode())
    entries = [{"prefix": f"{data.uri}/set/"}, "sub/a", "b é", "sub/a"]
    text = "\ufeff" + json.dumps(entries, indent=1).replace("\n", "\r\n")
    uri = data.put("list.json", text.encode())
    script = """
        import shutil
        shutil.copytree("files", "/opt/ml/model/files")
        keep("piped", fifo("piped_0").read())
    """
    files = channel("files", uri, "File", "ManifestFile")
    spotter(*job(spotter, script, files, channel("piped", uri, kind="ManifestFile")))
    root = spotter.stored("a", "output/model/files")
    found = {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}
    assert found == {"b é": "b é", "sub/a": "sub/a"}
    assert kept(spotter, "piped").decode() == "sub/ab ésub/a"


def test_an_augmented_manifest_sends_the_named_attributes_of_each_line(spotter, data):
    labels = ["0.1", '{"a": [1,  2]}', "null", "123456789012345678901234567890", '"caf\\u00e9"'] * 4
    lines = [
        f'{{"label": {label}, "other-ref": 1, "image-ref": "{data.put(f"i/{n}", b"i%d" % n)}"}}'
        for n, label in enumerate(labels)
    ]
    uri = data.put("lines", ("\ufeff" + "\r\n".join(lines) + "\r\n\r\n").encode())
    settings = {"kind": "AugmentedManifestFile", "attributes": ["image-ref", "label"]}
    wrapped = channel("b", uri, RecordWrapperType="RecordIO", ShuffleConfig={"Seed": 1}, **settings)
    script = 'keep("a", fifo("a_0").read()); keep("b", fifo("b_0").read())'
    spotter(*job(spotter, script, channel("a", uri, **settings), wrapped))
    sent = [label.replace('"caf\\u00e9"', "café").encode() for label in labels]
    pairs = [(b"i%d" % n, label) for n, label in enumerate(sent)]
    assert kept(spotter, "a") == b"".join(image + label for image, label in pairs)
    found = records(kept(spotter, "b"))
    shuffled = list(zip(found[::2], found[1::2], strict=True))
    assert shuffled != pairs and sorted(shuffled) == sorted(pairs)


def test_fast_file_is_read_only(spotter, data):
    data.put("set/sub/a", b"content")
    script = """
        keep("a", open("train/sub/a", "rb").read())
        try:
            open("train/new", "w")
        except OSError as error:
            print(error.strerror)
    """
    result = spotter(*job(spotter, script, channel("train", f"{data.uri}/set", "FastFile")))
    assert (kept(spotter, "a"), result.stdout) == (b"content", "Read-only file system\n")


def test_local_pipes_follow_links_and_manifests_may_be_relative(spotter, local):
    local.put("blobs/deep/1", b"one")
    local.put("set/b", b"two")
    local.put("set/.spotter/record", b"ours")
    os.symlink("../blobs", f"{local.uri}/set/a")
    os.symlink("b", f"{local.uri}/set/c")
    listed = channel("listed", local.put("m", b'[{"prefix": "set"}, "c"]'), kind="ManifestFile")
    single = channel("single", f"{local.uri}/set/b")
    script = 'print(*(fifo(f"{name}_0").read().decode() for name in ["all", "listed", "single"]))'
    result = spotter(*job(spotter, script, channel("all", f"{local.uri}/set"), listed, single))
    assert result.stdout == "onetwotwo two two\n"


READS_AND_EXITS_WELL = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    fifo("train_0").read()
    print("the epoch ended")
"""


@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_bad_object_fails_the_job_and_does_not_end_the_epoch(spotter, data, fault):
    data.put("set/good", gzip.compress(b"good"))
    data.put("set/cut", gzip.compress(BIG, 1)[:-100])
    uri = data.put("m", json.dumps([{"prefix": f"{data.uri}/set/"}, "good", fault]).encode())
    train = channel("train", uri, kind="ManifestFile", CompressionType="Gzip")
    assert spotter(*job(spotter, READS_AND_EXITS_WELL, train), code=1).stdout == ""
    reason = spotter.describe("a")["FailureReason"]
    assert "could not stream channel train, epoch 0" in reason
    assert f"{data.uri}/set/{fault}" in reason
    assert ("ends early" in reason) == (fault == "cut")


@pytest.mark.full
def test_a_pipe_outlasts_a_pause_and_a_restart_but_fails_with_a_lost_store(spotter, tmp_path):
    body = BIG * 12  # more than the sockets can hold too
    script = """
        def pause(name):
            print(name)
            while not os.path.exists(f"{os.environ['HOME']}/{name}"):
                time.sleep(0.01)
        stream = fifo("train_0")
        start = stream.read(10)
        time.sleep(3)
        pause("restart")
        keep("whole", start + stream.read())
        stream = fifo("train_1")
        stream.read(10)
        pause("lose")
        stream.read()
        print("the epoch ended")
    """
    with Minio(tmp_path / "minio") as store:
        train = channel("train", bucket_on(store, spotter).put("big", body))
        run = spotter.start(*job(spotter, script, train), "--upload-timeout", "2s")
        for name, fault in [("restart", store.restart), ("lose", store.kill)]:
            assert run.stdout.readline() == f"{name}\n"
            fault()
            (spotter.folder / "user" / name).touch()
        assert (run.stdout.read(), run.wait()) == ("", 1)
    assert kept(spotter, "whole") == body
    reason = spotter.describe("a")["FailureReason"]
    assert "channel train, epoch 1" in reason and "gave up after 2s" in reason


@pytest.mark.full
def test_a_stop_does_not_wait_for_a_frozen_store(spotter, tmp_path):
    script = """
        stream = fifo("train_0")
        stream.read(10)
        print("reading")
        while stream.read(1000):
            time.sleep(0.001)
    """
    with Minio(tmp_path / "minio") as store:
        train = channel("train", bucket_on(store, spotter).put("big", BIG * 12))
        run = spotter.start(*job(spotter, script, train))
        assert run.stdout.readline() == "reading\n"
        os.kill(store.pid, signal.SIGSTOP)
        spotter("stop", "a")
        wait_until(lambda: run.poll() == 143, "the job to stop")


AUGMENTED = "AugmentedManifestFile"


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"mode": "File", "kind": AUGMENTED, "attributes": ["a"]}, "set InputMode to Pipe"),
        ({"kind": AUGMENTED}, "set AttributeNames"),
        ({"mode": "FastFile", "kind": "ManifestFile"}, "set InputMode to File"),
        ({"mode": "File"}, "needs the same name"),
    ],
)
def test_settings_that_do_not_go_together_start_nothing(spotter, local, settings, fix):
    uri = local.put("m", b"")
    channels = [channel("train", uri), channel("train_1", uri, **settings)]
    assert fix in spotter(*job(spotter, "", *channels), code=2).stderr


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["../outside"], "entry 1: '../outside' is not a name below the prefix"),
        (["a", "absent"], "set/absent: No such file"),
        ([], "holds no data"),
    ],
)
def test_a_bad_manifest_fails_the_job_before_the_script(spotter, local, entries, cause):
    local.put("outside", b"")
    local.put("set/a", b"")
    uri = local.put("m", json.dumps([{"prefix": "set/"}, *entries]).encode())
    train = channel("train", uri, "File", "ManifestFile")
    assert spotter(*job(spotter, "print('ran')", train), code=1).stdout == ""
    assert cause in spotter.describe("a")["FailureReason"]


@pytest.mark.parametrize("place", ["local", pytest.param("s3", marks=pytest.mark.full)])
def test_output_without_compression_is_the_models_own_files(request, spotter, place):
    uri = request.getfixturevalue(place).uri
    script = 'os.mkdir("/opt/ml/model/sub"); keep("sub/weights", b"1"); keep("empty", b"")'
    spotter(*job(spotter, script), "--output", uri)
    model = spotter.describe("a")["ModelArtifacts"]["S3ModelArtifacts"]
    assert model.endswith(f"{uri}/a/output/model")
    spotter.script("""
        import pathlib
        root = pathlib.Path("/opt/ml/input/data/training")
        print(sorted((str(p.relative_to(root)), p.read_text()) for p in root.rglob("*")
                     if p.is_file()))
    """)
    result = spotter("run", "-i", f"{uri}/a/output/", "train.py")
    assert result.stdout == "[('model/empty', ''), ('model/sub/weights', '1')]\n"
