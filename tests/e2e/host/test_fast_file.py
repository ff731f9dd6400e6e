"""FastFile channels that are served on demand. These tests must be allowed to open /dev/fuse."""

import hashlib
import io
import json
import os
import random
import signal
import threading
import time
from pathlib import Path

import pytest
from boto3.s3.transfer import TransferConfig
from channels import channel, job
from harness import BINARY, DEADLINE_S, wait_until, write
from loopback import Reply, Service, flipped, read_only_bucket, refusal
from stalls import FAIL, LIMIT_S, marked_line

pytestmark = pytest.mark.full

MIB = 1 << 20
LARGE = random.Random(1).randbytes(21 * MIB + 5)
NO_CACHE = {"SPOTTER_INPUT_CACHE": "0"}
WAIT = "while not os.path.exists(os.environ['GATE']): time.sleep(0.02)"


class Bucket:
    """Holds `objects`. `spoil` may change the reply to a GET of an object, or hold it back."""

    def __init__(self, spotter):
        self.spotter = spotter
        self.objects = {}
        self.spoil = lambda request, reply: reply
        self.gate = spotter.folder / "gate"
        self.released = threading.Event()
        self.plain = read_only_bucket(self.objects)
        self.service = Service(self.respond)
        self.service.handle_error = lambda *_: None  # Spotter hangs up on what it no longer needs
        spotter.env |= {
            "AWS_ENDPOINT_URL": self.service.url,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "GATE": str(self.gate),
        }

    def respond(self, request):
        reply = self.plain(request)
        is_read = request.method == "GET" and request.path.startswith("/data/set/")
        return self.spoil(request, reply) if is_read else reply

    def hold(self, request, reply):
        self.released.wait(DEADLINE_S)
        return reply

    def reads(self, name=""):
        requests = self.service.requests
        return [r for r in requests if r.method == "GET" and r.path.startswith(f"/data/set/{name}")]

    def job(self, script):
        return job(self.spotter, script, channel("train", "s3://data/set/", "FastFile"))

    def reason(self):
        described = self.spotter.describe("a")
        assert described["TrainingJobStatus"] == "Failed"
        return described["FailureReason"]


@pytest.fixture
def bucket(spotter):
    made = Bucket(spotter)
    with made.service:
        yield made
        made.released.set()


def md5(data):
    return hashlib.md5(data).hexdigest()


READ_IN_EVERY_WAY = """
    import hashlib, json, mmap, multiprocessing, random
    def digest(path):
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size and len(path) % 2:
                view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                places = [random.randrange(size) for _ in range(30)]
                for at in places:
                    assert view[at : at + 70000] == os.pread(file.fileno(), 70000, at)
                return path, hashlib.md5(view).hexdigest()
            return path, hashlib.md5(file.read()).hexdigest()
    os.chdir("train")
    walked = list(os.walk("."))
    paths = [os.path.join(top, name)[2:] for top, _, names in walked for name in names]
    with multiprocessing.Pool(8) as pool:
        digests = pool.map(digest, paths * 2, chunksize=1)
    assert len(set(digests)) == len(paths) and not os.path.exists("absent")
    mounted = "fuse.spotter" in open("/proc/mounts").read()
    print(json.dumps([mounted, dict(digests), sorted(top for top, _, _ in walked)]))
"""


@pytest.mark.parametrize("cache", ["0", "30m", "1g"])
@pytest.mark.parametrize("kind", ["minio", "seaweedfs"])
def test_many_readers_get_every_byte_whatever_the_cache_holds(spotter, request, kind, cache):
    store = request.getfixturevalue(kind)
    name = store.bucket()
    files = {f"many/{number}": LARGE[number : 9 * number] for number in range(120)}
    files |= {"a b/ü/deep": b"x", "a b.txt": LARGE[: 8 * MIB], "odd": LARGE, "even": LARGE[1:]}
    parts = TransferConfig(multipart_threshold=9 * MIB, multipart_chunksize=5 * MIB)
    for key, body in files.items():
        store.client.upload_fileobj(io.BytesIO(body), name, f"set/{key}", Config=parts)
    store.client.put_object(Bucket=name, Key="set/empty/", Body=b"")
    store.client.put_object(Bucket=name, Key="set/.spotter/head", Body=b"ours")
    options = ["--input-mode", "FastFile", "-i", f"train=s3://{name}/set/"]
    arguments = [*job(spotter, READ_IN_EVERY_WAY), *options]

    result = spotter(*arguments, env=store.env | {"SPOTTER_INPUT_CACHE": cache})
    mounted, digests, folders = json.loads(result.stdout)
    assert mounted and digests == {key: md5(body) for key, body in files.items()}
    assert folders == [".", "./a b", "./a b/ü", "./empty", "./many"]
    assert "in part" not in result.stderr


def test_the_script_starts_first_and_a_second_job_fetches_nothing(spotter, bucket):
    bucket.objects |= {"set/small": b"small", "set/unread": b"unread", "set/large": LARGE}
    bucket.spoil = bucket.hold
    script = f"""
        print(os.path.getsize("train/large"), flush=True)
        {WAIT}
        print(len(open("train/large", "rb").read()), open("train/small").read())
    """
    arguments = bucket.job(script)
    run = spotter.start(*arguments)
    spotter.wait_for_output("a", str(len(LARGE)))
    bucket.released.set()
    wait_until(lambda: bucket.reads("unread") and bucket.reads("large"), "the fill")
    bucket.gate.touch()
    assert run.wait(DEADLINE_S) == 0

    bucket.service.requests.clear()
    assert spotter(*arguments, "--name", "b").stdout.endswith(f"{len(LARGE)} small\n")
    assert not bucket.reads("small") and not bucket.reads("large")


@pytest.mark.parametrize("filler", ["File", "FastFile"])
def test_damage_in_the_cache_is_fetched_again(spotter, bucket, filler):
    files = {"tiny": b"tiny" * 99, "small": LARGE[:300_000], "large": LARGE}
    bucket.objects |= {f"set/{name}": body for name, body in files.items()}
    script = f"""
        import hashlib
        for name in {list(files)}:
            print(hashlib.md5(open("train/" + name, "rb").read()).hexdigest())
    """
    expected = [md5(body) for body in files.values()]
    spotter(*job(spotter, script, channel("train", "s3://data/set/", filler)))
    bucket.service.requests.clear()
    assert spotter(*bucket.job(script), "--name", "b").stdout.split() == expected
    assert not bucket.reads()

    for path in spotter.home.glob("cache/inputs/objects-1/*/*"):
        path.write_bytes(flipped(path.read_bytes()))
    assert spotter(*bucket.job(script), "--name", "c").stdout.split() == expected
    assert all(bucket.reads(name) for name in files)


def test_a_wanted_read_overtakes_a_fill_that_is_stuck(spotter, bucket):
    bucket.objects |= {f"set/{number:03}": b"filler" for number in range(400)} | {"set/z": b"z"}
    bucket.spoil = lambda r, reply: reply if r.path.endswith("z") else bucket.hold(r, reply)
    run = spotter.start(*bucket.job(f"{WAIT}\nprint(open('train/z').read())"))
    wait_until(lambda: len(bucket.reads()) >= 8, "the fill")
    bucket.gate.touch()
    assert run.communicate(timeout=DEADLINE_S)[0] == "z\n" and run.returncode == 0


def test_a_reader_in_order_is_fetched_for_ahead_and_another_is_not(spotter, bucket):
    bucket.objects |= {f"set/{number:02}": b"small" for number in range(40)} | {"set/big": LARGE}
    script = f"""
        for name in "00", "01", "02", "03", "30", "20":
            open("train/" + name).read()
        os.pread(os.open("train/big", os.O_RDONLY), 10, 15 << 20)
        {WAIT}
    """
    run = spotter.start(*bucket.job(script), env=NO_CACHE)
    wait_until(lambda: bucket.reads("07") and bucket.reads("big"), "the reads")
    bucket.gate.touch()
    assert "1 large object was read only in part" in run.communicate(timeout=DEADLINE_S)[1]
    assert run.returncode == 0 and not bucket.reads("31") and not bucket.reads("21")
    assert [r.headers["range"] for r in bucket.reads("big")] == ["bytes=15728640-16777215"]


def test_data_may_be_larger_than_the_disk(spotter, minio):
    name = minio.bucket()
    data = LARGE * 6
    minio.client.put_object(Bucket=name, Key="whole", Body=data)
    script = """
        import hashlib
        for epoch in range(2):
            with open("train/whole", "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                print(hashlib.file_digest(file, "md5").hexdigest())
    """
    spotter.home.mkdir()
    small_disk = 'mount -t tmpfs -o size=48m disk "$SPOTTER_HOME" && exec "$@"'
    spotter.prefix = ["unshare", "--mount", "sh", "-c", small_disk, "sh", BINARY]
    result = spotter(
        *job(spotter, script, channel("train", f"s3://{name}", "FastFile")), env=minio.env
    )
    assert result.stdout.split() == [md5(data)] * 2


SWALLOW_ERRORS = f"""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("listed", flush=True)
    {WAIT}
    open("train/other").read()
    try:
        print(len(open("train/it", "rb").read()))
    except OSError as error:
        print(error.strerror)
"""


@pytest.mark.parametrize(
    ("size", "fault", "cause"),
    [
        (100, "changed", "another writer has changed it"),
        (100, "grown", "another writer has changed it"),
        (len(LARGE), "changed", "another writer has changed it"),
        (100, "deleted", "there is no such object"),
        (100, "damaged", "the download is corrupt"),
        (len(LARGE), "denied", "AccessDenied"),
        (len(LARGE), "cut", "gave up after 2s"),
    ],
)
def test_a_fault_is_an_io_error_and_the_reason(spotter, bucket, size, fault, cause):
    bucket.objects |= {"set/it": LARGE[:size], "set/other": b"fine"}
    arguments = [
        *bucket.job(SWALLOW_ERRORS),
        *(["--upload-timeout", "2s"] if fault == "cut" else []),
    ]
    run = spotter.start(*arguments, env=NO_CACHE)
    spotter.wait_for_output("a", "listed")
    if fault == "deleted":
        del bucket.objects["set/it"]
    elif fault in ("changed", "grown"):
        bucket.objects["set/it"] = flipped(LARGE[:size]) + (b"more" if fault == "grown" else b"")
    else:
        spoil = {
            "damaged": lambda reply: Reply(200, flipped(reply.body), reply.headers),
            "denied": lambda reply: refusal(403, "AccessDenied"),
            "cut": lambda reply: Reply(reply.status, reply.body, reply.headers, cut_at=0),
        }[fault]
        bucket.spoil = lambda r, reply: spoil(reply) if r.path.endswith("it") else reply
    bucket.gate.touch()
    assert run.communicate(timeout=DEADLINE_S)[0] == "listed\nInput/output error\n"
    reason = bucket.reason()
    assert "FastFile channel train" in reason and "s3://data/set/it" in reason and cause in reason


def test_a_fault_in_what_is_never_read_harms_nothing(spotter, bucket):
    bucket.objects |= {"set/it": b"it", "set/large": LARGE, "set/other": b"fine"}
    bucket.spoil = lambda r, reply: (
        reply if "other" in r.path else Reply(reply.status, flipped(reply.body), reply.headers)
    )
    run = spotter.start(*bucket.job(f"{WAIT}\nprint(open('train/other').read())"))
    wait_until(lambda: len(bucket.reads()) >= 5, "the fill")
    bucket.gate.touch()
    assert run.communicate(timeout=DEADLINE_S)[0] == "fine\n" and run.returncode == 0


@pytest.mark.parametrize("env", [{}, NO_CACHE])
def test_damage_that_shows_only_after_the_end_fails_the_job(spotter, bucket, env):
    def spoil(request, reply):
        first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        if last == len(LARGE) - 1:
            bucket.hold(request, reply)
        body = flipped(reply.body) if first == 0 else reply.body
        return Reply(reply.status, body, reply.headers)

    bucket.objects["set/it"] = LARGE
    bucket.spoil = spoil
    script = "print(len(open('train/it', 'rb').read(12 << 20)))"
    run = spotter.start(*bucket.job(script), env=env)
    spotter.wait_for_output("a", str(12 * MIB))
    wait_until(
        lambda: all(argv[1:] != ["train"] for argv in spotter.processes().values()), "its end"
    )
    assert spotter.describe("a")["TrainingJobStatus"] == "InProgress"
    bucket.released.set()
    assert run.wait(DEADLINE_S) != 0
    assert "corrupt" in bucket.reason() and "the script had read some of it" in bucket.reason()

    bucket.spoil = lambda request, reply: reply
    script = "import hashlib; print(hashlib.md5(open('train/it', 'rb').read()).hexdigest())"
    assert spotter(*bucket.job(script), "--name", "b", env=env).stdout == f"{md5(LARGE)}\n"


def trickle(request, reply):
    """Each try brings a few more bytes."""
    time.sleep(0.2)
    return Reply(reply.status, reply.body, reply.headers, cut_at=1 if len(reply.body) > 1 else None)


def test_a_wait_for_bytes_that_move_is_no_stall(spotter, bucket):
    bucket.objects["set/it"] = b"x" * int(2.5 * LIMIT_S / 0.2)
    bucket.spoil = trickle
    assert "Stalled" not in spotter(*bucket.job("open('train/it').read()"), *FAIL).stderr


def test_the_fill_hides_no_stall(spotter, bucket):
    bucket.objects["set/it"] = b"x" * 10000
    bucket.spoil = trickle
    spotter(*bucket.job("time.sleep(600)"), *FAIL, code=1)
    assert "Stalled" in bucket.reason() and "channel" not in bucket.reason()
    assert len(bucket.reads()) > 1


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_wait_for_a_dead_store_is_reported_as_that(spotter, bucket, hosts):
    bucket.objects["set/it"] = b"it"
    bucket.spoil = bucket.hold
    arguments = bucket.job("open('train/it').read()  # here")
    spotter(*arguments, *FAIL, "--hosts", hosts, code=1)
    reason = bucket.reason()
    assert f"train.py:{marked_line(spotter.work / 'train.py')}" in reason
    assert (
        "a read of channel train waits for s3://data/set/it: " in reason and "not answer" in reason
    )


# The kernel does not let go of either reader, even for SIGKILL, before the server has answered.
BLOCKED = """
    import mmap
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork():
        view = mmap.mmap(os.open("train/a", os.O_RDONLY), 0, access=mmap.ACCESS_READ)
        view.madvise(mmap.MADV_RANDOM)
        print(view[0])
    else:
        os.readv(os.open("train/b", os.O_RDONLY | os.O_DIRECT), [mmap.mmap(-1, 4096)])
"""


@pytest.mark.parametrize("victim", ["_agent", "train", "script", "all"])
def test_a_kill_leaves_no_process_and_no_mount(spotter, bucket, victim):
    bucket.objects |= {"set/a": b"a", "set/b": b"b"}
    bucket.spoil = bucket.hold
    spotter(*bucket.job(BLOCKED), "--detach", env=NO_CACHE)
    wait_until(lambda: bucket.reads("a") and bucket.reads("b"), "both reads")
    processes = spotter.processes()
    scripts = [pid for pid, argv in processes.items() if argv[-1].endswith("train.py")]
    table = Path(f"/proc/{scripts[0]}/mountinfo").read_text().splitlines()
    assert any(" fuse.spotter " in line for line in table)
    assert "fuse.spotter" not in Path("/proc/self/mountinfo").read_text()
    victims = {"script": scripts, "all": processes}.get(victim) or [spotter.pid_of(victim)]
    for pid in victims:
        os.kill(pid, signal.SIGKILL)

    def is_gone(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] == "Z"
        except OSError:
            return True

    wait_until(lambda: all(map(is_gone, processes)), "every process to end")
    spotter.wait_for_no_process()
    assert spotter.describe("a")["TrainingJobStatus"] == "Failed"


def test_a_signal_does_not_break_a_page_fault(spotter, bucket):
    bucket.objects["set/a"] = b"x" * 8
    bucket.spoil = trickle
    script = """
        import mmap
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        view = mmap.mmap(os.open("train/a", os.O_RDONLY), 0, access=mmap.ACCESS_READ)
        view.madvise(mmap.MADV_RANDOM)
        print(view[:].decode())
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert spotter(*bucket.job(script)).stdout == "xxxxxxxx\n"


def test_keys_that_need_one_name_are_refused_before_the_start(spotter, bucket):
    bucket.objects |= {"set/a": b"file", "set/a/b": b"below"}
    spotter(*bucket.job("print('ran')"), code=1)
    assert "the key set/a needs the same name as another key" in bucket.reason()


def embedded(spotter):
    write(spotter.folder / "store/data/set/sub/a", "content\n")
    spotter.env["SPOTTER_EMBEDDED_STORE"] = str(spotter.folder / "store")
    return ["run", "--input-mode", "FastFile", "-i", "s3://data/set/"]


SHOW = "cat $SM_CHANNEL_TRAINING/sub/a; grep -c fuse.spotter /proc/mounts; true"


def fuse_check(spotter):
    checks = json.loads(spotter("doctor", "--json").stdout)["Checks"]
    return next(check for check in checks if check["Name"] == "fuse")


def test_it_mounts_in_a_user_namespace(spotter):
    spotter.prefix = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin", BINARY]
    result = spotter(*embedded(spotter), "--", "sh", "-c", f"{SHOW}; wc -w < /proc/self/uid_map")
    assert result.stdout == "content\n1\n3\n" and "downloaded first" not in result.stderr
    assert fuse_check(spotter)["Ok"] and "rootless" in fuse_check(spotter)["Detail"]


def test_without_fuse_it_is_downloaded_first(confined):
    result = confined(*embedded(confined), "--", "sh", "-c", SHOW)
    assert (
        result.stdout == "content\n0\n" and "channel training is downloaded first" in result.stderr
    )
    assert not fuse_check(confined)["Ok"] and "downloaded first" in fuse_check(confined)["Detail"]


@pytest.mark.parametrize("box", ["podman", "docker"], indirect=True)
def test_a_container_is_served_if_we_may_mount_in_it(box, request):
    show = SHOW.replace("$SM_CHANNEL_TRAINING", "/opt/ml/input/data/training")
    image = box.image("USER 1000", files={"bin/train": f"#!/bin/sh\n{show}"})
    result = box.spotter(*embedded(box.spotter), "--image", image)
    is_served = request.node.callspec.params["box"] == "podman"
    assert result.stdout == f"content\n{int(is_served)}\n"
    assert ("downloaded first" in result.stderr) != is_served
