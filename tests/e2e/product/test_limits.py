"""Input at each stated limit is taken. Beyond it, the refusal names the limit and the fix, and
comes from a process that has far less memory than the input would need."""

import gzip
import itertools
import json
import os
import shutil
import socket
import sqlite3
import struct
import tarfile
from contextlib import ExitStack, closing, suppress

import pytest
from botocore.exceptions import ClientError
from channels import channel, job
from container import Container, virtualenv
from harness import RELEASE_BINARY, untar, wait_until, write
from loopback import Handler, Reply, Service, refusal, sealed
from metric_points import EVENT_WRITER, scalars
from paging import copy_job
from prefixes import HEAD, crc32c
from raw_requests import connect, send, sign
from refusals import assert_refused
from serving import Serving
from stalls import WITH_PACKAGES

KIB, MIB, GIB, TIB = (1 << bits for bits in (10, 20, 30, 40))
SHORTEN = "or shorten it"
KEYS = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}


def cap(spotter, mebibytes, stack=MIB):
    """Threads' stacks count too, so they are made small, and as few as two cores call for."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    limits = [f"--data={mebibytes * MIB}", f"--stack={stack}"]
    spotter.prefix = ["taskset", "-c", cores, "prlimit", *limits, RELEASE_BINARY]


@pytest.fixture(autouse=True)
def capped(spotter):
    cap(sealed(spotter), 64)


def sparse(path, size=TIB):
    os.truncate(write(path, ""), size)
    return path


def nest(folder, depth):
    return write(folder.joinpath(*["d"] * depth, "leaf"), "kept")


def crowd(folder, count):
    """Of links, which are the quickest files to make."""
    first = str(write(folder / "0", ""))
    for n in range(1, count):
        os.link(first, f"{folder}/{n}")
    return folder


def assert_says(text, *words):
    for word in words:
        assert word in text


def repeat(option, value, count):
    return [word for n in range(count) for word in (option, value.format(n))]


@pytest.mark.parametrize(
    "options, most, words",
    [
        (lambda n: ["--name", "a" * n], 63, "63"),
        (lambda n: ["-p", "a=" + "x" * n], 2500, "2500"),
        (lambda n: repeat("-p", "a{}=1", n), 99, "100"),  # the script's name is one more
        (lambda n: repeat("-i", "a{}=data", n), 20, "20"),
        (lambda n: repeat("--metric", "a{}=(.)", n), 40, "40"),
        (lambda n: repeat("--notify", "true {}", n), 8, "up to 8 times"),
        (lambda n: ["--retries", n], 30, "at most 30"),
        (lambda n: ["--max-run", f"{24 * n}h"], 3650, "3650"),
    ],
)
def test_options(spotter, options, most, words):
    script = spotter.script("", "run.sh")
    write(spotter.work / "data/file", "")
    for count in (most + 1, 10 * most):
        assert_refused(spotter, ["run", *options(count), script], words)
    spotter("run", *options(most), script)


@pytest.mark.parametrize(
    "options, words",
    [
        (["--hosts", 65], "up to 64 hosts"),
        (["--hosts", 4097, "--backend", "slurm"], "from 1 to 4096"),
        (["--hosts", 2**31 - 1], "from 1 to 4096"),
        (["--procs-per-host", 4097], "from 1 to 4096"),
        (["--gpus", 1025], "1024"),
        (["--output", "s3://bucket/" + "a" * 1025], "at most 1024 bytes"),
    ],
)
def test_options_that_are_only_tried_beyond_their_limits(spotter, options, words):
    assert_refused(spotter, ["run", *options, spotter.script("")], words)


def test_a_job_file(spotter):
    request = json.dumps({"HyperParameters": {"sagemaker_program": spotter.script("").name}})
    run = ["run", "--source-dir", ".", "--job"]
    path = spotter.folder / "job.json"
    for file in (sparse(path, MIB + 1), sparse(spotter.folder / "weights"), "/dev/zero"):
        assert_refused(spotter, [*run, file], str(file), "1.0 MiB", SHORTEN)
    assert_refused(spotter, [*run, write(path, "[" * MIB)], "depth")
    far = json.loads(request) | {"OutputDataConfig": {"S3OutputPath": "/a" * 2049}}
    assert_refused(spotter, [*run, write(path, json.dumps(far))], "S3OutputPath", "4096")
    spotter(*run, write(path, request.ljust(MIB)))


def test_attributes_of_a_manifest(spotter):
    names = [f"a{n}" for n in range(17)]
    lines = write(spotter.folder / "lines", json.dumps(dict.fromkeys(names, 1)))
    beyond = channel("a", lines, "Pipe", "AugmentedManifestFile", names)
    assert_refused(spotter, job(spotter, "", beyond), "AttributeNames", "16")
    spotter(*job(spotter, "", channel("a", lines, "Pipe", "AugmentedManifestFile", names[:16])))


def test_a_source_folder(spotter):
    script = spotter.script("", "run.sh")
    limits = ["the limits are 1.0 GiB and 50000 files", "--source-dir"]
    weights = sparse(spotter.work / "weights")
    assert_refused(spotter, ["run", script], "'weights'", *limits)
    weights.unlink()
    many = crowd(spotter.work / "many", 50_000)
    assert_refused(spotter, ["run", script], "'many'", *limits)
    shutil.rmtree(many)
    leaf = nest(spotter.work, 201)
    assert_refused(spotter, ["run", script], "more than 200 folders deep; flatten it")
    leaf.unlink()
    leaf.parent.rmdir()
    spotter("run", script)


def test_a_new_path_in_a_crowded_folder(spotter):
    path = crowd(spotter.folder / "crowded", 20_001) / "new"
    request = {
        "HyperParameters": {"sagemaker_program": spotter.script("", "run.sh").name},
        "CheckpointConfig": {"S3Uri": str(spotter.folder / "prefix"), "LocalPath": str(path)},
    }
    file = write(spotter.folder / "job.json", json.dumps(request))
    done = spotter("run", "--source-dir", ".", "--job", file, code=1)
    assert_says(done.stderr, "more than 20000 entries; choose another path")
    shutil.rmtree(path.parent)


@pytest.mark.parametrize(
    "name", ["hyperparameters.json", "inputdataconfig.json", "resourceconfig.json"]
)
def test_a_configuration_file_of_train(spotter, name):
    container = Container(spotter)
    container.job("run.sh", "true")
    path = container.base / "input/config" / name
    path.write_text(path.read_text().ljust(4 * MIB))
    container.run()
    for size in (4 * MIB + 1, TIB):
        os.truncate(path, size)
        assert_says(container.fails(), name, "limit of 4.0 MiB", SHORTEN)


def test_hyperparameters_of_train(spotter):
    cap(spotter, 64, stack=4 * MIB)  # a quarter of which Linux allows for variables and arguments
    container = Container(spotter)
    container.job("run.sh", "true", text_of="x" * 120 * KIB)
    container.run()
    container.job("run.sh", text_of="x" * 3 * MIB)
    assert_says(container.fails(), "128", "as a file in an input channel")
    write(container.base / "input/config/hyperparameters.json", '{"a":' + "[" * 3 * MIB)
    assert_says(container.fails(), "hyperparameters.json", "500")


def test_an_archive_of_code(spotter):
    entry = tarfile.TarInfo(".")
    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
    archive = spotter.folder / "code.tar.gz"
    archive.write_bytes(gzip.compress(entry.tobuf() * 10_000) * 1000)
    container = Container(spotter)
    container.job("run.sh", sagemaker_submit_directory=str(archive))
    assert_says(container.fails(), "more than 1000000 entries", "input channel")


def test_hosts_of_train(spotter):
    cap(spotter, 64, stack=4 * MIB)
    container = Container(spotter)
    container.job("run.sh", "true")
    container.env["SM_STUDIO_LOCAL_MODE"] = "true"
    hosts = [f"127.0.{n // 64}.{n % 64 + 1}" for n in range(4096)]
    container.hosts(*hosts[:1800])
    container.run()
    container.hosts(*hosts)
    assert_says(container.fails(), "SM_TRAINING_ENV", "128", "use fewer hosts")


@pytest.mark.parametrize("alone", [True, False])
def test_pip_that_hangs(spotter, alone):
    env = virtualenv(spotter.folder / "venv", pip=False) | {"SPOTTER_INSTALL_TIMEOUT": "500ms"}
    (site,) = spotter.folder.glob("venv/lib/*/site-packages")
    write(site / "pip.py", "import signal; signal.pause()")
    container = Container(spotter)
    container.job("train.py", "")
    write(container.code / "requirements.txt", "numpy")
    if alone:
        reason = container.fails(env=env)
    else:
        setting = f"SPOTTER_INSTALL_TIMEOUT={env.pop('SPOTTER_INSTALL_TIMEOUT')}"
        spotter("run", "--name", "a", "-e", setting, container.code / "train.py", env=env, code=1)
        reason = spotter.describe("a")["FailureReason"]
    assert_says(reason, "pip has stalled", "500ms", "raise SPOTTER_INSTALL_TIMEOUT")


def test_manifests(spotter):
    huge = sparse(spotter.folder / "manifest", GIB + 1)
    for kind, attributes in [("ManifestFile", None), ("AugmentedManifestFile", ["a"])]:
        for path, words in [(huge, ["1.0 GiB", SHORTEN]), ("/dev/zero", ["not an ordinary file"])]:
            args = job(spotter, "print('started')", channel("a", path, "Pipe", kind, attributes))
            done = spotter(*args, code=None)
            assert done.returncode in (1, 2) and not done.stdout
            assert_says(done.stderr, *words)
            spotter("rm", "a", code=None)


def test_a_record_that_inflates_without_end(spotter):
    cap(spotter, 640)
    path = spotter.folder / "data.gz"
    path.write_bytes(gzip.compress(bytes(16 * MIB)) * 256)
    piped = channel("a", path, CompressionType="Gzip", RecordWrapperType="RecordIO")
    done = spotter(*job(spotter, "fifo('a_0').read()", piped), code=1)
    assert_says(done.stderr, "under 512 MiB", "split the data")


def test_results_that_are_too_deep_are_kept(spotter):
    script = spotter.script("cd $SM_MODEL_DIR; mkdir -p $DIR; echo kept > $DIR/leaf", "run.sh")
    spotter("run", "--name", "within", "-e", f"DIR={'d/' * 200}", script)
    assert list(untar(spotter.stored("within", "output/model.tar.gz")).values()) == [b"kept\n"]
    done = spotter("run", "--name", "beyond", "-e", f"DIR={'d/' * 201}", script, code=1)
    assert_says(done.stderr, "more than 200 folders deep; flatten it")
    assert [path.read_text() for path in spotter.home.glob("jobs/beyond/**/leaf")] == ["kept\n"]


def test_checkpoints_that_are_too_deep(spotter):
    folder, prefix = spotter.work / "ckpt", spotter.work / "prefix"
    leaf = nest(folder, 199)
    spotter("sync", "--once", folder, prefix)
    nest(folder, 400)
    done = spotter("sync", "--once", folder, prefix, code=1)
    assert_says(done.stderr, "more than 200 folders deep; flatten it")
    spotter("restore", prefix, "back")
    assert (spotter.work / "back" / leaf.relative_to(folder)).read_text() == "kept"


def test_a_record_in_a_folder(spotter):
    sparse(spotter.work / "prefix" / HEAD)
    assert_says(spotter("restore", "prefix", "back", code=1).stderr, HEAD, "1.0 GiB", SHORTEN)


class Endless(Handler):
    """Sends the reply's body over and over, if it has the header `endless`."""

    def do_GET(self):
        reply = self.server.respond(self.path)
        endless = reply.headers.pop("endless", False)
        self.send_response_only(reply.status)
        for name, value in (reply.headers | {"connection": "close", "etag": '"e"'}).items():
            self.send_header(name, value)
        self.end_headers()
        bodies = itertools.repeat(reply.body) if endless else [reply.body]
        with suppress(ConnectionError):
            self.wfile.writelines(bodies if self.command == "GET" else [])
        self.close_connection = True

    do_HEAD = do_GET


def restore_from(spotter, respond, env=KEYS):
    """What a restore says that must fail and leave the folder as it was."""
    mine = write(spotter.work / "ckpt/mine", "kept")
    with Service(respond) as store:
        store.RequestHandlerClass = Endless
        env = {name: value.format(url=store.url) for name, value in env.items()}
        env |= {"AWS_ENDPOINT_URL": store.url}
        done = spotter("restore", "s3://data/run", mine.parent, env=env, code=None)
    assert done.returncode in (1, 2), done.stderr
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "kept"
    return done.stderr


def flood(status=200, **headers):
    return Reply(status, b" " * MIB, {"endless": True} | headers)


def test_a_store_that_answers_without_end(spotter):
    def listing(target):
        return flood() if "list-type" in target else refusal(404, "NoSuchKey")

    def record(target):
        empty = Reply(body=b"<ListBucketResult/>")
        return empty if "list-type" in target else flood(**{"content-length": TIB})

    assert_says(restore_from(spotter, listing), "limit of 8.0 MiB", "check the endpoint")
    assert_says(restore_from(spotter, lambda _: flood(403)), "limit of", "check the endpoint")
    assert_says(restore_from(spotter, record), HEAD, "limit of 1.0 GiB", SHORTEN)


def test_another_tools_prefix_that_has_no_end(spotter):
    pages = itertools.count()

    def respond(target):
        if "list-type" not in target:
            return refusal(404, "NoSuchKey")
        page = next(pages)
        # Deep keys make many entries of few bytes.
        objects = "".join(
            f"<Contents><Key>run/{page}-{n}/{'folder-of/' * 100}a</Key><Size>1</Size><ETag>e</ETag>"
            "<LastModified>2025-01-31T14:05:09.000Z</LastModified></Contents>"
            for n in range(1000)
        )
        more = (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{page}</NextContinuationToken>"
        )
        return Reply(body=f"<ListBucketResult>{more}{objects}</ListBucketResult>".encode())

    cap(spotter, 768)
    assert_says(restore_from(spotter, respond), "s3://data/run", "512 MiB", "name a prefix")


def test_sources_of_credentials(spotter):
    huge = str(sparse(spotter.folder / "huge"))
    endless = str(write(spotter.folder / "config", "[default]\ncredential_process = yes"))
    role = {"AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/a"}
    for env, words in [
        ({"AWS_CONFIG_FILE": huge}, [huge, "4.0 MiB", SHORTEN]),
        ({"AWS_SHARED_CREDENTIALS_FILE": huge}, [huge, "4.0 MiB", SHORTEN]),
        ({"AWS_CONFIG_FILE": endless}, ["credential_process", "64.0 KiB"]),
        (role | {"AWS_WEB_IDENTITY_TOKEN_FILE": "/dev/zero"}, ["/dev/zero", "64.0 KiB", SHORTEN]),
        ({"AWS_CONTAINER_CREDENTIALS_FULL_URI": "{url}/keys"}, ["64.0 KiB", "check the endpoint"]),
    ]:
        assert_says(restore_from(spotter, lambda _: flood(), env), *words)


def test_one_line_of_output_larger_than_memory(spotter):
    script = spotter.script(f"head -c {100 * MIB} /dev/zero | tr '\\0' x", "run.sh")
    with open(os.devnull, "w") as nowhere:
        spotter("run", "--name", "a", script, stdout=nowhere)
    assert spotter("logs", "a").stdout.count("x") >= 100 * MIB


def test_tracebacks_from_more_ranks_than_are_told_apart(spotter):
    script = spotter.script("""
        import sys
        for rank in range(10 * 1024):
            for line in ["Traceback (most recent call last):", '  File "a.py", line 1, in f']:
                print(f"[rank{rank}]: {line}", file=sys.stderr)
            print(f"[rank{rank}]: ValueError: bad batch {rank}", "x" * 8000, file=sys.stderr)
        sys.exit(1)
    """)
    spotter("run", "-d", "--name", "a", script)
    spotter("wait", "a", code=1)
    reason = spotter.describe("a")["FailureReason"]
    assert "ValueError: bad batch" in reason and len(reason) <= 1024


def test_event_files_with_a_huge_record_and_too_many_metrics(spotter):
    script = """
    append("runs", header(1 << 30))
    os.truncate("runs/events.out.tfevents.1.host", 12 + (1 << 30) + 4)
    append("runs", b"".join(scalar(f"m{n}", 1, n) for n in range(5000)))
    """
    done = spotter("run", "--name", "a", spotter.script(EVENT_WRITER + script))
    found = scalars(spotter, "a")
    assert found == {f"m{n}": [(1, n)] for n in range(len(found))}
    assert 3840 - len(found) in range(6)  # the machine's five metrics may have come first
    assert_says(done.stderr, "3840")
    assert len(spotter.describe("a")["FinalMetricDataList"]) == 40


def test_a_crowded_folder_hides_no_event_file_beside_it(spotter):
    many = crowd(spotter.folder / "many", 50_001)
    script = f"""
    os.rename({str(many)!r}, {str(spotter.home)!r} + "/jobs/a/attempt-1/algo-1/ml/output/many")
    append("/opt/ml/output/runs/deeper", scalar("m", 1, 2))
    """
    done = spotter("run", "--name", "a", spotter.script(EVENT_WRITER + script))
    assert scalars(spotter, "a") == {"deeper/m": [(1, 2)]}
    assert_says(done.stderr, "too many files to search them all")


def test_stacks_of_more_than_a_report_covers(spotter):
    script = spotter.script("""
        import signal, subprocess, threading
        ready = threading.Barrier(21)
        def descend(depth):
            return descend(depth - 1) if depth else (ready.wait(), signal.pause())
        threading.stack_size(1 << 18)
        for _ in range(20):
            threading.Thread(target=descend, args=[200]).start()
        ready.wait()
        others = [subprocess.Popen(["sleep", "600"]) for _ in range(520)]
        print("ready")
    """)
    spotter("run", "-d", "--name", "a", script, env=WITH_PACKAGES)
    spotter.wait_for_output("a", "ready")
    groups = json.loads(spotter("stacks", "--json", "a").stdout)["Groups"]
    assert sum(len(group["Processes"]) for group in groups) == 512
    (threads,) = [group["Threads"] for group in groups if group["Threads"]]
    assert len(threads) == 16 and max(len(thread["Frames"]) for thread in threads) == 100


def test_a_regex_that_cannot_keep_up(spotter):
    cap(spotter, 160)  # for the output that is being searched, and that which waits
    script = f"yes {'a' * 40}=12 | head -c {100 * MIB}; exit 1"
    options = ["--name", "a", "--metric", r"m=^(?:a+)+=(\d)$"]
    spotter("run", "-d", *options, spotter.script(script, "run.sh"))
    spotter("wait", "a", code=1)
    with (spotter.folder / "log").open("w+") as log:
        warnings = spotter("logs", "a", stdout=log).stderr
        assert log.tell() >= 100 * MIB
    assert_says(warnings, "skipped")


def write_full_metrics(path):
    """The same block over and over, of points that are as long as the format allows."""

    def block(data):
        return struct.pack("<II", len(data), crc32c(data)) + data

    zero = b"\x80" * 9 + b"\0"
    point = zero * 4 + bytes(8)
    with path.open("wb") as file:
        file.write(b"spotter-metrics 001\n" + block(b"\1\0\1\3old" + point[len(zero) :]))
        full = block(b"\1" + point * 1000)
        file.writelines([full] * (GIB // len(full) + 1))


def test_a_full_metric_file_still_gets_the_latest_point(spotter):
    full = spotter.folder / "full"
    write_full_metrics(full)
    path = spotter.home / "jobs/a/logs/algo-1.metrics"
    script = f"""
        [ $SPOTTER_ATTEMPT = 1 ] && mv {full} {path} && exit 1
        seq -f loss=%g 100000
    """
    options = ["--name", "a", "--retries", 1, "--metric", r"loss=loss=(\S+)"]
    size = full.stat().st_size
    try:
        done = spotter("run", *options, spotter.script(script, "run.sh"))
        assert_says(done.stderr, "1.0 GiB", "thinned")
        with path.open("rb") as file:
            file.seek(size)
            added = file.read()
        assert len(added) < 10 * KIB and struct.pack("<d", 100000) in added
    finally:
        for file in (full, path):
            file.unlink(missing_ok=True)


def announce(server, service, method, path, size):
    """The answer to a request that says its size and waits to be told to go on."""
    headers = sign(server, service, method, path, b"") | {"Host": server.url[len("http://") :]}
    headers |= {"Content-Length": size, "Expect": "100-continue"}
    lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    with connect(server) as connection:
        connection.sendall("\r\n".join(lines).encode())
        answer = connection.recv(KIB)
        if b"100 Continue" in answer:
            return "go on"
        connection.shutdown(socket.SHUT_WR)
        return (answer + connection.makefile("rb").read()).decode()


def test_requests_to_the_server(spotter):
    server = Serving(spotter, "--images", "host")
    for *request, most, words in [
        ("s3", "PUT", "/spotter/a", 5 * GIB, "at most 5.0 GiB; upload in more parts"),
        ("s3", "POST", "/spotter?delete=", 4 * MIB, "at most 4.0 MiB"),
        ("sagemaker", "POST", "/", 2 * MIB, "at most 2.0 MiB"),
    ]:
        assert announce(server, *request, most) == "go on"
        for size in (most + 1, TIB):
            assert words in announce(server, *request, size)
    assert send(server, sign(server) | {"A": "a" * 30 * KIB}).startswith("200")
    assert send(server, sign(server) | {"A": "a" * 64 * KIB}).startswith("431")
    for deep, words in [(b'{"a":' * 33 + b"1" + b"}" * 33, "32 deep"), (b"[" * 2 * MIB, "depth")]:
        assert_says(send(server, sign(server, body=deep), body=deep), "400", words)
    with connect(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % TIB)
        for _ in range(KIB):
            connection.sendall(bytes(MIB))
    assert "Contents" not in server.s3.list_objects_v2(Bucket="spotter")
    server.stop()


def test_calls_to_the_server(spotter):
    spotter("run", "--name", "a", spotter.script("", "run.sh"))
    with closing(sqlite3.connect(spotter.home / "spotter.db")) as db, db:
        db.execute("UPDATE jobs SET state = json_set(state, '$.CreatedMs', 1000)")
    server = Serving(spotter, "--images", "host")
    s3, a = server.s3, {"Bucket": "spotter", "Key": "a"}
    upload = a | {"UploadId": s3.create_multipart_upload(**a)["UploadId"]}
    statistics = {
        "Namespace": "/aws/sagemaker/TrainingJobs",
        "MetricName": "loss",
        "Dimensions": [{"Name": "TrainingJobName", "Value": "a"}],
        "Statistics": ["Sum"],
        "Period": 1,
        "StartTime": 1,
    }
    cloudwatch = server.client("cloudwatch")

    def delete(count):
        s3.delete_objects(Bucket="spotter", Delete={"Objects": [{"Key": "b"}] * count})

    for call, most, words in [
        (lambda n: s3.upload_part(**upload, PartNumber=n), 10_000, "10000"),
        (delete, 1000, "1000"),
        (lambda n: s3.put_object(Bucket="spotter", Key="k" * n), 255, "255"),
        (lambda n: s3.put_object(Bucket="spotter", Key="/".join("d" * n)), 200, "200"),
        (lambda n: cloudwatch.get_metric_statistics(**statistics, EndTime=n), 100_000, "Period"),
    ]:
        call(most)
        with pytest.raises(ClientError, match=words):
            call(most + 1)
    server.stop()


def test_pages_of_log_events(spotter):
    script = f"seq 10001; head -c {2 * MIB} /dev/zero | tr '\\0' x"
    spotter("run", "--name", "a", spotter.script(script, "run.sh"))
    server = Serving(spotter, "--images", "host")
    query = {"logGroupName": "/aws/sagemaker/TrainingJobs"}
    (stream,) = server.logs.describe_log_streams(**query)["logStreams"]
    query |= {"logStreamName": stream["logStreamName"], "startFromHead": True}
    first = server.logs.get_log_events(**query)
    assert len(first["events"]) == 10_000
    second = server.logs.get_log_events(**query, nextToken=first["nextForwardToken"])
    sizes = [len(event["message"]) for event in second["events"]]
    assert max(sizes) == 64 * KIB and sum(sizes[:-1]) < MIB <= sum(sizes)
    with pytest.raises(ClientError, match="10000"):
        server.logs.get_log_events(**query, limit=10_001)
    server.stop()


def test_connections_to_the_server(spotter):
    cap(spotter, 256, stack=256 * KIB)
    server = Serving(spotter, "--images", "host")

    def is_served(connection):
        with suppress(ConnectionError):
            connection.sendall(b"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n")
            return connection.recv(KIB).startswith(b"HTTP/1.1")
        return False

    def ask_once():
        with connect(server) as connection:
            return is_served(connection)

    with ExitStack() as held:
        assert all(is_served(held.enter_context(connect(server))) for _ in range(512))
        assert not ask_once()
    wait_until(ask_once, "room for a connection")
    server.stop()


def test_pages_of_many_jobs_leave_none_out(spotter):
    spotter("run", "--name", "seed", spotter.script("echo line", "run.sh"))
    copy_job(spotter, "seed", 150)
    spotter("run", "--name", "failed", spotter.script("echo line; exit 1", "run.sh"), code=1)
    copies = [f"copy-{n}" for n in range(150)]
    server = Serving(spotter, "--images", "host")

    def listed(**query):
        paginator = server.sagemaker.get_paginator("list_training_jobs")
        pages = paginator.paginate(**query, PaginationConfig={"PageSize": 50})
        return [job["TrainingJobName"] for page in pages for job in page["TrainingJobSummaries"]]

    for by, names in [
        ("CreationTime", ["seed", *copies, "failed"]),
        ("Name", sorted(["seed", *copies, "failed"])),
        ("Status", ["seed", *copies, "failed"]),
    ]:
        assert listed(SortBy=by, SortOrder="Ascending") == names
        assert listed(SortBy=by, SortOrder="Descending") == names[::-1]
        assert listed(SortBy=by, SortOrder="Ascending", StatusEquals="Failed") == ["failed"]

    for name in copies:
        shutil.copytree(spotter.home / "jobs/seed/logs", spotter.home / "jobs" / name / "logs")
    for descending in (False, True):
        pages = server.logs.get_paginator("describe_log_streams").paginate(
            logGroupName="/aws/sagemaker/TrainingJobs", descending=descending
        )
        streams = [stream["logStreamName"] for page in pages for stream in page["logStreams"]]
        names = [stream.split("/")[0] for stream in streams]
        assert names == sorted(["seed", *copies, "failed"], reverse=descending)
    server.stop()
