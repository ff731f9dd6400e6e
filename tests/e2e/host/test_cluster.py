"""What each host of a job is given and leaves, and how a user asks for and reads such a job."""

import json
import resource
import shutil
import sqlite3
import struct
import sys

import pytest
from gpus import numbered, with_gpus
from harness import untar, wait_until, write
from listening import LISTEN
from serving import Serving

GROUP = "/aws/sagemaker/TrainingJobs"
GROUPS = [
    {"InstanceGroupName": "feed", "InstanceType": "ml.c5.large", "InstanceCount": 1},
    {"InstanceGroupName": "learn", "InstanceType": "ml.g5.xlarge", "InstanceCount": 2},
]


def hosts(count):
    return [f"algo-{number}" for number in range(1, count + 1)]


def run(spotter, script, *args, **options):
    return spotter("run", "--name", "a", *args, spotter.script(script, "run.sh"), **options)


def job_file(spotter, script="true", **fields):
    spotter.script(script, "run.sh")
    request = {"TrainingJobName": "a", "HyperParameters": {"sagemaker_program": "run.sh"}}
    path = write(spotter.folder / "job.json", json.dumps(request | fields))
    return ["run", "--source-dir", ".", "--job", path]


def model(spotter):
    return untar(spotter.stored("a", "output/model.tar.gz"))


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def channel(name, uri, mode="File", **source):
    source = {"S3Uri": str(uri), "S3DataType": "S3Prefix"} | source
    return {"ChannelName": name, "InputMode": mode, "DataSource": {"S3DataSource": source}}


def shard(*args, **source):
    return channel(*args, S3DataDistributionType="ShardedByS3Key", **source)


LOOK_AROUND = """
    cd /opt/ml/model
    cp ../input/config/resourceconfig.json $(hostname).json
    grep algo- /etc/hosts > hosts
    env > $(hostname).env
"""


def test_each_host_has_its_name_and_knows_the_others_without_root(unprivileged):
    result = run(unprivileged, LOOK_AROUND, "--hosts", 10, "--start-timeout", "2m")
    assert "warning" not in result.stderr
    files = model(unprivileged)
    addresses = dict(reversed(line.split()) for line in files["hosts"].decode().splitlines())
    assert list(addresses) == hosts(10) and len(set(addresses.values())) == 10
    group = {"instance_group_name": "homogeneousCluster", "instance_type": "local"}
    for host in hosts(10):
        assert json.loads(files[f"{host}.json"]) == {
            "current_host": host,
            "hosts": sorted(hosts(10)),
            "network_interface_name": "lo",
            "current_instance_type": "local",
            "current_group_name": "homogeneousCluster",
            "instance_groups": [group | {"hosts": sorted(hosts(10))}],
        }
        assert b"SPOTTER_START_TIMEOUT=120000ms\n" in files[f"{host}.env"]
        assert b"SPOTTER_SECRET" not in files[f"{host}.env"]
    assert unprivileged.describe("a")["Spotter"]["Hosts"] == hosts(10)
    assert "algo-1 to algo-10" in unprivileged("describe", "a").stdout
    assert "10 hosts" in unprivileged("ls").stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--hosts", 0], "--hosts must be from 1"),
        (["--hosts", 65], "one machine can run up to 64 hosts"),
        (["--hosts", 2, "--start-timeout", 0], "must be more than 0"),
        (["--launcher", "ray"], "takes mpi, torchrun, tf-ps or tf-mirrored, not 'ray'"),
        (["--procs-per-host", 2], "needs --launcher mpi or --launcher torchrun"),
        (["--procs-per-host", 2, "--launcher", "tf-ps"], "needs --launcher mpi or"),
        (["--procs-per-host", 0, "--launcher", "mpi"], "must be from 1"),
    ],
)
def test_wrong_flags_start_nothing(spotter, args, words):
    assert words in run(spotter, "true", *args, code=2).stderr
    assert not list(spotter.home.glob("jobs/*"))


@pytest.mark.parametrize(
    ("fields", "args", "words"),
    [
        ({"EnableNetworkIsolation": True}, ["--hosts", 2], "cut the job's hosts off"),
        ({"ResourceConfig": {"InstanceGroups": GROUPS}}, ["--hosts", 3], "leave --hosts out"),
        ({"ResourceConfig": {"InstanceGroups": GROUPS * 2}}, [], "two instance groups are called"),
        ({"ResourceConfig": {"InstanceGroups": GROUPS, "InstanceCount": 2}}, [], "groups have 3"),
        (
            {
                "ResourceConfig": {"InstanceGroups": GROUPS},
                "InputDataConfig": [channel("x", "/usr", InstanceGroupNames=["lean"])],
            },
            [],
            "channel x is for the group 'lean'",
        ),
    ],
)
def test_wrong_requests_start_nothing(spotter, fields, args, words):
    assert words in spotter(*job_file(spotter, **fields), *args, code=2).stderr


def test_several_hosts_are_refused_without_namespaces(confined):
    assert "forbids namespaces" in run(confined, "true", "--hosts", 2, code=2).stderr


@pytest.mark.parametrize(
    ("gpus", "args", "expected", "warning"),
    [
        (5, ["--gpus", "all"], ["#0,#1 2", "#2,#3 2"], None),
        (3, [], ["#0 1", "#1 1"], None),
        (4, ["--gpus", 2, "-e", "CUDA_VISIBLE_DEVICES=1"], ["#1 1", "#3 1"], None),
        (1, ["--gpus", 1], [" 0", " 0"], "2 GPUs in all, and this machine has 1, so no host"),
    ],
)
def test_hosts_on_one_machine_have_gpus_of_their_own(spotter, gpus, args, expected, warning):
    uuids = with_gpus(spotter, gpus)
    script = 'printf "$CUDA_VISIBLE_DEVICES $SM_NUM_GPUS" > /opt/ml/model/$(hostname)'
    errors = run(spotter, script, "--hosts", 2, *args).stderr
    assert [numbered(model(spotter)[host].decode(), uuids) for host in hosts(2)] == expected
    assert warning in errors if warning else "warning" not in errors


TAKE_SHARDS = """
    cd /opt/ml/input/data
    out=/opt/ml/model/$(hostname)-$SPOTTER_ATTEMPT
    for name in file fast listed few whole; do
        find $name -type f | sort | xargs -r grep -H . > $out.$name
    done
    for n in 0 1; do cat pipe_$n > $out.pipe$n; cat mixed_$n > $out.mixed$n; done
    cat dry_0 > $out.dry
"""


@pytest.mark.parametrize("place", ["local", "s3"])
def test_shards_are_dealt_out_in_every_mode(spotter, place):
    root = spotter.folder / "store/bucket"
    spotter.env["SPOTTER_EMBEDDED_STORE"] = str(root.parent)
    uri = "s3://bucket" if place == "s3" else str(root)
    names = ["a", "b", "c/d", "c/e", "f", "g", "h"]
    for name in names:
        write(root / "set" / name, f"{name}\n")
    write(root / "list.json", json.dumps([{"prefix": f"{uri}/set/"}, *reversed(names)]))
    channels = [
        shard("file", f"{uri}/set"),
        shard("fast", f"{uri}/set/", "FastFile"),
        shard("pipe", f"{uri}/set", "Pipe"),
        shard("mixed", f"{uri}/set", "Pipe") | {"ShuffleConfig": {"Seed": 1}},
        shard("listed", f"{uri}/list.json", S3DataType="ManifestFile"),
        shard("few", f"{uri}/set/a"),
        shard("dry", f"{uri}/set/a", "Pipe"),
        channel("whole", f"{uri}/set"),
    ]
    spotter(*job_file(spotter, TAKE_SHARDS, InputDataConfig=channels), "--hosts", 3)
    files = model(spotter)

    def seen(what):
        return [files[f"{host}-1.{what}"].decode().split() for host in hosts(3)]

    def dealt(what, order):
        return [[f"{what}/{name}:{name}" for name in sorted(order[i::3])] for i in range(3)]

    assert seen("file") == dealt("file", names) and seen("fast") == dealt("fast", names)
    assert seen("listed") == dealt("listed", names[::-1])
    assert seen("few") == [["few/a:a"], [], []] and seen("dry") == [["a"], [], []]
    assert [len(lines) for lines in seen("whole")] == [7, 7, 7]
    assert seen("pipe0") == seen("pipe1") == [names[i::3] for i in range(3)]
    assert sorted(sum(seen("mixed0"), [])) == sorted(sum(seen("mixed1"), [])) == names
    assert set(seen("mixed0")[0]) != set(seen("mixed1")[0])
    assert not list(spotter.home.glob("jobs/a/attempt-1/*/**/file/a"))


SAVE = """
    cd /opt/ml/model
    seq 50000 > same
    hostname > $(hostname)
    [ $(hostname) = algo-3 ] && echo other > weights || echo first > weights
    [ $(hostname) = algo-2 ] && echo seen > ../output/data/report || true
"""


@pytest.mark.parametrize("compression", ["GZIP", "NONE"])
def test_models_merge_and_what_clashes_is_kept_beside(spotter, compression):
    command = job_file(spotter, SAVE, OutputDataConfig={"CompressionType": compression})
    (warning,) = [
        line for line in spotter(*command, "--hosts", 3).stderr.splitlines() if "warn" in line
    ]
    output = spotter.stored("a", "output")

    def read(name):
        if compression == "GZIP":
            return untar(output / f"{name}.tar.gz")
        return {path: (output / name / path).read_bytes() for path in listing(output / name)}

    assert "model/weights on algo-3 differs" in warning and f"{output}/algo-3/model" in warning
    assert sorted(read("model")) == [*hosts(3), "same", "weights"]
    assert read("model")["weights"] == b"first\n" and read("algo-3/model")["weights"] == b"other\n"
    assert read("output") == {"report": b"seen\n"}
    assert not (output / "algo-2").exists()


def test_a_part_from_an_earlier_attempt_is_not_merged(spotter):
    script = """
        cd /opt/ml/model
        [ $SPOTTER_ATTEMPT = 2 ] && { [ $(hostname) = algo-2 ] || touch new; exit 0; }
        hostname > old
        touch $SYNC/$(hostname)
        until [ -e $SYNC/algo-1 -a -e $SYNC/algo-2 ]; do sleep 0.05; done
        exit 3
    """
    options = ["--hosts", 2, "--retries", 1, "-e", f"SYNC={spotter.folder}"]
    assert "model/old on algo-2 differs" in run(spotter, script, *options).stderr
    assert list(model(spotter)) == ["new"]
    assert listing(spotter.stored("a", "output")) == ["model.tar.gz", "output.tar.gz"]


def test_a_merge_that_failed_is_done_by_resume_with_every_host(spotter):
    output = spotter.folder / "out/a/output"
    write(output / "model.tar.gz/in-the-way", "")
    options = ["--hosts", 2, "--output", spotter.folder / "out"]
    result = run(spotter, "touch /opt/ml/model/$(hostname)", *options, code=1)
    assert "store model" in result.stderr
    assert list(untar(output / "algo-2/model.tar.gz")) == ["algo-2"]
    shutil.rmtree(output / "model.tar.gz")
    spotter("resume", "a")
    assert list(untar(output / "model.tar.gz")) == hosts(2)
    assert listing(output) == ["model.tar.gz", "output.tar.gz"]


# Each host is in the middle of a line while the other prints.
TAKE_TURNS = """
    printf "$(hostname) begins"
    touch $SYNC/$(hostname)
    until [ -e $SYNC/algo-1 -a -e $SYNC/algo-2 ]; do sleep 0.05; done
    sleep 0.1
    echo " and ends"
    printf "last" >&2
"""


def test_lines_are_whole_and_carry_their_host(spotter):
    live = run(spotter, TAKE_TURNS, "--hosts", 2, "-e", f"SYNC={spotter.folder}")
    for result in [live, spotter("logs", "a"), spotter("logs", "-f", "a")]:
        assert sorted(result.stdout.splitlines()) == [
            f"[{h}] {h} begins and ends" for h in hosts(2)
        ]
        assert {"[algo-1] last", "[algo-2] last"} <= set(result.stderr.splitlines())
    assert "a completed in" in live.stderr.split("] last\n")[-1]
    for follow in [], ["-f"]:
        one = spotter("logs", *follow, "--host", "algo-2", "a")
        assert (one.stdout, one.stderr) == ("algo-2 begins and ends\n", "last")
    lines = map(json.loads, spotter("logs", "--json", "a").stdout.splitlines())
    assert sorted(line["Host"] for line in lines if line["Text"] == "last") == hosts(2)
    assert "it has algo-1 and algo-2" in spotter("logs", "--host", "algo-3", "a", code=2).stderr


def make_finished_job(spotter, count):
    """More hosts than this machine can run. Returns their lines in the order of time."""
    run(spotter, "true")
    with sqlite3.connect(next(spotter.home.glob("*.db"))) as db:
        spec = json.loads(db.execute("SELECT spec FROM jobs").fetchone()[0])
        spec["Request"]["ResourceConfig"] = {"InstanceCount": count}
        db.execute("UPDATE jobs SET spec = ?", [json.dumps(spec)])
    db.close()
    lines = []
    for index, host in enumerate(hosts(count)):
        with (spotter.home / f"jobs/a/logs/{host}.log").open("wb") as log:
            log.write(b"spotter-log 001\n")
            for step in range(3):
                text = f"{step} {'x' * (40000 if index % 100 == step else 1)}"
                time_us = 1 + step * count + index * 7 % count
                log.write(struct.pack("<QII", time_us, len(text) + 1, 1) + f"{text}\n".encode())
                lines.append((time_us, f"[{host}] {text}"))
    return [text for _, text in sorted(lines)]


def test_a_thousand_logs_merge_by_time_with_few_open_files(spotter):
    expected = make_finished_job(spotter, 1000)

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    assert spotter("logs", "-f", "a", preexec_fn=limit).stdout.splitlines() == expected


def test_a_job_of_many_hosts_has_all_its_streams_on_one_page(spotter, server):
    make_finished_job(spotter, 60)
    answer = server.logs.describe_log_streams(
        logGroupName=GROUP, logStreamNamePrefix="a/", limit=50
    )
    assert len(answer["logStreams"]) == 60 and "nextToken" not in answer


def test_the_server_runs_groups_with_their_channels_gpus_and_streams(spotter):
    first, second = with_gpus(spotter, 2)
    server = Serving(spotter, "--images", "host")
    for name in "xy":
        server.s3.put_object(Bucket="spotter", Key=f"set/{name}", Body=b"")
    script = """
        echo $SM_CURRENT_HOST $SM_CURRENT_INSTANCE_GROUP $SM_CURRENT_INSTANCE_TYPE
        echo $SM_CURRENT_INSTANCE_GROUP_HOSTS "gpus=$CUDA_VISIBLE_DEVICES"
        echo $SM_CHANNELS $(cd /opt/ml/input/data; find . -type f | sort)
    """
    channels = [
        channel("raw", "s3://spotter/set", InstanceGroupNames=["feed"]),
        shard("part", "s3://spotter/set", InstanceGroupNames=["learn"]),
    ]
    server.submit("a", script, ResourceConfig={"InstanceGroups": GROUPS}, InputDataConfig=channels)
    assert server.wait("a")["TrainingJobStatus"] == "Completed"
    assert "learn: algo-2 and algo-3 (ml.g5.xlarge)" in spotter("describe", "a").stdout

    def pages(operation, key, **options):
        paginator = server.logs.get_paginator(operation)
        found = paginator.paginate(logGroupName=GROUP, PaginationConfig={"PageSize": 2}, **options)
        return [item for page in found for item in page[key]]

    def events(stream):
        return server.logs.get_log_events(logGroupName=GROUP, logStreamName=stream)["events"]

    streams = [item["logStreamName"] for item in pages("describe_log_streams", "logStreams")]
    assert [name.rsplit("-", 1)[0] for name in streams] == [f"a/{host}" for host in hosts(3)]
    backward = pages("describe_log_streams", "logStreams", descending=True)
    assert [item["logStreamName"] for item in backward] == streams[::-1]
    texts = [[event["message"] for event in events(stream)] for stream in streams]
    assert [[line for line in text if "spotter:" not in line] for text in texts] == [
        ["algo-1 feed ml.c5.large", '["algo-1"] gpus=', '["raw"] ./raw/x ./raw/y'],
        ["algo-2 learn ml.g5.xlarge", f'["algo-2","algo-3"] gpus={first}', '["part"] ./part/x'],
        ["algo-3 learn ml.g5.xlarge", f'["algo-2","algo-3"] gpus={second}', '["part"] ./part/y'],
    ]
    filtered = pages("filter_log_events", "events", logStreamNamePrefix="a/")
    assert [event["message"] for event in filtered] == sum(texts, [])
    assert len({event["eventId"] for event in filtered}) == len(filtered)
    server.stop()


@pytest.mark.full
@pytest.mark.parametrize("box", ["rootless", "docker"], indirect=True)
def test_containers_know_each_other_and_an_images_command_gets_no_secret(box):
    image = box.image(files={"bin/train": f"#!/bin/sh{LOOK_AROUND}"})
    script = box.spotter.script("true", "run.sh")
    result = box.spotter("run", "--name", "a", "--hosts", 2, "--image", image, script)
    assert "warning" not in result.stderr
    files = model(box.spotter)
    roster = json.loads((box.spotter.home / "jobs/a/attempt-1/roster.json").read_text())
    lines = [line.split() for line in files["hosts"].decode().splitlines()]
    assert lines == [list(pair) for pair in zip(roster["Addresses"], hosts(2), strict=True)]
    for host in hosts(2):
        assert json.loads(files[f"{host}.json"])["current_host"] == host
        assert roster["Secret"].encode() not in files[f"{host}.env"]


@pytest.mark.full
@pytest.mark.parametrize("box", ["podman"], indirect=True)
def test_images_whose_train_is_spotter_keep_to_their_jobs_ports(box):
    spotter = box.spotter
    train = "#!/bin/sh\nexec $(tr '\\0' ' ' </proc/1/cmdline | sed 's/ _init.*//') train"
    image = box.image(files={"bin/train": train})
    data = write(spotter.folder / "data/empty", "").parent
    wait = "echo running; until [ -e /opt/ml/input/data/training/go ]; do sleep 0.1; done"
    options = ["--hosts", 2, "--image", image, "-i", data, spotter.script(wait, "run.sh")]
    for name in "ab":
        spotter("run", "-d", "--name", name, *options)
        spotter.wait_for_output(name, "running")
    write(data / "go", "")
    for name in "ab":
        spotter("wait", name)
        assert "warning" not in spotter("logs", name).stderr


def test_sdk_v3s_mpi_driver_is_refused_outside_a_container(spotter):
    start = "python /opt/ml/input/data/sm_drivers/distributed_drivers/mpi_driver.py"
    drivers = write(spotter.folder / "drivers/sm_train.sh", start).parent
    result = run(spotter, "true", "-i", f"sm_drivers={drivers}", code=None)
    assert result.returncode != 0 and "SDK v3's MPI driver starts sshd" in result.stderr
    assert not (spotter.home / "jobs/a").exists()


def test_sdk_v3s_torchrun_on_one_host_gets_a_free_port(spotter):
    drivers = write(spotter.folder / "drivers/sm_train.sh", "").parent
    spotter.script("import os; print(os.environ.get('PET_MASTER_PORT'))")
    assert 20000 <= int(spotter("run", "-i", f"sm_drivers={drivers}", "train.py").stdout) < 29280
    assert spotter("run", "train.py").stdout == "None\n"


@pytest.mark.full
def test_jobs_whose_toolkit_fixes_the_port_take_turns(box):
    spotter = box.spotter
    wait = "#!/bin/sh\nuntil [ -e /opt/ml/input/data/training/go ]; do sleep 0.1; done"
    module = "ENV SAGEMAKER_TRAINING_MODULE=sagemaker_pytorch_container.training:main"
    toolkit = box.image(module, files={"bin/train": wait})
    plain = box.image(name="localhost/plain")
    data = write(spotter.folder / "data/wait", "").parent

    def message(name):
        return spotter.describe(name)["SecondaryStatusTransitions"][-1]["StatusMessage"]

    assert box.start(sys.executable, "-uc", LISTEN, data / "wait").stdout.readline()
    spotter("run", "-d", "--name", "a", "--hosts", 2, "--image", toolkit, "-i", data)
    wait_until(lambda: "another program has" in message("a"), "the first job to wait")
    (data / "wait").unlink()
    spotter("run", "--hosts", 2, "--image", plain, spotter.script("true", "run.sh"))
    spotter("run", "-d", "--name", "b", "--hosts", 2, "--image", toolkit, "-i", data)
    wait_until(
        lambda: "port 7777, which the job's launcher needs and another job" in message("b"),
        "the second job to wait",
    )
    assert spotter.describe("b")["SecondaryStatus"] == "Pending"
    write(data / "go", "")
    spotter("wait", "a")
    spotter("wait", "b")
