"""Runs the commands of README.md as they stand there, and checks what it and the guides install."""

import json
import re
import shlex

from harness import ROOT
from pasting import Reader, blocks

README = ROOT / "README.md"


def needed(name):
    lines = (ROOT / "scripts/needs" / name).read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def test_the_packages_are_those_that_the_tests_install():
    apt = dict(blocks(ROOT / "docs/guides/install.md"))["sh apt"]
    assert shlex.split(apt.replace("\\\n", "")) == ["sudo", "apt", "install", *needed("build.apt")]
    (sdk,) = needed("sdk2.pip")
    guide = (ROOT / "docs/guides/sdk.md").read_text()
    assert re.findall(r"`pip install (.*?)`", guide) == [f"'{sdk}'"]


def test_every_command_succeeds(spotter):
    assert {words for words, _ in blocks(README)} == {"sh"}
    commands = "".join(text for _, text in blocks(README))
    code, output = Reader(spotter).type(f"(set -ex\n{commands})")
    assert code == 0, output

    listed = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
    statuses = {job["TrainingJobName"]: job["TrainingJobStatus"] for job in listed}
    assert statuses.pop("long") == "Stopped" and set(statuses.values()) == {"Completed"}
    assert output.count("test accuracy=0.9") == len(statuses) == 3
    assert (spotter.work / "build/model/model.npz").is_file()
