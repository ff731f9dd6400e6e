"""spotter get."""

import io
import json
import os
import tarfile

import pytest
from harness import write

MODEL = """
    cd /opt/ml/model; mkdir sub
    echo weights > weights; echo vocabulary > sub/words; ln -s weights latest
"""
FILES = {"weights": "weights\n", "latest": "weights\n", "sub/words": "vocabulary\n"}


def files(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def test_the_users_files_are_never_replaced_unasked(spotter):
    spotter.script(MODEL, "run.sh")
    spotter("run", "--name", "a", "run.sh")
    assert spotter("get", "a").stdout == "a\n"
    assert (
        files(spotter.work / "a") == FILES and os.readlink(spotter.work / "a/latest") == "weights"
    )

    mine = {"notes": "mine", "sub/words": "mine"}
    folder = spotter.work / "mine"
    for name, text in mine.items():
        write(folder / name, text)
    assert "mine/sub/words exists already" in spotter("get", "a", "mine", code=1).stderr
    assert files(folder) == mine and len(os.listdir(folder)) == 2
    spotter("get", "--force", "a", "mine")
    assert files(folder) == mine | FILES

    elsewhere = write(spotter.folder / "elsewhere/words", "mine")
    (spotter.work / "linked").mkdir()
    (spotter.work / "linked/sub").symlink_to(elsewhere.parent)
    assert "is in the way" in spotter("get", "--force", "a", "linked", code=1).stderr
    assert elsewhere.read_text() == "mine"

    archive = spotter.stored("a", "output/model.tar.gz")
    archive.write_bytes(archive.read_bytes()[:-9])
    assert "model.tar.gz" in spotter("get", "a", "cut", code=1).stderr
    with tarfile.open(archive, "w:gz") as astray:
        astray.addfile(tarfile.TarInfo("../../astray"), io.BytesIO())
    assert "leads out of the folder" in spotter("get", "a", "cut", code=1).stderr
    assert sorted(os.listdir(spotter.work)) == ["a", "linked", "mine", "run.sh"]


def test_without_a_model_the_checkpoints_are_pointed_to(spotter):
    spotter.script("echo 1 > /opt/ml/checkpoints/step", "run.sh")
    spotter("run", "--name", "a", "run.sh")
    said = spotter("get", "a", code=1).stderr
    assert "no file in /opt/ml/model" in said and "'spotter restore a DIR'" in said
    spotter.script("sleep 600", "run.sh")
    spotter("run", "-d", "--name", "b", "run.sh")
    said = spotter("get", "b", code=1).stderr
    assert "still running" in said and "restore" not in said
    assert os.listdir(spotter.work) == ["run.sh"]


def test_a_servers_job_has_its_model_in_the_embedded_store(server):
    server.submit("a", MODEL)
    server.wait("a")
    server.stop()
    server.spotter("get", "a")
    assert files(server.spotter.work / "a") == FILES


@pytest.mark.full
@pytest.mark.parametrize("compression", ["GZIP", "NONE"])
def test_a_model_comes_from_s3(spotter, minio, compression):
    spotter.env |= minio.env
    output = {"S3OutputPath": f"s3://{minio.bucket()}/out", "CompressionType": compression}
    request = {"OutputDataConfig": output, "HyperParameters": {"sagemaker_program": "run.sh"}}
    job = write(spotter.folder / "job.json", json.dumps(request))
    spotter.script(MODEL, "run.sh")
    spotter("run", "--name", "a", "--source-dir", ".", "--job", job)
    spotter("get", "a")
    assert files(spotter.work / "a") == FILES
