"""Runs the commands of README.md as they stand there, in what looks like a clone after `make`.

A word after a block's ```sh says what it needs, and so which test runs it. The block marked `first`
goes before each of the others.
"""

import json
import re
import shlex
import shutil

import pytest
from harness import ROOT, TOOLS, untar
from ranks import on_path

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"^```([^\n]*)\n(.*?)^```$", README, re.M | re.S)

# What make would build is there already, and `make test` is what runs this.
PRELUDE = 'make() { command make --old-file=all --old-file=dist --old-file=test "$@"; }\n'


def shown(kind):
    text = "".join(text for words, text in BLOCKS if words == kind)
    assert text, f"README.md has no block marked '{kind}'"
    return text


def needed(name):
    lines = (ROOT / "scripts/needs" / name).read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def paste(spotter, kind, env=None, before=()):
    """Returns all that the commands print. Each must succeed."""
    *enter, binary = spotter.prefix
    clone = spotter.work
    for name in ("examples", "scripts"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "Makefile", clone)
    (clone / "build").mkdir()
    (clone / "build/spotter").symlink_to(binary)

    spotter.prefix = [*enter, *before, "bash", "-exc"]
    log = spotter.folder / "pasted.log"
    with log.open("w") as file:  # a pipe would be held open by a server in the background
        commands = PRELUDE + shown("sh first") + shown(kind)
        result = spotter(commands, env=env, stdout=file, stderr=file, code=None, timeout=240)
    spotter.prefix = [*enter, binary]
    assert result.returncode == 0, log.read_text()
    return log.read_text()


def jobs(spotter):
    listed = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
    return {job["TrainingJobName"]: job["TrainingJobStatus"] for job in listed}


def model(spotter):
    """Of the one job."""
    ((name, status),) = jobs(spotter).items()
    assert status == "Completed"
    return untar(spotter.stored(name, "output/model.tar.gz"))


def test_every_block_is_run_or_checked():
    run = {f"sh {need}" for need in ("first", "torch", "slurm", "sdk", "podman", "s3")} | {"sh"}
    assert {words for words, _ in BLOCKS} == run | {"sh apt", "dockerfile", ""}
    assert not re.search(r"^(\$ )?(spotter|make|sudo|python|pip)\b", shown(""), re.M)
    assert shown("dockerfile") in (ROOT / "examples/count/Dockerfile").read_text()


def test_the_packages_are_those_that_the_tests_install():
    command = shlex.split(shown("sh apt").replace("\\\n", ""))
    assert command == ["sudo", "apt", "install", *needed("build.apt")]
    (sdk,) = needed("sdk2.pip")
    assert re.findall(r"`pip install (.*?)`", README) == [f"'{sdk}'", "git+URL"]


def test_what_needs_nothing_more(spotter):
    output = paste(spotter, "sh")
    statuses = jobs(spotter)
    assert statuses.pop("long") == "Stopped" and set(statuses.values()) == {"Completed"}
    assert output.count("test accuracy=0.9") == len(statuses) == 3
    assert (spotter.work / "build/copy/step").read_text() == "3\n"


@pytest.mark.full
def test_with_pytorch(spotter):
    assert "[algo-2] [rank 1] step 20" in paste(spotter, "sh torch", on_path("torch"))
    assert json.loads(model(spotter)["weights.json"]) == pytest.approx([2, -1, 0.5, 3], abs=0.1)


@pytest.mark.full
def test_on_slurm(slurm):
    assert "algo-2 is node n2" in paste(slurm.spotter, "sh slurm")
    assert model(slurm.spotter) == {"model.txt": b"3\n"}


@pytest.mark.full
def test_with_the_sdk(spotter):
    """On a network of its own, where the usual port is free and AWS is out of reach."""
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    path = {"PATH": f"{TOOLS}/sdk2/bin:{spotter.env['PATH']}"}
    output = paste(spotter, "sh sdk", path, before=alone)
    assert "step 3" in output and "the model is s3://spotter/" in output
    assert model(spotter) == {"model.txt": b"3\n"}


@pytest.mark.full
def test_with_podman(box):
    box.image("ENV PATH=/usr/local/bin:/bin", name="docker.io/library/busybox")
    (box.spotter.work / "dist").mkdir()
    shutil.copy(ROOT / "dist/spotter", box.spotter.work / "dist")
    assert "step 3" in paste(box.spotter, "sh podman")
    assert model(box.spotter) == {"model.txt": b"3\n"}


@pytest.mark.full
def test_with_s3(spotter, minio):
    minio.client.create_bucket(Bucket="my-bucket")
    paste(spotter, "sh s3", minio.env)
    assert minio.read("my-bucket", "count/step") == b"3\n"
    assert (spotter.work / "build/restored/step").read_text() == "3\n"
