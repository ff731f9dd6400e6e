"""What a job on the host is cut off from, and what is refused for lack of an engine."""

import json
import re
import socket
import tarfile

import pytest
from harness import write

REACH = """
    import os, socket

    own = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(("algo-1", own.getsockname()[1]))
    own.close()
    with socket.socket() as probe:
        reached = probe.connect_ex(("127.0.0.1", int(os.environ["PORT"]))) == 0
    print(reached, os.environ.get("AWS_ACCESS_KEY_ID"), os.environ["AWS_REGION"])
"""

AWS = {"AWS_ACCESS_KEY_ID": "key", "AWS_REGION": "eu-west-1"}


def job_file(spotter, isolated=True, **parameters):
    request = {
        "HyperParameters": {"sagemaker_program": "train.py"} | parameters,
        "EnableNetworkIsolation": isolated,
    }
    return write(spotter.work / "job.json", json.dumps(request))


@pytest.mark.parametrize("user", ["spotter", "unprivileged"])
def test_an_isolated_job_has_only_its_own_loopback_and_no_credentials(request, user):
    spotter = request.getfixturevalue(user)
    spotter.script(REACH)
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = AWS | {"PORT": str(server.getsockname()[1])}
        for isolated, printed in [
            (True, "False None eu-west-1\n"),
            (False, "True key eu-west-1\n"),
        ]:
            job = job_file(spotter, isolated)
            assert spotter("run", "--source-dir", ".", "--job", job, env=env).stdout == printed


@pytest.mark.full
def test_an_isolated_job_gets_its_code_from_s3(spotter, minio):
    with tarfile.open(spotter.work / "source.tar.gz", "w:gz") as archive:
        archive.add(spotter.script("print('ran')"), "train.py")
    bucket = minio.bucket()
    minio.client.upload_file(spotter.work / "source.tar.gz", bucket, "source.tar.gz")
    job = job_file(spotter, sagemaker_submit_directory=f"s3://{bucket}/source.tar.gz")
    assert spotter("run", "--job", job, env=minio.env).stdout == "ran\n"


def test_isolation_is_refused_without_namespaces(confined):
    confined.script("print('ran')")
    result = confined("run", "--source-dir", ".", "--job", job_file(confined), code=2)
    assert "EnableNetworkIsolation needs a network namespace" in result.stderr


def test_an_image_is_refused_without_an_engine_that_works(spotter):
    script = spotter.script("print('ran')")
    env = {"SPOTTER_ENGINE": "", "PATH": str(spotter.work)}
    result = spotter("run", "--image", "x", script, env=env, code=2)
    assert "PATH has neither podman nor docker" in result.stderr
    down = "#!/bin/sh\necho 'Cannot connect to the Docker daemon' >&2\nexit 1\n"
    spotter.script(down, "docker").chmod(0o755)
    result = spotter("run", "--image", "x", script, env=env, code=2)
    assert "docker ps: Cannot connect to the Docker daemon" in result.stderr
    assert not list(spotter.home.glob("jobs/*"))


def test_a_job_that_asks_for_no_gpu_sees_none(spotter):
    script = spotter.script('echo "[$CUDA_VISIBLE_DEVICES]"', "train.sh")
    env = {"CUDA_VISIBLE_DEVICES": "2,1"}
    assert spotter("run", script, env=env).stdout == "[2,1]\n"
    assert spotter("run", "--gpus", 0, script, env=env).stdout == "[]\n"


def test_a_plain_job_gets_no_rank_variables(spotter):
    script = spotter.script("import os; print(*os.environ)")
    names = spotter("run", script).stdout.split()
    assert "SM_HOSTS" in names
    assert not [name for name in names if re.search("RANK|WORLD_SIZE|^MASTER_", name)]
