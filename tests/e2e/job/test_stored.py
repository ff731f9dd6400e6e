"""What each release has stored opens whole. tests/fixtures/stored/README.md says what is there."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
from botocore.exceptions import ClientError
from harness import BINARY, ROOT, Spotter, untar, write
from prefixes import HEAD, snapshot, torch_like
from serving import Serving

ARCHIVES = sorted((ROOT / "tests/fixtures/stored").glob("*.tar.gz"))
ODD_NAME = os.fsdecode(b"100% \xff")

# Stored paths are absolute, so each command finds the unpacked folder where it was made.
AT_HOME = 'mount --bind "$0" /home && cd /home/user/work && exec /home/spotter "$@"'


class Heir(Spotter):
    """Today's binary on an earlier one's files, which the test itself sees below `user`."""

    def __init__(self, folder, archive):
        super().__init__(folder)
        self.user = folder / "homes/user"
        self.user.mkdir(parents=True)
        unpack = ["tar", "-xpf", archive, "-C", self.user, "--warning=none", "--no-same-owner"]
        subprocess.run(unpack, check=True)
        shutil.copy(BINARY, self.user.parent / "spotter")
        self.prefix = [*"unshare --map-root-user --mount sh -c".split(), AT_HOME, self.user.parent]
        self.home = Path("/home/user/home")
        self.env["SPOTTER_HOME"] = str(self.home)
        self.popen_options = {"errors": "surrogateescape"}
        self.said = json.loads((self.user / "said.json").read_text())
        # Whatever the date: the upload has not expired, and the dead writer's claim has.
        (self.upload,) = (self.user / "home/store/.uploads").iterdir()
        os.utime(self.upload)
        os.utime(self.stored("cut", f"checkpoints/{HEAD}"), (1e9, 1e9))

    def stored(self, name, path=""):
        return self.user / "home/store/spotter" / name / path

    def restored(self, uri):
        shutil.rmtree(self.user / "out", ignore_errors=True)
        self("restore", uri, "../out")
        return snapshot(self.user / "out")

    def checkpoint(self, name):
        found = self.restored(self.home / "store/spotter" / name / "checkpoints")
        return {path: item.content for path, item in found.items() if item.content is not None}

    def aside(self, name):
        folder = self.stored(name, "checkpoints/.spotter/aside")
        return [path.read_bytes() for path in folder.rglob("*.pt")]

    def processes(self):
        """Other tests have a home of the same name, but another temporary folder."""
        own = {}
        for pid, argv in super().processes().items():
            with suppress(OSError):
                if os.fsencode(self.env["TMPDIR"]) in Path(f"/proc/{pid}/environ").read_bytes():
                    own[pid] = argv
        return own


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.split(".")[0])
def heir(request, tmp_path):
    driver = Heir(tmp_path, request.param)
    yield driver
    driver.close()


def as_known(now, then):
    """`now` without the fields that have been added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_known(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_known, now, then))
    return now


def test_jobs_read_as_they_did(heir):
    cut, *listed = json.loads(heir("ls", "--json").stdout)["TrainingJobSummaries"]
    assert (cut["TrainingJobName"], cut["TrainingJobStatus"]) == ("cut", "Failed")
    assert [job["TrainingJobName"] for job in listed] == list(heir.said)
    for job, (name, then) in zip(listed, heir.said.items(), strict=True):
        now = {"ls": job, "describe": heir.describe(name)}
        for command in then.keys() & {"logs", "metrics"}:
            now[command] = list(map(json.loads, heir(command, "--json", name).stdout.splitlines()))
        if then["describe"]["SecondaryStatusTransitions"][0]["Status"] == "Pending":
            # Those releases counted the wait in the queue as training.
            del then["describe"]["TrainingStartTime"], then["describe"]["TrainingTimeInSeconds"]
        assert as_known(now, then) == then

    ours = [heir.describe(name)["Spotter"] for name in heir.said]
    assert {job["Kind"] for job in ours} == {"training"}
    assert len({job["Id"] for job in ours}) == len(ours) and all(
        len(job["Id"]) == 16 for job in ours
    )

    logs = heir("logs", "done")
    assert logs.stdout == "step 1 of attempt 1: loss=0.1\n" and "café \udcff\n" in logs.stderr
    assert heir.describe("crashed")["FailureReason"] == "AlgorithmError: killed by SIGKILL"
    if "metrics" in heir.said["done"]:
        rows = heir("metrics", "--csv", "done", "loss").stdout.splitlines()[1:]
        assert [row.partition(",")[2] for row in rows] == ["algo-1,1,,regex,loss,,0.1"]

    heir("rm", "--force", "cut", *heir.said)
    assert not list((heir.user / "home/jobs").iterdir())


def test_jobs_resume_from_their_last_whole_save(heir):
    halves = [torch_like(1, 64)[:60]] * 2
    assert heir.checkpoint("crashed") == {"step": b"2\n"}
    assert heir("resume", "-e", "END=well", "crashed").stdout == "step 3 of attempt 1: loss=0.3\n"
    assert heir.checkpoint("crashed") == {"step": b"3\n"} and heir.aside("crashed") == halves

    assert heir("resume", "-e", "END=well", "cut").stdout == "step 2 of attempt 1: loss=0.2\n"
    assert untar(heir.stored("cut", "output/model.tar.gz")) == {"model.txt": b"weights 1\n"}

    if "pair" in heir.said:
        first = {"step-1/rank0.pt": b"1 0\n", "step-1/rank1.pt": b"1 1\n"}
        second = {"step-2/rank0.pt": b"2 0\n", "step-2/rank1.pt": b"2 1\n"}
        assert heir.checkpoint("pair") == first
        assert sorted(heir("resume", "-e", "END=well", "pair").stdout.splitlines()) == [
            f"[algo-{number}] found ./step-1/rank0.pt ./step-1/rank1.pt" for number in (1, 2)
        ]
        assert heir.checkpoint("pair") == first | second and heir.aside("pair") == [b"2 0\n"]


def test_a_prefix_restores_and_takes_further_commits(heir):
    found = heir.restored("prefix")
    assert found["model.bin"] == (0o100600, 1_700_000_000_123_456_789, b"second")
    expected = {"model.bin": b"second", "last": "model.bin", ODD_NAME: b"odd name", "empty": None}
    expected |= {f"empty/{number}": None for number in range(300)}
    assert {path: item.content for path, item in found.items()} == expected

    write(heir.user / "work/folder/model.bin", "third")
    heir("sync", "--once", "folder", "prefix")
    expected["model.bin"] = b"third"
    assert {path: item.content for path, item in heir.restored("prefix").items()} == expected


def test_the_server_keeps_its_key_jobs_objects_and_uploads(heir):
    key = json.loads((heir.user / "home/server-key.json").read_text())
    server = Serving(heir, "--images", "host")
    assert server.env["AWS_ACCESS_KEY_ID"] == key["AccessKeyId"]
    assert server.env["AWS_SECRET_ACCESS_KEY"] == key["SecretAccessKey"]

    job = server.describe("api")
    assert job["TrainingJobStatus"] == "Stopped"
    tags = server.sagemaker.list_tags(ResourceArn=job["TrainingJobArn"])["Tags"]
    assert tags == [{"Key": "team", "Value": "vision"}]

    s3 = server.s3
    assert s3.get_object(Bucket="data", Key="a b/é.txt")["Body"].read() == b"whole"
    (upload,) = s3.list_multipart_uploads(Bucket="data")["Uploads"]
    place = {"Bucket": "data", "Key": "big", "UploadId": upload["UploadId"]}
    s3.upload_part(**place, PartNumber=2, Body=b"second")
    parts = [
        {"PartNumber": part["PartNumber"], "ETag": part["ETag"]}
        for part in s3.list_parts(**place)["Parts"]
    ]
    s3.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
    assert s3.get_object(Bucket="data", Key="big")["Body"].read() == b"first second"
    server.stop()


def from_the_future(path, field):
    data = path.read_bytes().replace(b'"%s":' % field, b'"%s":9' % field, 1)
    path.write_bytes(data)
    return data


@pytest.mark.parametrize("heir", ARCHIVES[:1], ids=["any"], indirect=True)
def test_what_a_later_release_wrote_is_refused_and_left_alone(heir):
    home = heir.user / "home"
    changed = {
        heir.upload / "upload.json": from_the_future(heir.upload / "upload.json", b"Version")
    }
    server = Serving(heir, "--images", "host")
    with pytest.raises(ClientError, match="newer Spotter"):
        server.s3.list_parts(Bucket="data", Key="big", UploadId=heir.upload.name)
    server.stop()

    sync = ["sync", "--once", "folder", "prefix"]
    for path, field, command, code in [
        (home / "server-key.json", b"Version", server.command, 2),
        (next(home.glob("sync/*/ledger")), b"format", sync, 2),
        (heir.user / "work/prefix" / HEAD, b"format", ["restore", "prefix", "out"], 1),
    ]:
        changed[path] = from_the_future(path, field)
        assert "newer Spotter" in heir(*command, code=code).stderr, path
    assert {path: path.read_bytes() for path in changed} == changed

    with closing(sqlite3.connect(home / "spotter.db")) as db, db:
        db.execute("UPDATE jobs SET spec = json_set(spec, '$.Version', 99) WHERE name = 'crashed'")
    for command in ("describe", "resume", "rm"):
        assert "newer Spotter" in heir(command, "crashed", code=None).stderr
    assert heir.checkpoint("crashed") == {"step": b"2\n"}
    assert heir.describe("done")["TrainingJobStatus"] == "Completed"
