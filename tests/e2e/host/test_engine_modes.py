"""Docker's rootless and remapped modes, imitated by a wrapper around the real client."""

import sys

import pytest
from harness import write

pytestmark = [pytest.mark.full, pytest.mark.parametrize("box", ["docker"], indirect=True)]

WRAPPER = """
    #!{python}
    import os, sys
    words = sys.argv[1:]
    if words[0] == "info":
        sys.exit(print('["name=seccomp,profile=builtin","name={mode}"]'))
    if "{mode}" == "rootless":
        words = ["--network=none" if word == "--network=host" else word for word in words]
    elif words[0] == "run" and "--userns=host" not in words:
        sys.exit("cannot share the host's network namespace when user namespaces are enabled")
    os.execv("{docker}", ["docker", *words])
"""


def imitate(box, mode):
    text = WRAPPER.format(python="/usr/bin/python3", mode=mode, docker=box.folder / "docker")
    wrapper = write(box.folder / "bin/docker", text)
    wrapper.chmod(0o755)
    box.spotter.env["SPOTTER_ENGINE"] = str(wrapper)


def test_an_engine_that_remaps_users_runs_the_job(box):
    imitate(box, "userns")
    script = box.spotter.script("echo ran; mkdir -m 700 /opt/ml/model/private", "run.sh")
    assert box.spotter("run", "--image", box.image(), script).stdout == "ran\n"


def test_under_a_rootless_engine_the_job_reaches_a_store_on_the_loopback(box):
    imitate(box, "rootless")
    write(box.folder / "site/object", "x" * 1_000_000)
    options = ["--bind", "127.0.0.1", "--directory", box.folder / "site", "9000"]
    assert "Serving" in box.start(sys.executable, "-um", "http.server", *options).stdout.readline()
    script = "for n in 1 2; do wget -qO- $AWS_ENDPOINT_URL/object | wc -c; done"
    env = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}
    result = box.spotter("run", "--image", box.image(), box.spotter.script(script, "a.sh"), env=env)
    assert result.stdout.split() == ["1000000"] * 2
