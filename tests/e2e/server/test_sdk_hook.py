"""The `sitecustomize` that `spotter env` gives to the SDKs. test_sdk.py has the SDKs themselves."""

import json
import subprocess
import sys

from harness import write

CLIENT = """
import sys
print("botocore" in sys.modules, sys.modules["sitecustomize"].mark)
import boto3
for address in "https://sts.eu-west-1.amazonaws.com", "https://sts.invalid":
    print(boto3.client("sts", endpoint_url=address).meta.endpoint_url)
"""


def python_path(spotter, before):
    return json.loads(spotter("env", "--json", env={"PYTHONPATH": before}).stdout)["PYTHONPATH"]


def test_only_the_address_of_aws_is_dropped_and_the_users_own_hook_still_runs(server):
    spotter = server.spotter
    own = write(spotter.folder / "own/sitecustomize.py", "mark = 'theirs'").parent
    path = python_path(spotter, str(own))
    assert path == f"{spotter.home}/spotter-sdk-hook:{own}" == python_path(spotter, path)

    def client(env):
        done = subprocess.run(
            [sys.executable, "-c", CLIENT], env=env, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    env = spotter.env | server.env | {"PYTHONPATH": path}
    assert client(env) == ["False theirs", server.url, "https://sts.invalid"]
    del env["AWS_ENDPOINT_URL"]
    assert client(env)[1] == "https://sts.eu-west-1.amazonaws.com"


def test_no_job_gets_it(server):
    spotter = server.spotter
    spotter.script("import os; print(os.environ['PYTHONPATH'])")
    env = server.env | {"PYTHONPATH": python_path(spotter, "/mine")}
    path = spotter("run", "--name", "job", "train.py", env=env).stdout.strip().split(":")
    assert path[1:] == ["/mine"]
    assert "sdk-hook" not in spotter("describe", "--json", "job").stdout
