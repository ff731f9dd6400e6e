"""The input cache, and the inputs that one attempt leaves to the next."""

import json
import os
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import md5
from types import SimpleNamespace

import pytest
from channels import channel
from harness import wait_until, write
from loopback import Reply, Service, flipped, forward_to, read_only_bucket, refusal, sealed

KEYS = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "us-east-1"}
NAMES = ["append", "chmod", "delete", "edit", "link", "old/moved", "sub/same", "truncate"]
SIZE = 100_000

SHOW = """
import glob, hashlib, json, os, sys
os.chdir(os.environ["SM_CHANNEL_TRAINING"])
paths = glob.glob("**", recursive=True)
sums = {p: hashlib.md5(open(p, "rb").read()).hexdigest() for p in paths if os.path.isfile(p)}
folders = sorted(p for p in paths if os.path.isdir(p))
modes = sorted({os.lstat(p).st_mode & 0o700 for p in paths})
inodes = {p: [os.stat(p).st_ino, os.stat(p).st_ctime_ns] for p in sums}
print("SEEN", json.dumps({"sums": sums, "folders": folders, "modes": modes, "inodes": inodes}))
"""
SPOIL = """
open("append", "ab").write(b"more")
os.chmod("chmod", 0)
os.remove("delete")
times = os.stat("edit")
with open("edit", "r+b") as file:
    file.write(b"????")
os.utime("edit", ns=(times.st_atime_ns, times.st_mtime_ns))
os.remove("link")
os.symlink("sub/same", "link")
os.rename("old", "new")
os.truncate("truncate", 5)
os.mkdir("empty")
open("sub/own", "w").write("mine")
os.chmod("sub", 0o500)
"""
FAIL_ONCE = """
if not os.path.exists(gate := os.environ["GATE"]):
    open(gate, "w").close()
    sys.exit(3)
"""


def noise(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


def seen(done):
    """What SHOW printed, in each attempt."""
    lines = [line for line in done.stdout.splitlines() if "SEEN " in line]
    return [json.loads(line.split("SEEN ")[1]) for line in lines]


def sums(objects):
    return {key.removeprefix("d/"): md5(data).hexdigest() for key, data in objects.items()}


def downloads(service):
    """The keys that were read since the last call."""
    requests, service.requests = service.requests, []
    reads = [r.path for r in requests if r.method == "GET" and "list-type" not in r.query]
    return sorted(path.split("/", 2)[2] for path in reads)


def cache_of(spotter):
    return spotter.home / "cache/inputs"


def cached_bytes(spotter):
    return sum(path.stat().st_size for path in cache_of(spotter).rglob("*") if path.is_file())


def use(spotter, service):
    sealed(spotter).env |= KEYS | {"AWS_ENDPOINT_URL": service.url}


def run(spotter, *options, script=SHOW, uri="s3://data/d/", **settings):
    return spotter("run", "-i", uri, *options, spotter.script(script).name, **settings)


def gate(spotter):
    return ["--retries", "1", "-e", f"GATE={spotter.work}/failed"]


@pytest.fixture
def bucket():
    objects = {f"d/{name}": noise(name) for name in NAMES}
    with Service(read_only_bucket(objects)) as service:
        service.objects = objects
        yield service


@pytest.mark.parametrize("who", ["spotter", "unprivileged", "confined"])
def test_a_script_that_spoils_its_inputs_harms_no_later_attempt_or_job(request, bucket, who):
    spotter = request.getfixturevalue(who)
    use(spotter, bucket)
    first, second = seen(
        run(spotter, "--name", "a", *gate(spotter), script=SHOW + SPOIL + FAIL_ONCE)
    )
    (third,) = seen(run(spotter))
    assert downloads(bucket) == sorted(bucket.objects)
    for later in (first, second, third):
        assert later["sums"] == sums(bucket.objects)
        assert later["folders"] == ["old", "sub"] and later["modes"] == [0o600, 0o700]
        assert later["inodes"]["sub/same"] == first["inodes"]["sub/same"]

    left = spotter.home / "jobs/a/attempt-1/algo-1/ml/input/data/training"
    assert (left / "sub/own").read_text() == "mine" and (left / "truncate").stat().st_size == 5
    assert not (left / "sub/same").exists()
    assert cache_of(spotter).stat().st_mode & 0o077 == 0


def test_a_later_job_sees_what_the_store_holds_now(spotter, bucket):
    use(spotter, bucket)
    run(spotter)
    downloads(bucket)
    objects = bucket.objects
    objects["d/edit"] = flipped(objects["d/edit"])
    objects["d/old"] = objects.pop("d/old/moved")
    objects["d/link/inside"] = objects.pop("d/link")
    objects["d/nothing"] = b""
    del objects["d/delete"]
    (now,) = seen(run(spotter))
    assert now["sums"] == sums(objects) and now["folders"] == ["link", "sub"]
    assert downloads(bucket) == ["d/edit", "d/link/inside", "d/old"]

    with Service(read_only_bucket(objects)) as other:
        use(spotter, other)
        run(spotter)
        assert len(downloads(other)) == len(objects) - 1


@pytest.mark.parametrize("refused", ["lists", "reads"])
def test_the_cache_gives_nothing_to_credentials_that_the_store_refuses(spotter, bucket, refused):
    use(spotter, bucket)
    run(spotter)
    usual = bucket.respond

    def respond(request):
        is_refused = ("list-type" in request.query) == (refused == "lists")
        return refusal(403, "AccessDenied") if is_refused else usual(request)

    bucket.respond = respond
    done = run(spotter, code=None)
    assert done.returncode != 0 and "AccessDenied" in done.stderr and not seen(done)


def test_damage_in_the_cache_never_reaches_a_script(spotter, bucket):
    use(spotter, bucket)
    run(spotter)
    for path in cache_of(spotter).rglob("*"):
        if path.is_file() and path.stat().st_size >= SIZE:
            path.write_bytes(flipped(path.read_bytes()))
    assert seen(run(spotter))[0]["sums"] == sums(bucket.objects)


def test_jobs_that_start_together_download_once(spotter, bucket):
    use(spotter, bucket)
    usual, all_listed = bucket.respond, threading.Barrier(3)

    def respond(request):
        if (
            "list-type" in request.query
        ):  # once for the checks at submission, and then by the agents
            all_listed.wait(60)
        return usual(request)

    bucket.respond = respond
    script = spotter.script(SHOW).name
    with ThreadPoolExecutor() as pool:
        jobs = pool.map(lambda n: spotter("run", "--name", n, "-i", "s3://data/d/", script), "abc")
        assert [seen(done)[0]["sums"] for done in jobs] == [sums(bucket.objects)] * 3
    assert downloads(bucket) == sorted(bucket.objects)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_downloader_that_stops_halfway_holds_nobody_up(spotter, bucket, number):
    use(spotter, bucket)
    usual = bucket.respond

    def stall(request):
        reply = usual(request)
        if "list-type" not in request.query:
            reply.cut_at, reply.stall = SIZE // 2, True
        return reply

    def claims():
        return [path for path in cache_of(spotter).glob("objects-1/*/*") if path.stat().st_blocks]

    bucket.respond = stall
    run(spotter, "--detach", "--name", "stuck")
    wait_until(lambda: len(claims()) == len(NAMES), "half of each object")
    os.kill(spotter.pid_of("_agent"), number)
    bucket.respond = usual
    if number == signal.SIGSTOP:
        for path in claims():  # so that most of the wait is over
            os.utime(path, (path.stat().st_mtime - 9,) * 2)
    assert seen(run(spotter))[0]["sums"] == sums(bucket.objects)


def test_the_cache_stays_within_its_limit_and_a_retry_needs_none(spotter, bucket):
    use(spotter, bucket)
    spotter.env["SPOTTER_INPUT_CACHE"] = "350k"
    attempts = seen(run(spotter, *gate(spotter), script=SHOW + FAIL_ONCE))
    assert [attempt["sums"] for attempt in attempts] == [sums(bucket.objects)] * 2
    assert len(downloads(bucket)) == len(NAMES) and 0 < cached_bytes(spotter) <= 350 << 10
    assert seen(run(spotter))[0]["sums"] == sums(bucket.objects)
    assert len(downloads(bucket)) == len(NAMES) - 3

    before = cached_bytes(spotter)
    run(spotter, env={"SPOTTER_INPUT_CACHE": "0"})
    assert len(downloads(bucket)) == len(NAMES) and cached_bytes(spotter) == before
    refused = run(spotter, env={"SPOTTER_INPUT_CACHE": "lots"}, code=None)
    assert refused.returncode != 0 and "SPOTTER_INPUT_CACHE" in refused.stderr


def test_prune_frees_the_cache(spotter, bucket):
    use(spotter, bucket)
    run(spotter)
    before = cached_bytes(spotter)
    assert before > 2 * len(NAMES) * SIZE
    for options in (["--dry-run"], ["--older-than", "1h"]):
        assert str(cache_of(spotter)) in spotter("prune", "--json", *options).stdout
        assert cached_bytes(spotter) == before
    spotter("prune")
    assert cached_bytes(spotter) == 0
    assert seen(run(spotter))[0]["sums"] == sums(bucket.objects)


@pytest.mark.parametrize("folder", [".", "sub"])
def test_a_folders_attributes_stay_with_its_attempt(spotter, bucket, folder):
    use(spotter, bucket)
    mark = f"print('HAS', 'user.mark' in os.listxattr({folder!r}))\n"
    mark += f"os.setxattr({folder!r}, 'user.mark', b'1')"
    done = run(spotter, *gate(spotter), script=SHOW + mark + FAIL_ONCE)
    assert done.stdout.count("HAS False") == 2
    assert downloads(bucket) == sorted(bucket.objects)


def test_prune_frees_the_downloads_of_a_killed_job(spotter, bucket):
    use(spotter, bucket)
    usual = bucket.respond

    def stall(request):
        reply = usual(request)
        if request.path.endswith("/edit"):
            reply.cut_at, reply.stall = SIZE // 2, True
        return reply

    bucket.respond = stall
    run(spotter, "--detach", "--name", "a")
    folder = spotter.home / "jobs/a/attempt-1/algo-1/ml/input/data/training"
    wait_until((folder / "append").exists, "a download")
    pids = list(spotter.processes())
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    spotter.wait_for_no_process()
    assert "WorkingFiles" in spotter("prune", "--dry-run", "--json").stdout
    assert (folder / "append").exists()
    spotter("prune")
    assert not list(folder.rglob("*"))


def test_what_a_script_wrote_among_its_inputs_goes_only_when_asked(spotter, bucket):
    use(spotter, bucket)
    script = SHOW + "open('sub/own', 'wb').write(bytes(2 << 20))" + FAIL_ONCE
    run(spotter, "--name", "a", *gate(spotter), script=script)
    assert "--force" in spotter("rm", "a", code=2).stderr
    assert "--changed-inputs" in spotter("prune").stdout
    assert len(list(spotter.home.glob("jobs/a/**/own"))) == 2
    assert "--changed-inputs" not in spotter("prune", "--changed-inputs").stdout
    assert not list(spotter.home.glob("jobs/a/**/own"))
    spotter("rm", "a")


def share_a_model(spotter, *options):
    save = "import os; os.mkdir('/opt/ml/model/d'); open('/opt/ml/model/d/w', 'w').write('w')"
    spotter("run", "--name", "base", *options, spotter.script(save).name)
    (first,) = seen(run(spotter, "--name", "a", uri="job:base"))
    (second,) = seen(run(spotter, uri="job:base", script=SHOW + "os.remove('d/w')"))
    (third,) = seen(run(spotter, uri="job:base"))
    assert first == second and third["sums"] == first["sums"] == {"d/w": md5(b"w").hexdigest()}
    assert not list((spotter.home / "jobs/a").rglob("w"))


def test_another_jobs_model_is_unpacked_once_and_leaves_with_the_downloads(spotter):
    share_a_model(spotter)


def paged(objects, order, start_after):
    """Lists in pages of 1,000, in any order. `start_after` is "obeyed", "ignored" or "refused"."""
    usual = read_only_bucket(objects)

    def respond(request):
        query = request.query
        if "list-type" not in query:
            return usual(request)
        if "start-after" in query and start_after == "refused":
            return refusal(400, "InvalidArgument")
        after = query.get("start-after") if start_after == "obeyed" else None
        after = query.get("continuation-token", after)
        keys = sorted((k for k in objects if not after or order(k) > order(after)), key=order)
        page = read_only_bucket({key: objects[key] for key in keys[:1000]})(request).body.decode()
        more = f"<NextContinuationToken>{keys[:1000][-1]}</NextContinuationToken>" if keys else ""
        more += f"<IsTruncated>{str(len(keys) > 1000).lower()}</IsTruncated>"
        return Reply(body=page.replace("<EncodingType>", f"{more}<EncodingType>").encode())

    return respond


@pytest.mark.parametrize(
    ("order", "start_after"),
    [(str, "obeyed"), (str, "ignored"), (str, "refused"), (lambda key: key[::-1], "obeyed")],
    ids=["usual", "ignored", "refused", "unsorted"],
)
def test_a_listing_that_follows_old_marks_misses_nothing(spotter, order, start_after):
    objects = {f"d/{number:04}": b"" for number in range(0, 6000, 2)}
    with Service(paged(objects, order, start_after)) as service:
        use(spotter, service)
        run(spotter)
        service.requests.clear()
        assert seen(run(spotter))[0]["sums"] == sums(objects)
        by_token = [
            request for request in service.requests if "continuation-token" in request.query
        ]
        assert (not by_token) == (start_after == "obeyed")
        objects |= {f"d/{number:04}": b"" for number in range(1901, 2201, 2)}
        for number in range(3500, 4400, 2):
            del objects[f"d/{number:04}"]
        assert seen(run(spotter))[0]["sums"] == sums(objects)


@pytest.fixture(params=["minio", "seaweedfs"])
def real(request, spotter):
    store = request.getfixturevalue(request.param)
    name = store.bucket()

    def put(objects):
        def one(key):
            store.client.put_object(Bucket=name, Key=key, Body=objects[key])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(one, objects))

    with Service(forward_to(store.port)) as service:
        spotter.env |= store.env | {"AWS_ENDPOINT_URL": service.url}
        yield SimpleNamespace(store=store, name=name, service=service, put=put)


def request_for(spotter, *channels, **fields):
    request = {"HyperParameters": {"sagemaker_program": "train.py"}, "InputDataConfig": channels}
    path = write(spotter.folder / "job.json", json.dumps(request | fields))
    return ["run", "--source-dir", ".", "--job", path]


@pytest.mark.full
def test_prefixes_manifests_and_shards_share_one_download(spotter, real):
    objects = {f"d/{n % 3}{'-/'[n % 2]}{n}": noise(n, 0 if n % 25 else 50) for n in range(1100)}
    uri = f"s3://{real.name}/d/"
    real.put(objects)
    for _ in range(2):
        assert seen(run(spotter, uri=uri))[0]["sums"] == sums(objects)
    assert any("start-after" in request.query for request in real.service.requests)
    assert downloads(real.service) == sorted(key for key in objects if objects[key])

    for count in (3, 500):  # of which the first is too few to be worth a listing
        chosen = dict(list(objects.items())[:count])
        real.put({"manifest": json.dumps([{"prefix": uri}, *sums(chosen)]).encode()})
        listed = channel("training", f"s3://{real.name}/manifest", "File", "ManifestFile")
        assert seen(spotter(*request_for(spotter, listed)))[0]["sums"] == sums(chosen)
    assert sum(request.method == "HEAD" for request in real.service.requests) < 20

    sharded = channel("training", uri, "File")
    sharded["DataSource"]["S3DataSource"]["S3DataDistributionType"] = "ShardedByS3Key"
    spotter.script(
        SHOW.replace(', "inodes": inodes', "").replace('"sums": sums', '"sums": len(sums)')
    )
    hosts = seen(spotter(*request_for(spotter, sharded), "--hosts", "2"))
    assert [host["sums"] for host in hosts] == [550, 550]
    assert set(downloads(real.service)) == {"manifest"}


@pytest.mark.full
@pytest.mark.parametrize("real", ["minio"], indirect=True)
def test_another_jobs_model_is_downloaded_once(spotter, real):
    share_a_model(spotter, "--output", f"s3://{real.name}/out")
    assert downloads(real.service).count("out/base/output/model.tar.gz") == 1


@pytest.mark.full
@pytest.mark.parametrize("real", ["minio"], indirect=True)
def test_an_object_in_parts_is_cached_only_if_it_matches_its_etag(spotter, real):
    data, part = noise(0, 27 << 20), 5 << 20
    place = {"Bucket": real.name, "Key": "d/large"}
    client = real.store.client
    place["UploadId"] = client.create_multipart_upload(**place)["UploadId"]
    parts = [
        {"PartNumber": n, "ETag": client.upload_part(**place, PartNumber=n, Body=body)["ETag"]}
        for n, body in enumerate((data[at : at + part] for at in range(0, len(data), part)), 1)
    ]
    client.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
    usual = real.service.respond

    def damage(request):
        reply = usual(request)
        if request.headers.get("range", "").startswith("bytes=0-"):
            reply.body = flipped(reply.body)
        return reply

    real.service.respond = damage
    uri = f"s3://{real.name}/d/"
    assert "MD5 checksum" in run(spotter, uri=uri, code=1).stderr and cached_bytes(spotter) == 0
    real.service.respond = usual
    run(spotter, uri=uri, script="open('/opt/ml/input/data/training/large', 'w')")
    downloads(real.service)
    assert seen(run(spotter, uri=uri))[0]["sums"] == sums({"d/large": data})
    assert not downloads(real.service)


def on_own_disk(spotter, mount):
    """Keeps a namespace alive in which `mount` has covered the home, and runs commands there."""
    spotter.home.mkdir()
    script = f'{mount} "$0" && echo ready && exec cat'
    argv = ["unshare", "--mount", "sh", "-c", script, spotter.home]
    holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    spotter.children.append(holder)
    assert holder.stdout.readline() == "ready\n"
    spotter.prefix = [
        "nsenter",
        "-m",
        "-t",
        str(holder.pid),
        f"--wd={spotter.work}",
        *spotter.prefix,
    ]


@pytest.mark.full
def test_the_cache_gives_way_on_a_small_disk(spotter):
    objects = {f"d/{n}": noise(n, 1 << 20) for n in range(8)}
    objects |= {f"e/{n}": noise(n, 1 << 20) for n in range(54)}
    on_own_disk(spotter, "mount -t tmpfs -o size=64m none")
    with Service(read_only_bucket(objects)) as service:
        use(spotter, service)
        for _ in range(2):
            run(spotter)
        assert len(downloads(service)) == 8
        assert len(seen(run(spotter, uri="s3://data/e/"))[0]["sums"]) == 54


def in_embedded_store(spotter, root):
    for name in NAMES:
        write(root / "data/d" / name, name)
    spotter.env["SPOTTER_EMBEDDED_STORE"] = str(root)


@pytest.mark.full
@pytest.mark.parametrize("box", ["podman", "rootless"], indirect=True)
def test_root_in_a_container_spoils_only_its_own_inputs(box):
    train = """#!/bin/sh
        cd /opt/ml/input/data/training
        echo SEEN $(cat append edit sub/same; ls sub; stat -c %i sub/same)
        echo spoilt | tee -a append edit sub/own
    """
    image = box.image(files={"bin/train": train})
    in_embedded_store(box.spotter, box.folder / "store")
    logs = [box.spotter("run", "--image", image, "-i", "s3://data/d/").stdout for _ in range(2)]
    first, second = (log.split("SEEN ")[1].splitlines()[0] for log in logs)
    assert first == second and first.startswith("appendeditsub/samesame ")


@pytest.mark.full
@pytest.mark.timeout(300)
def test_a_node_keeps_inputs_on_its_own_disk_even_for_a_killed_attempt(slurm):
    spotter = slurm.spotter
    in_embedded_store(spotter, slurm.shared)
    script = f"""{SHOW}
if not os.path.exists(gate := "{slurm.shared}/ran"):
    open(gate, "w").close()
    os.truncate("truncate", 0)
    print("waiting", flush=True)
    __import__("time").sleep(300)
"""
    options = ["--detach", "--name", "a", "--backend", "slurm", "--slurm", "nodelist=n1"]
    run(spotter, *options, script=script)
    spotter.wait_for_output("a", "waiting")
    doomed = [
        pid for pid, argv in spotter.processes().items() if argv[1:2] in (["_node"], ["_agent"])
    ]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            os.kill(pid, number)
    spotter("wait", "a", timeout=200)
    first, second = seen(spotter("logs", "a"))
    assert first["sums"] == second["sums"]
    assert first["inodes"]["sub/same"] == second["inodes"]["sub/same"]
    assert [path.parent.name for path in slurm.folder.glob("*/spotter.inputs.*")] == ["scratch-n1"]
    assert not cache_of(spotter).exists()
